//! The facts that one decision read. The audit seals them into its row.

use std::collections::BTreeSet;
use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use smol_str::{SmolStr, format_smolstr};

use crate::config::{PrincipalType, Roster};
use crate::identity::Principal;
use crate::json::{Json, Object, same_but_for_case};
use crate::policy::budgets::locate;
use crate::policy::context::Attributes;
use crate::policy::reads::Reads;
use crate::policy::{Facts, Question, Ruling, Slice, reason};

type Path = Vec<SmolStr>;

/// What the row itself says, such as the principal and the endpoint, is not repeated.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Evidence {
    /// Only if it is not the tool that the row names: the ids of the action and the resource.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<(SmolStr, SmolStr)>,
    pub auth: SmolStr,
    pub source: Option<IpAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    args: Option<Box<RawValue>>,
    /// The paths that were looked for, so that one which is absent from `args` is known to be absent.
    /// The empty path stands for all of the arguments.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    read: Vec<Path>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub over_rate: Vec<SmolStr>,
    /// In ten-thousandths.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub spent: Vec<(SmolStr, u64)>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub approved: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub open_sessions: Option<usize>,
    /// The gateway refused it whatever the policies said, as it does arguments that fail their schema.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub was_faulty: bool,
    /// It took up a call again that had stopped to ask for input.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_continuation: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    token: Option<Token>,
}

/// What an issuer's token added to the roster.
#[derive(Serialize, Deserialize)]
struct Token {
    issuer: SmolStr,
    scopes: BTreeSet<SmolStr>,
    /// The roster's own among them.
    groups: BTreeSet<SmolStr>,
}

impl Slice<'_> {
    pub fn evidence(
        &self,
        question: &Question<'_>,
        ruling: &Ruling,
        (name, arguments): (Option<&SmolStr>, &Json),
    ) -> Evidence {
        let (target, principal, readings) = (self.target, question.principal, &ruling.readings);
        let read =
            if question.settings.audit.seal_arguments { vec![Vec::new()] } else { self.paths_read(true) };
        let paths = Vec::from_iter(read.iter().map(Vec::as_slice));
        let args = (!read.is_empty())
            .then(|| RawValue::from_string(pruned(arguments, &paths).to_string()).ok())
            .flatten();
        let is_named = target.tool.is_some() && name == Some(&target.id);
        let is_fault =
            |cause: &crate::policy::Cause| cause.reveals_schema() || cause.reason == reason::TOO_MANY_CHARGES;
        Evidence {
            target: (!is_named)
                .then(|| (target.id.clone(), SmolStr::new(AsRef::<str>::as_ref(target.resource.eid())))),
            auth: question.given.auth.into(),
            source: Some(question.source),
            time: Some(question.time)
                .filter(|_| Attributes::of(self.rules.iter().chain(&self.shadows)).has("time")),
            args,
            read,
            over_rate: readings.over_rate.clone(),
            spent: readings.spent.clone(),
            approved: readings.approved,
            open_sessions: readings.open_sessions,
            was_faulty: question.arguments.is_err() || ruling.causes().iter().any(is_fault),
            is_continuation: false,
            token: principal.issuer.clone().map(|issuer| Token {
                issuer,
                scopes: principal.scopes.clone(),
                groups: principal.groups.clone(),
            }),
        }
    }

    /// The arguments that its policies and its budgets read.
    fn paths_read(&self, with_shadows: bool) -> Vec<Path> {
        let rules = self.rules.iter().chain(self.shadows.iter().filter(|_| with_shadows));
        let mut paths = Vec::new();
        rules
            .filter_map(|rule| rule.arguments_read.as_deref())
            .for_each(|reads| leaves(reads, &mut Vec::new(), &mut paths));
        if self.is_metered() {
            let in_scope = Vec::from_iter(
                self.rules.iter().chain(self.shadows.iter().filter(|_| with_shadows)).copied(),
            );
            let charged = self.budgets_charged().filter(|budget| with_shadows || !budget.is_shadow);
            let of_charged = charged.flat_map(|budget| budget.spec.keys.iter().chain(&budget.spec.sum));
            let arguments =
                of_charged.chain(self.budgets_read_by(&in_scope).flat_map(|budget| &budget.spec.keys));
            paths.extend(
                arguments.filter_map(|argument| Some(locate(argument, self.target.fields())?.0.to_vec())),
            );
        }
        paths.sort();
        paths.dedup();
        paths
    }

    /// What these policies read and the evidence does not hold.
    pub fn lacks(&self, evidence: &Evidence) -> Vec<SmolStr> {
        let unknown = self
            .paths_read(false)
            .into_iter()
            .filter(|path| !evidence.read.iter().any(|known| path.starts_with(known)));
        let sessions = Attributes::of(&self.rules).has("open_sessions") && evidence.open_sessions.is_none();
        let dotted = unknown
            .map(|path| path.iter().fold(SmolStr::new("args"), |all, name| format_smolstr!("{all}.{name}")));
        dotted.chain(sessions.then(|| "open_sessions".into())).collect()
    }
}

