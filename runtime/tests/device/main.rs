//! The runtime's behaviour, through its public API, on every backend.

#[macro_use]
#[path = "../common/mod.rs"]
mod common;

mod admission;
mod batching;
mod cancellation;
mod counters;
mod cuda;
mod errors;
mod executors;
mod faults;
mod graphs;
mod host;
mod interop;
mod memory;
mod ordering;
mod ownership;
mod pools;
mod spill;
