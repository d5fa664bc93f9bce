//! What `diff` has found, for a terminal, a program or a pull request.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Serialize, Serializer};
use smol_str::SmolStr;

use super::changes::ChangedRules;
use super::sequence::Step;
use crate::analysis::call::DISABLED;
use crate::analysis::proof::{Example, Side, Undecided};
use crate::analysis::{Answer, some_of};
use crate::policy::symbolic::Renamed;
use crate::policy::{Cause, Readings};
use crate::terminal::visible;

/// GitHub takes comments of up to 65,536 characters.
const MARKDOWN_BYTES: usize = 60_000;
const GROUPS_SHOWN: usize = 5;

#[derive(Serialize)]
pub struct Report {
    /// `nothing_new`, `widened` or `undecided`.
    pub result: &'static str,
    pub widenings: Vec<Widening>,
    pub undecided: Vec<Undecided>,
    /// The policies that differ.
    pub changes: Vec<String>,
    pub notes: Vec<String>,
    /// How many went to the solver.
    pub questions: usize,
}

#[derive(Serialize)]
pub struct Widening {
    /// What has to happen first, on a gateway that has just started.
    pub after: Vec<Step>,
    #[serde(flatten)]
    pub call: Example,
    pub old: Decision,
    pub new: Decision,
    /// It holds once the tool's server has changed its definition.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unpinned: bool,
    /// For each tool, the listed principals who gain the same.
    #[serde(rename = "affects", serialize_with = "as_groups")]
    pub(super) reached: Reached,
}

type Reached = BTreeMap<SmolStr, BTreeSet<SmolStr>>;

/// What the real decision code said.
#[derive(Serialize)]
pub struct Decision {
    pub allowed: bool,
    pub reason: Option<SmolStr>,
    pub policies: Vec<SmolStr>,
    #[serde(skip)]
    pub(super) lacks_permit: bool,
    #[serde(skip)]
    pub(super) is_invalid: bool,
    /// The caller or the tool was not there.
    #[serde(skip)]
    pub(super) is_absent: bool,
}

impl Decision {
    pub(super) fn of<'a>(side: &'a Side<'a>, example: &Example, readings: Option<&Readings>) -> Decision {
        let tried = side.trial(example, readings, |slice, facts, arguments, causes| {
            let permits = arguments
                .filter(|_| causes.is_empty())
                .and_then(|arguments| slice.decide(facts, Ok(arguments)).ok());
            let refusers = causes.iter().filter_map(Cause::refuser).cloned();
            Decision::new(
                causes,
                permits.map_or_else(|| refusers.collect(), |allowed| allowed.into_permits()),
            )
        });
        tried.unwrap_or_else(|why| Decision {
            is_absent: true,
            ..Decision::new(&[Cause::new(why, None)], Vec::new())
        })
    }

    fn new(causes: &[Cause], policies: Vec<SmolStr>) -> Decision {
        Decision {
            allowed: causes.is_empty(),
            reason: causes.first().map(|cause| cause.reason.clone()),
            lacks_permit: causes.iter().any(|cause| cause.lacks_permit),
            is_absent: causes.iter().any(|cause| cause.reason == DISABLED),
            is_invalid: causes.iter().any(Cause::reveals_schema),
            policies,
        }
    }

    /// `None` asks whether no permit held.
    pub(super) fn is_refused_by(&self, policy: Option<&SmolStr>) -> bool {
        !self.allowed && policy.map_or(self.lacks_permit, |id| self.policies.contains(id))
    }

    fn text(&self) -> String {
        let by = if self.policies.is_empty() {
            String::new()
        } else {
            format!(" by {}", self.policies.join(", "))
        };
        self.reason.as_ref().map_or(format!("allowed{by}"), |reason| format!("refused{by} ({reason})"))
    }
}

impl From<Answer> for Decision {
    fn from(Answer { refusal, policies, .. }: Answer) -> Decision {
        Decision::new(refusal.as_slice(), policies)
    }
}

impl Widening {
    pub(super) fn new([old, new]: [Decision; 2], call: Example, after: Vec<Step>) -> Widening {
        Widening { after, call, old, new, unpinned: false, reached: Reached::new() }
    }

    fn lines(&self) -> Vec<String> {
        let mut lines = Vec::from_iter(
            self.unpinned.then(|| "first: the server changes the tool's definition".to_owned()),
        );
        lines.extend(self.after.iter().map(|step| format!("first: {step}")));
        lines.extend(self.call.lines());
        lines.extend([format!("old: {}", self.old.text()), format!("new: {}", self.new.text())]);
        let groups = groups(&self.reached);
        if self.reached.len() > 1 || self.reached.values().any(|principals| principals.len() > 1) {
            lines.extend(groups.iter().take(GROUPS_SHOWN).map(|(principals, tools)| {
                let who =
                    if principals.is_empty() { "such callers".into() } else { some_of(principals.iter()) };
                format!("the same for {who} on {}", some_of(tools.iter().copied()))
            }));
            if groups.len() > GROUPS_SHOWN {
                lines.push("and for more, which --format json lists".into());
            }
        }
        lines
    }
}

