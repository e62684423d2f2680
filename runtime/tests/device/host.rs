//! Host forms, and what only they can show: gates, panics and the order of execution.

use std::collections::HashSet;
use std::sync::{Arc, Barrier, Mutex};

use rayon::prelude::*;
use tigerlily_runtime::*;

use crate::common::*;

#[tokio::test]
async fn disjoint_ranges_and_readers_never_wait() {
    within_deadline(async {
        let rig = Rig::open(Backend::Cpu).await?;
        let gate = Arc::new(Barrier::new(2));
        let held = gate.clone();
        let hold = KernelDef::<(In<u32>, Out<u32>)>::new("hold").host(move |_| _ = held.wait());
        let hold = rig.device.load(hold).await?;
        let (shared, out) = (rig.device.zeroed(4).await?, rig.device.zeroed(8).await?);

        let mut permit = rig.streams[0].reserve(operations(1)).await?;
        permit.launch(&hold, (&shared, &mut out.slice(..4)?))?;
        rig.start(1, &shared, &mut out.slice(4..)?, 1).await?.await?;
        // None of these drops may wait for the held kernel.
        let ticket = permit.finish()?;
        drop((rig, hold, shared, out));
        gate.wait();
        ticket.await
    })
    .await;
}

#[tokio::test]
async fn a_panic_fails_exactly_what_depends_on_it() -> Result<()> {
    for backend in (0..8).map(|seed| Backend::Sim { seed }).chain([Backend::Cpu]) {
        let rig = Rig::open(backend).await?;
        let bad =
            rig.device.load(KernelDef::<Out<u32>>::new("bad").host(|_| panic!("oops"))).await?;
        let failure = Some(Error::Panicked { name: "bad".into(), message: "oops".into() });
        let (all, mut derived) = (rig.device.zeroed::<u32>(8).await?, rig.device.zeroed(4).await?);
        let (mut spoiled, sound) = (all.slice(..4)?, all.slice(4..)?);

        let mut permit = rig.streams[0].reserve(operations(2)).await?;
        permit.launch(&bad, &mut spoiled)?;
        rig.mix(&mut permit, &sound.slice(..2)?, &mut sound.slice(2..)?, 1)?;
        let (chain, reader) = (permit.finish()?, rig.start(1, &spoiled, &mut derived, 0).await?);
        assert_eq!(chain.await.err(), failure);
        assert_eq!(reader.await.err(), failure);
        assert_eq!(rig.streams[2].download(&derived).await.err(), failure);
        assert_eq!(rig.streams[0].download(&sound).await?, [0, 0, 1, 1]);

        rig.streams[0].write(&[7; 3], &mut spoiled.slice(1..)?).await?;
        assert_eq!(rig.streams[0].download(&all).await.err(), failure);
        assert_eq!(rig.streams[0].download(&all.slice(1..5)?).await?, [7, 7, 7, 0]);
    }
    Ok(())
}

#[tokio::test]
async fn the_simulation_shuffles_streams() -> Result<()> {
    let mut orders = HashSet::new();
    for seed in 0..32 {
        let rig = Rig::open(Backend::Sim { seed }).await?;
        let order = Arc::new(Mutex::new(Vec::new()));
        let log = order.clone();
        let note =
            KernelDef::<Value<usize>>::new("note").host(move |id| log.lock().unwrap().push(id));
        let note = rig.device.load(note).await?;
        let launches = rig.streams.iter().enumerate().map(|(id, stream)| stream.launch(&note, id));
        futures::future::try_join_all(launches).await?;
        orders.insert(order.lock().unwrap().clone());
    }
    assert!(orders.len() > 4, "{orders:?}");
    Ok(())
}

#[test]
fn nested_parameters_work_on_one_thread_without_tokio() -> Result<()> {
    type Sum = (Vec<(In<f64>, Value<f64>)>, (Value<u8>, Out<f64>));
    futures::executor::block_on(async {
        let device = Pool::builder().backend(Backend::Cpu).threads(1).open().await?.cpu().clone();
        let sum = KernelDef::<Sum>::new("sum").host(|(terms, (offset, out))| {
            assert_eq!((rayon::current_num_threads(), out.as_ptr().addr() % 128), (1, 0));
            out.par_iter_mut().enumerate().for_each(|(i, out)| {
                *out =
                    f64::from(offset) + terms.iter().map(|(x, weight)| weight * x[i]).sum::<f64>();
            });
        });
        let (sum, stream) = (device.load(sum).await?, device.stream());
        let (x, mut out) = (stream.upload(&[1.0, 2.0]).await?, device.zeroed(2).await?);
        stream.launch(&sum, (vec![(&x, 10.0), (&x, 100.0)], (3, &mut out))).await?;
        assert_eq!(stream.download(&out).await?, [113.0, 223.0]);

        assert_eq!(device.compute(rayon::current_num_threads).await?, 1);
        assert!(matches!(
            device.compute(|| panic!("oops")).await,
            Err::<(), _>(Error::Panicked { .. })
        ));
        Ok(())
    })
}

#[test]
fn handles_cross_threads() {
    fn shared<T: Clone + Send + Sync + 'static>() {}
    fn sent<T: Send + Unpin + 'static>() {}
    shared::<(Pool, Batcher<f32, f32>, Scheduler, Device, Stream, Buffer<f64>, Kernel<Mix>, Error)>(
    );
    sent::<(Permit, Pinned<f64>, Ticket<Pinned<f64>>)>();
}
