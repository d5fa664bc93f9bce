//! Snapshots for the policy tools. They decide as a running gateway does, and reach nobody.

use std::sync::Arc;

use super::snapshot::Upstreams;
use super::{Known, Snapshot, Survey};
use crate::config::{Config, Problems};

impl Snapshot {
    /// It needs no secret, key or certificate. Upstream tools are those of the lock file and of `known`.
    pub fn offline(
        files: Config,
        known: Known,
        mut problems: Problems,
    ) -> Result<(Snapshot, Problems), Problems> {
        let config = Arc::new(files.with_managed(&known.managed, &mut problems));
        let (files, upstreams, problems) = (Arc::new(files), Upstreams::default(), problems.stop_on_error()?);
        Snapshot::build(Survey { files, config, upstreams, known, problems }, None)
    }

    pub fn known(&self) -> &Known {
        &self.known
    }
}
