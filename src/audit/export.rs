//! Rows in the forms that other programs read.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::json;
use smol_str::SmolStr;

use super::{Row, lines};
use crate::digest::sha256_hex;
use crate::json::{Json, write_serialized};
use crate::spreadsheet::as_text;

/// Mastio's chains are one for each organization, so a row without one needs a name for its own.
const NO_ORG: &str = "gateway";

const COLUMNS: [&str; 18] = [
    "chain",
    "seq",
    "timestamp",
    "event_type",
    "result",
    "agent_id",
    "org_id",
    "principal_type",
    "on_behalf_of",
    "tool",
    "resource_id",
    "endpoint",
    "reason",
    "policies",
    "authorized_seq",
    "config",
    "details",
    "entry_hash",
];

#[derive(Clone, Copy, Default, PartialEq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum ExportFormat {
    /// The rows as they are stored. Only this form can be verified here
    #[default]
    #[value(alias = "json")]
    Ndjson,
    Csv,
    /// Mastio's columns, with a hash chain that its verifier accepts
    Mastio,
}

#[derive(Default)]
pub struct Exporter {
    format: ExportFormat,
    rows: u64,
    /// For Mastio: each organization's last `chain_seq` and hash.
    orgs: HashMap<SmolStr, (u64, Option<String>)>,
}

/// What `Row` leaves out, or would not keep as written.
#[derive(Deserialize)]
struct Written {
    details: Json,
    entry_hash: String,
}

impl Exporter {
    pub fn new(format: ExportFormat) -> Exporter {
        Exporter { format, ..Exporter::default() }
    }

    pub fn header(&self) -> Vec<u8> {
        if self.format == ExportFormat::Csv { (COLUMNS.join(",") + "\n").into() } else { Vec::new() }
    }

    pub fn convert(&mut self, text: Vec<u8>) -> std::io::Result<Vec<u8>> {
        let mut out = Vec::new();
        match self.format {
            ExportFormat::Ndjson => return Ok(text),
            ExportFormat::Csv => {
                let mut writer = csv::Writer::from_writer(&mut out);
                for line in lines(&text) {
                    writer.write_record(cells(parse(line)?).iter().map(|cell| as_text(cell).into_owned()))?;
                }
                writer.flush()?;
            }
            ExportFormat::Mastio => {
                for line in lines(&text) {
                    self.write_mastio(parse(line)?, &mut out);
                }
            }
        }
        Ok(out)
    }

    fn write_mastio(&mut self, (Row { timestamp, entry, .. }, written): (Row, Written), out: &mut Vec<u8>) {
        let (actor, event, result) = (entry.actor, entry.event_type, entry.result.as_str());
        let org = actor.org_id.unwrap_or_else(|| NO_ORG.into());
        let (seq, previous) = self.orgs.entry(org.clone()).or_default();
        (self.rows, *seq) = (self.rows + 1, *seq + 1);
        let (time, details) = (
            timestamp.strftime("%Y-%m-%dT%H:%M:%S%.6f+00:00").to_string(),
            written.details.canonical().to_string(),
        );
        let kind = Some(&actor.principal_type)
            .filter(|kind| *kind != "agent")
            .map(|kind| format!("|pt={kind}"))
            .unwrap_or_default();
        let (agent, before) = (&actor.agent_id, previous.as_deref().unwrap_or("genesis"));
        let hash = sha256_hex(
            format!("v2|{time}|{event}|{agent}||{org}|{result}|{details}|{before}|seq={seq}|peer={kind}")
                .as_bytes(),
        );
        let row = json!({
            "kind": "entry", "id": self.rows, "timestamp": time, "event_type": event, "agent_id": agent, "session_id": null,
            "org_id": org, "principal_type": actor.principal_type, "details": details, "result": result,
            "previous_hash": previous.replace(hash.clone()), "entry_hash": hash, "chain_seq": seq,
            "peer_org_id": null, "peer_row_hash": null, "hash_format": "v2",
        });
        write_serialized(&row, out);
        out.push(b'\n');
    }
}

fn parse(line: &[u8]) -> serde_json::Result<(Row, Written)> {
    Ok((serde_json::from_slice(line)?, serde_json::from_slice(line)?))
}

fn cells((Row { chain, seq, timestamp, entry, .. }, written): (Row, Written)) -> [String; COLUMNS.len()] {
    let (actor, details) = (entry.actor, entry.details);
    let text = |name: Option<SmolStr>| name.unwrap_or_default().into();
    [
        chain.to_string(),
        seq.to_string(),
        timestamp.to_string(),
        entry.event_type.into(),
        entry.result.as_str().into(),
        actor.agent_id.into(),
        text(actor.org_id),
        actor.principal_type.into(),
        text(actor.on_behalf_of),
        text(details.tool.or(details.action)),
        text(details.resource_id),
        text(details.endpoint),
        text(details.reason),
        details.policies.join(" "),
        details.authorized_seq.map(|seq| seq.to_string()).unwrap_or_default(),
        entry.config.into(),
        written.details.to_string(),
        written.entry_hash,
    ]
}
