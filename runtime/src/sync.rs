//! What `lane.rs` and `bell.rs` are built from. `tests/loom.rs` compiles them over loom's instead.

pub(crate) use std::sync::atomic;
pub(crate) use std::thread;
use std::time::{Duration, Instant};

pub(crate) use parking_lot::{Mutex, MutexGuard};

/// About as long as a few launches take when many threads are in the driver.
const SPIN: Duration = Duration::from_micros(50);

/// Locks a mutex that is held for microseconds, which is too long for its own spinning and shorter
/// than a sleep and a wake-up.
#[inline]
pub(crate) fn lock_soon<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.try_lock().unwrap_or_else(|| lock_contended(mutex))
}

#[cold]
fn lock_contended<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    let start = Instant::now();
    while start.elapsed() < SPIN {
        if !mutex.is_locked()
            && let Some(guard) = mutex.try_lock()
        {
            return guard;
        }
        std::hint::spin_loop();
    }
    mutex.lock()
}
