//! A pooled connection, for the time of one transaction.

use std::sync::Arc;
use std::time::Duration;

use deadpool_postgres::Object;
use tokio::time::timeout;

use crate::postgres::Database;
use crate::upstream::Failure;

const PATIENCE: Duration = Duration::from_secs(10);
const CANCEL_EVERY: Duration = Duration::from_millis(250);

/// However the call ends, the connection goes back only as it was when new. The reply does not wait for that.
pub struct Lease {
    client: Option<Object>,
    database: Arc<Database>,
    /// The server may be working on the statement.
    pub is_running: bool,
}

impl Lease {
    pub fn new(client: Object, database: Arc<Database>) -> Lease {
        Lease { client: Some(client), database, is_running: false }
    }

    pub fn client(&self) -> Result<&Object, Failure> {
        self.client.as_ref().ok_or_else(|| Failure::Unreachable("the connection is closed".into()))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let Some((client, runtime)) = self.client.take().zip(tokio::runtime::Handle::try_current().ok())
        else {
            return;
        };
        let (database, is_running) = (Arc::clone(&self.database), self.is_running);
        runtime.spawn(async move {
            if is_running {
                drop(timeout(PATIENCE, stop(&client, &database)).await);
            }
            // A late cancellation could hit the next caller's query, so a connection that had one is closed.
            if is_running || !matches!(timeout(PATIENCE, reset(&client)).await, Ok(Ok(()))) {
                drop(Object::take(client));
            }
        });
    }
}

/// A rollback undoes settings, but not advisory locks.
async fn reset(client: &Object) -> Result<(), tokio_postgres::Error> {
    tokio::try_join!(biased; client.batch_execute("ROLLBACK"), client.batch_execute("DISCARD ALL")).map(drop)
}

/// A cancellation that arrives before the statement has begun does nothing, so it is repeated.
async fn stop(client: &Object, database: &Database) {
    let cancelling = async {
        loop {
            database.cancel(&client.cancel_token()).await;
            tokio::time::sleep(CANCEL_EVERY).await;
        }
    };
    tokio::select! {
        _ = client.batch_execute("ROLLBACK") => {}
        () = cancelling => {}
    }
}
