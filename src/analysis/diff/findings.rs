//! Settles each question once, and keeps together the principals and tools that share a widening.

use std::collections::{BTreeMap, BTreeSet};

use smol_str::SmolStr;

use super::meters::Pairing;
use super::questions::Cause;
use super::{Decision, Report, Widening, schemas, sequence};
use crate::analysis::proof::{
    Cast, Example, Found, Model, Question, Schema, Setting, Side, Solver, Undecided, leave_undecided,
};
use crate::policy::symbolic::Term;

pub struct Findings<'a> {
    sides: [&'a Side<'a>; 2],
    meters: &'a Pairing,
    /// Each with the values behind its call, if that call needs none before it.
    widenings: Vec<(Widening, Option<Model>)>,
    undecided: Vec<Undecided>,
    /// The position of the widening, if there is one.
    on_route: BTreeMap<(&'a SmolStr, usize, Cause<'a>, Question), Option<usize>>,
    by_theme: BTreeMap<Theme<'a>, usize>,
    /// What a listed principal has shown already.
    shown: BTreeSet<(&'a SmolStr, Cause<'a>)>,
}

/// What makes two widenings one to a reader: the cause, the old condition, and where access is new, the server.
type Theme<'a> = (Cause<'a>, Term, Option<&'a SmolStr>);

impl<'a> Findings<'a> {
    pub fn new(sides: [&'a Side<'a>; 2], meters: &'a Pairing) -> Findings<'a> {
        let (widenings, undecided, on_route, by_theme, shown) = Default::default();
        Findings { sides, meters, widenings, undecided, on_route, by_theme, shown }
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
        if (principal.is_none() && is_shown(&cause)) || (said != cause && is_shown(&said)) {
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
        let server = setting
            .callable
            .target
            .destination
            .as_ref()
            .filter(|_| !matches!(cause, Cause::Refuser(_) | Cause::Unfit(_)));
        let (theme, question) = ((cause.clone(), question.fails.clone(), server), question.within(setting));
        let known = self.by_theme.get(&theme).copied().filter(|_| *cause != Cause::Schema);
        let is_alike = match known.and_then(|position| self.widenings.get(position)) {
            Some((_, Some(model))) => setting.confirmed(model, &probes, &confirm).is_some(),
            Some((_, None)) => matches!(solver.find(&question.holds, &question.fails).await, Ok(Some(_))),
            None => false,
        };
        if is_alike {
            return known;
        }
        let found = match solver.search(&question, setting, &probes, &confirm).await {
            Found::Call(..) if known.is_some() => return known,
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
        self.by_theme.entry(theme).or_insert(self.widenings.len());
        self.widenings.push(found);
        Some(self.widenings.len() - 1)
    }

    /// A widening that takes earlier calls. If none are found, the readings that they would leave have to do.
    fn over_time(&self, cause: &Cause<'a>, setting: &Setting<'a>, model: &Model) -> Option<Widening> {
        let [old, new] = self.sides;
        model.meters().first()?;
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
        let can_happen = !self.meters.are_unrelated(&model.meters());
        can_happen.then(|| Widening::new(decide(&example), example.with_readings(model), Vec::new()))
    }

    pub fn into_report(self) -> Report {
        Report::new(self.widenings.into_iter().map(|(widening, _)| widening).collect(), self.undecided)
    }
}

impl Cause<'_> {
    fn is_shown_by(&self, [before, now]: &[Decision; 2]) -> bool {
        let is_refused_so = match self {
            Cause::NewRoute | Cause::NewCaller(_) => before.is_absent,
            Cause::Permit(id) => before.is_refused_by(None) && now.policies.contains(id),
            Cause::Refuser(id) => before.is_refused_by(Some(id)),
            Cause::Unfit(_) | Cause::Schema => before.is_invalid,
        };
        now.allowed && is_refused_so
    }

    fn unconfirmed(&self) -> String {
        let what = match self {
            Cause::NewRoute => "something new may be callable".to_owned(),
            Cause::NewCaller(_) => "someone new may be let in".to_owned(),
            Cause::Permit(id) => format!("`{id}` may permit more"),
            Cause::Refuser(id) => format!("`{id}` may refuse less"),
            Cause::Unfit(id) => format!("arguments that `{id}` could not read may now pass"),
            Cause::Schema => "the schema may accept more".to_owned(),
        };
        format!("{what}, but no real call was found that shows it")
    }
}
