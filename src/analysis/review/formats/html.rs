//! The review as one page that needs no other file. Its script draws the rows from data in the page.

use std::collections::BTreeMap;
use std::io::{Result, Write};

use askama::Template;
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;

use super::alike;
use crate::analysis::review::{Cell, Review, Row, Summary};
use crate::digest::sha256;

const SCRIPT: &str = include_str!("../../../../templates/review.js");

#[derive(Template)]
#[template(path = "review.html")]
struct Page<'a> {
    summary: &'a Summary,
    made: Timestamp,
    is_partial: bool,
    /// JSON without a `<`, so nothing in it can end its element.
    data: &'a str,
    style: &'a str,
    script: &'a str,
    script_digest: String,
}

/// What cells have in common. Rows refer to it by its position.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Outcome {
    access: &'static str,
    text: Option<String>,
    policies: Vec<(String, String)>,
    grants: Vec<String>,
}

pub fn html(review: &Review<'_>, rows: impl Iterator<Item = Row>, out: &mut impl Write) -> Result<()> {
    let (mut outcomes, mut positions) = (Vec::new(), BTreeMap::new());
    let mut position_of = |cell: &Cell| {
        *positions.entry(Outcome::of(cell)).or_insert_with_key(|outcome| {
            outcomes.push(outcome.clone());
            outcomes.len() - 1
        })
    };
    let day = |time: Timestamp| time.strftime("%F").to_string();
    let rows = Vec::from_iter(rows.map(|row| {
        let groups = alike(&row).into_iter().map(|(first, cells)| {
            // Neighbours are mostly alike, so columns are given as the start and the length of each run.
            let runs = cells.chunk_by(|left, right| left.0 + 1 == right.0).filter_map(|run| Some([run.first()?.0, run.len()]));
            (position_of(first), Vec::from_iter(runs))
        });
        let used = row.cells.iter().enumerate().filter_map(|(column, cell)| Some((column, (day(cell.last_used??), cell.unused))));
        let unused = row.unused_grants.iter().map(|unused| (unused.grant.to_string(), unused.last_used.map(day)));
        let row = json!({
            "id": row.principal, "type": row.principal_type, "disabled": row.disabled,
            "groups": Vec::from_iter(groups), "used": BTreeMap::from_iter(used), "unusedGrants": Vec::from_iter(unused),
        });
        row.to_string()
    }));
    let summary = review.summary();
    let tools =
        json!(Vec::from_iter(review.columns().map(|column| (&column.name, column.target.tool.is_some()))));
    let (outcomes, has_audit) = (json!(outcomes), summary.unused_days.is_some());
    let data = format!(
        r#"{{"tools":{tools},"outcomes":{outcomes},"hasAudit":{has_audit},"rows":[{}]}}"#,
        rows.join(",\n")
    );
    let page = Page {
        summary: &summary,
        made: Timestamp::now(),
        is_partial: review.is_partial,
        data: &data.replace('<', "\\u003c"),
        style: include_str!("../../../../templates/review.css"),
        script: SCRIPT,
        script_digest: BASE64_STANDARD.encode(sha256(SCRIPT.as_bytes())),
    };
    page.write_into(out)
}

impl Outcome {
    fn of(Cell { verdict, grants, .. }: &Cell) -> Outcome {
        let policies = verdict
            .policies
            .iter()
            .map(|policy| (policy.id.to_string(), format!("{}:{}", policy.file, policy.line)));
        Outcome {
            access: verdict.access.as_str(),
            text: verdict.condition.clone().or(verdict.reason.as_deref().map(str::to_owned)),
            policies: policies.collect(),
            grants: grants.iter().map(ToString::to_string).collect(),
        }
    }
}
