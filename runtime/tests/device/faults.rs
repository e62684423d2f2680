//! Losing one of several simulated GPUs. `tests/fault.rs` loses a real one.

use futures::future::join_all;
use tigerlily_runtime::*;

use crate::common::*;

#[tokio::test]
async fn a_fault_resolves_every_waiter_and_the_other_device_goes_on() {
    for seed in 0..8 {
        within_deadline(async {
            let rig = Rig::open(Backend::Sim { seed }).await?;
            let culprit = rig.pool.load(KernelDef::<Out<u32>>::new("culprit").host(|_| {})).await?;
            let (mut input, mut out) = (rig.device.zeroed(4).await?, rig.device.zeroed(4).await?);
            let simulator = rig.device.simulator()?;
            simulator.trap("culprit");
            let gate = simulator.gate();
            let _hog = rig.streams[3].reserve(staged(Rig::DEPTH, Rig::STAGING)).await?;

            let (first, line) = (rig.pool.launch(&culprit, &mut input), line!());
            let other = rig.pool.gpus()[1].stream();
            let waits = async {
                tokio::join!(
                    biased;
                    first,
                    rig.pool.launch(&rig.mix, (&input, &mut out, 4, 0, 0)),
                    other.import(&input),
                    join_all([operations(1), staged(0, 1)].map(|needs| rig.streams[3].reserve(needs))),
                )
            };
            let ((first, second, import, admissions), ()) = tokio::join!(biased; waits, async { drop(gate) });

            let fault = rig.device.health().unwrap_err();
            let Error::Fault(details) = &fault else { panic!("{fault}") };
            let named: Vec<_> = details.in_flight.iter().map(|launch| &*launch.kernel).collect();
            assert!(named.len() == 2 && named.contains(&"mix"), "{fault}");
            assert!(fault.to_string().contains(&format!("`culprit` from {}:{line}", file!())), "{fault}");
            let admissions = admissions.into_iter().map(|permit| permit.map(drop));
            assert!(admissions.chain([first, second, import.map(drop)]).all(|ended| ended == Err(fault.clone())));

            assert!(rig.pool.healthy().eq([other.device()]));
            assert!((0..8).all(|_| rig.pool.stream().device() == other.device()));
            rig.pool.load(mix_def()).await?;
            assert_eq!(rig.batcher(1, 5)?.run(vec![1]).await?, [6]);
            Ok(())
        })
        .await;
    }
}

#[tokio::test]
async fn with_every_gpu_lost_jobs_spill_or_fail() -> Result<()> {
    for spill in [Spill::Faster, Spill::Busy, Spill::Never] {
        let rig = Rig::with(Rig::config(SIM).spill(spill)).await?;
        rig.pool
            .gpus()
            .iter()
            .try_for_each(|gpu| gpu.simulator().map(|simulator| simulator.fault()))?;
        until(|| rig.pool.healthy().count() == 0).await;
        assert!(matches!(rig.pool.stream().upload(&[0]).await, Err(Error::Fault(_))));
        rig.pool.load(mix_def()).await?;
        let output = rig.batcher(1, 5)?.run(vec![1]).await;
        assert_eq!(output.ok(), (spill != Spill::Never).then(|| vec![6]));
    }
    Ok(())
}

#[tokio::test]
async fn retrying_on_a_lost_device_lets_other_tasks_run() -> Result<()> {
    let rig = Rig::open(SIM).await?;
    let (x, mut y) = (rig.device.zeroed(1).await?, rig.device.zeroed(1).await?);
    rig.device.simulator()?.fault();
    until(|| rig.device.health().is_err()).await;
    let other = tokio::spawn(async {});
    for _ in 0..1000 {
        assert!(rig.streams[0].launch(&rig.mix, (&x, &mut y, 1, 0, 0)).await.is_err());
    }
    assert!(other.is_finished());
    Ok(())
}
