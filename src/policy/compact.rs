//! Copies of what a call reads of each rule, made to lie close together in memory.
//!
//! A parsed policy is strewn among the parser's leavings. With thousands of policies, each step through
//! one then misses the cache, which costs several times as much as evaluating it.

use std::sync::Arc;

use cedar_policy_core::ast::{Expr, ExprBuilder, ExprKind};
use cedar_policy_core::expr_builder::ExprBuilder as _;
use foldhash::HashSet;

use super::reads::Reads;

/// What lies deeper stays where it is, which also bounds the recursion.
const DEEPEST_COPY: usize = 16;

/// Rules mostly read the same few attributes. One copy of each such reading stays in the cache.
#[derive(Default)]
pub struct Compactor {
    attributes: HashSet<Arc<Expr>>,
    arguments: HashSet<Arc<Reads>>,
}

impl Compactor {
    /// An equal expression. Its source locations may be another policy's.
    pub fn condition(&mut self, condition: &Expr) -> Arc<Expr> {
        self.copy(condition, 0)
    }

    pub fn arguments(&mut self, reads: &Reads) -> Arc<Reads> {
        shared(&mut self.arguments, reads.without_spans())
    }

    fn copy(&mut self, expr: &Expr, depth: usize) -> Arc<Expr> {
        let mut inner = |operand: &Arc<Expr>| self.copy(operand, depth + 1);
        let kind = match expr.expr_kind() {
            kind if depth == DEEPEST_COPY => kind.clone(),
            ExprKind::And { left, right } => ExprKind::And { left: inner(left), right: inner(right) },
            ExprKind::Or { left, right } => ExprKind::Or { left: inner(left), right: inner(right) },
            ExprKind::UnaryApp { op, arg } => ExprKind::UnaryApp { op: *op, arg: inner(arg) },
            ExprKind::BinaryApp { op, arg1, arg2 } => {
                ExprKind::BinaryApp { op: *op, arg1: inner(arg1), arg2: inner(arg2) }
            }
            ExprKind::GetAttr { .. }
            | ExprKind::HasAttr { .. }
            | ExprKind::ExtHasAttr { .. }
            | ExprKind::Var(_) => {
                return shared(&mut self.attributes, expr.clone());
            }
            kind => kind.clone(),
        };
        Arc::new(ExprBuilder::new().with_expr_kind(kind))
    }
}

fn shared<T: Eq + std::hash::Hash>(all: &mut HashSet<Arc<T>>, value: T) -> Arc<T> {
    all.get(&value).cloned().unwrap_or_else(|| {
        let value = Arc::new(value);
        all.insert(Arc::clone(&value));
        value
    })
}
