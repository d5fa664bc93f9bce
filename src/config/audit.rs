//! The `[audit]` section of `gatewright.toml`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::schema::TimeSpan;
use super::{STATE_FOLDER, SinkSettings};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AuditSettings {
    /// Seal all of a call's arguments, and not only those that a policy read.
    pub seal_arguments: bool,
    /// Rows older than this move to the archive.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "TimeSpan")]
    pub archive_after: Option<Duration>,
    pub archive_dir: PathBuf,
    #[serde(with = "humantime_serde")]
    #[schemars(with = "TimeSpan")]
    pub checkpoint_every: Duration,
    /// A file that each signed checkpoint is added to.
    pub checkpoint_file: Option<PathBuf>,
    pub checkpoint_sink: Option<SinkSettings>,
    /// Where every row is also sent.
    pub stream: Option<SinkSettings>,
    pub stream_format: StreamFormat,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum StreamFormat {
    #[default]
    Ndjson,
    Otlp,
}

impl AuditSettings {
    pub fn archives(&self, dir: &Path) -> PathBuf {
        dir.join(&self.archive_dir)
    }

    pub(super) fn sinks(&self) -> impl Iterator<Item = (Vec<&str>, &SinkSettings)> {
        let sinks = [("checkpoint_sink", &self.checkpoint_sink), ("stream", &self.stream)];
        sinks.into_iter().filter_map(|(name, sink)| Some((vec!["audit", name], sink.as_ref()?)))
    }
}

impl Default for AuditSettings {
    fn default() -> AuditSettings {
        AuditSettings {
            seal_arguments: false,
            archive_after: None,
            archive_dir: Path::new(STATE_FOLDER).join("archive"),
            checkpoint_every: Duration::from_mins(5),
            checkpoint_file: None,
            checkpoint_sink: None,
            stream: None,
            stream_format: StreamFormat::default(),
        }
    }
}
