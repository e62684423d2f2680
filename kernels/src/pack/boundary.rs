//! Packing the outer layers of subgrids into one buffer, for messages.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;
use tigerlily_runtime::{
    Buffer, Device, Enqueue, Error, In, Kernel, KernelDef, Out, Param, Result, Shape, Source, Value,
};

use super::Pack;
use crate::cuda;
use crate::field::{MAX_SUBGRIDS, PITCH};
use crate::{Codegen, SIDE, cell_index};

const NAME: &str = "pack_boundary";
const THREADS: u32 = 128;

/// `Patch` in `boundary.cu`: a box of cells.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Patch {
    /// The cells of all patches before it.
    start: u64,
    subgrid: u64,
    corner: [u8; 4],
    size: [u8; 4],
}

impl Patch {
    fn cells(&self) -> usize {
        self.size[..3].iter().map(|&len| usize::from(len)).product()
    }
}

/// The field, its numbers for each subgrid, the pack's components and their count, the patches and
/// the output.
type Signature = (In<f64>, Value<usize>, In<u32>, Value<usize>, In<Patch>, Out<f64>);

/// The cells that some subgrids owe to their neighbours. One launch packs them, for every component
/// of a [`Pack`]: by patch, then component, then cell, with x fastest.
pub struct Boundary {
    kernel: Kernel<Signature>,
    patches: Buffer<Patch>,
    /// Where each patch starts, in cells, and where the last ends.
    starts: Vec<usize>,
    subgrids: usize,
}

impl Boundary {
    /// Each patch is a subgrid and a step to a neighbour, of −1, 0 or 1 on each axis. It holds the
    /// subgrid's cells within `depth`, from 1 to 8, of that face, edge or corner.
    ///
    /// # Cancel safety
    /// As [`Device::load`].
    pub async fn new(device: &Device, patches: &[(usize, [i32; 3])], depth: usize) -> Result<Self> {
        let is_valid = |(subgrid, step): &(usize, [i32; 3])| {
            *subgrid < MAX_SUBGRIDS && step.iter().all(|step| (-1..=1).contains(step))
        };
        if !(1..=SIDE).contains(&depth) || !patches.iter().all(is_valid) {
            return Err(Error::invalid_argument(
                "a boundary needs subgrids of a field, steps from −1 to 1, and a depth from 1 to 8",
            ));
        }
        let (mut table, mut starts) = (Vec::new(), vec![0]);
        for &(subgrid, [x, y, z]) in patches {
            let corner = [x, y, z, 0].map(|step| if step > 0 { SIDE - depth } else { 0 } as u8);
            let size = [x, y, z, 0].map(|step| if step == 0 { SIDE } else { depth } as u8);
            let patch =
                Patch { start: starts[table.len()] as u64, subgrid: subgrid as u64, corner, size };
            starts.push(starts[table.len()] + patch.cells());
            table.push(patch);
        }
        let source = Self::source(Codegen::default().warp(Some(device))?);
        let definition = KernelDef::<Signature>::new(NAME).host(on_host);
        // SAFETY: only `enqueue` launches it, on a field that has the patches' subgrids and the
        // pack's components, and an output with room for all. Each block writes a run of its own.
        let definition = unsafe {
            definition.cuda(source, |(_, _, _, components, patches, _)| {
                Shape::linear(patches.len() * components * THREADS as usize, THREADS)
            })
        };
        let subgrids = patches.iter().map(|(subgrid, _)| subgrid + 1).max().unwrap_or(0);
        let (kernel, patches) =
            (device.load(definition).await?, device.stream().upload(&table).await?);
        Ok(Self { kernel, patches, starts, subgrids })
    }

    fn source(warp: u32) -> Source {
        cuda::source(NAME, cuda::module(NAME, THREADS, warp, include_str!("boundary.cu")))
    }

    /// The numbers that it packs from `pack`.
    pub fn len(&self, pack: &Pack) -> usize {
        self.starts[self.patches.len()] * pack.components.len()
    }

    /// Where each patch's numbers lie among them.
    pub fn ranges(&self, pack: &Pack) -> impl Iterator<Item = Range<usize>> {
        let components = pack.components.len();
        self.starts.windows(2).map(move |ends| ends[0] * components..ends[1] * components)
    }

    /// Adds the packing to a chain or a graph. `to` has [`Boundary::len`] elements.
    #[track_caller]
    pub fn enqueue(
        &self,
        queue: &mut impl Enqueue,
        pack: &Pack,
        to: &mut Buffer<f64>,
    ) -> Result<()> {
        let (field, len) = (&pack.field, self.len(pack));
        if field.subgrids() < self.subgrids || to.len() != len {
            let problem = format!(
                "the boundary needs {} subgrids, and room for {len} numbers",
                self.subgrids
            );
            return Err(Error::invalid_argument(problem));
        }
        queue.launch(
            &self.kernel,
            (&field.buffer, field.stride(), &pack.table, pack.components.len(), &self.patches, to),
        )
    }
}

fn on_host((field, stride, table, _, patches, mut to): <Signature as Param>::Host<'_>) {
    let take = |patch: &Patch| to.split_off_mut(..patch.cells() * table.len()).unwrap_or_default();
    let messages: Vec<_> = patches.iter().map(take).collect();
    messages.into_par_iter().zip(patches).for_each(|(message, patch)| {
        let ([x, y, z, _], [width, height, ..]) =
            (patch.corner.map(usize::from), patch.size.map(usize::from));
        for (to, &component) in message.chunks_mut(patch.cells()).zip(table) {
            let row = &field[patch.subgrid as usize * stride + component as usize * PITCH..];
            for (line, to) in to.chunks_mut(width).enumerate() {
                let (y, z) = (y + line % height, z + line / height);
                to.iter_mut().zip(x..).for_each(|(to, x)| *to = row[cell_index([x, y, z])]);
            }
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[ignore = "needs NVRTC"]
    fn nvrtc_compiles_the_boundary_kernel() {
        let cubin = Boundary::source(1).compile(NAME, (9, 0));
        assert!(cubin.unwrap().starts_with(b"\x7fELF"));
    }
}
