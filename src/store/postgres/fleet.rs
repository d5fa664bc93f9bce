//! What replicas learn of each other through the database: news, who is alive, and what has been used.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::{PostgresStore, expand, failed, kind};
use crate::store::{Change, StoreError, Table};

const NEWS_PER_READ: i64 = 512;

pub struct News {
    /// The journal's end as far as this read went.
    pub seq: i64,
    /// Those of other processes, in order. One to the pins, the chains or the metadata has its key alone.
    pub changes: Vec<Change>,
    pub is_all: bool,
}

/// The changes that other replicas hold in memory, and whether they need the content.
pub(super) fn news_in(changes: &[Change], with_chains: bool) -> impl Iterator<Item = (&Change, bool)> {
    // A commit that deletes charges stores again those that are still needed, and adds none.
    let moves_charges = changes.iter().any(|change| change.table == Table::Charges && change.value.is_none());
    changes.iter().filter_map(move |change| match change.table {
        Table::Charges if moves_charges => None,
        Table::Charges | Table::Sessions | Table::Approvals | Table::Messages => Some((change, true)),
        Table::Chains => with_chains.then_some((change, false)),
        Table::Meta if change.key.contains(&b'/') => None,
        Table::Meta | Table::Pins => Some((change, false)),
        Table::Audit
        | Table::AuditIndex
        | Table::Configurations
        | Table::Definitions
        | Table::SessionTools => None,
    })
}

impl PostgresStore {
    /// `None` if the journal no longer continues from `seq`: it has been trimmed, or the database was restored.
    pub async fn news_after(&self, seq: i64) -> Result<Option<News>, StoreError> {
        let statement = "SELECT head.seq, news.seq, origin = $2, kinds, keys, CASE WHEN origin <> $2 THEN contents END \
            FROM gatewright.journal_head AS head LEFT JOIN LATERAL \
            (SELECT * FROM gatewright.journal WHERE seq > $1 ORDER BY seq LIMIT $3) AS news ON true ORDER BY news.seq";
        let rows = self.query(statement, &[&seq, &self.0.origin, &NEWS_PER_READ]).await?;
        let Some(first) = rows.first() else { return Ok(None) };
        let (head, next): (i64, Option<i64>) = (first.get(0), first.get(1));
        if head != seq && next != Some(seq + 1) {
            return Ok(None);
        }
        let mut changes = Vec::new();
        for row in rows.iter().filter(|row| row.get::<_, Option<bool>>(2) == Some(false)) {
            let (kinds, keys): (Vec<i16>, Vec<Vec<u8>>) = (row.get(3), row.get(4));
            let contents: Vec<Option<&[u8]>> = row.get(5);
            for ((number, key), content) in kinds.into_iter().zip(keys).zip(contents) {
                let (table, value) = (
                    Table::ALL.into_iter().find(|table| kind(*table) == number),
                    content.map(expand).transpose()?,
                );
                changes.extend(table.map(|table| Change { table, key, value }));
            }
        }
        let seq = rows.last().and_then(|row| row.get(1)).unwrap_or(seq);
        Ok(Some(News { seq, changes, is_all: seq == head }))
    }

    /// Wakes `news` whenever the journal grows, until the connection is lost.
    pub async fn listen(&self, news: &Notify) -> Result<(), StoreError> {
        let (client, mut connection) = self.0.database.connect().await.map_err(StoreError::failed)?;
        let hearing = async {
            let mut messages = stream::poll_fn(|context| connection.poll_message(context));
            while messages.next().await.transpose()?.is_some() {
                news.notify_one();
            }
            Ok(())
        };
        tokio::try_join!(client.batch_execute("LISTEN gatewright"), hearing).map(drop).map_err(failed)
    }

    /// Says that this replica is alive, and up to which news its configuration is current. Returns the
    /// replicas that have been heard from in the last ten seconds, oldest first.
    pub async fn report(&self, id: u64, applied: i64) -> Result<Vec<u64>, StoreError> {
        let statement = "WITH own AS (INSERT INTO gatewright.replicas (id, seen, applied) VALUES ($1, now(), $2) \
              ON CONFLICT (id) DO UPDATE SET seen = now(), applied = $2) \
            SELECT array(SELECT id FROM gatewright.replicas WHERE seen > now() - interval '10s' ORDER BY started, id), \
              set_config('synchronous_commit', 'off', true)";
        let rows = self.query(statement, &[&id.cast_signed(), &applied]).await?;
        let alive: Vec<i64> = rows.first().map(|row| row.get(0)).unwrap_or_default();
        Ok(alive.into_iter().map(i64::cast_unsigned).collect())
    }

    pub async fn leave(&self, id: u64) -> Result<(), StoreError> {
        self.query("DELETE FROM gatewright.replicas WHERE id = $1", &[&id.cast_signed()]).await.map(drop)
    }

    /// Waits until every other replica has applied all news so far, or for as long as one may lag before it stops serving.
    pub async fn settle(&self, own: u64, longest_lag: Duration) -> Result<(), StoreError> {
        let deadline = Instant::now() + longest_lag;
        let head: i64 = self
            .query("SELECT seq FROM gatewright.journal_head", &[])
            .await?
            .first()
            .map_or(0, |row| row.get(0));
        let lagging = "SELECT FROM gatewright.replicas WHERE id <> $1 AND applied < $2 AND seen > now() - interval '3s'";
        while Instant::now() < deadline
            && !self.query(lagging, &[&own.cast_signed(), &head]).await?.is_empty()
        {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        Ok(())
    }

    /// True for the first who claims it, on whichever replica.
    pub async fn claim(&self, digest: &[u8], lifetime: Duration) -> Result<bool, StoreError> {
        let statement = "INSERT INTO gatewright.claims VALUES ($1, now() + make_interval(secs => $2)) ON CONFLICT DO NOTHING RETURNING true";
        Ok(!self.query(statement, &[&digest, &lifetime.as_secs_f64()]).await?.is_empty())
    }

    pub async fn trim(&self) -> Result<(), StoreError> {
        let statement = "WITH claims AS (DELETE FROM gatewright.claims WHERE expires < now()), \
              replicas AS (DELETE FROM gatewright.replicas WHERE seen < now() - interval '1h') \
            DELETE FROM gatewright.journal WHERE seq < \
              (SELECT seq FROM gatewright.journal WHERE written > now() - interval '5min' ORDER BY seq LIMIT 1)";
        self.query(statement, &[]).await.map(drop)
    }
}
