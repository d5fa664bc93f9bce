//! The ways in which the old side can refuse a call that the new side allows, each as a question of its own.

use smol_str::SmolStr;

use super::meters::Pairing;
use crate::analysis::proof::Question;
use crate::policy::symbolic::{Conditions, Fact, Term};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause<'a> {
    /// The tool was not there, or not on this endpoint.
    NewRoute,
    /// This principal was not let in, or else some token was not.
    NewCaller(Option<&'a SmolStr>),
    /// No permit held, and now this one does.
    Permit(&'a SmolStr),
    /// This policy refused: it held, errored, or lacked an argument.
    Refuser(&'a SmolStr),
    /// This policy read an argument that did not fit its type.
    Unfit(&'a SmolStr),
    Schema,
}

/// What one side asks of a call.
pub struct Terms<'t, 'a> {
    pub conditions: &'t Conditions<'a>,
    /// Whether it accepts the caller's credential.
    pub admitted: &'t Term,
}

/// `old` is `Err` if the call did not get as far as its policies.
///
/// Together they cover every newly allowed call: the old side either lacked a permit or made a demand that
/// the call fails, and a permit or a demand that both sides have cannot be the difference.
pub fn questions<'a>(
    old: Result<Terms<'_, 'a>, Cause<'a>>,
    new: &Terms<'_, 'a>,
    has_wider_schema: bool,
    meters: &Pairing,
) -> Vec<(Cause<'a>, Question)> {
    let allowed = Term::all([new.admitted.clone(), new.conditions.allowed()]);
    if allowed.cannot_hold() {
        return Vec::new();
    }
    let mut bounds = Vec::from_iter(new.conditions.budgets.iter().map(|metered| metered.bounds()));
    let mut found = Vec::new();
    if let Ok(Terms { conditions: old, admitted }) = old {
        bounds.extend(old.budgets.iter().map(|metered| metered.bounds().map(|bound| meters.as_old(&bound))));
        let is_kept = |term: &Term| {
            term.unsupported().is_none()
                && term.conjuncts().iter().all(|part| allowed.conjuncts().contains(part))
        };
        found
            .extend((!is_kept(admitted)).then(|| (Cause::NewCaller(None), Term::of(true), admitted.clone())));
        let demands = old
            .demands()
            .map(|(id, demand)| (id, meters.as_old(&demand)))
            .filter(|(_, demand)| !is_kept(demand));
        found.extend(demands.map(|(id, demand)| (Cause::Refuser(id), admitted.clone(), demand)));

        let permits = Vec::from_iter(old.permits.iter().map(|clause| meters.as_old(&clause.holds)));
        let added = new
            .conditions
            .permits
            .iter()
            .filter(|clause| clause.holds.unsupported().is_some() || !permits.contains(&clause.holds));
        let permitted = Term::any(permits.iter().cloned());
        found.extend(added.map(|clause| {
            (
                Cause::Permit(&clause.rule.id),
                Term::all([admitted.clone(), clause.holds.clone()]),
                permitted.clone(),
            )
        }));

        let still_read = new.conditions.converted();
        for (path, (id, was_read)) in old.converted() {
            let [before, now] =
                [old, new.conditions].map(|side| side.target.field(&path).map(|field| &field.shape));
            let is_read = still_read
                .get(&path)
                .filter(|_| before == now)
                .map_or(Term::of(false), |(_, is_read)| is_read.clone());
            if is_read != was_read {
                let unfit = Fact::Unfit(path).of_type("Bool");
                found.push((Cause::Unfit(id), Term::all([unfit, was_read]), is_read));
            }
        }
        found.extend(has_wider_schema.then(|| (Cause::Schema, admitted.clone(), Term::of(false))));
    } else if let Err(absent) = old {
        found.push((absent, Term::of(true), Term::of(false)));
    }
    let open = found.into_iter().filter(|(_, given, fails)| !given.cannot_hold() && !fails.is(true));
    let questions = open.map(|(cause, given, fails)| {
        let relations = meters.relations_among(&(&allowed.variables() | &fails.variables()));
        let least = bounds.iter().map(|[least, _]| least.clone());
        let holds = Term::all([given, allowed.clone(), relations].into_iter().chain(least));
        (cause, Question { holds, fails, fresh: bounds.iter().map(|[_, fresh]| fresh.clone()).collect() })
    });
    questions.collect()
}
