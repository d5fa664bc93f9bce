//! Which rows a reader wants.

use std::borrow::Cow;

use jiff::Timestamp;
use memchr::memmem;
use serde::{Deserialize, Deserializer};
use smol_str::SmolStr;

use super::Outcome;
use super::index::Term;
use super::line::{Start, TIME};

#[derive(Clone, Default, Deserialize, clap::Args)]
#[serde(default)]
pub struct Filter {
    /// Rows from this time on: 2027-01-31, 2027-01-31T09:00Z, or how long ago, as in 7d
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    #[serde(deserialize_with = "time")]
    pub since: Option<Timestamp>,
    /// Rows before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    #[serde(deserialize_with = "time")]
    pub until: Option<Timestamp>,
    /// Rows of this agent or user, or of calls on their behalf
    #[arg(long, value_name = "ID")]
    pub principal: Option<SmolStr>,
    /// Rows of this tool, by the name that was called or by its action
    #[arg(long)]
    pub tool: Option<SmolStr>,
    /// Rows of this event_type
    #[arg(long)]
    pub event: Option<SmolStr>,
    #[arg(long)]
    pub result: Option<Outcome>,
}

/// A filter, ready to be put to many lines.
pub struct Sieve {
    filter: Filter,
    times: [Option<String>; 2],
    /// A line that lacks one of these need not be parsed.
    needles: Vec<memmem::Finder<'static>>,
}

#[derive(Deserialize)]
struct Fields<'a> {
    #[serde(borrow)]
    event_type: Cow<'a, str>,
    result: Outcome,
    agent_id: SmolStr,
    on_behalf_of: Option<SmolStr>,
    details: Names,
}

#[derive(Deserialize)]
struct Names {
    tool: Option<SmolStr>,
    action: Option<SmolStr>,
}

impl Filter {
    /// Each wanted value, with the kind that the index files it under.
    pub(super) fn terms(&self) -> impl Iterator<Item = (Term, &str)> {
        let terms = [
            (Term::Principal, self.principal.as_deref()),
            (Term::Tool, self.tool.as_deref()),
            (Term::Event, self.event.as_deref()),
            (Term::Result, self.result.map(Outcome::as_str)),
        ];
        terms.into_iter().filter_map(|(kind, value)| Some((kind, value?)))
    }

    pub(super) fn overlaps(&self, first: Timestamp, last: Timestamp) -> bool {
        self.since.is_none_or(|since| since <= last) && self.until.is_none_or(|until| first < until)
    }

    pub fn is_open(&self) -> bool {
        self.since.is_none() && self.until.is_none() && self.terms().next().is_none()
    }
}

impl Sieve {
    pub fn new(filter: &Filter) -> Sieve {
        let needle = |(_, value)| {
            memmem::Finder::new(&serde_json::to_vec::<str>(value).unwrap_or_default()).into_owned()
        };
        let times = [filter.since, filter.until].map(|time| time.map(|time| TIME.timestamp_to_string(&time)));
        Sieve { filter: filter.clone(), times, needles: filter.terms().map(needle).collect() }
    }

    pub fn filter(&self) -> &Filter {
        &self.filter
    }

    pub fn passes(&self, line: &[u8]) -> bool {
        let [since, until] = self.times.each_ref().map(|time| time.as_ref().map(String::as_bytes));
        let is_in_time =
            |time: &[u8]| since.is_none_or(|since| since <= time) && until.is_none_or(|until| time < until);
        self.needles.iter().all(|needle| needle.find(line).is_some())
            && (since.or(until).is_none() || Start::of(line).is_some_and(|start| is_in_time(start.time)))
            && (self.needles.is_empty()
                || serde_json::from_slice(line).is_ok_and(|row| self.has_the_names(&row)))
    }

    fn has_the_names(&self, row: &Fields<'_>) -> bool {
        let Filter { principal, tool, event, result, .. } = &self.filter;
        (principal.as_ref().is_none_or(|id| *id == row.agent_id) || *principal == row.on_behalf_of)
            && (tool.is_none() || *tool == row.details.tool || *tool == row.details.action)
            && event.as_ref().is_none_or(|event| *event == *row.event_type)
            && result.is_none_or(|result| result == row.result)
    }
}

/// A point in time, a day in UTC, or how long ago.
pub fn parse_time(text: &str) -> Result<Timestamp, String> {
    let in_utc = || jiff::tz::Offset::UTC.to_timestamp(text.parse().ok()?).ok();
    let ago = || Timestamp::now().checked_sub(humantime::parse_duration(text).ok()?).ok();
    let fault = || format!("`{text:.40}` is not a time: write 2027-01-31, 2027-01-31T09:00Z or 7d");
    text.parse().ok().or_else(in_utc).or_else(ago).ok_or_else(fault)
}

fn time<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Timestamp>, D::Error> {
    parse_time(&String::deserialize(deserializer)?).map(Some).map_err(serde::de::Error::custom)
}
