//! Looks for calls after which the old configuration refuses a call and the new one allows it, by making
//! them on a simulated gateway of each.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::time::Duration;

use serde::Serialize;
use smol_str::SmolStr;

use super::meters::{OLD, counting};
use super::{Decision, Side};
use crate::analysis::proof::{Example, Model, Schema, Setting, Want, Wanted};
use crate::analysis::{Answer, Call, Simulator};
use crate::json::{Json, Number};
use crate::meter::Status;
use crate::policy::Rule;

/// Short sequences are tried first.
const LENGTHS: [usize; 4] = [1, 12, 500, 20_000];
const MAX_CALLS: usize = 150_000;
const OF_EACH_KIND: usize = 3;

/// What happens before the call that shows a widening.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Step {
    Calls {
        call: Box<Example>,
        times: usize,
        #[serde(with = "humantime_serde")]
        every: Duration,
        /// The tool answers with an error.
        fails: bool,
    },
    Wait {
        #[serde(with = "humantime_serde")]
        wait: Duration,
    },
}

pub struct Sequence {
    pub steps: Vec<Step>,
    pub decisions: [Decision; 2],
}

struct Search<'a> {
    sides: [&'a Side<'a>; 2],
    last: &'a Example,
    /// The old policy that must be the one to refuse. Without one, it is the lack of a permit.
    refuser: Option<&'a SmolStr>,
    calls_left: Cell<usize>,
}

pub fn find<'a>(
    sides: [&'a Side<'a>; 2],
    setting: &Setting<'a>,
    last: &'a Example,
    model: &Model,
    refuser: Option<&'a SmolStr>,
) -> Option<Sequence> {
    let search = Search { sides, last, refuser, calls_left: Cell::new(MAX_CALLS) };
    let read = BTreeSet::from_iter(model.meters().into_iter().map(|id| id.strip_suffix(OLD).unwrap_or(id)));
    let meters = Vec::from_iter(
        sides
            .iter()
            .flat_map(|side| side.snapshot.policies.rules())
            .filter(|rule| read.contains(rule.id.as_str())),
    );
    let intervals = Vec::from_iter(meters.iter().filter_map(|rule| Some(rule.annotations.rate?.interval())));
    let windows = meters.iter().filter_map(|rule| Some(rule.annotations.budget.as_ref()?.window));
    let waits = BTreeSet::from_iter(windows.chain(intervals.iter().copied()).chain([Duration::ZERO]));
    let paces = BTreeSet::from_iter(intervals.into_iter().chain([Duration::ZERO]));
    let earlier = search.earlier_calls(setting, &meters, model);
    LENGTHS.into_iter().find_map(|length| {
        paces.iter().find_map(|pace| {
            search.run(None, Duration::ZERO, *pace, length).or_else(|| {
                let mut plans =
                    earlier.iter().flat_map(|earlier| waits.iter().map(move |wait| (earlier, *wait)));
                plans.find_map(|((call, fails), wait)| {
                    search.run(Some((call, *fails, length)), wait, *pace, length.min(500))
                })
            })
        })
    })
}

impl<'a> Search<'a> {
    /// Calls that one side's meters may count and the other's not, each with whether it fails.
    fn earlier_calls(&self, setting: &Setting<'a>, meters: &[&Rule], model: &Model) -> Vec<(Example, bool)> {
        let ([_, new], last) = (self.sides, self.last);
        let budgets = || meters.iter().filter_map(|rule| rule.annotations.budget.as_deref());
        let value_at =
            |path: &[SmolStr]| path.iter().try_fold(&last.arguments, |value, name| value.get(name));
        let mut calls = vec![last.clone()];

        let keys = Vec::from_iter(budgets().flat_map(|spec| &spec.keys));
        let same_keys =
            keys.iter().filter_map(|key| Some((key, key.0.iter().find_map(|path| value_at(path))?)));
        let same_keys =
            Vec::from_iter(same_keys.flat_map(|(key, value)| {
                key.0.iter().map(|path| (path.clone(), Want::Value(value.clone())))
            }));
        for rule in
            meters.iter().filter(|rule| rule.annotations.rate.is_some() || rule.annotations.budget.is_some())
        {
            let counts = |side: &'a Side<'a>, name| {
                side.callables.get(name).is_some_and(|one| counting(side, one).any(|id| *id == rule.id))
            };
            let mut others = Vec::from_iter(
                new.callables.all.iter().filter(|one| one.name != last.tool).filter_map(|one| {
                    let [before, now] = self.sides.map(|side| counts(side, &one.name));
                    (before || now).then_some((before == now, one))
                }),
            );
            others.sort_by_key(|(is_counted_by_both, _)| *is_counted_by_both);
            calls.extend(others.into_iter().take(OF_EACH_KIND).filter_map(|(_, other)| {
                let wanted = Wanted::from_iter(
                    same_keys.iter().filter(|(path, _)| other.target.field(path).is_some()).cloned(),
                );
                let (arguments, endpoint) =
                    (Schema::of(other, 0).instance(&wanted, 0, 0), other.endpoints.first()?.clone());
                Some(Example { tool: other.name.clone(), endpoint, arguments, ..last.clone() })
            }));
        }

        let changed = keys.iter().flat_map(|key| &key.0).filter_map(|path| {
            let other = match value_at(path)? {
                Json::Bool(flag) => Json::Bool(!flag),
                Json::String(text) => format!("{text}2").into(),
                number => number.as_i64()?.checked_add(1)?.into(),
            };
            Some((path.clone(), other))
        });
        let amounts = budgets().flat_map(|spec| &spec.sum).flat_map(|sum| &sum.0).flat_map(|path| {
            [1, 2, 3, 4, 6].map(|power| {
                (path.clone(), Json::Number(Number::from_ten_thousandths(10_i64.pow(power + 4))))
            })
        });
        let variations =
            changed.chain(amounts).map(|(path, value)| Wanted::from([(path, Want::Value(value))]));
        calls.extend(variations.filter_map(|more| setting.example(model, &more, 0)));
        let elsewhere = setting.callable.endpoints.iter().find(|key| **key != last.endpoint);
        calls.extend(elsewhere.map(|key| Example { endpoint: key.clone(), ..last.clone() }));
        calls.extend(self.by_others());

        let mut seen = BTreeSet::new();
        calls.retain(|call| seen.insert(call.lines()));
        let outcomes = [false].into_iter().chain(budgets().any(|spec| spec.succeeded).then_some(true));
        outcomes.flat_map(|fails| calls.iter().map(move |call| (call.clone(), fails))).collect()
    }

