//! When operations ran on a GPU, by its own clock, placed on the host's.
//!
//! The driver gives only the time between two events, as an `f32`. So one finished event serves as
//! the origin, with an estimate of when it fired. An operation cannot start before it was submitted
//! or end after it was reaped, and any that would seem to corrects the estimate. That needs no extra
//! stream, which could be stuck behind another, and it follows the drift between the clocks.

use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{mem, ptr};

use cudarc::driver::sys::{self, CUevent, CUevent_st};
use parking_lot::Mutex;

use super::context::{Gpu, Handle, check};
use crate::Result;
use crate::backend::Times;

/// Beyond this many seconds from the origin, an `f32` is too coarse.
const REACH: f64 = 1.0;

pub(super) struct Stopwatch {
    gpu: Gpu,
    /// A start and an end for each queue slot, used under its lane's lock, and then the origin,
    /// used under `origin`'s.
    events: Vec<AtomicPtr<CUevent_st>>,
    origin: Mutex<Option<Instant>>,
}

#[derive(Clone, Copy)]
pub(super) enum Edge {
    Start,
    End,
}

impl Stopwatch {
    /// The context is bound.
    pub fn new(gpu: &Gpu, slots: usize) -> Result<Self> {
        let mut this = Self { gpu: gpu.clone(), events: Vec::new(), origin: Mutex::new(None) };
        for _ in 0..=2 * slots {
            let mut event = ptr::null_mut();
            // SAFETY: the context is bound, and the output is a local.
            check("cuEventCreate", unsafe { sys::cuEventCreate(&mut event, 0) })?;
            this.events.push(event.into());
        }
        Ok(this)
    }

    fn event(&self, slot: usize, edge: Edge) -> &AtomicPtr<CUevent_st> {
        &self.events[2 * slot + edge as usize]
    }

    /// The context is bound.
    pub fn record(&self, slot: usize, edge: Edge, stream: &Handle<sys::CUstream_st>) -> Result<()> {
        let event = self.event(slot, edge).load(Relaxed);
        // SAFETY: the event lives as long as `self`, and the caller holds the stream.
        check("cuEventRecord", unsafe { sys::cuEventRecord(event, stream.0) })
    }

    /// The times of a finished operation, unless the driver will not tell.
    pub fn read(&self, slot: usize, has_start: bool, submitted: Instant) -> Option<Times> {
        let _bound = self.gpu.bind().ok()?;
        let [start, end] = [Edge::Start, Edge::End].map(|edge| self.event(slot, edge));
        let seconds_since = |event: &AtomicPtr<_>| between(event.load(Relaxed), end.load(Relaxed));
        let length = if has_start { seconds_since(start)? } else { 0.0 };
        let length = Duration::try_from_secs_f64(length).unwrap_or_default();

        let (mut origin, origin_event) = (self.origin.lock(), self.events.last()?);
        let offset = origin.and_then(|at| Some((at, seconds_since(origin_event)?)));
        let estimate = offset.and_then(|(at, seconds)| shift(at, seconds));
        let ended = estimate.unwrap_or(submitted).max(submitted + length).min(Instant::now());
        if estimate != Some(ended) || offset.is_none_or(|(_, seconds)| seconds.abs() > REACH) {
            end.store(origin_event.swap(end.load(Relaxed), Relaxed), Relaxed);
            *origin = Some(ended);
        }
        Some(Times { start: ended.checked_sub(length).filter(|_| has_start), end: ended })
    }
}

fn shift(at: Instant, seconds: f64) -> Option<Instant> {
    let by = Duration::try_from_secs_f64(seconds.abs()).ok()?;
    if seconds < 0.0 { at.checked_sub(by) } else { at.checked_add(by) }
}

/// In seconds, for two events of a stopwatch. The context is bound.
fn between(start: CUevent, end: CUevent) -> Option<f64> {
    // SAFETY: both live as long as their stopwatch.
    let milliseconds = unsafe { cudarc::driver::result::event::elapsed(start, end) };
    milliseconds.ok().map(|milliseconds| f64::from(milliseconds) / 1e3)
}

impl Drop for Stopwatch {
    fn drop(&mut self) {
        let events = mem::take(&mut self.events);
        self.gpu.clean_up(move || {
            for event in events {
                // SAFETY: we created it, and hold its last use.
                unsafe { sys::cuEventDestroy_v2(event.into_inner()) };
            }
        });
    }
}
