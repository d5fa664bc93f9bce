//! Whether a server may ask a client for input. Cedar decides, and the audit records it.

use smol_str::SmolStr;

use super::judge;
use super::resolve::{Attempt, Outbound};
use super::{Refusal, Visit};
use crate::audit::{Outcome, event};
use crate::mcp::{InputKind, Peer};
use crate::policy::{Action, Purpose, ServerAction};
use crate::upstream::McpServer;

impl Visit {
    /// A call can wait long for a person, so each question is judged by what is in force when it comes.
    pub(super) async fn permit_question(&self, kind: InputKind, server: &SmolStr) -> Result<(), Refusal> {
        let visit = self.clone().renewed().ok_or_else(|| Refusal::no_input(kind))?;
        let action = ServerAction::Ask(kind);
        let subject = ("Input", smol_str::format_smolstr!("{server} to ask for {}", kind.capability()));
        let mut attempt =
            Attempt::new(&visit, Action::Server(action, server), subject, Ok(Outbound::Nothing));
        (attempt.details.action, attempt.details.resource_id) =
            (Some(action.name().into()), Some(server.clone()));
        let turn = visit.turn_for(&attempt).await?;
        let (details, _, mut reservation) = match judge::decide(
            &visit,
            Attempt { event: event::CLIENT_INPUT, ..attempt },
            Purpose::Attempt,
        ) {
            Ok(permit) => permit.into_parts(),
            Err(denial) => return Err(visit.record_denial(*denial).await),
        };
        visit
            .gateway
            .audit
            .record(visit.entry(event::CLIENT_INPUT, Outcome::Ok, details), reservation.effects()?)
            .await?;
        turn.end().await?;
        reservation.set_out(self.peer.inputs.has(kind));
        if self.peer.inputs.has(kind) { Ok(()) } else { Err(Refusal::no_input(kind)) }
    }

    /// The client as a server is told of it: without the input that policy would never let it ask for.
    pub(super) fn peer_towards(&self, server: &McpServer) -> Peer {
        let inputs = self.peer.inputs.only(|kind| self.could(ServerAction::Ask(kind), server.key(), None));
        Peer { inputs, ..self.peer }
    }
}
