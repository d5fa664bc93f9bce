//! The ways to a tool that have to be compared, and which of them the change touches.

use super::changes::ChangedRules;
use super::schemas;
use crate::analysis::Callable;
use crate::analysis::proof::{Schema, Side};

/// A callable of the new side on one endpoint, and the same on the old side.
pub struct Route<'a> {
    pub new: &'a Callable<'a>,
    pub way: usize,
    pub schema: Schema,
    /// With the position of the endpoint.
    pub old: Option<(&'a Callable<'a>, usize)>,
    /// The old schema, if the new one may accept more.
    pub narrower: Option<Schema>,
    pub is_changed: bool,
}

/// Endpoints that neither a policy nor a schema tells apart are one route.
pub fn routes_of<'a>(
    callable: &'a Callable<'a>,
    [old, new]: [&'a Side<'a>; 2],
    [gone, added]: &[ChangedRules<'_>; 2],
) -> Vec<Route<'a>> {
    let before = old.callables.get(&callable.name);
    let sides = [(new, Some(callable), added), (old, before, gone)]
        .into_iter()
        .filter_map(|(side, callable, changed)| Some((side, callable?, changed)));
    let (mut is_changed, mut reads_endpoint) =
        (before.is_none_or(|before| !before.target.is_same_as(callable.target)), false);
    for (side, callable, changed) in sides {
        is_changed |= callable.target.counted_by.iter().any(|id| changed.has(id));
        for rule in side.snapshot.policies.rules_on(callable.target) {
            is_changed |= changed.has(&rule.id);
            reads_endpoint |= rule.attributes.has("endpoint");
        }
    }
    let mut routes = Vec::<Route<'a>>::new();
    for (way, key) in callable.endpoints.iter().enumerate() {
        let old =
            before.and_then(|before| Some((before, before.endpoints.iter().position(|one| one == key)?)));
        let schema = Schema::of(callable, way);
        let narrower = old
            .map(|(before, way)| Schema::of(before, way))
            .filter(|before| !schemas::is_within(&schema, before));
        let is_alike = |other: &Route<'_>| {
            other.schema == schema && other.narrower == narrower && other.old.is_some() == old.is_some()
        };
        if reads_endpoint || !routes.iter().any(is_alike) {
            routes.push(Route {
                is_changed: is_changed || old.is_none() || narrower.is_some(),
                new: callable,
                way,
                schema,
                old,
                narrower,
            });
        }
    }
    routes
}
