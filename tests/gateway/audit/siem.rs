//! The stream of rows to a SIEM.

use std::collections::BTreeSet;

use axum::response::IntoResponse;

use super::make_calls;
use crate::support::*;

fn received(siem: &Mock) -> BTreeSet<String> {
    siem.seen().iter().flat_map(|seen| seen.raw.lines().map(String::from)).collect()
}

#[tokio::test]
async fn every_row_arrives_through_refusals_and_a_crash_and_a_silent_siem_delays_no_call() {
    let ((upstream, mut dir), siem) = (payments().await, Mock::backend().await);
    dir.set("SIEM_TOKEN", "s3cret-for-the-siem");
    dir.write(
        "gatewright.toml",
        format!(
            "[audit.stream]\nurl = '{}/rows'\nheaders = {{ Authorization = 'Bearer ${{SIEM_TOKEN}}' }}",
            siem.url
        ),
    );
    siem.on(|_| std::future::pending());
    let server = dir.serve().await;
    eventually("a post hangs", async || !siem.seen().is_empty()).await;
    make_calls(&server, 20).await;
    assert_eq!(upstream.calls().len(), 10);
    server.kill().await;

    let before = siem.seen().len();
    siem.on(async |_| Some(http::StatusCode::SERVICE_UNAVAILABLE.into_response()));
    let server = dir.serve().await;
    eventually("it tries again", async || siem.seen().len() > before + 1).await;
    assert!(siem.seen().iter().all(|seen| seen.raw.contains(r#""seq":1,"#)));
    siem.on(async |_| None);
    make_calls(&server, 2).await;
    let stored: BTreeSet<String> = dir.ok(&["audit", "export"]).await.lines().map(String::from).collect();
    eventually("all rows arrive", async || received(&siem) == stored).await;
    assert_eq!(siem.last().header("authorization"), Some("Bearer s3cret-for-the-siem"));
    assert!(!server.output().contains("s3cret"));

    tokio::time::sleep(std::time::Duration::from_millis(300)).await;
    server.stop().await;
    let (before, _server) = (siem.seen().len(), dir.serve().await);
    eventually("the start arrives", async || siem.seen().len() > before).await;
    assert!(siem.seen()[before].raw.lines().all(|line| !stored.contains(line)));
}
