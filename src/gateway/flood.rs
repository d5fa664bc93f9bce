//! Keeps a caller who is over a rate from filling the disk.
//!
//! Their first such denial in a second has its own row. The rest of that second are answered as
//! soon as that row is synced, and are written as one more row with a count.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use smol_str::SmolStr;
use tokio::sync::OnceCell;

use super::Gateway;
use crate::audit::{AuditUnavailable, Details, Entry};

const WINDOW: Duration = Duration::from_secs(1);

/// By principal and kind of event.
#[derive(Default)]
pub struct Floods(Mutex<HashMap<(SmolStr, SmolStr), Window>>);

struct Window {
    first_seq: Arc<OnceCell<u64>>,
    rest: Option<Entry>,
}

impl Gateway {
    pub(super) async fn record_over_rate(self: &Arc<Gateway>, entry: Entry) -> Result<u64, AuditUnavailable> {
        let first_seq = self.join_window(&entry);
        first_seq.get_or_try_init(|| self.audit.record(entry, Vec::new())).await.copied()
    }

    fn join_window(self: &Arc<Gateway>, entry: &Entry) -> Arc<OnceCell<u64>> {
        let key = (entry.actor.agent_id.clone(), entry.event_type.clone());
        let mut windows = self.floods.0.lock();
        if let Some(window) = windows.get_mut(&key) {
            add(&mut window.rest.get_or_insert_with(|| entry.clone()).details, &entry.details);
            return Arc::clone(&window.first_seq);
        }
        let first_seq = Arc::default();
        windows.insert(key.clone(), Window { first_seq: Arc::clone(&first_seq), rest: None });
        let gateway = Arc::clone(self);
        self.tasks.spawn(async move {
            tokio::time::sleep(WINDOW).await;
            let rest = gateway.floods.0.lock().remove(&key).and_then(|window| window.rest);
            if rest.is_some() {
                gateway.audit.later(rest, Vec::new());
            }
        });
        first_seq
    }
}

/// The shared row keeps only what is true of every denial in it.
fn add(shared: &mut Details, denial: &Details) {
    *shared.count.get_or_insert(0) += 1;
    (shared.arguments_bytes, shared.arguments_hash, shared.facts) = Default::default();
    shared.policies.retain(|policy| denial.policies.contains(policy));
    shared.tool.take_if(|tool| denial.tool.as_ref() != Some(tool));
    shared.method.take_if(|method| denial.method.as_ref() != Some(method));
    shared.item = None;
    shared.action.take_if(|action| denial.action.as_ref() != Some(action));
    shared.resource_id.take_if(|id| denial.resource_id.as_ref() != Some(id));
    shared.endpoint.take_if(|key| denial.endpoint.as_ref() != Some(key));
}
