//! Property tests. They are seeded, so each run tries the same cases; `PROPTEST_RNG_SEED` picks others.

mod budgets;
mod decisions;
mod json;
mod replies;
mod sql;

use proptest::test_runner::{Config, RngSeed};

pub fn seeded(cases: u32) -> Config {
    let config = Config::default();
    let rng_seed = if config.rng_seed == RngSeed::Random { RngSeed::Fixed(1) } else { config.rng_seed };
    Config { cases, rng_seed, failure_persistence: None, ..config }
}
