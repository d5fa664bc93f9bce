//! Runs past traffic under other policies, with meters that start empty and follow the rows' clock.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::Ipv4Addr;
use std::sync::Arc;

use governor::clock::FakeRelativeClock;
use jiff::Timestamp;
use serde::Serialize;
use smol_str::SmolStr;

use super::{Decided, Dossier};
use crate::audit::AuditUnavailable;
use crate::audit::{ChainId, Outcome, Row, event};
use crate::gateway::Snapshot;
use crate::keyring::Keyring;
use crate::meter::{Approval, Meters, RateClock, Rates, Status, Sweep, Tab, millis};
use crate::policy::{Cause, Given, Purpose, Question, Ruling, Slice, reason};
use crate::upstream::Failure;

const SWEEP_EVERY: u64 = 500_000;

pub struct Replay<'a> {
    candidate: &'a Snapshot,
    positions: foldhash::HashMap<(SmolStr, SmolStr), usize>,
    offered: HashSet<(&'a SmolStr, &'a SmolStr)>,
    clock: FakeRelativeClock,
    now: Option<Timestamp>,
    all_rates: Rates,
    /// For each past configuration, the rates that the candidate changes. For the others, the rows say what the bucket held.
    changed_rates: HashMap<SmolStr, (Arc<Rates>, Vec<SmolStr>)>,
    meters: Meters,
    in_flight: HashMap<(ChainId, u64), Tab>,
    groups: BTreeMap<(Change, SmolStr, SmolStr, SmolStr), (u64, u64)>,
    pub decisions: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    NowAllowed,
    NowRefused,
    NowNeedsApproval,
    Unknown,
}

#[derive(Serialize)]
pub struct Group<'a> {
    pub change: Change,
    pub principal: &'a SmolStr,
    pub tool: &'a SmolStr,
    /// What decides now. For an unknown one, the fact that the row lacks.
    pub policy: &'a SmolStr,
    pub calls: u64,
    pub last_seq: u64,
}

impl<'a> Replay<'a> {
    pub fn new(candidate: &'a Snapshot) -> Replay<'a> {
        let (clock, catalog) = (FakeRelativeClock::default(), &candidate.catalog);
        let offers = catalog.endpoints.values().chain([&catalog.aggregate]).flat_map(|endpoint| {
            endpoint
                .offers
                .iter()
                .filter_map(|offer| Some((&endpoint.key, &catalog.tools.get(offer.tool)?.id)))
        });
        Replay {
            candidate,
            positions: candidate.policies.positions(),
            offered: offers.collect(),
            all_rates: Rates::new(candidate.policies.rates(), None, &RateClock::Manual(clock.clone())),
            clock,
            now: None,
            changed_rates: HashMap::new(),
            meters: Meters::new(&Keyring::throwaway()),
            in_flight: HashMap::new(),
            groups: BTreeMap::new(),
            decisions: 0,
        }
    }

    pub fn groups(&self) -> impl Iterator<Item = Group<'_>> {
        self.groups.iter().map(|((change, principal, tool, policy), (calls, last_seq))| Group {
            change: *change,
            principal,
            tool,
            policy,
            calls: *calls,
            last_seq: *last_seq,
        })
    }

    pub fn total(&self, change: Change) -> u64 {
        self.groups().filter(|group| group.change == change).map(|group| group.calls).sum()
    }

    /// The error says why the row's facts cannot be had.
    pub async fn push(&mut self, dossier: &mut Dossier<'_>, row: &Row) -> Result<(), String> {
        let details = &row.entry.details;
        self.advance_to(row.timestamp);
        if let Some(seq) = details.authorized_seq {
            self.conclude((details.authorized_chain.unwrap_or(row.chain), seq), row);
            return Ok(());
        }
        let calls = details.count.unwrap_or(1);
        let change = match dossier.open(row).await? {
            // A later round of a call shares the fate of its first.
            Some(decided) if decided.evidence.is_continuation => return Ok(()),
            Some(decided) => self.decide(row, &decided),
            // Over-rate denials that share a row have no facts of their own.
            None if details.count.is_some() && row.entry.event_type != event::LOGIN => {
                let past = dossier.configuration(&row.entry.config).await?;
                let is_as_before =
                    details.policies.iter().any(|id| self.candidate.policies.shares(&past.policies, id));
                (!is_as_before).then(|| (Change::Unknown, "a flood's calls".into()))
            }
            None => return Ok(()),
        };
        self.decisions += calls;
        if let Some((change, policy)) = change {
            let tool = [&details.action, &details.tool, &details.method]
                .into_iter()
                .flatten()
                .next()
                .unwrap_or(&row.entry.event_type);
            let (count, last_seq) = self
                .groups
                .entry((change, row.entry.actor.agent_id.clone(), tool.clone(), policy))
                .or_default();
            (*count, *last_seq) = (*count + calls, row.seq);
        }
        if self.decisions.is_multiple_of(SWEEP_EVERY) {
            let ledger = &mut self.meters.lock().ledger;
            std::iter::successors(Some(Sweep::default()), |from| ledger.sweep(*from, millis(row.timestamp)))
                .count();
            self.all_rates.tidy();
        }
        Ok(())
    }

    fn advance_to(&mut self, time: Timestamp) {
        let now = self.now.get_or_insert(time);
        self.clock.advance(time.duration_since(*now).try_into().unwrap_or_default());
        *now = time.max(*now);
    }

