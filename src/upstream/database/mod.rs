//! A `postgresql` connector. Each query has a read-only transaction of its own.

mod error;
mod lease;
mod settings;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use deadpool_postgres::Pool;
use futures_util::TryStreamExt;
use tokio::time::{Instant, timeout_at};

pub use error::{DatabaseError, QueryFailure};

use self::lease::Lease;
use super::query::Statement;
use super::{Failure, Mask};
use crate::mcp::Members;
use crate::postgres::{self, Database};
use crate::telemetry::Carrier;

pub struct DatabaseConnector {
    database: Arc<Database>,
    pool: Pool,
    mask: Mask,
    pub fingerprint: String,
    timeout: Duration,
    max_rows: usize,
    max_bytes: usize,
}

impl DatabaseConnector {
    /// Returns JSON text: the rows, and whether there were more.
    pub async fn query(
        &self,
        statement: &Statement,
        trace: Option<&Carrier>,
    ) -> Result<String, QueryFailure> {
        let deadline = Instant::now() + self.timeout;
        let is_full = || {
            let pool = self.pool.status();
            pool.size >= pool.max_size && pool.available == 0
        };
        // The queries that it waits for time out just before it does, and their connections are then replaced.
        let had_to_wait = is_full();
        let mut lease =
            timeout_at(deadline, self.begin()).await.map_err(|_| match had_to_wait || is_full() {
                true => Failure::Busy,
                false => Failure::Unreachable("no answer in time".into()),
            })??;
        let read = timeout_at(deadline, self.read(&mut lease, statement, trace)).await;
        let rows = self.mask.json(read.map_err(|_| Failure::Timeout)??.into());
        Ok(String::from_utf8_lossy(&rows).into_owned())
    }

    /// A pooled connection may have died while idle. The query has not been sent, so another is tried.
    async fn begin(&self) -> Result<Lease, Failure> {
        let unreachable = |cause: String| Failure::Unreachable(self.mask.text(&cause));
        // The lexer and the promise of exact values depend on these, whatever the server's defaults are.
        let begin = format!(
            "BEGIN READ ONLY; SET LOCAL statement_timeout = {}; SET LOCAL standard_conforming_strings = on; \
             SET LOCAL extra_float_digits = 3; SET LOCAL IntervalStyle = iso_8601",
            self.timeout.as_millis().clamp(1, i32::MAX as u128),
        );
        let mut tries_left = self.pool.status().size;
        loop {
            let client =
                self.pool.get().await.map_err(|error| unreachable(postgres::describe_pool_error(&error)))?;
            let lease = Lease::new(client, Arc::clone(&self.database));
            match lease.client()?.batch_execute(&begin).await {
                Ok(()) => return Ok(lease),
                Err(error) if tries_left == 0 => return Err(unreachable(postgres::describe(&error))),
                Err(_) => tries_left -= 1,
            }
        }
    }

    async fn read(
        &self,
        lease: &mut Lease,
        statement: &Statement,
        trace: Option<&Carrier>,
    ) -> Result<Vec<u8>, QueryFailure> {
        // The server writes the JSON, so no value of any type is converted here. It also holds back a row that is
        // too large, which the driver would read whole.
        let sql = format!(
            "SELECT CASE WHEN pg_catalog.octet_length(line) <= {} THEN line END FROM \
             (SELECT pg_catalog.row_to_json(query.*)::pg_catalog.text AS line FROM ({}) AS query LIMIT {}) AS lines{}",
            self.max_bytes,
            statement.text,
            self.max_rows + 1,
            trace.map(|trace| format!(" /*traceparent='{}'*/", trace.traceparent())).unwrap_or_default(),
        );
        let parameters =
            Vec::from_iter(statement.parameters.iter().map(|parameter| (parameter, parameter.kind.clone())));
        lease.is_running = true;
        let started = lease.client()?.query_typed_raw(&sql, parameters).await;
        let mut rows = pin!(started.map_err(|error| self.fail(lease, &error, false))?);
        let (mut reply, mut count) = (br#"{"rows":["#.to_vec(), 0);
        while let Some(row) = rows.try_next().await.map_err(|error| self.fail(lease, &error, true))? {
            count += 1;
            if count > self.max_rows {
                continue;
            }
            let line: Option<&str> =
                row.try_get(0).map_err(|_| Failure::Malformed("it is not UTF-8 text"))?;
            let line = line.filter(|line| reply.len() + line.len() <= self.max_bytes);
            let line = line.ok_or(Failure::TooLarge(self.max_bytes))?;
            crate::load::take_bytes(line.len()).map_err(Failure::NoRoom)?;
            if count == 1
                && Members::parse(&Bytes::copy_from_slice(line.as_bytes()))
                    .is_some_and(|row| row.repeats_a_key())
            {
                return Err(DatabaseError::of_repeated_column().into());
            }
            reply.extend((count > 1).then_some(b','));
            reply.extend_from_slice(line.as_bytes());
        }
        lease.is_running = false;
        reply.extend_from_slice(format!(r#"],"truncated":{}}}"#, count > self.max_rows).as_bytes());
        Ok(reply)
    }

    /// A statement that the server has failed needs no cancelling.
    fn fail(&self, lease: &mut Lease, error: &tokio_postgres::Error, has_started: bool) -> QueryFailure {
        lease.is_running = error.as_db_error().is_none();
        QueryFailure::of(error, has_started, &self.mask)
    }
}
