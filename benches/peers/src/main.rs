//! What awaiting a GPU costs: Tigerlily beside NVIDIA's cuda-async and `spawn_blocking`.
//!
//! Each contender runs in a process of its own. Name one to run only that, and add words that the
//! names of its cases must hold.

mod measure;
mod ours;
mod peers;

use std::env;
use std::process::Command;

const CODE: &str = include_str!("work.cu");
/// Numbers in an item: 4 KiB.
const ITEM: usize = 512;
const TASKS: usize = 1024;

/// One task's means of running the kernel on an item of its own.
trait Task: Send + 'static {
    /// Launches on data that is on the GPU, for at least this long.
    fn launch(&mut self, nanoseconds: u64) -> impl Future<Output = ()> + Send;
    /// Copies the item in, launches, and copies it back.
    fn round_trip(&mut self) -> impl Future<Output = ()> + Send;
}

fn main() {
    match env::args().nth(1).as_deref() {
        Some("tigerlily") => measure::all(ours::tasks(), || {}),
        Some("cuda-async") => measure::all(peers::tasks(peers::Wait::CudaAsync), peers::bind),
        Some("spawn_blocking") => measure::all(peers::tasks(peers::Wait::Blocking), peers::bind),
        Some("driver") => measure::all(peers::tasks(peers::Wait::Never), peers::bind),
        Some(other) => panic!("there is no contender `{other}`"),
        None => {
            let no_spin = Some(("CUDA_ASYNC_SPIN_BUDGET_US", "0"));
            let runs = [
                ("tigerlily", None),
                ("cuda-async", None),
                ("cuda-async", no_spin),
                ("spawn_blocking", None),
            ];
            for (contender, setting) in runs {
                println!("{contender}{}", setting.map_or("", |_| ", spin off"));
                let mut child = Command::new(env::current_exe().unwrap());
                assert!(child.arg(contender).envs(setting).status().unwrap().success());
            }
            println!("the driver alone, with nothing awaited");
            let mut child = Command::new(env::current_exe().unwrap());
            assert!(child.args(["driver", "Launch", "tasks-1024"]).status().unwrap().success());
        }
    }
}
