//! Several devices: their settings, where work goes, and copies between them.

use std::sync::{Arc, Mutex};

use fastrand::Rng;
use tigerlily_runtime::*;

use crate::common::*;

on_every_backend!(
    work_follows_its_data,
    random_programs_across_devices_match_a_sequential_run,
    bad_copies_are_refused,
    urgent_streams_are_ordered_against_the_rest
);

#[tokio::test]
async fn a_config_reads_from_a_file() -> Result<()> {
    let text = "backend = { sim = { seed = 3 } }\ngpus = [0, 1, 1]\nmax_streams = 7\nqueue_depth = 5\nspill = 'busy'";
    let config: Config = toml::from_str(text).unwrap();
    assert_eq!(toml::from_str(&toml::to_string(&config).unwrap()), Ok(config.clone()));
    let pool = config.open().await?;
    let shapes: Vec<_> =
        pool.gpus().iter().map(|gpu| (gpu.index(), gpu.streams(), gpu.queue_depth())).collect();
    assert_eq!((shapes, pool.spill()), (vec![(0, 2, 5), (1, 2, 5), (2, 2, 5)], Spill::Busy));

    assert_eq!(toml::from_str(""), Ok(Pool::builder()));
    assert!(
        toml::from_str::<Config>("stream_per_gpu = 1")
            .unwrap_err()
            .to_string()
            .contains("stream_per_gpu")
    );
    assert!(matches!(Rig::config(SIM).max_streams(1).open().await, Err(Error::InvalidArgument(_))));
    Ok(())
}

#[tokio::test]
#[ignore = "needs a GPU"]
async fn gpu_that_is_not_there_is_an_error_and_no_fallback() {
    let error = Pool::builder().gpus([0, 999]).open().await.unwrap_err();
    assert!(error.to_string().contains("no GPU 999"), "{error}");
}

#[tokio::test]
async fn load_spreads_over_all_streams_of_all_devices() -> Result<()> {
    let rig = Rig::open(SIM).await?;
    let mut held = Vec::new();
    for _ in 0..2 * 4 * Rig::DEPTH {
        assert!(!rig.pool.is_full());
        held.push(rig.pool.stream().reserve(operations(1)).await?);
        assert_eq!(held[held.len() - 1].stream().load(), held.len().div_ceil(8));
    }
    assert!(rig.pool.is_full());
    let freed = held.swap_remove(13).stream().clone();
    assert!((0..8).all(|_| rig.pool.stream() == freed));
    Ok(())
}

async fn work_follows_its_data(rig: Rig) -> Result<()> {
    for device in rig.pool.all_devices() {
        let (ones, mut out) = (device.stream().upload(&[1u32; 4]).await?, device.zeroed(4).await?);
        rig.pool.launch(&rig.mix, (&ones, &mut out, 4, 5, 0)).await?;
        assert_eq!((rig.pool.download(&out).await?, device.stats().launches), (vec![6; 4], 1));
    }
    let foreign = Rig::open(Backend::Cpu).await?.device.zeroed::<u32>(1).await?;
    assert!(matches!(rig.pool.download(&foreign).await, Err(Error::InvalidArgument(_))));
    assert!(matches!(rig.pool.stream().import(&foreign).await, Err(Error::InvalidArgument(_))));
    Ok(())
}

async fn random_programs_across_devices_match_a_sequential_run(rig: Rig) -> Result<()> {
    let (devices, mut rng) = (rig.pool.all_devices(), Rng::with_seed(rig.seed()));
    let (mut buffers, mut model) = (Vec::new(), Vec::new());
    for (index, device) in devices.iter().chain(devices).enumerate() {
        model.push([index as u32; 40]);
        buffers.push(device.stream().upload(&model[index]).await?);
    }
    for _ in 0..120 {
        let (a, b, salt) = (rng.usize(..model.len()), rng.usize(..model.len()), rng.u32(..));
        let (source, mut to) = (model[a], buffers[b].clone());
        let stream = rig.pool.stream_for(&to)?;
        if a != b && a % devices.len() == b % devices.len() {
            // Left running, so that copies have something to wait for.
            rig.mix(&mut stream.reserve(operations(1)).await?, &buffers[a], &mut to, salt)?;
            mix(&source, &mut model[b], salt);
        } else {
            stream.copy(&buffers[a].slice(..15)?, &mut to.slice(25..)?).await?;
            model[b][25..].copy_from_slice(&source[..15]);
        }
    }
    for (buffer, expected) in buffers.iter().zip(model) {
        assert_eq!(rig.pool.download(buffer).await?, expected);
    }
    Ok(())
}

async fn bad_copies_are_refused(rig: Rig) -> Result<()> {
    let (stream, buffer) = (&rig.streams[0], rig.device.zeroed::<u32>(8).await?);
    for (from, to) in [(0..4, 3..7), (0..2, 4..7)] {
        let copied = stream.copy(&buffer.slice(from)?, &mut buffer.slice(to)?).await;
        assert!(matches!(copied, Err(Error::InvalidArgument(_))));
    }
    assert!(rig.pool.stream().import(&buffer.slice(..0)?).await?.is_empty());
    Ok(())
}

async fn urgent_streams_are_ordered_against_the_rest(rig: Rig) -> Result<()> {
    let urgent = rig.device.urgent_stream();
    assert!(!rig.streams.contains(&urgent));
    let (ones, mut out) = (urgent.upload(&[1u32; 4]).await?, rig.device.zeroed(4).await?);
    drop(rig.start(0, &ones, &mut out, 3).await?);
    assert_eq!(urgent.download(&out).await?, [4; 4]);
    Ok(())
}

#[tokio::test]
async fn urgent_work_goes_first_on_the_cpu() -> Result<()> {
    let rig = Rig::with(Rig::config(Backend::Cpu).threads(1)).await?;
    let order = Arc::new(Mutex::new(Vec::new()));
    let log = order.clone();
    let note = KernelDef::<Value<usize>>::new("note").host(move |id| log.lock().unwrap().push(id));
    let (note, mut tickets) = (rig.device.load(note).await?, Vec::new());
    let mut permits = Vec::new();
    for stream in rig.streams.iter().chain([&rig.device.urgent_stream()]) {
        permits.push(stream.reserve(operations(1)).await?);
    }
    // Holding the log holds up the only worker, in whichever kernel it has started.
    {
        let _held = order.lock().unwrap();
        for (id, mut permit) in permits.into_iter().enumerate() {
            permit.launch(&note, id)?;
            tickets.push(permit.finish()?);
        }
    }
    futures::future::try_join_all(tickets).await?;
    assert!(order.lock().unwrap()[..2].contains(&4), "{order:?}");
    Ok(())
}
