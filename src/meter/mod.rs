//! The changing facts that policies read.

mod rate;

pub use rate::{Attempt, Per, Rate, RateSpec};
