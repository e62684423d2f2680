//! Tigerlily with its default settings. Its items are ordinary vectors, and it copies them to and
//! from pinned memory, which the peers are spared.

use tigerlily_runtime::{
    Backend, Batcher, Buffer, In, Kernel, KernelDef, Out, Pool, Result, Shape, Source, Value,
};

use crate::{CODE, ITEM, TASKS, Task};

type Work = (In<f64>, Out<f64>, Value<u64>);

pub struct Ours {
    pool: Pool,
    work: Kernel<Work>,
    batcher: Batcher<f64, f64>,
    buffers: [Buffer<f64>; 2],
    item: Vec<f64>,
}

pub fn tasks() -> Vec<Ours> {
    tokio::runtime::Runtime::new().unwrap().block_on(open()).unwrap()
}

async fn open() -> Result<Vec<Ours>> {
    let pool = Pool::builder().backend(Backend::Cuda).gpus([0]).open().await?;
    // With no host form, nothing spills to the CPU.
    // SAFETY: each thread touches one element, which both buffers have.
    let work = unsafe {
        KernelDef::<Work>::new("work").cuda(Source::cuda(CODE), |(from, to, _)| {
            Shape::linear(from.len().min(to.len()) / ITEM * ITEM, ITEM as u32)
        })
    };
    let work = pool.load(work).await?;
    let fused = work.clone();
    let batcher = pool.batcher(ITEM, ITEM, move |permit, mut batch| {
        permit.launch(&fused, (&batch.items, &mut batch.outputs, 0))
    })?;
    let (gpu, mut tasks) = (&pool.gpus()[0], Vec::new());
    for _ in 0..TASKS {
        let buffers = [gpu.zeroed(ITEM).await?, gpu.zeroed(ITEM).await?];
        let (pool, work, batcher) = (pool.clone(), work.clone(), batcher.clone());
        tasks.push(Ours { pool, work, batcher, buffers, item: vec![0.0; ITEM] });
    }
    Ok(tasks)
}

impl Task for Ours {
    async fn launch(&mut self, nanoseconds: u64) {
        let [from, to] = &mut self.buffers;
        self.pool.launch(&self.work, (from, to, nanoseconds)).await.unwrap();
    }

    async fn round_trip(&mut self) {
        let before = self.item[ITEM - 1];
        self.item = self.batcher.run(std::mem::take(&mut self.item)).await.unwrap();
        assert_eq!(self.item[ITEM - 1], before + 1.0);
    }
}
