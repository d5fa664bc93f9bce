//! Brings the database's tables to this release's format.

use deadpool_postgres::Object;

use super::{Lock, failed};
use crate::store::StoreError;

/// Each is run once, in order. Their number is the format of the tables.
const MIGRATIONS: [&str; 1] = [include_str!("schema_1.sql")];

/// Under a lock, so that of replicas which start together one does it and the others wait.
pub async fn migrate(connection: &mut Object) -> Result<(), StoreError> {
    let transaction = connection.transaction().await.map_err(failed)?;
    let locking =
        format!("SET LOCAL idle_in_transaction_session_timeout = '60s'; {}", Lock::Migration.statement());
    transaction.batch_execute(&locking).await.map_err(failed)?;
    let found =
        "SELECT to_regnamespace('gatewright') IS NOT NULL, to_regclass('gatewright.format') IS NOT NULL";
    let found = transaction.query_one(found, &[]).await.map_err(failed)?;
    // Asked first, since even IF NOT EXISTS needs the right to create.
    let steps = ["CREATE SCHEMA gatewright", "CREATE TABLE gatewright.format AS SELECT 0 AS version"];
    for (_, step) in steps.into_iter().enumerate().filter(|(column, _)| !found.get::<_, bool>(column)) {
        transaction.batch_execute(step).await.map_err(failed)?;
    }
    let version: i32 =
        transaction.query_one("SELECT version FROM gatewright.format", &[]).await.map_err(failed)?.get(0);
    let due = MIGRATIONS
        .get(version.unsigned_abs() as usize..)
        .ok_or_else(|| StoreError::UnknownFormat(version.to_string()))?;
    for migration in due {
        transaction.batch_execute(migration).await.map_err(failed)?;
        transaction
            .batch_execute("UPDATE gatewright.format SET version = version + 1")
            .await
            .map_err(failed)?;
    }
    transaction.commit().await.map_err(failed)
}
