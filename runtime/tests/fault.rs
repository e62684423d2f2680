//! A kernel that traps. The only test of its process, because it ruins the GPU's context.

mod common;

use common::*;
use futures::future::join_all;
use tigerlily_runtime::*;

const TRAP: &str = r#"extern "C" __global__ void trap(unsigned*) {
    for (long long start = clock64(); clock64() - start < 400000000;) {}
    __trap();
}"#;

#[tokio::test]
#[ignore = "needs a GPU"]
async fn gpu_fault_resolves_every_waiter() {
    within_deadline(async {
        let rig = Rig::open(Backend::Cuda).await?;
        // SAFETY: it touches no memory.
        let trap = unsafe {
            KernelDef::<Out<u32>>::new("trap")
                .cuda(Source::Cuda(TRAP.into()), |_| Shape::linear(1, 1))
        };
        let trap = rig.device.load(trap).await?;
        let (mut input, mut out) = (rig.device.zeroed(4).await?, rig.device.zeroed(4).await?);
        let mut idle = rig.streams[3].reserve(staged(Rig::DEPTH, Rig::STAGING)).await?;

        let mut permit = rig.streams[0].reserve(operations(1)).await?;
        permit.launch(&trap, &mut input)?;
        let tickets = [permit.finish()?, rig.start(1, &input, &mut out, 0).await?];
        let admissions =
            [rig.streams[3].reserve(operations(1)), rig.streams[2].reserve(staged(1, 1))];
        let (admissions, tickets) = tokio::join!(join_all(admissions), join_all(tickets));

        let later =
            [rig.mix(&mut idle, &input, &mut out, 0), rig.device.zeroed::<u8>(1).await.map(drop)];
        for result in
            admissions.into_iter().map(|permit| permit.map(drop)).chain(tickets).chain(later)
        {
            assert!(matches!(result, Err(Error::Fault(_))), "{result:?}");
        }
        Ok(())
    })
    .await;
}
