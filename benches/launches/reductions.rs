//! Sums and dot products with the result on the host. `cub.cu` times the GPU's peers.

use std::hint::black_box;

use anyhow::Result;
use rayon::prelude::*;
use tigerlily_kernels::{Codegen, Dot, Reducer, Sum};
use tigerlily_runtime::Device;

use crate::race;

pub async fn all(device: &Device) -> Result<()> {
    let (stream, values) = (
        device.stream(),
        Vec::from_par_iter((0..1 << 27).into_par_iter().map(|i| f64::from(i).sin())),
    );
    let (x, y) = (stream.upload(&values).await?, stream.upload(&values).await?);
    let sum = Reducer::<Sum<f64>>::load(device, Codegen::default()).await?;
    let dot = Reducer::<Dot<f64>>::load(device, Codegen::default()).await?;
    for len in [1000, 100_000, 1_000_000, 10_000_000, 1 << 27] {
        let (x, y) = (x.slice(..len)?, y.slice(..len)?);
        let [summed, dotted] =
            race!(sum.run(&stream, &x).await?, dot.run(&stream, (&x, &y)).await?);
        print!("  {len:9} elements: sum {summed:7.1} µs, dot {dotted:7.1} µs");
        if !device.is_gpu() {
            let [plain] =
                race!(black_box(values[..len].par_iter().with_min_len(1 << 15).sum::<f64>()));
            print!("; rayon's sum {plain:7.1} µs");
        }
        println!();
    }
    Ok(())
}
