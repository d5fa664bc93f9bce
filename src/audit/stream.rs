//! Sends rows on to a SIEM, at least once: a chain's cursor moves only after the receiver has said yes.

use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceRequest;
use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue, any_value::Value};
use opentelemetry_proto::tonic::logs::v1::{LogRecord, ResourceLogs, ScopeLogs, SeverityNumber};
use opentelemetry_proto::tonic::resource::v1::Resource;
use prost::Message;

use super::line::Start;
use super::{ChainId, Outcome, Row, lines};
use crate::config::StreamFormat;
use crate::store::{Change, ReadStore, StoreError, Table, get_json};

/// Under the 1 MB that common receivers and proxies take by default, also as OTLP.
const BATCH_BYTES: usize = 512 << 10;

pub struct Batch {
    /// The same whenever the same rows are sent.
    pub id: String,
    pub last_seq: u64,
    pub content_type: &'static str,
    pub body: Vec<u8>,
}

/// The last row that the receiver has taken.
pub async fn cursor(store: &dyn ReadStore, chain: ChainId) -> Result<u64, StoreError> {
    Ok(get_json(store, Table::Meta, &cursor_key(chain)).await?.unwrap_or(0))
}

pub fn move_cursor(chain: ChainId, seq: u64) -> Change {
    Change::put_json(Table::Meta, &cursor_key(chain), &seq)
}

fn cursor_key(chain: ChainId) -> String {
    format!("streamed/{chain}")
}

/// Cuts the lines of one chain into requests.
pub fn batches(mut text: &[u8], format: StreamFormat) -> Vec<Batch> {
    let mut all = Vec::new();
    while !text.is_empty() {
        let fitting = text
            .get(..BATCH_BYTES)
            .map_or(Some(text.len()), |start| Some(memchr::memrchr(b'\n', start)? + 1));
        let (rows, rest) =
            text.split_at(fitting.or(lines(text).next().map(<[u8]>::len)).unwrap_or(text.len()));
        text = rest;
        let Some((first, last)) = Start::of(rows).zip(lines(rows).last().and_then(Start::of)) else {
            continue;
        };
        let (content_type, body) = match format {
            StreamFormat::Ndjson => ("application/x-ndjson", rows.to_vec()),
            StreamFormat::Otlp => ("application/x-protobuf", as_otlp(rows)),
        };
        all.push(Batch {
            id: format!("{}-{}-{}", first.chain, first.seq, last.seq),
            last_seq: last.seq,
            content_type,
            body,
        });
    }
    all
}

/// A record's body is the row's own line, so the copy in the SIEM still verifies.
fn as_otlp(rows: &[u8]) -> Vec<u8> {
    let text = |text: &str| Some(AnyValue { value: Some(Value::StringValue(text.into())) });
    let attribute =
        |(key, value): (&str, &str)| KeyValue { key: key.into(), value: text(value), ..Default::default() };
    let now = jiff::Timestamp::now().as_nanosecond().try_into().unwrap_or(0);
    let records = lines(rows).filter_map(|line| {
        let Row { chain, seq, timestamp, entry, .. } = serde_json::from_slice(line).ok()?;
        let (id, severity) = (
            format!("{chain}:{seq}"),
            if entry.result == Outcome::Ok { SeverityNumber::Info } else { SeverityNumber::Warn },
        );
        let known = [
            ("log.record.uid", Some(&*id)),
            ("gatewright.result", Some(entry.result.as_str())),
            ("gatewright.agent_id", Some(&*entry.actor.agent_id)),
            ("gatewright.tool", entry.details.tool.as_deref()),
            ("gatewright.reason", entry.details.reason.as_deref()),
        ];
        Some(LogRecord {
            time_unix_nano: timestamp.as_nanosecond().try_into().unwrap_or(0),
            observed_time_unix_nano: now,
            severity_number: severity.into(),
            event_name: format!("gatewright.{}", entry.event_type),
            body: text(str::from_utf8(line.trim_ascii_end()).ok()?),
            attributes: known.into_iter().filter_map(|(key, value)| Some(attribute((key, value?)))).collect(),
            ..Default::default()
        })
    });
    let scope = Some(InstrumentationScope { name: "gatewright.audit".into(), ..Default::default() });
    let scope_logs = vec![ScopeLogs { scope, log_records: records.collect(), ..Default::default() }];
    let resource =
        Some(Resource { attributes: vec![attribute(("service.name", "gatewright"))], ..Default::default() });
    ExportLogsServiceRequest {
        resource_logs: vec![ResourceLogs { resource, scope_logs, ..Default::default() }],
    }
    .encode_to_vec()
}
