//! Settles each question once, and keeps together the principals and tools that share a widening.

use std::collections::{BTreeMap, BTreeSet};

use smol_str::SmolStr;

use super::meters::Pairing;
use super::questions::Cause;
use super::{Decision, Report, Widening, schemas, sequence};
use crate::analysis::proof::{
    Cast, Example, Found, Model, Question, Schema, Setting, Side, Solver, Undecided, leave_undecided,
};
use crate::policy::symbolic::{Fact, Term};

pub struct Findings<'a> {
    sides: [&'a Side<'a>; 2],
    meters: &'a Pairing,
    /// Each with the values behind its call, if that call needs none before it.
    widenings: Vec<(Widening, Option<Model>)>,
    undecided: Vec<Undecided>,
    /// The position of the widening, if there is one: on one route, and on any with the same schema in what matters.
    on_route: BTreeMap<(&'a SmolStr, usize, Cause<'a>, Question), Option<usize>>,
    on_any_route: BTreeMap<(Cause<'a>, Question), usize>,
    /// What a listed principal has shown already.
    shown: BTreeSet<(&'a SmolStr, Cause<'a>)>,
}

impl<'a> Findings<'a> {
    pub fn new(sides: [&'a Side<'a>; 2], meters: &'a Pairing) -> Findings<'a> {
        let (widenings, undecided, on_route, on_any_route, shown) = Default::default();
        Findings { sides, meters, widenings, undecided, on_route, on_any_route, shown }
    }

    pub async fn settle(
        &mut self,
        cause: Cause<'a>,
        question: Question,
        setting: &Setting<'a>,
        narrower: Option<&Schema>,
        solver: &mut Solver,
    ) {
        let tool = &setting.callable.name;
        // A change to a policy's own terms needs showing only once. That it stops reading an argument goes without saying.
        let said = if let Cause::Unfit(id) = cause { Cause::Refuser(id) } else { cause.clone() };
        let principal = if let Cast::Listed(id) = setting.cast { Some(id) } else { None };
        let is_shown = |cause: &Cause<'a>| self.shown.contains(&(tool, cause.clone()));
        if (principal.is_none() && is_shown(&cause) && !self.has_new_credentials(&cause, &question))
            || (said != cause && is_shown(&said))
        {
            return;
        }
        let key = (tool, setting.way, cause.clone(), question);
        let position = match self.on_route.get(&key).filter(|_| principal.is_some()) {
            Some(position) => *position,
            None => {
                let position = self.answer(&cause, &key.3, setting, narrower, solver).await;
                self.on_route.insert(key, position);
                position
            }
        };
        if let Some((widening, _)) = position.and_then(|position| self.widenings.get_mut(position)) {
            widening.reached.entry(tool.clone()).or_default().extend(principal.cloned());
            self.shown.insert((tool, cause));
        }
    }

    /// That an issuer's tokens are newly accepted is another matter than a new principal in the roster.
    fn has_new_credentials(&self, cause: &Cause<'_>, question: &Question) -> bool {
        *cause == Cause::Absent && !question.fails.is(false)
    }

    async fn answer(
        &mut self,
        cause: &Cause<'a>,
        question: &Question,
        setting: &Setting<'a>,
        narrower: Option<&Schema>,
        solver: &mut Solver,
    ) -> Option<usize> {
        // Most of what the new side asks has no bearing on a refactoring, and without it many tools ask the same.
        let relevant = question.fails.variables();
        let bears = |part: &&Term| !part.variables().is_disjoint(&relevant);
        let bare = Term::all(question.holds.conjuncts().iter().filter(bears).cloned());
        if !relevant.is_empty() && matches!(solver.find(&bare, &question.fails).await, Ok(None)) {
            return None;
        }

        let sides = self.sides;
        let decide = |example: &Example| sides.map(|side| Decision::of(side, example, None));
        let confirm = |example: &Example| cause.is_shown_by(&decide(example));
        let probes = narrower
            .filter(|_| *cause == Cause::Schema)
            .map(|old| schemas::probes(setting.schema, old))
            .unwrap_or_default();
        let key = (cause.clone(), question.within(setting));
        if let Some(position) = self.on_any_route.get(&key).filter(|_| *cause != Cause::Schema)
            && self
                .widenings
                .get(*position)?
                .1
                .as_ref()
                .is_none_or(|model| setting.confirmed(model, &probes, &confirm).is_some())
        {
            return Some(*position);
        }
        let found = match solver.search(&key.1, setting, &probes, &confirm).await {
            Found::Nothing => return None,
            Found::Call(example, model) => {
                Ok((Widening::new(decide(&example), *example, Vec::new()), Some(model)))
            }
            Found::Unconfirmed(model) => self
                .over_time(cause, setting, &model)
                .map(|widening| (widening, None))
                .ok_or_else(|| cause.unconfirmed()),
            Found::Unknown(why) => Err(why),
        };
        let found = found
            .map_err(|why| leave_undecided(&mut self.undecided, why, Some(&setting.callable.name)))
            .ok()?;
        self.on_any_route.insert(key, self.widenings.len());
        self.widenings.push(found);
        Some(self.widenings.len() - 1)
    }

    /// A widening that takes earlier calls. If none are found, the readings that they would leave have to do.
    fn over_time(&self, cause: &Cause<'a>, setting: &Setting<'a>, model: &Model) -> Option<Widening> {
        let [old, new] = self.sides;
        model.0.keys().find(|variable| matches!(variable.fact, Fact::Spent(_) | Fact::OverRate(_)))?;
        let readings = [
            (old, old.readings(model, |id| self.meters.old_name(id))),
            (new, new.readings(model, Clone::clone)),
        ];
        let decide = |example: &Example| {
            readings.each_ref().map(|(side, readings)| Decision::of(side, example, Some(readings)))
        };
        let example = setting.confirmed(model, &[], &|example| cause.is_shown_by(&decide(example)))?;
        let refuser = if let Cause::Refuser(id) = cause { Some(*id) } else { None };
        if let Some(found) = sequence::find(self.sides, setting, &example, model, refuser) {
            return Some(Widening::new(found.decisions, example, found.steps));
        }
        let can_happen = model.0.keys().all(|variable| self.meters.is_shared(variable));
        can_happen.then(|| Widening::new(decide(&example), example.with_readings(model), Vec::new()))
    }

    pub fn into_report(self) -> Report {
        Report::new(self.widenings.into_iter().map(|(widening, _)| widening).collect(), self.undecided)
    }
}

impl Cause<'_> {
    fn is_shown_by(&self, [before, now]: &[Decision; 2]) -> bool {
        let is_refused_so = match self {
            Cause::Absent => !before.allowed && before.policies.is_empty() && !before.lacks_permit,
            Cause::Permit(id) => before.is_refused_by(None) && now.policies.contains(id),
            Cause::Refuser(id) => before.is_refused_by(Some(id)),
            Cause::Unfit(_) | Cause::Schema => before.is_invalid,
        };
        now.allowed
            && (is_refused_so || (*self == Cause::Absent && before.reason.as_deref() == Some("disabled")))
    }

    fn unconfirmed(&self) -> String {
        let what = match self {
            Cause::Absent => "something new may be callable".to_owned(),
            Cause::Permit(id) => format!("`{id}` may permit more"),
            Cause::Refuser(id) => format!("`{id}` may refuse less"),
            Cause::Unfit(id) => format!("arguments that `{id}` could not read may now pass"),
            Cause::Schema => "the schema may accept more".to_owned(),
        };
        format!("{what}, but no real call was found that shows it")
    }
}
