//! A device with a few kernels, and a way to run one test on every backend.
#![allow(dead_code, unused_imports, unused_macros, reason = "each test binary uses a part")]

mod latch;

use std::time::Duration;

use tigerlily_runtime::*;

pub use self::latch::Latch;

pub const SOURCE: &str = r#"
extern "C" __global__ void mix(const unsigned* from, unsigned* to, unsigned n, unsigned salt, unsigned cycles) {
    for (long long start = clock64(); clock64() - start < cycles;) {}
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) to[i] = to[i] * 31 + from[i] + salt;
}"#;

/// Source, destination, length, salt, and the clock cycles for which a GPU dawdles first.
pub type Mix = (In<u32>, Out<u32>, Value<u32>, Value<u32>, Value<u32>);

/// Its result depends on the order of everything before it.
pub fn mix(from: &[u32], to: &mut [u32], salt: u32) {
    for (to, from) in to.iter_mut().zip(from) {
        *to = to.wrapping_mul(31).wrapping_add(*from).wrapping_add(salt);
    }
}

pub fn mix_def() -> KernelDef<Mix> {
    let def = KernelDef::<Mix>::new("mix").host(|(from, to, _, salt, _)| mix(from, to, salt));
    // SAFETY: threads touch only the first `n` elements, which both buffers have.
    unsafe {
        def.cuda(Source::cuda(SOURCE), |(from, to, n, ..)| {
            if from.len() != to.len() || to.len() != *n as usize {
                return Err(Error::invalid_argument("lengths differ"));
            }
            Shape::linear(to.len(), 128)
        })
    }
}

pub fn operations(operations: usize) -> Needs {
    Needs { operations, staging_bytes: 0 }
}

pub fn staged(operations: usize, staging_bytes: usize) -> Needs {
    Needs { operations, staging_bytes }
}

#[derive(Clone)]
pub struct Rig {
    /// Two devices, unless it is the CPU's.
    pub pool: Pool,
    /// The first of them.
    pub device: Device,
    pub mix: Kernel<Mix>,
    /// Different streams.
    pub streams: [Stream; 4],
    pub config: Config,
}

impl Rig {
    pub const DEPTH: usize = 8;
    pub const STAGING: usize = 64 << 10;

    pub fn config(backend: Backend) -> Config {
        let config = Pool::builder().backend(backend).gpus([0, 0]).threads(3).streams_per_gpu(4);
        config.queue_depth(Self::DEPTH).staging_bytes(Self::STAGING).spill(Spill::Never)
    }

    pub async fn open(backend: Backend) -> Result<Self> {
        Self::with(Self::config(backend)).await
    }

    pub async fn with(config: Config) -> Result<Self> {
        let pool = config.clone().open().await?;
        let device = pool.devices()[0].clone();
        let streams = std::array::from_fn(|_| device.stream());
        Ok(Self { mix: pool.load(mix_def()).await?, pool, device, streams, config })
    }

    /// Differs with the seed of the simulation.
    pub fn seed(&self) -> u64 {
        format!("{:?}", self.config)
            .bytes()
            .fold(0, |hash, byte| (hash * 31 + u64::from(byte)) % 1_000_003)
    }

    /// A batcher that adds `salt` to items of `len` numbers.
    pub fn batcher(&self, len: usize, salt: u32) -> Result<Batcher<u32, u32>> {
        let mix = self.mix.clone();
        self.pool.batcher(len, len, move |permit, mut batch| {
            let len = batch.items.len() as u32;
            permit.launch(&mix, (&batch.items, &mut batch.outputs, len, salt, 0))
        })
    }

    /// Enqueues `mix`. A third of all salts make it slow on a GPU, to expose missing waits.
    pub fn mix(
        &self,
        permit: &mut Permit,
        from: &Buffer<u32>,
        to: &mut Buffer<u32>,
        salt: u32,
    ) -> Result<()> {
        let (len, cycles) = (to.len() as u32, if salt.is_multiple_of(3) { 300_000 } else { 0 });
        permit.launch(&self.mix, (from, to, len, salt, cycles))
    }

    /// Enqueues `mix` as a chain of its own, and does not wait for it.
    pub async fn start(
        &self,
        stream: usize,
        from: &Buffer<u32>,
        to: &mut Buffer<u32>,
        salt: u32,
    ) -> Result<Ticket<()>> {
        let mut permit = self.streams[stream].reserve(operations(1)).await?;
        self.mix(&mut permit, from, to, salt)?;
        permit.finish()
    }

    /// Waits until every slot and all staging have come back.
    pub async fn settle(&self) -> Result<()> {
        for stream in &self.streams {
            stream.reserve(staged(Self::DEPTH, Self::STAGING)).await?;
        }
        Ok(())
    }
}

pub const SIM: Backend = Backend::Sim { seed: 1 };

/// Waits for something that background threads bring about.
pub async fn until(holds: impl Fn() -> bool) {
    while !holds() {
        tokio::time::sleep(Duration::from_micros(200)).await;
    }
}

/// Turns a hang into a failure.
pub async fn within_deadline(test: impl Future<Output = Result<()>>) {
    tokio::time::timeout(Duration::from_secs(120), test).await.expect("the test hangs").unwrap();
}

/// Makes CPU, simulated and GPU tests of each `async fn(Rig) -> Result<()>`.
macro_rules! on_every_backend {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use tigerlily_runtime::Backend;

            async fn run(backend: Backend) {
                let test = async { super::$test(crate::common::Rig::open(backend).await?).await };
                crate::common::within_deadline(test).await;
            }

            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn cpu() {
                run(Backend::Cpu).await;
            }

            #[tokio::test]
            async fn sim() {
                for seed in 0..24 {
                    println!("seed {seed}");
                    run(Backend::Sim { seed }).await;
                }
            }

            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            #[ignore = "needs a GPU"]
            async fn gpu_cuda() {
                run(Backend::Cuda).await;
            }
        }
    )*};
}

/// Runs `test` again in a new process, which must succeed in silence. Returns true in that one.
pub fn is_own_process(test: &str, environment: &[(&str, &std::path::Path)]) -> bool {
    const CHILD: &str = "TIGERLILY_TEST_CHILD";
    if std::env::var_os(CHILD).is_some() {
        return true;
    }
    let mut child = std::process::Command::new(std::env::current_exe().unwrap());
    child.args([test, "--exact", "--include-ignored"]).env(CHILD, "1");
    let output = child.envs(environment.iter().copied()).output().unwrap();
    let passed = String::from_utf8_lossy(&output.stdout).contains(" 1 passed");
    assert!(output.status.success() && passed && output.stderr.is_empty(), "{output:?}");
    false
}
