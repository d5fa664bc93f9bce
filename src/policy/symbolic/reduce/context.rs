//! Each leaf of the context is an unknown of its own.

use smol_str::SmolStr;

use super::{Part, Reducer, choice};
use crate::catalog::{Field, Shape};
use crate::policy::context::ATTRIBUTES;
use crate::policy::symbolic::{Fact, Term};

impl<'a> Reducer<'a> {
    pub(super) fn context_attribute(&self, base: &[SmolStr], name: &SmolStr) -> Part<'a> {
        let path = [base, std::slice::from_ref(name)].concat();
        let fact = |name, cedar_type| Fact::Context(name).of_type(cedar_type);
        Part::Term(match (base.first().map(SmolStr::as_str), name.as_str()) {
            (None, "args" | "spent" | "over_rate") => return Part::Context(path),
            (None, "endpoint") => {
                let known = |key: &SmolStr| Part::Term(Term::of(key.clone()));
                let Some((last, others)) = self.endpoints.split_last() else {
                    return Part::Term(Term::Fails);
                };
                return others.iter().rev().fold(known(last), |otherwise, key| {
                    choice(fact("endpoint", "String").equals(Term::of(key.clone())), known(key), otherwise)
                });
            }
            (None, "args_bytes") if self.target.can_wait() => fact("args_bytes", "Long"),
            (None, "args_bytes") => Term::of(0),
            (None, "approved") if self.target.can_wait() => fact("approved", "Bool"),
            (None, "approved") => Term::of(false),
            (None, "time") => fact("time", "datetime"),
            (None, "source") => fact("source", "ipaddr"),
            (None, "auth") => fact("auth", "String"),
            (None, "open_sessions") => fact("open_sessions", "Long"),
            (Some("over_rate"), _) => Fact::OverRate(name.clone()).of_type("Bool"),
            (Some("spent"), _) => self.policies.budget(name).map_or(Term::Fails, |budget| budget.reading()),
            _ => match self.field(&path).map(|field| &field.shape) {
                Some(Shape::Record(_)) => return Part::Context(path),
                _ => self.whole_argument(&path).unwrap_or(Term::Fails),
            },
        })
    }

    pub(super) fn context_has(&self, base: &[SmolStr], name: &SmolStr) -> Term {
        let path = [base, std::slice::from_ref(name)].concat();
        match (base.first().map(SmolStr::as_str), self.field(&path)) {
            (None, _) => Term::of(ATTRIBUTES.contains(&name.as_str())),
            // A policy that names a meter which does not exist is not loaded.
            (Some("spent" | "over_rate"), _) => Term::of(true),
            (_, Some(Field { required: true, .. })) => Term::of(true),
            (_, Some(_)) => Fact::Given(path.into_iter().skip(1).collect()).of_type("Bool"),
            (_, None) => Term::of(false),
        }
    }

    pub(super) fn whole_argument(&self, path: &[SmolStr]) -> Option<Term> {
        let (_, within) = path.split_first().filter(|(root, _)| *root == "args")?;
        let fact = Fact::Argument(within.to_vec());
        Some(match within {
            [] => fact.shaped(&Shape::Record(self.target.fields().clone())),
            _ => fact.shaped(&self.field(path)?.shape),
        })
    }

    fn field(&self, path: &[SmolStr]) -> Option<&'a Field> {
        self.target.field(path.get(1..)?).filter(|field| field.shape.is_typed())
    }
}
