//! What the gateway does by the clock: following secrets, and dropping what has expired.

use std::sync::Arc;
use std::time::Duration;

use super::Gateway;

const RETRY_SECRETS_EVERY: Duration = Duration::from_secs(5);
const TIDY_EVERY: Duration = Duration::from_secs(10);

impl Gateway {
    pub(super) async fn follow_secrets(self: Arc<Gateway>) {
        loop {
            let snapshot = self.snapshot();
            let (refresh, lacks_one) = (
                snapshot.config.settings.upstreams.refresh,
                snapshot.upstreams.secrets.values().any(Result::is_err),
            );
            drop(snapshot);
            let pause =
                tokio::time::sleep(if lacks_one { refresh.min(RETRY_SECRETS_EVERY) } else { refresh });
            let Some(()) = self.stopping.run_until_cancelled(pause).await else { return };
            if let Err(error) = self.refresh_secrets().await {
                tracing::error!("a changed secret is not in use: {}", error.summary());
            }
        }
    }

    pub(super) async fn tidy(self: Arc<Gateway>) {
        while self.stopping.run_until_cancelled(tokio::time::sleep(TIDY_EVERY)).await.is_some() {
            let snapshot = self.snapshot();
            snapshot.rates.tidy();
            snapshot.upstreams.servers.values().for_each(|server| server.tidy());
            self.continuations.tidy();
            self.logins.tidy();
            self.sign_in_rate.tidy();
            self.close_failure_window(false);
            for issuer in snapshot.upstreams.issuers.values().cloned() {
                tokio::spawn(async move { issuer.refresh(issuer.settings.refresh).await });
            }
            // A replica that is behind does not know which are in use.
            if self.is_in_step() {
                self.sessions.expire_all(snapshot.config.settings.sessions.idle_timeout);
            }
            self.sessions.store_last_use();
            self.drop_expired_approvals();
            drop(snapshot);
            self.tidy_fleet().await;
            if let Err(error) = self.drop_expired_charges().await {
                tracing::debug!("expired charges stay for now: {error}");
            }
        }
    }
}
