//! The cases, and their clocks.

use std::future::poll_fn;
use std::pin::pin;
use std::time::Instant;

use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;

use crate::{TASKS, Task};

#[derive(Clone, Copy, Debug)]
enum Work {
    Launch,
    RoundTrip,
}

pub fn all<T: Task>(mut tasks: Vec<T>, on_thread_start: fn()) {
    let tokio = |workers| {
        let mut builder = Builder::new_multi_thread();
        builder.worker_threads(workers).max_blocking_threads(32).on_thread_start(on_thread_start);
        builder.build().unwrap()
    };
    let is_wanted = |name: &str| std::env::args().skip(2).all(|word| name.contains(&word));
    for work in [Work::Launch, Work::RoundTrip] {
        for (count, workers) in [(1, 4), (TASKS, 1), (TASKS, 4), (TASKS, 14)] {
            let name = format!("{work:?} tasks-{count} workers-{workers:02}");
            if is_wanted(&name) {
                let (rate, cpu) = throughput(&tokio(workers), &mut tasks, count, work);
                println!(
                    "  {name:32}{:7.1}k/s {:6.2} µs, {cpu:5.2} µs of CPU",
                    rate / 1e3,
                    1e6 / rate
                );
            }
        }
    }
    // A length that repeats can be anticipated, and one that varies cannot.
    for (least, most, runs) in [(400, 600, 100), (100_000, 100_000, 9), (100_000, 150_000, 9)] {
        let name = format!("Wait {least}-to-{most}-µs");
        if is_wanted(&name) {
            let (task, tokio) = (tasks.pop().unwrap(), tokio(4));
            let (delay, load) =
                tokio.block_on(tokio.spawn(wake_up(task, least, most, runs))).unwrap();
            println!("  {name:32}wakes after {delay:.0} µs, on {load:.1}% of a core");
        }
    }
}

/// Operations per second, and microseconds of CPU for each, in the median of three runs.
fn throughput<T: Task>(
    tokio: &Runtime,
    tasks: &mut Vec<T>,
    count: usize,
    work: Work,
) -> (f64, f64) {
    let mut run = |each: usize| {
        let (start, cpu) = (Instant::now(), cpu_seconds());
        let mut running = JoinSet::new();
        for mut task in tasks.split_off(tasks.len() - count) {
            let repeat = async move {
                for _ in 0..each {
                    match work {
                        Work::Launch => task.launch(0).await,
                        Work::RoundTrip => task.round_trip().await,
                    }
                }
                task
            };
            running.spawn_on(repeat, tokio.handle());
        }
        tasks.extend(tokio.block_on(running.join_all()));
        let done = (count * each) as f64;
        (done / start.elapsed().as_secs_f64(), 1e6 * (cpu_seconds() - cpu) / done)
    };
    // Warm runs tell how many operations take about 0.15 s.
    let mut each = 4;
    for _ in 0..3 {
        each = ((0.15 * run(each.min(2048 / count + 20)).0) as usize / count).max(4);
    }
    let mut runs = [run(each), run(each), run(each)];
    runs.sort_by(|a, b| a.0.total_cmp(&b.0));
    runs[1]
}

/// The median microseconds from a kernel's end to its task's, and the percentage of a core in use.
async fn wake_up(mut task: impl Task, least: u64, most: u64, runs: usize) -> (f64, f64) {
    let (start, cpu) = (Instant::now(), cpu_seconds());
    let mut delays = Vec::new();
    for _ in 0..runs {
        let micros = rand::random_range(least..=most);
        let (mut launch, mut launched) = (pin!(task.launch(1000 * micros)), None);
        // The clock starts after the first poll, which submits.
        let poll = poll_fn(|context| {
            let poll = launch.as_mut().poll(context);
            let launched = *launched.get_or_insert_with(Instant::now);
            poll.map(|()| launched.elapsed())
        });
        delays.push(1e6 * poll.await.as_secs_f64() - micros as f64);
    }
    delays.sort_by(f64::total_cmp);
    (delays[runs / 2], 100.0 * (cpu_seconds() - cpu) / start.elapsed().as_secs_f64())
}

/// Of all this process's threads.
fn cpu_seconds() -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the output is a local.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    time.tv_sec as f64 + 1e-9 * time.tv_nsec as f64
}