impl Evidence {
    /// The ids of the action and the resource.
    pub fn target_of(&self, details: &crate::audit::Details) -> (SmolStr, SmolStr) {
        let tool = || details.action.clone().or(details.tool.clone()).unwrap_or_default();
        self.target.clone().unwrap_or_else(|| (tool(), tool()))
    }

    pub fn arguments(&self) -> Json {
        self.args
            .as_ref()
            .and_then(|args| Json::parse(args.get().as_bytes()).ok())
            .unwrap_or(Object::default().into())
    }

    pub fn has_all_arguments(&self) -> bool {
        self.read.iter().any(Vec::is_empty)
    }

    pub fn facts<'a>(&'a self, endpoint: &'a SmolStr, args_bytes: usize, row_time: Timestamp) -> Facts<'a> {
        Facts {
            endpoint: Some(endpoint),
            auth: Some(&self.auth),
            args_bytes: Some(args_bytes),
            time: Some(self.time.unwrap_or(row_time)),
            source: self.source,
            over_rate: Some(&self.over_rate),
            open_sessions: self.open_sessions,
            spent: &self.spent,
            approved: Some(self.approved),
        }
    }

    /// The caller as `roster` would have them. `then` is the roster under which they called. `None`
    /// if they could not have got in.
    pub fn principal(
        &self,
        actor: &crate::audit::Actor,
        roster: &Roster,
        then: &Roster,
    ) -> Option<Principal> {
        let id = &actor.agent_id;
        let Some(token) = &self.token else {
            let (kind, holder) = roster.holder(id).filter(|(_, holder)| !holder.disabled)?;
            return Some(Principal::new(kind, id, holder, roster));
        };
        let member = |id: &SmolStr, kind, groups: Vec<SmolStr>| {
            let (kind, mut holder) =
                roster.holder(id).map_or((kind, Default::default()), |(kind, holder)| (kind, holder.clone()));
            holder.groups.extend(groups);
            (!holder.disabled).then(|| Principal::new(kind, id, &holder, roster))
        };
        let listed = then.holder(id).map(|(_, holder)| then.groups_of(holder)).unwrap_or_default();
        let kind = serde_json::from_value(actor.principal_type.as_str().into()).ok()?;
        let principal =
            member(id, kind, token.groups.iter().filter(|group| !listed.contains(group)).cloned().collect())?;
        let acts_for = match &actor.on_behalf_of {
            Some(user) => Some(member(user, PrincipalType::User, Vec::new())?),
            None => None,
        };
        Some(principal.with_token(token.issuer.clone(), token.scopes.clone(), acts_for))
    }
}

fn leaves(reads: &Reads, path: &mut Path, found: &mut Vec<Path>) {
    if reads.whole || reads.inner.is_empty() {
        return found.push(path.clone());
    }
    for (name, inner) in &reads.inner {
        path.push(name.clone());
        leaves(inner, path, found);
        path.pop();
    }
}

/// A key in another letter case is kept too, since the decision may have turned on it.
fn pruned(value: &Json, paths: &[&[SmolStr]]) -> Json {
    let Some(members) = value.as_object().filter(|_| paths.iter().all(|path| !path.is_empty())) else {
        return value.clone();
    };
    let kept = members.iter().fold(Object::default(), |kept, (key, member)| {
        let below = paths
            .iter()
            .filter_map(|path| path.split_first())
            .filter(|(name, _)| same_but_for_case(key, name));
        let below = Vec::from_iter(below.map(|(_, rest)| rest));
        if below.is_empty() { kept } else { kept.with(key.clone(), pruned(member, &below)) }
    });
    kept.into()
}
