//! Remembers what may be used only once. Only a principal who has proved itself can add to it, and only to its own share.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use smol_str::SmolStr;

use super::Rejection;
use crate::digest::sha256;

/// Everything is remembered for at least this long, which is longer than any of it is valid.
const GENERATION: Duration = Duration::from_secs(130);
const MOST_PER_GENERATION: usize = 100_000;

#[derive(Default)]
pub struct Replays(Mutex<HashMap<SmolStr, Used>>);

struct Used {
    since: Instant,
    recent: HashSet<[u8; 12]>,
    earlier: HashSet<[u8; 12]>,
}

impl Replays {
    pub fn first_use(&self, principal: &SmolStr, name: &[&str]) -> Result<(), Rejection> {
        let digest = sha256(name.join("\n").as_bytes());
        let digest = *digest.first_chunk().ok_or(Rejection::TooManyProofs)?;
        let mut all = self.0.lock();
        let used = all.entry(principal.clone()).or_insert_with(|| Used {
            since: Instant::now(),
            recent: HashSet::new(),
            earlier: HashSet::new(),
        });
        if used.recent.len() >= MOST_PER_GENERATION {
            return Err(Rejection::TooManyProofs);
        }
        let is_first = !used.earlier.contains(&digest) && used.recent.insert(digest);
        is_first.then_some(()).ok_or(Rejection::Invalid("it has been used before"))
    }

    pub fn tidy(&self) {
        self.0.lock().retain(|_, used| {
            if used.since.elapsed() >= GENERATION {
                (used.since, used.earlier) = (Instant::now(), std::mem::take(&mut used.recent));
            }
            !used.recent.is_empty() || !used.earlier.is_empty()
        });
    }
}
