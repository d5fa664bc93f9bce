//! One parsed policy, with what the gateway has learnt about it.

use std::ops::Range;
use std::sync::Arc;

use cedar_policy_core::ast::{
    ActionConstraint, Effect, Entity, EntityReference, EntityType, EntityUID, Expr, ExprKind, Literal,
    Policy, PrincipalOrResourceConstraint as Constraint, Var,
};
use cedar_policy_core::parser::parse_policyset;
use foldhash::HashMap;
use miette::Diagnostic;
use smol_str::{SmolStr, format_smolstr};

use super::annotations::{Annotations, Written};
use super::compact::Compactor;
use super::entities::Target;
use super::reads::Reads;
use super::{INVARIANTS_FOLDER, STANDARD_FILE, context, names};
use crate::config::{Config, Problem, Problems, Severity, SourceFile};

pub struct Rule {
    /// Its `@id`, or else its file and line.
    pub id: SmolStr,
    pub policy: Policy,
    effect: Effect,
    pub annotations: Annotations,
    pub reads: Reads,
    /// For the decision: its `when` and `unless` clauses, and what they read of `args`. Diagnostics use the originals.
    pub condition: Option<Arc<Expr>>,
    pub arguments_read: Option<Arc<Reads>>,
    /// The context attributes that it reads, as a set of bits.
    pub attributes: context::Attributes,
    /// The entities that its condition names, and the variables that it mentions.
    pub named: Vec<Arc<Entity>>,
    pub mentions_principal: bool,
    pub mentions_resource: bool,
    pub mentions_action: bool,
    /// It has or reads a budget, or asks for approval.
    pub is_metered: bool,
    pub principal: Scope,
    pub resource: Scope,
    pub file: Arc<SourceFile>,
    pub span: Range<usize>,
}

/// A policy's `principal` or `resource` clause.
pub struct Scope {
    /// The entity after `==` or `in`.
    pub anchor: Option<Arc<EntityUID>>,
    pub exact: bool,
    entity_type: Option<Arc<EntityType>>,
}

/// The rules of all files, the standard ones first.
pub fn parse_all(files: &[Arc<SourceFile>], problems: &mut Problems) -> Vec<Rule> {
    let (mut rules, mut compactor) = (Vec::new(), Compactor::default());
    for file in files {
        if file.text.is_empty() {
            problems.push(Problem::new(file, 0..0, "the file is empty").severity(Severity::Warning));
        }
        match parse_policyset(&file.text) {
            Ok(set) => {
                for template in set.templates() {
                    let span = template.loc().map_or(0..0, |loc| loc.start()..loc.end());
                    let problem =
                        Problem::new(file, span, "nothing links this template, so it would never apply");
                    problems.push(problem.help("name an entity in place of the `?` slot"));
                }
                rules.extend(
                    set.policies()
                        .filter_map(|policy| problems.take(Rule::new(policy.clone(), file, &mut compactor))),
                );
            }
            Err(errors) => errors.iter().for_each(|error| problems.push(from_cedar(error, file, 0..0))),
        }
    }
    rules.sort_by(|left, right| left.order().cmp(&right.order()));
    let mut by_id: HashMap<&SmolStr, &Rule> = HashMap::default();
    for rule in rules.iter().filter(|rule| rule.annotations.id.is_some()) {
        if let Some(first) = by_id.insert(&rule.id, rule) {
            let message = format!("the id `{}` is also used in {}", rule.id, first.file.name);
            problems.push(rule.error(message).help("give each policy its own `@id`"));
        }
    }
    rules
}

/// One of Cedar's own diagnostics, at its own position if it has one.
pub fn from_cedar(error: &dyn Diagnostic, file: &Arc<SourceFile>, fallback: Range<usize>) -> Problem {
    let label = error.labels().into_iter().flatten().next();
    let span = label.as_ref().map_or(fallback, |label| label.offset()..label.offset() + label.len());
    let message = error.to_string();
    // Cedar's name for the policy is not the author's.
    let message = message
        .strip_prefix("for policy `")
        .and_then(|rest| Some(rest.split_once("`, ")?.1))
        .unwrap_or(&message);
    let help = error.help().map(|help| help.to_string()).or_else(|| label?.label().map(str::to_owned));
    help.into_iter().fold(Problem::new(file, span, message), Problem::help)
}

