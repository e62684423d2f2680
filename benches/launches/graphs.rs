//! A pipeline as a graph, and a loop on the device.

use anyhow::{Result, ensure};
use tigerlily_runtime::{Device, KernelDef, Needs, Out, Shape, Source, Value};

use crate::components::{Labelling, lattice, union_find};
use crate::race;

const KERNELS: usize = 15;

pub async fn pipeline(device: &Device) -> Result<()> {
    let code = Source::cuda("__global__ void add(double* x, double a) { x[threadIdx.x] += a; }");
    let add = KernelDef::<(Out<f64>, Value<f64>)>::new("add")
        .host(|(x, a)| x.iter_mut().for_each(|x| *x += a));
    // SAFETY: there is one block, with a thread for each element.
    let add = unsafe { add.cuda(code, |(x, _)| Shape::linear(x.len(), x.len() as u32)) };
    let empty = KernelDef::<Out<f64>>::new("empty").host(|_| {});
    // SAFETY: it does nothing.
    let empty = unsafe {
        empty.cuda(Source::cuda("__global__ void empty(double*) {}"), |_| Shape::linear(1, 1))
    };
    let (add, empty, stream) =
        (device.load(add).await?, device.load(empty).await?, device.stream());
    let x = device.zeroed(32).await?;

    let mut graph = device
        .record("add", |graph| {
            (0..KERNELS).try_for_each(|_| graph.launch(&add, (&mut x.clone(), 1.0)))
        })
        .await?;
    let mut nothing = device
        .record("empty", |graph| {
            (0..KERNELS).try_for_each(|_| graph.launch(&empty, &mut x.clone()))
        })
        .await?;
    let mut dt = 0.0;
    let [empty, replayed, one, all, chain] = race!(
        stream.replay(&mut nothing).await?,
        stream.replay(&mut graph).await?,
        {
            dt += 1.0;
            let value = |index| if index == 0 { dt } else { 1.0 };
            graph.update(|graph| {
                (0..KERNELS)
                    .try_for_each(|index| graph.launch(&add, (&mut x.clone(), value(index))))
            })?;
            stream.replay(&mut graph).await?
        },
        {
            dt += 1.0;
            graph.update(|graph| {
                (0..KERNELS).try_for_each(|_| graph.launch(&add, (&mut x.clone(), dt)))
            })?;
            stream.replay(&mut graph).await?
        },
        {
            let mut permit =
                stream.reserve(Needs { operations: KERNELS, staging_bytes: 0 }).await?;
            (0..KERNELS).try_for_each(|_| permit.launch(&add, (&mut x.clone(), 1.0)))?;
            permit.finish()?.await?
        },
    );
    println!(
        "  {KERNELS} kernels: graph {replayed:.1} µs ({empty:.1} if they are empty; {one:.1} and {all:.1} \
         with one and all updated), chain {chain:.1} µs"
    );
    Ok(())
}

pub async fn looping(device: &Device) -> Result<()> {
    let clear = KernelDef::<Out<u32>>::new("clear").host(|flag| flag.fill(0));
    let code = Source::cuda("__global__ void clear(unsigned* flag) { flag[blockIdx.x] = 0; }");
    // SAFETY: there is one thread for each element.
    let clear =
        device.load(unsafe { clear.cuda(code, |flag| Shape::linear(flag.len(), 1)) }).await?;
    for side in [100, 256] {
        let (edges, stream) = (lattice(side), device.stream());
        let labelling = Labelling::new(device, side * side, &edges).await?;
        let numbers = stream.upload(&Vec::from_iter(0..side * side)).await?;
        let restart = async || stream.copy(&numbers, &mut labelling.labels.clone()).await;
        let (flag, mut mapped) = (device.zeroed(1).await?, device.mapped(1).await?);
        let mut graph = device
            .record("components", |graph| {
                graph.repeat(&mut flag.clone(), u32::MAX, |body, flag| labelling.pass(body, flag))
            })
            .await?;
        let passes = stream.replay(&mut graph).await?[0];
        ensure!(stream.download(&labelling.labels).await? == union_find(side * side, &edges));

        let [looped, copied, in_place] = race!(
            {
                restart().await?;
                stream.replay(&mut graph).await?
            },
            {
                // The usual way: clear the flag, run a pass, and copy the flag back, in one chain.
                restart().await?;
                loop {
                    let mut permit =
                        stream.reserve(Needs { operations: 4, staging_bytes: 4 }).await?;
                    let staging = permit.staging()?;
                    permit.launch(&clear, &mut flag.clone())?;
                    labelling.pass(&mut permit, &mut flag.clone())?;
                    if permit.copy_out(&flag, staging)?.await?[0] == 0 {
                        break;
                    }
                }
            },
            {
                // Or the kernels raise a flag in the host's memory.
                restart().await?;
                mapped.write(&[1])?;
                while mapped.read()?[0] != 0 {
                    mapped.write(&[0])?;
                    let mut permit =
                        stream.reserve(Needs { operations: 2, staging_bytes: 0 }).await?;
                    labelling.pass(&mut permit, &mut mapped.buffer())?;
                    permit.finish()?.await?;
                }
            },
        );
        println!(
            "  {side}² vertices, {passes} passes: loop {looped:.0} µs; the host with a copied flag {copied:.0} \
             µs ({:.2}×), with a mapped one {in_place:.0} µs ({:.2}×)",
            copied / looped,
            in_place / looped
        );
    }
    Ok(())
}
