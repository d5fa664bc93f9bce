//! Puts a row's sealed facts to the policies that were in force.

use super::{Decided, Dossier};
use crate::analysis::Explanation;
use crate::audit::{Outcome, Row, event, row_at};
use crate::json::Json;
use crate::policy::{Cause, Facts, Slice, reason};

/// `Ok(None)` if the row records no decision; otherwise how it differs from Cedar's, if it does.
pub async fn recompute(dossier: &mut Dossier<'_>, row: &Row) -> Result<Option<Result<(), String>>, String> {
    let Some(decided) = dossier.open(row).await? else {
        let lacks_facts = row.entry.event_type == event::CALL_AUTHORIZED;
        return Ok(lacks_facts.then(|| Err("it authorizes a call, and holds no facts".into())));
    };
    let (details, was_allowed) = (&row.entry.details, row.entry.result != Outcome::Denied);
    let verdict = decided.ask(row, |slice, facts, arguments| slice.decide(facts, arguments));
    let is_other_arguments = decided.evidence.has_all_arguments()
        && details.method.is_none()
        && details
            .arguments_hash
            .as_ref()
            .is_some_and(|hash| *hash != dossier.key.hash(&decided.evidence.arguments().to_vec()));
    Ok(Some(match verdict.map(|verdict| verdict.map(|allowed| allowed.into_permits())) {
        None => Err("its configuration has no such principal or tool".into()),
        _ if is_other_arguments => Err("its sealed arguments are not those of its hash".into()),
        Some(Ok(permits)) if was_allowed && permits == details.policies => Ok(()),
        Some(Ok(permits)) if was_allowed => {
            Err(format!("Cedar allows it by other policies: {}", permits.join(", ")))
        }
        Some(Ok(_)) => Err("it was refused, and Cedar allows it".into()),
        Some(Err(causes)) if was_allowed => {
            let reasons =
                Vec::from_iter(causes.iter().map(|cause| cause.policy.as_deref().unwrap_or(&cause.reason)));
            Err(format!("it was allowed, and Cedar refuses it: {}", reasons.join(", ")))
        }
        Some(Err(causes)) => {
            let refuses = |policy| causes.iter().any(|cause| cause.policy.as_ref() == Some(policy));
            let stranger =
                details.policies.iter().find(|policy| !decided.evidence.was_faulty && !refuses(policy));
            stranger.map_or(Ok(()), |policy| Err(format!("it names {policy}, which does not refuse it")))
        }
    }))
}

/// `None` if the row records no decision. An outcome is explained by the row that authorized its call.
pub async fn explain_row(dossier: &mut Dossier<'_>, row: &Row) -> Result<Option<Explanation>, String> {
    let details = &row.entry.details;
    let authorized = match details.authorized_seq.zip(dossier.store) {
        Some((seq, store)) => row_at(store, details.authorized_chain.unwrap_or(row.chain), seq)
            .await
            .map_err(|error| error.to_string())?,
        None => None,
    };
    let row = authorized.as_ref().map_or(row, |(authorized, _)| authorized);
    let decided = dossier.open(row).await?;
    let explanation = decided.and_then(|decided| decided.ask(row, Explanation::of));
    // The row has the reason that the caller was told, which is not always Cedar's first.
    let told = row.entry.details.reason.clone();
    Ok(explanation
        .map(|one| if one.reason == told { one } else { Explanation { reason: told, message: None, ..one } }))
}

impl Decided {
    fn ask<T>(
        &self,
        row: &Row,
        question: impl FnOnce(&Slice<'_>, &Facts<'_>, Result<&Json, &Cause>) -> T,
    ) -> Option<T> {
        let (Decided { evidence, past, endpoint }, details) = (self, &row.entry.details);
        let principal = evidence.principal(&row.entry.actor, &past.roster, &past.roster)?;
        let facts = evidence.facts(endpoint, details.arguments_bytes.unwrap_or(0), row.timestamp);
        let (arguments, fault) = (evidence.arguments(), self.fault(row));
        Some(question(
            &past.slice(&principal, evidence, details)?,
            &facts,
            fault.as_ref().map_or(Ok(&arguments), Err),
        ))
    }

    /// Why the gateway refused it whatever the policies said. The row's reason may be a policy's that ranks higher.
    pub(super) fn fault(&self, row: &Row) -> Option<Cause> {
        let own = row.entry.details.reason.as_deref().filter(|_| row.entry.details.policies.is_empty());
        self.evidence.was_faulty.then(|| Cause::new(own.unwrap_or(reason::INVALID_ARGUMENTS), None))
    }
}
