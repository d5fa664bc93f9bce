//! The annotations that mean something to the gateway.

use std::sync::Arc;
use std::time::Duration;

use cedar_policy_core::ast::{Effect, Policy};
use smol_str::SmolStr;

use crate::config::{Problem, SourceFile, nearest};
use crate::meter::{Argument, BudgetSpec, Per, RateSpec};

const WITH_TEXT: [&str; 9] = ["id", "reason", "message", "rate", "burst", "per", "budget", "sum", "counts"];
const FLAGS: [&str; 3] = ["succeeded", "approval", "shadow"];

/// Each of the first means nothing without one of the others.
const NEEDS: [(&str, &[&str]); 5] = [
    ("burst", &["rate"]),
    ("per", &["rate", "budget"]),
    ("sum", &["budget"]),
    ("counts", &["budget"]),
    ("succeeded", &["counts"]),
];

const LONGEST_WINDOW: Duration = Duration::from_hours(24 * 366 * 10);

#[derive(Debug, Default)]
pub struct Annotations {
    pub id: Option<SmolStr>,
    pub reason: Option<SmolStr>,
    pub message: Option<SmolStr>,
    pub rate: Option<RateSpec>,
    pub budget: Option<Box<BudgetSpec>>,
    pub approval: bool,
    pub shadow: bool,
}

pub struct Written<'a> {
    pub policy: &'a Policy,
    pub file: &'a Arc<SourceFile>,
}

impl Annotations {
    pub fn of(policy: &Policy, file: &Arc<SourceFile>) -> Result<Annotations, Problem> {
        let written = Written { policy, file };
        written.check_names()?;
        written.check_company()?;
        let [id, reason, message] = ["id", "reason", "message"].map(|name| written.get(name).cloned());
        let [approval, shadow] = ["approval", "shadow"].map(|name| written.has(name));
        let rate = written.get("rate").map(|rate| written.rate(rate)).transpose()?;
        let budget = written.get("budget").map(|window| written.budget(window).map(Box::new)).transpose()?;
        Ok(Annotations { id, reason, message, rate, budget, approval, shadow })
    }
}

