//! The runtime's behaviour, through its public API, on every backend.

#[macro_use]
#[path = "../common/mod.rs"]
mod common;

mod admission;
mod cuda;
mod errors;
mod host;
mod ordering;
mod ownership;
