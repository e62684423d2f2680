//! The wake-up protocol under every interleaving: the real lane and bell, over loom's primitives.
//! A lost wake-up shows as a deadlock.
#![allow(dead_code, reason = "the models use a part of each module")]

#[path = "../src/bell.rs"]
mod bell;
#[path = "../src/lane.rs"]
mod lane;

mod sync {
    pub use loom::sync::{MutexGuard, atomic};
    pub use loom::thread;

    /// With parking_lot's signatures.
    pub struct Mutex<T>(loom::sync::Mutex<T>);

    impl<T> Mutex<T> {
        pub fn new(value: T) -> Self {
            Self(loom::sync::Mutex::new(value))
        }

        pub fn lock(&self) -> MutexGuard<'_, T> {
            self.0.lock().unwrap()
        }

        pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
            self.0.try_lock().ok()
        }

        pub fn try_lock_until(&self, _: std::time::Instant) -> Option<MutexGuard<'_, T>> {
            self.try_lock()
        }

        pub fn is_locked(&self) -> bool {
            self.try_lock().is_none()
        }
    }

    pub fn lock_soon<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
        mutex.lock()
    }
}

use std::convert::Infallible;
use std::sync::Arc;

use bell::{Bell, Sleep};
use lane::Lane;
use loom::sync::mpsc::{Receiver, Sender, channel};
use loom::thread;

/// A device whose events fire as soon as they are recorded.
struct Model {
    lane: Lane<Vec<Sender<()>>, ()>,
    bell: Bell,
}

impl Model {
    fn push(&self) -> u64 {
        self.lane.lock().push(Vec::new())
    }

    /// As `Timeline::close`.
    fn close(&self, seq: u64) -> Receiver<()> {
        let ((waiter, ticket), mut lane) = (channel(), self.lane.lock());
        match lane.get(seq) {
            None => waiter.send(()).unwrap(),
            Some(waiters) => {
                waiters.push(waiter);
                let Ok(_) = lane.mark(seq, |_| Ok::<_, Infallible>(()));
                drop(lane);
                self.bell.ring(Sleep::Park);
            }
        }
        ticket
    }

    fn reap(&self) {
        let Ok(entries) = self.lane.reap(|_| Ok::<_, Infallible>(true), |_, _| {});
        entries.into_iter().flatten().for_each(|waiter| waiter.send(()).unwrap());
    }

    /// As `reaper::run`, with a yield for each nap.
    fn run_reaper(&self) {
        loop {
            self.reap();
            if self.bell.is_closed() && !self.lane.has_marks() {
                return;
            }
            if self.lane.has_marks() {
                thread::yield_now();
            } else {
                self.bell.sleep(
                    Sleep::Park,
                    || !self.lane.has_marks() && !self.bell.is_closed(),
                    thread::park,
                );
            }
        }
    }
}

fn check(scenario: fn(&Arc<Model>)) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(move || {
        let model = Arc::new(Model { lane: Lane::new(()), bell: Bell::new() });
        let shared = model.clone();
        let reaper = thread::spawn(move || shared.run_reaper());
        model.bell.set_reaper(reaper.thread().clone());
        scenario(&model);
        model.bell.close();
        reaper.join().unwrap();
        assert_eq!(model.lane.retired(), model.lane.pushed());
    });
}

#[test]
fn each_mark_wakes_the_reaper() {
    check(|model| (0..2).for_each(|_| model.close(model.push()).recv().unwrap()));
}

#[test]
fn a_chain_may_end_after_a_later_mark_has_retired_it() {
    check(|model| {
        let first = model.push();
        let second = model.close(model.push());
        model.close(first).recv().unwrap();
        second.recv().unwrap();
    });
}

#[test]
fn an_attendant_may_reap_once_and_vanish() {
    check(|model| {
        let first = model.close(model.push());
        assert!(model.bell.attend());
        model.reap();
        let second = model.close(model.push());
        [first, second].iter().for_each(|ticket| ticket.recv().unwrap());
    });
}

#[test]
fn a_fault_may_race_with_the_reaper() {
    check(|model| {
        let ticket = model.close(model.push());
        let abandoned = model.lane.retire(u64::MAX, |_, _| {});
        abandoned.into_iter().flatten().for_each(|waiter| waiter.send(()).unwrap());
        ticket.recv().unwrap();
    });
}