    fn conclude(&mut self, authorized: (ChainId, u64), Row { entry, timestamp, .. }: &Row) {
        let Some(tab) = self.in_flight.remove(&authorized) else { return };
        if entry
            .details
            .reason
            .as_deref()
            .is_some_and(|reason| Failure::NEVER_LEFT.contains(&reason) || reason == AuditUnavailable::REASON)
        {
            Tab { approval: None, ..tab }.give_back(&mut self.meters.lock());
        } else if entry.result == Outcome::Ok && !entry.details.tool_error {
            tab.succeed(&mut self.meters.lock(), millis(*timestamp));
        }
    }

    /// How the answer would change, and by what.
    fn decide(&mut self, row: &Row, decided: &Decided) -> Option<(Change, SmolStr)> {
        let (Decided { evidence, past, endpoint }, details, candidate) =
            (decided, &row.entry.details, self.candidate);
        let was_allowed = row.entry.result != Outcome::Denied;
        let refused = |why: &str| was_allowed.then(|| (Change::NowRefused, SmolStr::new(why)));
        let Some(principal) = evidence.principal(&row.entry.actor, &candidate.config.roster, &past.roster)
        else {
            return refused("not in the roster");
        };
        let target = evidence.target_of(details);
        let position = self
            .positions
            .get(&target)
            .filter(|_| evidence.target.is_some() || self.offered.contains(&(endpoint, &target.0)));
        let Some(slice) = position.and_then(|position| candidate.policies.slice_at(&principal, *position))
        else {
            return refused(reason::UNKNOWN_TOOL);
        };

        let (rates, unchanged) = self.changed_rates.entry(row.entry.config.clone()).or_insert_with(|| {
            let (same, changed): (Vec<_>, Vec<_>) =
                candidate.policies.rates().partition(|(id, _)| candidate.policies.shares(&past.policies, id));
            let rates = Rates::new(
                changed.into_iter(),
                Some(&self.all_rates),
                &RateClock::Manual(self.clock.clone()),
            );
            (Arc::new(rates), same.into_iter().map(|(id, _)| id.clone()).collect())
        });
        let is_still_over_rate = !was_allowed
            && evidence.over_rate.iter().any(|id| unchanged.contains(id) && details.policies.contains(id));
        let (rates, lacking, arguments) = (Arc::clone(rates), slice.lacks(evidence), evidence.arguments());
        let fault = decided.fault(row).or(is_still_over_rate.then(|| Cause::new(reason::RATE_LIMITED, None)));
        let question = Question {
            principal: &principal,
            given: Given { endpoint, auth: &evidence.auth },
            time: evidence.time.unwrap_or(row.timestamp),
            source: evidence.source.unwrap_or(Ipv4Addr::LOCALHOST.into()),
            open_sessions: &|| evidence.open_sessions.unwrap_or(0),
            args_bytes: details.arguments_bytes.unwrap_or(0),
            arguments: fault.as_ref().map_or(Ok(&arguments), Err),
            message: &arguments,
            receipt: None,
            purpose: Purpose::Attempt,
            settings: &candidate.config.settings,
        };
        let mut ruling = self.rule(&slice, &question, &rates, details.approver.is_some());
        let (tab, cause) = (std::mem::take(&mut ruling.tab), ruling.causes().first().cloned());
        if was_allowed && !tab.is_empty() && row.entry.event_type == event::CALL_AUTHORIZED {
            self.in_flight.insert((row.chain, row.seq), tab);
        }
        let is_offered_now = || {
            details.tool.as_ref().is_some_and(|name| {
                candidate.catalog.endpoint(endpoint).is_some_and(|one| one.offer(name).is_some())
            })
        };
        let was_waiting =
            !was_allowed && details.approval.is_some() && row.entry.event_type != event::APPROVAL_DECISION;
        let by = |cause: Cause| cause.policy.unwrap_or(cause.reason);
        match (cause, ruling.verdict) {
            _ if target.0 == reason::UNKNOWN_TOOL && is_offered_now() => {
                Some((Change::Unknown, "args".into()))
            }
            _ if fault.is_none() && !lacking.is_empty() && slice.could_allow(question.given, None) => {
                Some((Change::Unknown, lacking.join(", ").into()))
            }
            (Some(cause), _) if cause.wants_approval() => {
                (!was_waiting).then(|| (Change::NowNeedsApproval, by(cause)))
            }
            (Some(cause), _) => (was_allowed || was_waiting).then(|| (Change::NowRefused, by(cause))),
            (None, verdict) => (!was_allowed).then(|| {
                (
                    Change::NowAllowed,
                    verdict.map(|allowed| allowed.into_permits().join(", ")).unwrap_or_default().into(),
                )
            }),
        }
    }

    /// Whoever approved a call then would do so again. No request is left waiting.
    fn rule(&self, slice: &Slice<'_>, question: &Question<'_>, rates: &Rates, was_approved: bool) -> Ruling {
        let mut ruling = slice.rule(question, rates, &self.meters);
        let Some((request, _)) = ruling.request.take() else { return ruling };
        self.meters.lock().approvals.remove(&request);
        if !was_approved {
            return ruling;
        }
        let approval = Approval { status: Status::Approved, ..(*request).clone() };
        self.meters.lock().approvals.put(Arc::new(approval));
        // The call has taken its tokens already.
        let no_rates = Rates::new([].into_iter(), None, &RateClock::Manual(self.clock.clone()));
        slice.rule(question, &no_rates, &self.meters)
    }
}
