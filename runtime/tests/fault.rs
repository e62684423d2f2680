//! Kernels that ruin the GPU's context. Each runs in a process of its own, one at a time.

mod common;

use common::*;
use futures::future::join_all;
use tigerlily_runtime::*;

async fn every_waiter_resolves(misdeed: &str) -> Result<()> {
    let code = format!(
        "__global__ void culprit(unsigned* x) {{
            for (long long start = clock64(); clock64() - start < 400000000;) {{}}
            {misdeed};
        }}"
    );
    let rig = Rig::open(Backend::Cuda).await?;
    // SAFETY: it ends the context before it can change any memory.
    let def = unsafe {
        KernelDef::<Out<u32>>::new("culprit").cuda(Source::cuda(code), |_| Shape::linear(1, 1))
    };
    let culprit = rig.device.load(def).await?;
    let (mut input, mut out) = (rig.device.zeroed(4).await?, rig.device.zeroed(4).await?);
    let mut idle = rig.streams[3].reserve(staged(Rig::DEPTH, Rig::STAGING)).await?;

    let mut permit = rig.streams[0].reserve(operations(1)).await?;
    let (launched, line) = (permit.launch(&culprit, &mut input), line!());
    launched?;
    let tickets = [permit.finish()?, rig.start(1, &input, &mut out, 0).await?];
    let admissions = [rig.streams[3].reserve(operations(1)), rig.streams[2].reserve(staged(1, 1))];
    let (admissions, tickets) = tokio::join!(join_all(admissions), join_all(tickets));

    // The pool's second device is the same card.
    let later = [
        rig.mix(&mut idle, &input, &mut out, 0),
        rig.pool.gpus()[1].health(),
        rig.pool.stream().upload(&[0]).await.map(drop),
    ];
    for result in admissions.into_iter().map(|permit| permit.map(drop)).chain(tickets).chain(later)
    {
        let message = result.unwrap_err().to_string();
        let named = format!("`culprit` from {}:{line}", file!());
        assert!(message.contains(&named) && message.contains("`mix`"), "{message}");
    }
    assert_eq!(rig.pool.healthy().count(), 0);
    Ok(())
}

/// A lone task spins on its stream's beacon, which must stay dark behind a fault.
async fn a_spinning_task_sees_it(misdeed: &str) -> Result<()> {
    let code =
        format!("__global__ void culprit(unsigned* x, unsigned now) {{ if (now) {misdeed}; }}");
    let pool = Pool::builder().backend(Backend::Cuda).open().await?;
    let def = KernelDef::<(Out<u32>, Value<u32>)>::new("culprit");
    // SAFETY: it does nothing, or ends the context before it can change any memory.
    let culprit =
        pool.load(unsafe { def.cuda(Source::cuda(code), |_| Shape::linear(1, 1)) }).await?;
    let mut x = pool.gpus()[0].zeroed(1).await?;
    for _ in 0..1010 {
        pool.launch(&culprit, (&mut x, 0)).await?;
    }
    let outcome = pool.launch(&culprit, (&mut x, 1)).await;
    assert!(matches!(outcome, Err(Error::Fault(_))), "{outcome:?}");
    Ok(())
}

/// In the process that is to commit it, a misdeed.
fn misdeed(test: &str) -> Option<String> {
    let is_ours = |misdeed: &&str| is_own_process(test, &[("MISDEED", misdeed.as_ref())]);
    static ONE_AT_A_TIME: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    let misdeeds = ["__trap()", "*x = *(volatile unsigned*)8"];
    misdeeds.iter().any(is_ours).then(|| std::env::var("MISDEED").unwrap())
}

#[tokio::test]
#[ignore = "needs a GPU"]
async fn gpu_faults() {
    if let Some(misdeed) = misdeed("gpu_faults") {
        within_deadline(every_waiter_resolves(&misdeed)).await;
    }
}

#[tokio::test]
#[ignore = "needs a GPU"]
async fn gpu_faults_after_tiny_kernels() {
    if let Some(misdeed) = misdeed("gpu_faults_after_tiny_kernels") {
        within_deadline(a_spinning_task_sees_it(&misdeed)).await;
    }
}