impl Rule {
    fn new(policy: Policy, file: &Arc<SourceFile>, compactor: &mut Compactor) -> Result<Rule, Problem> {
        let mut annotations = Annotations::of(&policy, file)?;
        annotations.shadow |= file.name.starts_with(INVARIANTS_FOLDER);
        let span = policy.loc().map_or(0..0, |loc| loc.start()..loc.end());
        let reads = policy.non_scope_constraints().map(Reads::of_context).unwrap_or_default();
        Ok(Rule {
            effect: policy.effect(),
            condition: policy.non_scope_constraints().map(|condition| compactor.condition(condition)),
            arguments_read: reads.of("args").map(|reads| compactor.arguments(reads)),
            id: annotations
                .id
                .clone()
                .unwrap_or_else(|| format_smolstr!("{}:{}", file.name, file.line_of(span.start))),
            attributes: context::Attributes::read_by(&reads),
            principal: Scope::new(policy.principal_constraint().as_inner()),
            resource: Scope::new(policy.resource_constraint().as_inner()),
            named: Vec::new(),
            mentions_principal: mentions(&policy, Var::Principal),
            mentions_resource: mentions(&policy, Var::Resource),
            mentions_action: mentions(&policy, Var::Action),
            is_metered: annotations.budget.is_some() || annotations.approval || reads.of("spent").is_some(),
            file: Arc::clone(file),
            policy,
            annotations,
            reads,
            span,
        })
    }

    pub fn is_permit(&self) -> bool {
        self.effect == Effect::Permit
    }

