//! What `lane.rs` and `bell.rs` are built from. `tests/loom.rs` compiles them over loom's instead.

pub(crate) use std::sync::atomic;
pub(crate) use std::thread;

pub(crate) use parking_lot::{Mutex, MutexGuard};
