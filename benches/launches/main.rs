//! Graphs, loops, reductions and packs, each beside what it replaces, through the public API.
//! `cargo bench --bench launches -- WORD...` runs the groups whose names hold every word.

#[allow(dead_code, reason = "its `main` is for the example")]
#[path = "../../examples/connected_components.rs"]
mod components;
mod graphs;
mod packs;
mod reductions;

use std::time::{Duration, Instant};

use anyhow::Result;
use tigerlily_runtime::Pool;

/// The median microseconds of one of `run`, over a short while.
async fn median(mut run: impl AsyncFnMut() -> Result<()>) -> Result<f64> {
    let (begun, mut times) = (Instant::now(), Vec::new());
    while times.len() < 5 || begun.elapsed() < Duration::from_millis(20) {
        let start = Instant::now();
        run().await?;
        times.push(start.elapsed());
    }
    times.sort();
    Ok(times[times.len() / 2].as_secs_f64() * 1e6)
}

/// The microseconds of each contender. They take turns, so that drift affects all alike.
macro_rules! race {
    ($($contender:expr),+ $(,)?) => {{
        let mut rounds = Vec::new();
        for _ in 0..7 {
            rounds.push([$(crate::median(async || { $contender; Ok(()) }).await?),+]);
        }
        let mut index = 0..;
        rounds[0].map(|_| {
            let index = index.next().unwrap();
            rounds.sort_by(|a, b| a[index].total_cmp(&b[index]));
            rounds[rounds.len() / 2][index]
        })
    }};
}
use race;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let words: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with("--")).collect();
    for device in Pool::builder().gpus([0]).open().await?.all_devices() {
        let label = if device.is_gpu() { "gpu" } else { "cpu" };
        let is_wanted = |group| words.iter().all(|word| format!("{label} {group}").contains(word));
        println!("{label}: {device}");
        if is_wanted("graph") {
            graphs::pipeline(device).await?;
        }
        if is_wanted("loop") {
            graphs::looping(device).await?;
        }
        if is_wanted("reduce") {
            reductions::all(device).await?;
        }
        if is_wanted("pack") {
            packs::all(device).await?;
        }
    }
    Ok(())
}
