//! Sends a recorded call on.

use std::sync::Arc;

use super::bookkeeping::Reservation;
use super::exchange::Line;
use super::outcome::{Reply, Trouble, conclude};
use super::record::Recorded;
use super::relay::Relay;
use super::resolve::Outbound;
use super::{Delivery, Exchange, Visit, builtin};
use crate::mcp::{Answer, Peer};
use crate::telemetry::{Carrier, Observation};
use crate::upstream::{Call, Failure};

pub fn start(visit: Visit, recorded: Recorded, delivery: Delivery, mut observation: Observation) -> Exchange {
    let (call, outbound, mut reservation) = recorded.into_parts();
    observation.note_audit_row(call.seq());
    let trace = observation.admit();
    Exchange::new(visit, delivery, async move |visit, line, cancel| {
        reservation.set_out(!cancel.is_cancelled());
        let reply = cancel.run_until_cancelled(send(&visit, outbound, &line, &reservation, trace)).await?;
        reservation.set_out(reply.as_ref().err().is_none_or(Trouble::may_have_run));
        if reservation.awaits_success() && reply.as_ref().is_ok_and(Reply::is_success) {
            Box::pin(reservation.succeed()).await;
        }
        observation.note_tool_error(|| reply.as_ref().is_ok_and(Reply::is_tool_error));
        Some(conclude(call, observation, reply))
    })
}

async fn send(
    visit: &Visit,
    outbound: Outbound,
    line: &Line,
    reservation: &Reservation,
    trace: Option<Arc<Carrier>>,
) -> Result<Reply, Trouble> {
    let upstreams = &visit.snapshot.upstreams;
    let missing = || Failure::Unreachable("it is not configured".into());
    Ok(match outbound {
        Outbound::Backend { connector, request } => Reply::Backend(
            Box::pin(upstreams.backends.get(&connector).ok_or_else(missing)?.send(
                request,
                &visit.caller.behalf(),
                trace.as_deref(),
            ))
            .await?,
        ),
        Outbound::Server(request) => {
            let server = upstreams.servers.get(&request.server).ok_or_else(missing)?;
            Reply::Mcp(Relay { visit, line, server, request, reservation, trace }.run().await?, None)
        }
        Outbound::Subscription { server, uri, outbox } => {
            let server = upstreams.servers.get(&server).ok_or_else(missing)?;
            let (owner, peer) = (Some(visit.caller.principal().owner.clone()), visit.peer_towards(server));
            let subscribing = server.subscribe(
                Call {
                    owner,
                    behalf: visit.caller.behalf(),
                    peer: Peer { log_level: None, ..peer },
                    ..Call::own("", "")
                },
                uri,
                outbox,
            );
            let (answer, subscription) = Box::pin(subscribing).await?;
            let subscription = matches!(answer, Answer::Result(_)).then_some(subscription);
            Reply::Mcp(answer, subscription)
        }
        Outbound::Builtin { tool, arguments } => Reply::Mcp(builtin::run(visit, tool, arguments), None),
        Outbound::Nothing => Reply::Mcp(Answer::empty(), None),
    })
}
