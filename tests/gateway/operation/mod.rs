//! What operators see: metrics, traces and logs.

mod logs;
mod metrics;
mod traces;
