//! What it takes to make a decision again later: the facts that it read, and the configuration behind it.

mod facts;
mod parts;
mod past;

pub use facts::Evidence;
pub use past::Past;