    /// The same call by others who may make it: in the roster, or else a twin.
    fn by_others(&self) -> Vec<Example> {
        let ([_, new], last) = (self.sides, self.last);
        let roster = &new.snapshot.config.roster;
        let listed = roster.principals().filter(|(id, ..)| **id != last.principal);
        let listed = listed.map(|(id, ..)| Example {
            principal: id.clone(),
            principal_type: None,
            grants: None,
            token: None,
            ..last.clone()
        });
        let mut others =
            Vec::from_iter(listed.filter(|call| Decision::of(new, call, None).allowed).take(OF_EACH_KIND));
        let (kind, grants) =
            roster.holder(&last.principal).map(|(kind, holder)| (kind, holder.clone().into())).unzip();
        let (principal_type, grants) = (kind.or(last.principal_type), grants.or(last.grants.clone()));
        others.push(Example { principal: "someone-else".into(), principal_type, grants, ..last.clone() });
        others
    }

    /// Makes the earlier call until a side refuses it, waits, and then repeats the last one.
    fn run(
        &self,
        earlier: Option<(&Example, bool, usize)>,
        wait: Duration,
        pace: Duration,
        most: usize,
    ) -> Option<Sequence> {
        let start = self.last.time.unwrap_or_else(jiff::Timestamp::now);
        let mut gateways = self.sides.map(|side| Simulator::new(side.snapshot, start));
        let mut steps = Vec::new();
        let calls = |call: &Example, times, fails| Step::Calls {
            call: Box::new(call.clone()),
            times,
            every: pace,
            fails,
        };
        if let Some((example, fails, most)) = earlier {
            let (made, mut times) = (self.calls_of(example)?, 0);
            for _ in 0..most {
                times += 1;
                if self
                    .attempt(&mut gateways, &made, example.approved, fails, pace)?
                    .iter()
                    .any(|answer| answer.refusal.is_some())
                {
                    // The same without the refused call is easier to read, if it works.
                    let shorter = (times > 1)
                        .then(|| self.run(Some((example, fails, times - 1)), wait, pace, 1))
                        .flatten();
                    if shorter.is_some() {
                        return shorter;
                    }
                    break;
                }
            }
            steps.push(calls(example, times, fails));
            gateways.iter_mut().for_each(|gateway| gateway.wait(wait));
            steps.extend((!wait.is_zero()).then_some(Step::Wait { wait }));
        }
        let made = self.calls_of(self.last)?;
        for times in 0..most {
            let decisions =
                self.attempt(&mut gateways, &made, self.last.approved, false, pace)?.map(Decision::from);
            let [before, now] = &decisions;
            now.allowed.then_some(())?;
            if before.is_refused_by(self.refuser) {
                steps.extend((times > 0).then(|| calls(self.last, times, false)));
                return Some(Sequence { steps, decisions });
            }
        }
        None
    }

    fn calls_of(&self, example: &Example) -> Option<[Call<'a>; 2]> {
        let [old, new] = self.sides.map(|side| side.call(example).ok());
        Some([old?, new?])
    }

    fn attempt(
        &self,
        gateways: &mut [Simulator<'_>; 2],
        calls: &[Call<'_>; 2],
        approved: bool,
        fails: bool,
        pace: Duration,
    ) -> Option<[Answer; 2]> {
        self.calls_left.set(self.calls_left.get().checked_sub(1)?);
        let ([old, new], [before, now]) = (gateways, calls);
        Some([(old, before), (new, now)].map(|(gateway, call)| {
            let mut answer = gateway.attempt(call, !fails);
            if let Some(request) = answer.request.as_ref().filter(|_| approved) {
                gateway.settle(request, Status::Approved);
                answer = gateway.attempt(call, !fails);
            }
            gateway.wait(pace);
            answer
        }))
    }
}

impl std::fmt::Display for Step {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Step::Wait { wait } => write!(formatter, "{} pass", humantime::format_duration(*wait)),
            Step::Calls { call, times, every, fails } => {
                let times = if *times > 1 { format!(", {times} times") } else { String::new() };
                let every = if every.is_zero() {
                    String::new()
                } else {
                    format!(", each followed by {}", humantime::format_duration(*every))
                };
                write!(
                    formatter,
                    "{} on {}{times}{every}{}",
                    call.call_text(),
                    call.endpoint,
                    if *fails { ", and the tool fails" } else { "" }
                )
            }
        }
    }
}