    /// The ids that it reads in `over_rate` or `spent`.
    pub fn meters_read(&self, attribute: &str) -> impl Iterator<Item = &SmolStr> + use<'_> {
        self.reads.inner.get(attribute).into_iter().flat_map(|reads| reads.inner.keys())
    }

    /// The entities that its condition names.
    pub fn entities_named(&self) -> impl Iterator<Item = &EntityUID> {
        self.policy.non_scope_constraints().into_iter().flat_map(entities_in)
    }

    /// An error that points at one of its annotations.
    pub fn error_at(&self, annotation: &str, message: impl Into<String>) -> Problem {
        Written { policy: &self.policy, file: &self.file }.error(annotation, message)
    }

    pub fn is_standard(&self) -> bool {
        self.file.name == STANDARD_FILE
    }

    pub fn is_invariant(&self) -> bool {
        self.file.name.starts_with(INVARIANTS_FOLDER)
    }

    pub fn text(&self) -> &str {
        self.file.text.get(self.span.clone()).unwrap_or_default()
    }

    /// The entities in its `action` clause. None means any action.
    pub fn action_anchors(&self) -> Option<&[Arc<EntityUID>]> {
        match self.policy.action_constraint() {
            ActionConstraint::Any => None,
            ActionConstraint::In(actions) => Some(actions),
            ActionConstraint::Eq(action) => Some(std::slice::from_ref(action)),
        }
    }

    /// Whether its `action` and `resource` clauses hold for the target.
    pub fn covers(&self, target: &Target) -> bool {
        let in_action = |anchor: &Arc<EntityUID>| match self.names_one_action() {
            true => *anchor == target.action,
            false => target.action_anchors().any(|held| *held == **anchor),
        };
        let in_resource = |anchor: &Arc<EntityUID>| target.resource_anchors().any(|held| *held == **anchor);
        self.action_anchors().is_none_or(|anchors| anchors.iter().any(in_action))
            && self.resource.anchor.as_ref().is_none_or(in_resource)
            && self.resource.admits(&target.resource)
    }

    /// Its `action` clause has `==`.
    pub fn names_one_action(&self) -> bool {
        matches!(self.policy.action_constraint(), ActionConstraint::Eq(_))
    }

    /// Whether it may turn out to cover tools of a server that has not listed them yet.
    pub fn may_cover_tools_of(&self, server: &str, config: &Config) -> bool {
        let belongs = |id: Option<&str>| {
            id.and_then(|id| names::server_of(id, config)).is_some_and(|key| key == server)
        };
        let action = self.action_anchors().is_none_or(|actions| {
            let mut ids = actions.iter().map(|uid| names::ACTION.id_of(uid));
            ids.any(|id| belongs(id) || matches!(id, Some("upstream" | names::CALL)))
        });
        let resource = self.resource.anchor.as_ref();
        action
            && resource
                .is_none_or(|uid| belongs(names::TOOL.id_of(uid)) || names::SERVER.id_of(uid) == Some(server))
    }

    /// The group, if its scope has `==` with one. It then matches none of the group's members.
    pub fn equals_a_group(&self) -> Option<&EntityUID> {
        let action = if let ActionConstraint::Eq(action) = self.policy.action_constraint() {
            Some(action)
        } else {
            None
        };
        let others = [&self.principal, &self.resource]
            .into_iter()
            .filter(|scope| scope.exact)
            .flat_map(|scope| &scope.anchor);
        // A server is itself the resource of the actions that are not tools.
        let names_no_group =
            self.action_anchors().is_some_and(|all| !all.iter().any(|uid| names::is_group(uid)));
        let is_meant = |uid: &EntityUID| names_no_group && names::SERVER.id_of(uid).is_some();
        others.chain(action).map(|uid| &**uid).find(|uid| names::is_group(uid) && !is_meant(uid))
    }

    /// Every entity that it names, in its scope or its condition.
    pub fn entities(&self) -> impl Iterator<Item = &EntityUID> {
        entities_in(self.policy.condition_ref())
    }

    pub fn error(&self, message: impl Into<String>) -> Problem {
        Problem::new(&self.file, self.span.clone(), message)
    }

    fn order(&self) -> (bool, bool, &str, usize) {
        (self.is_invariant(), !self.is_standard(), &self.file.name, self.span.start)
    }
}

impl Scope {
    fn new(constraint: &Constraint) -> Scope {
        let (entity_type, reference) = match constraint {
            Constraint::Any => (None, None),
            Constraint::In(reference) | Constraint::Eq(reference) => (None, Some(reference)),
            Constraint::Is(entity_type) => (Some(entity_type), None),
            Constraint::IsIn(entity_type, reference) => (Some(entity_type), Some(reference)),
        };
        let anchor =
            if let Some(EntityReference::EUID(uid)) = reference { Some(Arc::clone(uid)) } else { None };
        Scope { anchor, exact: matches!(constraint, Constraint::Eq(_)), entity_type: entity_type.cloned() }
    }

    /// Given that `uid` is the anchor or is in it, whether the clause holds.
    fn admits(&self, uid: &EntityUID) -> bool {
        self.admits_type_of(uid) && (!self.exact || self.anchor.as_deref() == Some(uid))
    }

    pub fn admits_type_of(&self, uid: &EntityUID) -> bool {
        self.entity_type.as_ref().is_none_or(|wanted| **wanted == *uid.entity_type())
    }

    pub fn is_open(&self) -> bool {
        self.anchor.is_none() && self.entity_type.is_none()
    }
}

fn entities_in(expr: &Expr) -> impl Iterator<Item = &EntityUID> {
    expr.subexpressions().filter_map(|part| match part.expr_kind() {
        ExprKind::Lit(Literal::EntityUID(uid)) => Some(&**uid),
        _ => None,
    })
}

fn mentions(policy: &Policy, variable: Var) -> bool {
    let mut parts =
        policy.non_scope_constraints().into_iter().flat_map(|condition| condition.subexpressions());
    parts.any(|part| matches!(part.expr_kind(), ExprKind::Var(mentioned) if *mentioned == variable))
}
