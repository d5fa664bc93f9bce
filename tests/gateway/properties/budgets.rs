//! Budgets against a model that keeps every charge in a list and adds them up for each call.

use std::time::Duration;

use gatewright::config::Settings;
use gatewright::json::Json;
use gatewright::keyring::Keyring;
use gatewright::meter::{Charge, Entry, Meters, RateClock, Rates, Sweep, Tab};
use gatewright::policy::{Action, Given, Purpose, Question};
use jiff::Timestamp;
use proptest::prelude::*;

const START: u64 = 1_800_000_000_000;
const CALLERS: [&str; 2] = ["a", "b"];

#[derive(Clone, Copy, Debug)]
struct Budget {
    window: u64,
    limit: u64,
    sums: bool,
    per_principal: bool,
    per_argument: bool,
}

#[derive(Clone, Copy, Debug)]
struct Call {
    caller: usize,
    key: u8,
    amount: u64,
}

#[derive(Clone, Debug)]
enum Step {
    Call(Call),
    Wait(u64),
    Refund(prop::sample::Index),
    Sweep,
    Restart,
}

struct Model {
    budgets: Vec<Budget>,
    /// Each allowed call with its time, until it is refunded.
    calls: Vec<Option<(u64, Call)>>,
}

impl Budget {
    fn policy(&self, id: usize) -> String {
        let Budget { window, limit, sums, per_principal, per_argument } = *self;
        let sum = if sums { r#"@sum("args.n")"# } else { "" };
        let per = if per_principal { "principal" } else { "all" }.to_owned()
            + if per_argument { ", args.d" } else { "" };
        format!(
            r#"@id("b{id}") @budget("{window}ms") @per("{per}") {sum}
            forbid (principal, action == Action::"s.x", resource) when {{ context.spent.b{id} > {limit} }};"#
        )
    }

    fn amount(&self, call: &Call) -> u64 {
        if self.sums { call.amount } else { 1 }
    }
}

impl Model {
    fn live(&self, budget: Budget, now: u64) -> impl Iterator<Item = &Call> {
        self.calls.iter().flatten().filter(move |(time, _)| now < time + budget.window).map(|(_, call)| call)
    }

    fn allows(&self, call: &Call, now: u64) -> bool {
        self.budgets.iter().all(|budget| {
            let same_key = self.live(*budget, now).filter(|other| {
                (!budget.per_principal || other.caller == call.caller)
                    && (!budget.per_argument || other.key == call.key)
            });
            same_key.chain([call]).map(|call| budget.amount(call)).sum::<u64>() <= budget.limit
        })
    }

    fn wait(&self, call: &Call, now: u64) -> Option<Duration> {
        let longest = self.budgets.iter().map(|budget| budget.window).max()?;
        (0..=longest)
            .find(|wait| self.allows(call, now + wait))
            .filter(|wait| *wait > 0)
            .map(Duration::from_millis)
    }

    fn charges(&self, now: u64) -> usize {
        let of = |budget: &Budget| self.live(*budget, now).filter(|call| budget.amount(call) > 0).count();
        self.budgets.iter().map(of).sum()
    }
}

fn budget() -> impl Strategy<Value = Budget> {
    (1..60_u64, 0..14_u64, any::<[bool; 3]>()).prop_map(
        |(window, limit, [sums, per_principal, per_argument])| Budget {
            window,
            limit,
            sums,
            per_principal,
            per_argument,
        },
    )
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        12 => (0..CALLERS.len(), 0..3_u8, 0..6_u64).prop_map(|(caller, key, amount)| Step::Call(Call { caller, key, amount })),
        5 => (1..12_u64).prop_map(Step::Wait),
        2 => any::<prop::sample::Index>().prop_map(Step::Refund),
        1 => Just(Step::Sweep),
        1 => Just(Step::Restart),
    ]
}

fn store(stored: &mut Vec<u8>, charges: &[Charge], is_refund: bool) {
    charges.iter().for_each(|charge| Entry { charge: *charge, is_refund }.write(stored));
}

proptest! {
    #![proptest_config(super::seeded(60))]

    #[test]
    fn budgets_agree_with_a_naive_model(
        budgets in prop::collection::vec(budget(), 1..4),
        steps in prop::collection::vec(step(), 50..200),
    ) {
        let text = String::from_iter(budgets.iter().enumerate().map(|(id, budget)| budget.policy(id)));
        let (catalog, directory, policies) = super::decisions::load(&format!("permit (principal, action, resource);{text}"));
        let tool = catalog.tools.iter().position(|tool| tool.id == "s.x").unwrap();
        let rates = Rates::new(policies.rates(), None, &RateClock::Manual(Default::default()));
        let (keyring, settings) = (Keyring::throwaway(), Settings::default());
        let (mut meters, mut model) = (Meters::new(&keyring), Model { budgets, calls: Vec::new() });
        let (mut now, mut stored, mut refundable) = (START, Vec::new(), Vec::<(usize, Tab)>::new());

        for step in steps {
            match step {
                Step::Call(call) => {
                    let principal = directory.principal(CALLERS[call.caller]).unwrap();
                    let arguments = Json::parse(format!(r#"{{"n":{},"d":{}}}"#, call.amount, call.key).as_bytes()).unwrap();
                    let question = Question {
                        principal: &principal,
                        given: Given { endpoint: &"e".into(), auth: "api_key" },
                        time: Timestamp::from_millisecond(now.cast_signed()).unwrap(),
                        source: std::net::Ipv4Addr::LOCALHOST.into(),
                        open_sessions: &|| 0,
                        args_bytes: 0,
                        arguments: Ok(&arguments),
                        message: &arguments,
                        receipt: None,
                        purpose: Purpose::Attempt,
                        settings: &settings,
                    };
                    let ruling = policies.slice(&principal, Action::Tool(tool)).unwrap().rule(&question, &rates, &meters);
                    prop_assert_eq!((ruling.verdict.is_ok(), ruling.wait), (model.allows(&call, now), model.wait(&call, now)));
                    if ruling.verdict.is_ok() {
                        store(&mut stored, &ruling.tab.charges, false);
                        refundable.push((model.calls.len(), ruling.tab));
                        model.calls.push(Some((now, call)));
                    }
                }
                Step::Wait(millis) => now += millis,
                Step::Refund(_) if refundable.is_empty() => {}
                Step::Refund(which) => {
                    let (number, tab) = refundable.swap_remove(which.index(refundable.len()));
                    store(&mut stored, &tab.charges, true);
                    tab.give_back(&mut meters.lock());
                    model.calls[number] = None;
                }
                Step::Sweep => {
                    let ledger = &mut meters.lock().ledger;
                    std::iter::successors(Some(Sweep::default()), |from| ledger.sweep(*from, now)).for_each(drop);
                    prop_assert_eq!(ledger.charges(), model.charges(now));
                }
                Step::Restart => {
                    meters = Meters::new(&keyring);
                    meters.lock().ledger.restore(Entry::read_all(&stored).collect());
                    refundable.clear();
                }
            }
        }
    }
}
