//! When each principal last used each tool, gathered from audit rows as they stream by.

use std::collections::BTreeMap;

use foldhash::HashMap;
use jiff::{SignedDuration, Timestamp};
use smol_str::{SmolStr, format_smolstr};

use crate::audit::{Details, Outcome, Row, configurations, event, lines};

/// Its size follows the pairs of principal and tool, not the rows.
pub struct LastUse {
    by_principal: HashMap<SmolStr, HashMap<SmolStr, Timestamp>>,
    pub days: u32,
    pub unused_before: Timestamp,
    /// The times of the first row and the last.
    pub span: Option<(Timestamp, Timestamp)>,
}

impl LastUse {
    /// What has not been used in the `days` before `now` counts as unused.
    pub fn new(days: u32, now: Timestamp) -> LastUse {
        let unused_before =
            now.saturating_sub(SignedDuration::from_hours(24 * i64::from(days))).unwrap_or(Timestamp::MIN);
        LastUse { by_principal: HashMap::default(), days, unused_before, span: None }
    }

    /// Takes whole lines of NDJSON.
    pub fn read(&mut self, text: &[u8]) -> Result<(), serde_json::Error> {
        let mut rows = lines(text)
            .filter(|line| !line.trim_ascii().is_empty() && !line.starts_with(configurations::LINE_START));
        rows.try_for_each(|line| serde_json::from_slice(line).map(|row| self.note(row)))
    }

    /// Only what was allowed is a use.
    fn note(&mut self, Row { timestamp, entry, .. }: Row) {
        self.span = Some(
            self.span
                .map_or((timestamp, timestamp), |(first, last)| (first.min(timestamp), last.max(timestamp))),
        );
        let Some(name) =
            callable_of(&entry.event_type, entry.details).filter(|_| entry.result != Outcome::Denied)
        else {
            return;
        };
        let last =
            self.by_principal.entry(entry.actor.agent_id).or_default().entry(name).or_insert(timestamp);
        *last = timestamp.max(*last);
    }

    pub(super) fn latest_of<'a>(
        &self,
        ids: impl Iterator<Item = &'a SmolStr>,
    ) -> BTreeMap<SmolStr, Timestamp> {
        let mut latest = BTreeMap::new();
        for (name, time) in ids.filter_map(|id| self.by_principal.get(id)).flatten() {
            let last = latest.entry(name.clone()).or_insert(*time);
            *last = (*time).max(*last);
        }
        latest
    }

    pub(super) fn principals(&self) -> impl Iterator<Item = &SmolStr> {
        self.by_principal.keys()
    }
}

fn callable_of(event_type: &str, details: Details) -> Option<SmolStr> {
    let Details { tool, action, resource_id, endpoint, .. } = details;
    match event_type {
        event::SESSION_OPEN => Some(format_smolstr!("open_session@{}", endpoint?)),
        event::APPROVAL_DECISION => Some("approve".into()),
        event::ADMIN_REQUEST => action,
        event::CALL_AUTHORIZED | event::RESOURCE_CALL | event::CLIENT_INPUT => match tool {
            Some(name) => action.or(Some(name)),
            None => Some(format_smolstr!("{}@{}", action?, resource_id?)),
        },
        _ => None,
    }
}
