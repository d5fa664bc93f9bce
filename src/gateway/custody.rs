//! What a running gateway does for its audit on a timer: checkpoints, the stream to a SIEM, and retention.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use foldhash::HashMap;
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::Gateway;
use crate::audit::archive::Archiver;
use crate::audit::checkpoint::Signer;
use crate::audit::{ChainId, Entry, Filter, Head, Reader, event, stream};
use crate::telemetry::Scrape;

const LOOK_EVERY: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const LONGEST_ARCHIVE_GAP: Duration = Duration::from_hours(1);

type Fault = Box<dyn std::error::Error + Send + Sync>;

#[derive(Default)]
pub struct Custody {
    /// What the checkpoints that were delivered have said.
    signed: tokio::sync::Mutex<HashMap<ChainId, Head>>,
    checkpointed_at: AtomicU64,
    streamed: tokio::sync::Mutex<HashMap<ChainId, u64>>,
    unstreamed_rows: AtomicU64,
}

impl Gateway {
    pub(super) fn look_after_audit(self: &Arc<Gateway>) {
        let figures = self.audit.figures();
        self.telemetry.register("audit_rows", "Rows that this process has written", figures.rows.clone());
        self.telemetry.register(
            "audit_commit_seconds",
            "The time of one synced commit",
            figures.commit_seconds.clone(),
        );
        let gateway = Arc::clone(self);
        tokio::spawn(async move {
            let audit = || gateway.snapshot().config.settings.audit.clone();
            let duties = async {
                tokio::join!(
                    gateway.repeat(
                        "no checkpoint was kept",
                        || Some(audit().checkpoint_every),
                        || gateway.checkpoint()
                    ),
                    gateway.repeat(
                        "rows wait for the SIEM",
                        || audit().stream.map(|_| LOOK_EVERY),
                        || gateway.stream()
                    ),
                    gateway.repeat(
                        "no rows were archived",
                        || audit().archive_after.map(|age| (age / 4).min(LONGEST_ARCHIVE_GAP)),
                        || gateway.archive()
                    ),
                )
            };
            gateway.stopping.run_until_cancelled(duties).await;
        });
    }

    /// The gap is read again and again, since a reload may change it. Failures are tried again with growing pauses.
    async fn repeat<F: Future<Output = Result<(), Fault>>>(
        &self,
        trouble: &str,
        gap: impl Fn() -> Option<Duration>,
        duty: impl Fn() -> F,
    ) {
        let (mut last, mut pause) = (Instant::now(), None);
        loop {
            sleep(pause.unwrap_or(LOOK_EVERY)).await;
            if self.leads() && gap().is_some_and(|gap| pause.is_some() || last.elapsed() >= gap) {
                last = Instant::now();
                let done = duty().await.inspect_err(|fault| tracing::warn!("{trouble}: {fault}"));
                pause =
                    done.err().map(|_| pause.map_or(2 * LOOK_EVERY, |pause| LONGEST_PAUSE.min(2 * pause)));
            }
        }
    }

    /// So that a clean stop leaves no row unproven.
    pub(super) async fn last_checkpoint(&self) {
        if let Err(fault) = self.checkpoint().await {
            tracing::warn!("no checkpoint was kept at the stop: {fault}");
        }
    }

    /// It names only the chains that have grown since the last one.
    async fn checkpoint(&self) -> Result<(), Fault> {
        let snapshot = self.snapshot();
        let (file, sink) = (
            &snapshot.config.settings.audit.checkpoint_file,
            snapshot.upstreams.sinks.get("audit.checkpoint_sink"),
        );
        if file.is_none() && sink.is_none() {
            return Ok(());
        }
        let mut signed = self.custody.signed.lock().await;
        self.audit.sync(Vec::new()).await?;
        let mut grown = Vec::new();
        for chain in self.chains().await?.iter() {
            let before = signed.get(&chain.id);
            if chain.ended.is_none() || before.is_none_or(|head| head.seq < chain.settled) {
                let head = chain.id.head(&*self.store).await?;
                grown.extend(Some(head).filter(|head| head.seq > 0 && Some(head) != before));
            }
        }
        if !grown.is_empty() {
            let checkpoint = Signer::read(&*self.store, &self.keyring).await?.sign(grown.clone());
            let line = bytes::Bytes::from(serde_json::to_string(&checkpoint)? + "\n");
            if let Some(path) = file.as_ref().map(|file| self.loader.dir().join(file)) {
                let (line, shown) = (line.clone(), path.display().to_string());
                let appended = tokio::task::spawn_blocking(move || append_synced(&path, &line)).await?;
                appended.map_err(|error| format!("{shown}: {error}"))?;
            }
            if let Some(sink) = sink {
                sink.post(
                    &format!("checkpoint-{}", checkpoint.time.as_nanosecond()),
                    "application/json",
                    line,
                )
                .await?;
            }
        }
        signed.extend(grown.into_iter().map(|head| (head.chain, head)));
        self.custody.checkpointed_at.store(Timestamp::now().as_second().unsigned_abs(), Relaxed);
        Ok(())
    }