impl Written<'_> {
    fn check_names(&self) -> Result<(), Problem> {
        for (name, annotation) in self.policy.annotations() {
            let (name, is_bare) = (name.as_ref(), annotation.val.trim().is_empty());
            let (message, help) = match nearest(name, WITH_TEXT.into_iter().chain(FLAGS)) {
                Some(ours) if ours != name => {
                    (format!("unknown annotation `@{name}`"), format!("did you mean `@{ours}`?"))
                }
                Some(_) if is_bare && WITH_TEXT.contains(&name) => {
                    (format!("`@{name}` is empty"), format!("write `@{name}(\"…\")`"))
                }
                Some(_) if !is_bare && FLAGS.contains(&name) => {
                    (format!("`@{name}` takes no value"), format!("write `@{name}` alone, or remove it"))
                }
                // Other annotations are the author's own.
                _ => continue,
            };
            return Err(self.error(name, message).help(help));
        }
        Ok(())
    }

    fn check_company(&self) -> Result<(), Problem> {
        for (name, others) in NEEDS {
            if self.has(name) && !others.iter().any(|other| self.has(other)) {
                let others = others.join("` or a `@");
                return Err(self
                    .error(name, format!("`@{name}` needs a `@{others}`"))
                    .help(format!("add a `@{others}`, or remove `@{name}`")));
            }
        }
        let uses = [
            ("rate", "when { context.over_rate.<id> }"),
            ("budget", "when { context.spent.<id> > 100 }"),
            ("approval", "unless { context.approved }"),
        ];
        for (name, usage) in uses.into_iter().filter(|(name, _)| self.has(name)) {
            if (!self.has("id") && name != "approval") || self.policy.effect() != Effect::Forbid {
                let id = if name == "approval" { "" } else { " with an `@id`" };
                let problem = self.error(name, format!("a `@{name}` belongs on a `forbid`{id}"));
                return Err(problem.help(format!("its condition reads it, as in `{usage}`")));
            }
        }
        if self.has("rate") && self.has("budget") {
            return Err(self
                .error("budget", "a policy has a `@rate` or a `@budget`")
                .help("write two policies"));
        }
        Ok(())
    }

    fn rate(&self, rate: &str) -> Result<RateSpec, Problem> {
        let per = self.per(self.list("per").unwrap_or_else(|| vec!["principal"]), "rate", "")?;
        let spec = RateSpec::parse(rate, per).ok_or_else(|| {
            self.error("rate", format!("`{rate}` is not a rate"))
                .help("write a count and a time, such as `100/s` or `5/10m`")
        })?;
        let Some(burst) = self.get("burst") else { return Ok(spec) };
        burst.trim().parse().ok().and_then(|burst| spec.with_burst(burst)).ok_or_else(|| {
            self.error("burst", format!("`{burst}` is not a burst")).help("write a count such as `200`")
        })
    }

    fn budget(&self, window: &str) -> Result<BudgetSpec, Problem> {
        let length = humantime::parse_duration(window.trim()).ok();
        let window = length.filter(|length| (Duration::from_millis(1)..=LONGEST_WINDOW).contains(length)).ok_or_else(|| {
            self.error("budget", format!("`{window}` is not a window"))
                .help("write a time of up to 10 years, such as `90m`, `24h` or `30d`; the limit goes in the condition")
        })?;
        let parts = self.list("per").unwrap_or_else(|| vec!["principal"]);
        let mut keys = Vec::from_iter(parts.iter().filter_map(|part| Argument::parse(part)));
        keys.sort();
        keys.dedup();
        let per = self.per(
            parts.into_iter().filter(|part| Argument::parse(part).is_none()),
            "budget",
            ", args.<name>",
        )?;
        let sum = self.get("sum").map(|sum| {
            let fault = || {
                self.error("sum", format!("`{sum}` is not an argument"))
                    .help("write a path such as `args.amount`")
            };
            Argument::parse(sum).ok_or_else(fault)
        });
        let counts = Vec::from_iter(self.list("counts").unwrap_or_default().into_iter().map(SmolStr::new));
        if per.tool && !counts.is_empty() {
            let problem =
                self.error("per", "per `tool`, no other tool's call would ever be counted for this one");
            return Err(problem.help("remove `tool` from `@per`, or remove `@counts`"));
        }
        Ok(BudgetSpec { window, per, keys, sum: sum.transpose()?, counts, succeeded: self.has("succeeded") })
    }

    fn per<'w>(
        &self,
        words: impl IntoIterator<Item = &'w str>,
        meter: &str,
        more: &str,
    ) -> Result<Per, Problem> {
        Per::parse(words).map_err(|word| {
            let problem = self.error("per", format!("a {meter} cannot be counted per `{word}`"));
            problem.help(format!("use any of: {}{more}", Per::WORDS.join(", "))).suggest(word, Per::WORDS)
        })
    }

    fn list(&self, name: &str) -> Option<Vec<&str>> {
        Some(self.get(name)?.split(',').map(str::trim).collect())
    }

    fn has(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    fn get(&self, name: &str) -> Option<&SmolStr> {
        self.policy.annotations().find(|(key, _)| key.as_ref() == name).map(|(_, annotation)| &annotation.val)
    }

    pub fn error(&self, name: &str, message: impl Into<String>) -> Problem {
        let annotation = self.policy.annotations().find(|(key, _)| key.as_ref() == name);
        let loc = annotation.and_then(|(_, annotation)| annotation.loc.as_ref()).or(self.policy.loc());
        Problem::new(self.file, loc.map_or(0..0, |loc| loc.start()..loc.end()), message)
    }
}
