//! Gatewright: an MCP gateway in which Cedar decides every call and a durable audit records it.
//!
//! `docs/architecture.md` describes the folders. [`gateway`] tells the story of a request.

pub mod admin;
pub mod analysis;
pub mod audit;
pub mod catalog;
pub mod cli;
pub mod config;
mod console;
pub mod control;
mod demo;
pub mod digest;
pub mod gateway;
pub mod http;
pub mod identity;
pub mod json;
pub mod keyring;
mod load;
pub mod mcp;
pub mod meter;
pub mod policy;
pub mod postgres;
mod seal;
pub mod spreadsheet;
pub mod store;
pub mod telemetry;
mod terminal;
pub mod upstream;
