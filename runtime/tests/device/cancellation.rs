//! Every way of giving up on an operation, in every state that a gate can hold it in.

use std::pin::Pin;
use std::time::Duration;

use futures::poll;
use tigerlily_runtime::*;

use crate::common::*;

type Job = Pin<Box<dyn Future<Output = Result<()>> + Send>>;

#[derive(Clone, Copy, Debug)]
enum State {
    Unpolled,
    WaitingForSlots,
    Submitted,
    Finished,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Drop,
    Forget,
    Abort,
    Timeout,
    Panic,
    Shutdown,
}

async fn give_up(job: Job, way: Way) {
    match way {
        Way::Drop => drop(job),
        Way::Forget => std::mem::forget(job),
        Way::Abort => {
            let task = tokio::spawn(job);
            task.abort();
            drop(task.await);
        }
        Way::Timeout => drop(tokio::time::timeout(Duration::from_millis(1), job).await),
        Way::Panic => {
            let task = tokio::spawn(async move {
                let _job = job;
                std::panic::resume_unwind(Box::new("on purpose"))
            });
            assert!(task.await.unwrap_err().is_panic());
        }
        Way::Shutdown => {
            let shut_down = || {
                let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
                runtime.spawn(job);
                runtime.block_on(tokio::task::yield_now());
            };
            tokio::task::spawn_blocking(shut_down).await.unwrap();
        }
    }
}

async fn check(state: State, way: Way) -> Result<()> {
    let rig = Rig::open(SIM).await?;
    let (input, mut out) = (rig.streams[0].upload(&[1u32; 8]).await?, rig.device.zeroed(8).await?);
    let gate = rig.streams[0].gate()?;
    let hogged = if let State::WaitingForSlots = state { Rig::DEPTH } else { 0 };
    let hog = rig.streams[0].reserve(operations(hogged)).await?;
    let mut job: Job = Box::pin(rig.streams[0].launch(&rig.mix, (&input, &mut out, 8, 2, 0)));
    drop(input);
    if !matches!(state, State::Unpolled) {
        assert!(poll!(&mut job).is_pending());
    }
    let gate = Some(gate).filter(|_| !matches!(state, State::Finished));
    if gate.is_none() {
        until(|| rig.streams[0].load() == 0).await;
    }

    give_up(job, way).await;
    // If the input went back to the pool too early, this would overwrite it.
    drop(rig.streams[1].upload(&[99u32; 8]).await?);
    drop((gate, hog));
    let ran = rig.device.stats().launches == 1;
    assert_eq!(rig.streams[1].download(&out).await?, [if ran { 3 } else { 0 }; 8]);
    assert!(ran || matches!(state, State::Unpolled | State::WaitingForSlots));
    // Forgetting leaks what the future itself holds, as it would a lock.
    if way != Way::Forget || ran {
        drop(out);
        rig.settle().await?;
        until(|| rig.device.stats().device_bytes_in_use == 0).await;
    }
    Ok(())
}

#[tokio::test]
async fn giving_up_neither_blocks_nor_frees_early() {
    for state in [State::Unpolled, State::WaitingForSlots, State::Submitted, State::Finished] {
        for way in [Way::Drop, Way::Forget, Way::Abort, Way::Timeout, Way::Panic, Way::Shutdown] {
            println!("{state:?}, {way:?}");
            within_deadline(check(state, way)).await;
        }
    }
}