    async fn stream(&self) -> Result<(), Fault> {
        let (snapshot, store) = (self.snapshot(), &*self.store);
        let Some(sink) = snapshot.upstreams.sinks.get("audit.stream") else { return Ok(()) };
        let (format, mut cursors, mut behind) =
            (snapshot.config.settings.audit.stream_format, self.custody.streamed.lock().await, Vec::new());
        for chain in self.chains().await?.iter() {
            if chain.ended.is_none() || cursors.get(&chain.id).is_none_or(|sent| *sent < chain.settled) {
                let sent =
                    stream::cursor(store, chain.id).await?.max(cursors.get(&chain.id).copied().unwrap_or(0));
                cursors.insert(chain.id, sent);
                if chain.ended.is_none() || sent < chain.settled {
                    behind.push((chain.id, sent, chain.id.head(store).await?.seq));
                }
            }
        }
        self.custody
            .unstreamed_rows
            .store(behind.iter().map(|(_, sent, last)| last.saturating_sub(*sent)).sum(), Relaxed);
        for (chain, mut sent, last) in behind {
            let mut reader = Reader::new(chain, sent + 1..=last, &Filter::default());
            while let Some(text) = reader.read(store).await? {
                for batch in tokio::task::spawn_blocking(move || stream::batches(&text, format)).await? {
                    sink.post(&batch.id, batch.content_type, batch.body.into()).await?;
                    self.custody.unstreamed_rows.fetch_sub(batch.last_seq - sent, Relaxed);
                    sent = batch.last_seq;
                    cursors.insert(chain, sent);
                    self.audit.later(None, vec![stream::move_cursor(chain, sent)]);
                }
            }
        }
        Ok(())
    }

    async fn archive(&self) -> Result<(), Fault> {
        let snapshot = self.snapshot();
        let settings = &snapshot.config.settings.audit;
        let Some(before) = settings.archive_after.and_then(|age| Timestamp::now().checked_sub(age).ok())
        else {
            return Ok(());
        };
        self.audit.sync(Vec::new()).await?;
        let archiver = Archiver {
            store: &*self.store,
            folder: &self.archives(),
            before,
            is_streamed: settings.stream.is_some(),
        };
        if let Some(moved) = archiver.run(&|_| {}).await? {
            self.audit.later(
                Some(Entry::by_operator(event::AUDIT_ARCHIVE, &snapshot.digest, Some(moved.to_string()))),
                Vec::new(),
            );
            // Otherwise new rows soon fill the same space.
            if moved.rows > moved.rows_left {
                self.store.reclaim().await?;
            }
        }
        Ok(())
    }

    pub fn archives(&self) -> PathBuf {
        self.snapshot().config.settings.audit.archives(self.loader.dir())
    }

    pub(super) fn read_audit_figures(&self, scrape: &mut Scrape) {
        let read = |figure: &AtomicU64| figure.load(Relaxed) as f64;
        scrape.gauge(
            "audit_unstreamed_rows",
            "Rows that the SIEM has not taken yet",
            read(&self.custody.unstreamed_rows),
        );
        let help = "When the checkpoints were last known to be complete, or 0";
        scrape.gauge("audit_checkpoint_timestamp_seconds", help, read(&self.custody.checkpointed_at));
    }
}

fn append_synced(path: &Path, line: &[u8]) -> std::io::Result<()> {
    let mut file = std::fs::File::options().append(true).create(true).open(path)?;
    file.write_all(line)?;
    file.sync_all()
}
