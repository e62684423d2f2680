//! Patterns of cell pairs that are the same around every block.

use bytemuck::{Pod, Zeroable};
use tigerlily_runtime::{Buffer, Device, Error, Result};

use crate::SIBLINGS;

/// A source block at a fixed offset from the target block. `StencilEntry` in `prelude.cu`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Entry {
    /// Bit `target` of byte `source` is set if those two siblings are a pair.
    pub(crate) pairs: [u8; SIBLINGS],
    /// In blocks. The fourth number is padding.
    offset: [i16; 4],
}

impl Entry {
    #[inline(always)]
    pub(crate) fn offset(&self) -> [i32; 3] {
        [self.offset[0].into(), self.offset[1].into(), self.offset[2].into()]
    }
}

/// Which cells around a block are the partners of each of its cells.
#[derive(Clone)]
pub struct Stencil {
    pub(crate) entries: Buffer<u32>,
    /// The largest offset along any axis, in blocks.
    pub(crate) reach: u32,
}

impl Stencil {
    /// Uploads the pairs `(offset, target, source)` for which `is_pair` holds. `target` and
    /// `source` number siblings, and the source's block lies at one of `offsets`, each at most 4
    /// blocks along any axis.
    ///
    /// # Cancel safety
    /// Dropping the future frees the table.
    pub async fn new(
        device: &Device,
        offsets: &[[i32; 3]],
        is_pair: impl Fn([i32; 3], usize, usize) -> bool,
    ) -> Result<Self> {
        let reach = checked_reach(offsets, 4)?;
        let entry = |&offset: &[i32; 3]| Entry {
            pairs: std::array::from_fn(|source| {
                (0..SIBLINGS)
                    .map(|target| u8::from(is_pair(offset, target, source)) << target)
                    .sum()
            }),
            offset: [offset[0] as i16, offset[1] as i16, offset[2] as i16, 0],
        };
        let mut entries: Vec<Entry> = offsets.iter().map(entry).collect();
        entries.retain(|entry| entry.pairs != [0; SIBLINGS]);
        let words: Vec<u32> = bytemuck::pod_collect_to_vec(&entries);
        Ok(Self { entries: device.stream().upload(&words).await?, reach })
    }
}

/// The most blocks that [`Weights`] may reach along an axis.
pub(crate) const MAX_WEIGHTS_REACH: u32 = 2;

/// The order in which a convolution adds the cells of a source block. It lets a CUDA thread
/// fetch its two operands of a matrix instruction with one load.
pub(crate) const SOURCE_ORDER: [usize; SIBLINGS] = [0, 2, 4, 6, 1, 3, 5, 7];

/// `N` constant weights for each pair of a stencil: the matrix of a convolution.
#[derive(Clone)]
pub struct Weights<const N: usize> {
    pub(crate) stencil: Stencil,
    /// By offset, then on a GPU by sum, target and source, and on the CPU by source, sum and
    /// target.
    pub(crate) values: Buffer<f64>,
}

impl<const N: usize> Weights<N> {
    /// Uploads `weights(offset, target, source)`, whose arguments are those of [`Stencil::new`].
    /// Offsets are at most 2 blocks along any axis.
    ///
    /// # Cancel safety
    /// Dropping the future frees the tables.
    pub async fn new(
        device: &Device,
        offsets: &[[i32; 3]],
        weights: impl Fn([i32; 3], usize, usize) -> [f64; N],
    ) -> Result<Self> {
        checked_reach(offsets, MAX_WEIGHTS_REACH)?;
        let [per_sum, per_target, per_source] = if device.is_gpu() {
            [SIBLINGS * SIBLINGS, SIBLINGS, 1]
        } else {
            [SIBLINGS, 1, N * SIBLINGS]
        };
        let mut values = vec![0.0; offsets.len() * N * SIBLINGS * SIBLINGS];
        for (index, &offset) in offsets.iter().enumerate() {
            let matrix = &mut values[index * N * SIBLINGS * SIBLINGS..];
            for (target, source) in (0..SIBLINGS * SIBLINGS).map(|i| (i / SIBLINGS, i % SIBLINGS)) {
                for (sum, weight) in weights(offset, target, source).into_iter().enumerate() {
                    matrix[sum * per_sum + target * per_target + source * per_source] = weight;
                }
            }
        }
        let stencil = Stencil::new(device, offsets, |_, _, _| true).await?;
        Ok(Self { stencil, values: device.stream().upload(&values).await? })
    }
}

fn checked_reach(offsets: &[[i32; 3]], limit: u32) -> Result<u32> {
    let reach = offsets.as_flattened().iter().map(|step| step.unsigned_abs()).max().unwrap_or(0);
    let most_offsets = (2 * limit as usize + 1).pow(3);
    if reach > limit || offsets.len() > most_offsets {
        return Err(Error::invalid_argument(format!(
            "a stencil of {} offsets reaches {reach} blocks; the limits are {most_offsets} and \
             {limit}",
            offsets.len()
        )));
    }
    Ok(reach)
}
