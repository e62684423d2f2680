//! Keeping our background threads out of NVIDIA's libraries while the process exits.
//!
//! Those libraries tear themselves down in exit handlers, under any thread that is still inside
//! them. So every call holds a pass, and a handler of ours, which runs before theirs, stops issuing
//! passes and waits for those that are out.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::{RwLock, RwLockReadGuard};

use crate::{Error, Result};

/// A call that is stuck behind an endless kernel must not keep the process alive.
const PATIENCE: Duration = Duration::from_secs(2);

static PASSES: RwLock<()> = RwLock::new(());
static EXITING: AtomicBool = AtomicBool::new(false);

pub(crate) type Pass = RwLockReadGuard<'static, ()>;

pub(super) fn pass() -> Result<Pass> {
    (PASSES.try_read().filter(|_| !EXITING.load(SeqCst)))
        .ok_or_else(|| Error::fault("the process is exiting"))
}

/// Call once after starting a library. Exit handlers run last in, first out.
pub(super) fn guard() {
    extern "C" fn wait_for_passes() {
        if !EXITING.swap(true, SeqCst) {
            drop(PASSES.try_write_for(PATIENCE));
        }
    }
    // SAFETY: the handler uses only statics, and does not unwind.
    unsafe { libc::atexit(wait_for_passes) };
}