fn groups(reached: &Reached) -> BTreeMap<&BTreeSet<SmolStr>, Vec<&SmolStr>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    reached.iter().for_each(|(tool, principals)| groups.entry(principals).or_default().push(tool));
    groups
}

fn as_groups<S: Serializer>(reached: &Reached, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(
        groups(reached)
            .into_iter()
            .map(|(principals, tools)| serde_json::json!({"principals": principals, "tools": tools})),
    )
}

impl Report {
    pub(super) fn new(widenings: Vec<Widening>, undecided: Vec<Undecided>) -> Report {
        Report { result: "", widenings, undecided, changes: Vec::new(), notes: Vec::new(), questions: 0 }
    }

    pub(super) fn describe(&mut self, [gone, added]: &[ChangedRules<'_>; 2], renamed: &Renamed) {
        let removed = gone
            .iter()
            .filter(|rule| !added.has(&rule.id))
            .map(|rule| format!("removed {}", rule.citation()));
        let others = added.iter().map(|rule| {
            format!("{} {}", if gone.has(&rule.id) { "changed" } else { "added" }, rule.citation())
        });
        self.changes = removed.chain(others).collect();
        for (kind, names) in [("group", &renamed.groups), ("role", &renamed.roles)] {
            self.notes.extend(names.iter().map(|(now, before)| {
                format!("The {kind} `{now}` is taken to be `{before}` under a new name.")
            }));
        }
    }

    /// Takes in what shows only once tools differ from their pins.
    pub(super) fn add_drifted(&mut self, more: Report) {
        let is_known = |one: &Widening| {
            self.widenings.iter().any(|known| {
                known.old.policies == one.old.policies && known.reached.contains_key(&one.call.tool)
            })
        };
        let unknown = Vec::from_iter(more.widenings.into_iter().filter(|one| !is_known(one)));
        self.widenings.extend(unknown.into_iter().map(|one| Widening { unpinned: true, ..one }));
        let undecided = Vec::from_iter(
            more.undecided.into_iter().filter(|one| self.undecided.iter().all(|known| known.why != one.why)),
        );
        self.undecided.extend(undecided);
    }

    pub(super) fn concluded(self, questions: usize) -> Report {
        let result = match (self.widenings.len(), self.undecided.len()) {
            (0, 0) => "nothing_new",
            (0, _) => "undecided",
            _ => "widened",
        };
        Report { result, questions, ..self }
    }

    fn headline(&self) -> String {
        match (self.widenings.len(), self.undecided.len()) {
            (0, 0) => "Nothing new is allowed. This is proven for all callers and all arguments.".into(),
            (0, _) => "Undecided: no widening was found, and none was ruled out.".into(),
            (1, _) => "This change allows more: 1 widening.".into(),
            (count, _) => format!("This change allows more: {count} widenings."),
        }
    }

    fn sections(&self) -> impl Iterator<Item = (String, Vec<String>)> {
        let widenings = self
            .widenings
            .iter()
            .enumerate()
            .map(|(number, one)| (format!("Widening {}", number + 1), one.lines()));
        let rest = [
            ("Undecided", self.undecided.iter().map(ToString::to_string).collect()),
            ("Policies", self.changes.clone()),
            ("Notes", self.notes.clone()),
        ];
        widenings.chain(
            rest.into_iter()
                .filter(|(_, lines)| !lines.is_empty())
                .map(|(heading, lines)| (heading.to_owned(), lines)),
        )
    }

    pub fn lines(&self) -> Vec<String> {
        let sections = self.sections().flat_map(|(heading, lines)| {
            [format!("{heading}:")]
                .into_iter()
                .chain(lines.into_iter().map(|line| format!("  {line}")))
                .chain([String::new()])
        });
        sections.chain([self.headline()]).collect()
    }

    /// Names and arguments stand only in code blocks, where no markup, link or mention works.
    pub fn markdown(&self) -> String {
        let mut text = format!("### Access diff\n\n**{}**\n", self.headline());
        let mut left_out = 0;
        for (heading, lines) in self.sections() {
            let block = String::from_iter(lines.iter().map(|line| format!("    {}\n", visible(line))));
            match text.len() + block.len() < MARKDOWN_BYTES {
                true => text += &format!("\n#### {heading}\n\n{block}"),
                false => left_out += 1,
            }
        }
        if left_out > 0 {
            text += &format!(
                "\n{left_out} more sections do not fit in a comment. Run `gatewright diff` to see them.\n"
            );
        }
        text
    }
}
