//! What tokio-console is shown. Each test has a process, for its subscriber.
#![cfg(feature = "console")]

#[cfg(tokio_unstable)]
#[path = "common/client.rs"]
mod client;
mod common;

use tigerlily_runtime::observe::console_layer;
use tracing_subscriber::Registry;

#[test]
#[cfg(not(tokio_unstable))]
fn the_missing_flag_is_named() {
    let error = console_layer::<Registry>(0).err().unwrap();
    assert!(error.to_string().contains("--cfg tokio_unstable"), "{error}");
}

#[cfg(tokio_unstable)]
mod with_the_flag {
    use tigerlily_runtime::observe::spawn_named;
    use tigerlily_runtime::*;
    use tokio::task::JoinSet;
    use tracing_subscriber::prelude::*;

    use super::client::View;
    use super::common::*;
    use super::*;

    #[test]
    fn a_port_that_is_taken_is_an_error() {
        let (_layer, address) = console_layer::<Registry>(0).unwrap();
        assert!(address.ip().is_loopback());
        let error = console_layer::<Registry>(address.port()).err().unwrap();
        assert!(error.to_string().contains(&address.to_string()), "{error}");
    }

    async fn each_wait_is_found(backend: Backend) -> Result<()> {
        let (layer, address) = console_layer(0)?;
        tracing_subscriber::registry().with(layer).init();
        let rig = Rig::with(Rig::config(backend).gpus([0])).await?;
        let latch = Latch::new(&rig.device).await?;
        let (stream, mut x) = (rig.streams[2].clone(), rig.device.zeroed(1).await?);
        let batch_latch = latch.clone();
        let batcher = rig.pool.batcher::<u32, u32>(1, 1, move |permit, mut batch| {
            permit.launch(&batch_latch.kernel, (&mut batch.outputs, batch_latch.address()))
        })?;

        let mut tasks = JoinSet::new();
        let (held, line) = (stream.launch(&latch.kernel, (&mut x, latch.address())), line!());
        spawn_named(&mut tasks, "launcher", held)?;
        until(|| stream.load() == 1).await;
        let full = stream.clone();
        spawn_named(&mut tasks, "reserver", async move {
            full.reserve(operations(Rig::DEPTH)).await.map(drop)
        })?;
        until(|| stream.load() > 1).await;
        // The first item's own task carries it, so the second is the one that only waits.
        for (name, launches) in [("carrier", 2), ("member", 3)] {
            let batcher = batcher.clone();
            spawn_named(&mut tasks, name, async move { batcher.run(vec![1]).await.map(drop) })?;
            until(|| rig.device.stats().launches == launches).await;
        }
        let stager = async move { stream.reserve(staged(0, Rig::STAGING)).await.map(drop) };
        spawn_named(&mut tasks, "stager", stager)?;

        let (names, address) =
            (["launcher", "reserver", "stager", "member"], format!("http://{address}"));
        let view = View::watch(address.clone(), |view| {
            names.iter().all(|name| view.wait_of(name).is_some())
        })
        .await;
        let [(stream, launch), (same, _), (staging, _), (batcher, _)] =
            names.map(|name| view.wait_of(name).unwrap());
        assert_eq!(stream, same);
        let device = if rig.device.is_gpu() { "GPU 0" } else { "CPU" };
        let index = rig.streams[2].index().to_string();
        let found = ["type", "device", "stream", "depth", "head", "waiting", "state"]
            .map(|key| &*stream[key]);
        assert_eq!(found, ["Stream", device, &index, "1", "hold", "1", "busy"]);
        assert!(stream["age"].parse::<u64>().unwrap() > 0);
        let work = &launch.attributes["work"];
        assert!(work.starts_with(&format!("`hold` from {}:{line}", file!())), "{work}");
        assert_eq!(
            [&*staging["type"], &staging["device"], &staging["waiting"]],
            ["Staging", device, "1"]
        );
        assert_eq!(staging["in_use"], rig.device.stats().staging_bytes_in_use.to_string());
        assert_eq!(
            [&*batcher["type"], &batcher["waiting"], &batcher["under_way"]],
            ["Batcher", "2", "2"]
        );
        assert!(view.tasks.values().any(|name| name == "tigerlily courier"));

        latch.release();
        tasks.join_all().await.into_iter().collect::<Result<()>>()?;
        View::watch(address, |view| {
            let heads: Vec<_> =
                view.resources.values().filter_map(|found| found.get("head")).collect();
            !heads.is_empty()
                && heads.iter().all(|&head| head == "-")
                && names.iter().all(|name| view.wait_of(name).is_none())
        })
        .await;
        Ok(())
    }

    #[tokio::test]
    async fn the_server_keeps_up_with_many_tasks() {
        if is_own_process("with_the_flag::the_server_keeps_up_with_many_tasks", &[]) {
            let (layer, address) = console_layer(0).unwrap();
            tracing_subscriber::registry().with(layer).init();
            let _tasks: JoinSet<()> = (0..2000).map(|_| std::future::pending()).collect();
            let mut updates = 0..3;
            let view = View::watch(format!("http://{address}"), |_| updates.next().is_none()).await;
            assert!(view.tasks.len() >= 2000, "{}", view.tasks.len());
        }
    }

    #[tokio::test]
    async fn a_client_finds_each_wait() {
        if is_own_process("with_the_flag::a_client_finds_each_wait", &[]) {
            within_deadline(each_wait_is_found(Backend::Cpu)).await;
        }
    }

    #[tokio::test]
    #[ignore = "needs a GPU"]
    async fn gpu_a_client_finds_each_wait() {
        if is_own_process("with_the_flag::gpu_a_client_finds_each_wait", &[]) {
            within_deadline(each_wait_is_found(Backend::Cuda)).await;
        }
    }
}
