//! u += a · f on every other variable, beside the same on two contiguous arrays.

use anyhow::Result;
use rayon::prelude::*;
use tigerlily_kernels::{
    Around, CELLS, Codegen, CompiledPack, PackKernel, Real, SIDE, Variable, Variables,
};
use tigerlily_runtime::{Device, In, KernelDef, Needs, Out, Shape, Source, Value};

use crate::race;

/// As many as Octo-Tiger evolves, out of twice as many.
const PACKED: usize = 15;

const AXPY: &str = "__global__ void axpy(double* u, const double* f, double a) {
    size_t i = size_t(blockIdx.x) * 512 + threadIdx.x;
    double values[4];
    for (int k = 0; k < 4; ++k) values[k] = u[i + 128 * k] + a * f[i + 128 * k];
    for (int k = 0; k < 4; ++k) u[i + 128 * k] = values[k];
}";

struct Axpy;

impl PackKernel<1, 1> for Axpy {
    const NAME: &str = "pack_axpy";

    #[inline(always)]
    fn cell<R: Real>(u: R, [f]: [impl Around<R>; 1], [a]: [R; 1]) -> R {
        u + a * f.here()
    }
}

pub async fn all(device: &Device) -> Result<()> {
    let flat = KernelDef::<(Out<f64>, In<f64>, Value<f64>)>::new("axpy").host(|(u, f, a)| {
        let parts = u.par_chunks_mut(32 * CELLS).zip(f.par_chunks(32 * CELLS));
        parts.for_each(|(u, f)| u.iter_mut().zip(f).for_each(|(u, f)| *u += a * f));
    });
    // SAFETY: each block has 512 elements of its own, which both buffers hold.
    let flat = unsafe {
        flat.cuda(Source::cuda(AXPY), |(u, f, _)| {
            Shape::linear(u.len().min(f.len()) / 512 * 128, 128)
        })
    };
    let (flat, stream) = (device.load(flat).await?, device.stream());
    let packed = CompiledPack::<Axpy, 1, 1>::load(device, Codegen::default()).await?;

    for (side, blocks) in [(16, 1), (128, 1), (16, 512)] {
        let (per_block, subgrids) = (side * side * side, blocks * (side / SIDE).pow(3));
        let values = Vec::from_par_iter(
            (0..2 * PACKED * subgrids * CELLS).into_par_iter().map(|i| (i as f64).sin()),
        );
        let storage = async || {
            let scalars =
                (0..2 * PACKED).map(|index| Variable::scalar(index.to_string(), index as u64 % 2));
            let variables = Variables::new(device, subgrids, scalars).await?;
            variables.field().write(device, &values).await?;
            variables.pack_flagged(1).await
        };
        let launch = packed.on(&mut storage().await?, [&storage().await?], [0.5], None)?;
        let (u, f) = values.split_at(values.len() / 2);
        let (u, f) = (stream.upload(u).await?, stream.upload(f).await?);
        let [pack, array] = race!(
            launch.run(&stream).await?,
            stream.launch(&flat, (&mut u.clone(), &f, 0.5)).await?
        );
        print!(
            "  {blocks:3} × {side:3}³: pack {pack:7.1} µs, array {array:7.1} µs ({:+.1}%)",
            100.0 * (pack / array - 1.0)
        );
        if side == 16 {
            let [each] = race!(for block in 0..blocks {
                let mut permit =
                    stream.reserve(Needs { operations: PACKED, staging_bytes: 0 }).await?;
                for start in (block * PACKED..).take(PACKED).map(|row| row * per_block) {
                    let part = start..start + per_block;
                    permit.launch(&flat, (&mut u.slice(part.clone())?, &f.slice(part)?, 0.5))?;
                }
                if block + 1 == blocks {
                    permit.finish()?.await?;
                }
            });
            print!("; a launch for each variable and block {each:.0} µs ({:.1}×)", each / pack);
        }
        println!();
    }
    Ok(())
}
