//! Reading, exporting and verifying the audit.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use http::StatusCode;
use serde::Deserialize;

use super::{Fault, Input, Route};
use crate::analysis::Explanation;
use crate::analysis::record::{Dossier, explain_row};
use crate::audit::{ChainId, Cursor, ExportFormat, Exporter, Filter, Page, Rows, Verifier, lines, row_at};
use crate::gateway::{Gateway, Visit};
use crate::json::Json;
use crate::store::StoreError;

const MAX_PAGE_ROWS: usize = 1_000;

/// A reply that is too large to hold.
pub struct Download {
    pub content_type: &'static str,
    pub file_name: &'static str,
    pub body: BoxStream<'static, Result<Bytes, StoreError>>,
}

/// A misspelt filter would otherwise pass every row.
const PARAMETERS: [&str; 10] =
    ["since", "until", "principal", "tool", "event", "result", "limit", "before", "after", "format"];

#[derive(Deserialize)]
struct Options {
    limit: Option<usize>,
    before: Option<Cursor>,
    after: Option<Cursor>,
    #[serde(default)]
    format: ExportFormat,
}

pub async fn page(visit: &Visit, route: &Route, input: &Input) -> Result<String, Fault> {
    let (filter, Options { limit, before, after, .. }) = admit(visit, route, input).await?;
    let limit = Some(limit.unwrap_or(50)).filter(|limit| (1..=MAX_PAGE_ROWS).contains(limit));
    let limit = limit.ok_or_else(|| Fault::invalid(format!("`limit` is from 1 to {MAX_PAGE_ROWS}")))?;
    let store = &*visit.gateway.store;
    let page = match (before, after) {
        (None, Some(after)) => Page::after(store, &filter, &after, limit).await?,
        (before, None) => Page::before(store, &filter, before, limit).await?,
        _ => return Err(Fault::invalid("Give `before` or `after`, not both")),
    };
    let rows =
        Vec::from_iter(page.lines.iter().rev().map(|line| String::from_utf8_lossy(line.trim_ascii_end())));
    let (older, newer) = (serde_json::json!(page.older.map(|older| older.to_string())), page.newer);
    Ok(format!(r#"{{"rows":[{}],"older":{older},"newer":"{newer}"}}"#, rows.join(",")))
}

pub async fn row(visit: &Visit, route: &Route, input: &Input) -> Result<String, Fault> {
    admit(visit, route, input).await?;
    let id = input.id();
    let place =
        id.split_once(':').and_then(|(chain, seq)| Some((chain.parse::<ChainId>().ok()?, seq.parse().ok()?)));
    let (chain, seq) = place.ok_or_else(|| Fault::invalid("A row's id is `<chain>:<seq>`"))?;
    let store = &*visit.gateway.store;
    let (row, line) = row_at(store, chain, seq).await?.ok_or_else(|| Fault::not_found("stored row", &id))?;
    let explanation = explain_row(&mut Dossier::new(visit.gateway.audit.key(), Some(store)), &row).await;
    let mut explanation = explanation
        .map_err(|fault| Fault::new(StatusCode::CONFLICT, format!("The row cannot be explained: {fault}")))?;
    // Whoever may make keys can be anyone. To others, what a caller sent stays sealed.
    let may_make_keys = Route::find("POST", "keys").is_some_and(|route| visit.may(route));
    if let Some(explanation) = explanation.as_mut().filter(|_| !may_make_keys) {
        hide_what_was_sent(explanation);
    }
    Ok(format!(
        r#"{{"row":{},"explanation":{}}}"#,
        String::from_utf8_lossy(line.trim_ascii_end()),
        Json::of(&explanation)
    ))
}

fn hide_what_was_sent(Explanation { deciding, nearest_permit, others, .. }: &mut Explanation) {
    for read in deciding.iter_mut().chain(nearest_permit).chain(others).flat_map(|policy| &mut policy.values)
    {
        if read.name.contains("context.args") || read.name.contains("context.spent") {
            read.value = "(sealed)".into();
        }
    }
}

/// Archives that have been taken away are not a finding here: the report says where each chain begins.
pub async fn verify(visit: &Visit, route: &Route, input: &Input) -> Result<String, Fault> {
    admit(visit, route, input).await?;
    let mut verifier = Verifier::default();
    verifier.accepts_late_start = true;
    let mut rows = Rows::new(&*visit.gateway.store, &visit.gateway.archives(), &Filter::default()).await?;
    while let Some(text) = rows.read().await? {
        let failure;
        let check = move || (lines(&text).try_for_each(|line| verifier.push(line)).err(), verifier);
        (failure, verifier) = tokio::task::spawn_blocking(check).await.map_err(StoreError::failed)?;
        if failure.is_some() {
            return Ok(verifier.report(failure.as_ref()).to_string());
        }
        if visit.gateway.stopping.is_cancelled() {
            return Err(StoreError::failed("the gateway is stopping").into());
        }
    }
    Ok(verifier.report(None).to_string())
}

pub async fn export(visit: &Visit, route: &Route, input: &Input) -> Result<Download, Fault> {
    let (filter, Options { format, .. }) = admit(visit, route, input).await?;
    let (sender, mut receiver) = tokio::sync::mpsc::channel(1);
    let gateway = Arc::clone(&visit.gateway);
    tokio::spawn(async move {
        if let Err(error) = send_rows(&gateway, &filter, Exporter::new(format), &sender).await {
            drop(sender.send(Err(error)).await);
        }
    });
    let (content_type, file_name) = match format {
        ExportFormat::Csv => ("text/csv; charset=utf-8", "audit.csv"),
        ExportFormat::Ndjson | ExportFormat::Mastio => ("application/x-ndjson", "audit.ndjson"),
    };
    Ok(Download {
        content_type,
        file_name,
        body: stream::poll_fn(move |context| receiver.poll_recv(context)).boxed(),
    })
}

async fn send_rows(
    gateway: &Gateway,
    filter: &Filter,
    mut exporter: Exporter,
    sender: &tokio::sync::mpsc::Sender<Result<Bytes, StoreError>>,
) -> Result<(), StoreError> {
    let mut rows = Rows::new(&*gateway.store, &gateway.archives(), filter).await?;
    let mut converted = exporter.header();
    while sender.send(Ok(converted.into())).await.is_ok()
        && let Some(text) = rows.read().await?
    {
        let result;
        (result, exporter) = tokio::task::spawn_blocking(move || (exporter.convert(text), exporter))
            .await
            .map_err(StoreError::failed)?;
        converted = result.map_err(StoreError::failed)?;
    }
    Ok(())
}

/// The request's own row puts every earlier one on disk.
async fn admit(visit: &Visit, route: &Route, input: &Input) -> Result<(Filter, Options), Fault> {
    visit.admit_request(route, input).await?;
    if let Some((name, _)) =
        url::form_urlencoded::parse(input.query.as_bytes()).find(|(name, _)| !PARAMETERS.contains(&&**name))
    {
        return Err(Fault::invalid(format!(
            "There is no parameter `{name:.64}`; use {}",
            PARAMETERS.join(", ")
        )));
    }
    Ok((input.query()?, input.query()?))
}

impl From<StoreError> for Fault {
    fn from(error: StoreError) -> Fault {
        Fault::new(StatusCode::SERVICE_UNAVAILABLE, error.to_string())
    }
}
