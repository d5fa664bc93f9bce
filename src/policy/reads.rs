//! Which parts of the context a policy reads. Only those are built for a call.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use cedar_policy_core::ast::{Expr, ExprKind, Var};
use smol_str::SmolStr;

/// A tree of attribute paths.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Reads {
    /// The value is used as a whole, not only tested for presence or reached into.
    pub whole: bool,
    pub inner: BTreeMap<SmolStr, Reads>,
    /// Where the policy first mentions it.
    pub span: Range<usize>,
}

impl Reads {
    pub fn of_context(condition: &Expr) -> Reads {
        let mut reads = Reads::default();
        let mut pending = vec![condition];
        while let Some(expr) = pending.pop() {
            let (base, tested) = match expr.expr_kind() {
                ExprKind::HasAttr { expr, attr } => (&**expr, vec![attr]),
                ExprKind::ExtHasAttr { expr, attrs } => (&**expr, attrs.iter().collect()),
                _ => (expr, Vec::new()),
            };
            let Some(path) = path_in_context(base) else {
                pending.extend(operands(expr));
                continue;
            };
            let span = expr.source_loc().map_or(0..0, |loc| loc.start()..loc.end());
            let leaf = path.iter().chain(&tested).fold(&mut reads, |node, name| {
                node.inner
                    .entry((*name).clone())
                    .or_insert_with(|| Reads { span: span.clone(), ..Reads::default() })
            });
            leaf.whole |= tested.is_empty();
        }
        reads
    }

    pub fn without_spans(&self) -> Reads {
        let inner = self.inner.iter().map(|(name, inner)| (name.clone(), inner.without_spans()));
        Reads { whole: self.whole, inner: inner.collect(), span: 0..0 }
    }

    /// What is read of one attribute. All of it is, if this value is read whole.
    pub fn of(&self, name: &str) -> Option<&Reads> {
        if self.whole { Some(self) } else { self.inner.get(name) }
    }

    /// Each path to a leaf, with where it is written.
    pub fn paths(&self) -> Vec<(Vec<&SmolStr>, &Range<usize>)> {
        if self.inner.is_empty() {
            return vec![(Vec::new(), &self.span)];
        }
        let below = self.inner.iter().flat_map(|(name, inner)| {
            inner.paths().into_iter().map(move |(path, span)| ([vec![name], path].concat(), span))
        });
        below.collect()
    }
}

fn path_in_context(mut expr: &Expr) -> Option<Vec<&SmolStr>> {
    let mut path = Vec::new();
    while let ExprKind::GetAttr { expr: base, attr } = expr.expr_kind() {
        path.insert(0, attr);
        expr = base;
    }
    matches!(expr.expr_kind(), ExprKind::Var(Var::Context)).then_some(path)
}

/// The match is exhaustive so that a new kind of expression cannot hide a read.
pub fn operands(expr: &Expr) -> Vec<&Expr> {
    let shared: Vec<&Arc<Expr>> = match expr.expr_kind() {
        ExprKind::Lit(_) | ExprKind::Var(_) | ExprKind::Slot(_) | ExprKind::Unknown(_) => Vec::new(),
        ExprKind::If { test_expr, then_expr, else_expr } => vec![test_expr, then_expr, else_expr],
        ExprKind::And { left, right } | ExprKind::Or { left, right } => vec![left, right],
        ExprKind::BinaryApp { arg1, arg2, .. } => vec![arg1, arg2],
        ExprKind::UnaryApp { arg: expr, .. }
        | ExprKind::GetAttr { expr, .. }
        | ExprKind::HasAttr { expr, .. }
        | ExprKind::ExtHasAttr { expr, .. }
        | ExprKind::Like { expr, .. }
        | ExprKind::Is { expr, .. } => vec![expr],
        ExprKind::ExtensionFunctionApp { args: items, .. } | ExprKind::Set(items) => {
            return items.iter().collect();
        }
        ExprKind::Record(members) => return members.values().collect(),
    };
    shared.into_iter().map(|expr| &**expr).collect()
}
