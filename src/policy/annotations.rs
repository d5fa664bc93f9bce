//! The annotations that mean something to the gateway.

use std::sync::Arc;

use cedar_policy_core::ast::{Effect, Policy};
use smol_str::SmolStr;

use crate::config::{Problem, SourceFile, nearest};
use crate::meter::{Per, RateSpec};

const KNOWN: [&str; 6] = ["id", "reason", "message", "rate", "burst", "per"];

/// Ignoring one of these would enforce something other than what was written.
const RESERVED: [&str; 6] = ["budget", "sum", "counts", "succeeded", "approval", "shadow"];

#[derive(Debug, Default)]
pub struct Annotations {
    pub id: Option<SmolStr>,
    pub reason: Option<SmolStr>,
    pub message: Option<SmolStr>,
    pub rate: Option<RateSpec>,
}

struct Written<'a> {
    policy: &'a Policy,
    file: &'a Arc<SourceFile>,
}

impl Annotations {
    pub fn of(policy: &Policy, file: &Arc<SourceFile>) -> Result<Annotations, Problem> {
        let written = Written { policy, file };
        for name in policy.annotations().map(|(name, _)| name.as_ref()) {
            if RESERVED.contains(&name) {
                return Err(written
                    .error(name, format!("this release does not support `@{name}`"))
                    .help("remove it"));
            }
            // Other annotations are the author's own.
            if let Some(ours) = nearest(name, KNOWN.into_iter().chain(RESERVED)).filter(|ours| *ours != name)
            {
                return Err(written
                    .error(name, format!("unknown annotation `@{name}`"))
                    .help(format!("did you mean `@{ours}`?")));
            }
        }
        if let Some(empty) =
            KNOWN.into_iter().find(|name| written.get(name).is_some_and(|value| value.is_empty()))
        {
            return Err(written
                .error(empty, format!("`@{empty}` is empty"))
                .help(format!("write `@{empty}(\"…\")`")));
        }
        let [id, reason, message] = ["id", "reason", "message"].map(|name| written.get(name).cloned());
        Ok(Annotations { id, reason, message, rate: written.rate()? })
    }
}

impl Written<'_> {
    fn rate(&self) -> Result<Option<RateSpec>, Problem> {
        let Some(rate) = self.get("rate") else {
            return match ["burst", "per"].into_iter().find(|name| self.get(name).is_some()) {
                Some(name) => {
                    Err(self.error(name, format!("`@{name}` needs a `@rate`")).help(r#"add `@rate("10/s")`"#))
                }
                None => Ok(None),
            };
        };
        if self.get("id").is_none() || self.policy.effect() != Effect::Forbid {
            let problem = self.error("rate", "a `@rate` belongs on a `forbid` with an `@id`");
            return Err(problem.help("the id names the bucket, as in `when { context.over_rate.<id> }`"));
        }
        let per = Per::parse(self.get("per").map_or("principal", SmolStr::as_str)).map_err(|word| {
            let problem = self.error("per", format!("a rate cannot be counted per `{word}`"));
            problem.help(format!("use any of: {}", Per::WORDS.join(", "))).suggest(word, Per::WORDS)
        })?;
        let spec = RateSpec::parse(rate, per).ok_or_else(|| {
            self.error("rate", format!("`{rate}` is not a rate"))
                .help("write a count and a time, such as `100/s` or `5/10m`")
        })?;
        let Some(burst) = self.get("burst") else { return Ok(Some(spec)) };
        let spec = burst.trim().parse().ok().and_then(|burst| spec.with_burst(burst));
        spec.map(Some).ok_or_else(|| {
            self.error("burst", format!("`{burst}` is not a burst")).help("write a count such as `200`")
        })
    }

    fn get(&self, name: &str) -> Option<&SmolStr> {
        self.policy.annotations().find(|(key, _)| key.as_ref() == name).map(|(_, annotation)| &annotation.val)
    }

    fn error(&self, name: &str, message: impl Into<String>) -> Problem {
        let annotation = self.policy.annotations().find(|(key, _)| key.as_ref() == name);
        let loc = annotation.and_then(|(_, annotation)| annotation.loc.as_ref()).or(self.policy.loc());
        Problem::new(self.file, loc.map_or(0..0, |loc| loc.start()..loc.end()), message)
    }
}
