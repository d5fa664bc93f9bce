//! `[limits]`: how much work the gateway takes on at once.

use std::num::NonZeroUsize;

use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub connections: NonZeroUsize,
    /// In progress, listening streams included.
    pub requests_per_principal: NonZeroUsize,
    /// Of the bodies and replies that are in memory.
    pub bytes: NonZeroUsize,
    pub bytes_per_principal: NonZeroUsize,
    /// For one principal's work that no policy's rate bounds: lists, pings, and the parsing of large bodies.
    pub bytes_per_second: NonZeroUsize,
}

impl Limits {
    /// Fewer than the connections, so that one of those can always give way to a new one.
    pub fn requests(&self) -> usize {
        self.connections.get() - self.connections.get() / 4
    }
}

impl Default for Limits {
    fn default() -> Limits {
        const {
            Limits {
                connections: NonZeroUsize::new(16_384).unwrap(),
                requests_per_principal: NonZeroUsize::new(1_024).unwrap(),
                bytes: NonZeroUsize::new(512 << 20).unwrap(),
                bytes_per_principal: NonZeroUsize::new(128 << 20).unwrap(),
                bytes_per_second: NonZeroUsize::new(256 << 20).unwrap(),
            }
        }
    }
}
