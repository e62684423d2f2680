//! Copying chosen subgrids of a field into another, side by side.

use rayon::prelude::*;
use tigerlily_runtime::{Device, Enqueue, Error, In, Kernel, KernelDef, Out, Result, Shape, Value};

use crate::links::UNLINKED;
use crate::{Field, Links};

/// The input, the links, the numbers in a subgrid, and the output.
type Signature = (In<f64>, In<u32>, Value<usize>, Out<f64>);

/// Packs subgrids for a message.
#[derive(Clone)]
pub struct Gather(Kernel<Signature>);

impl Gather {
    /// The kernel's name, and its CUDA C, whose entry point is that and `_kernel`.
    pub const CUDA: (&str, &str) = ("gather_subgrids", include_str!("cuda/gather.cu"));

    /// Loads the kernel.
    ///
    /// # Cancel safety
    /// As [`Device::load`].
    pub async fn load(device: &Device) -> Result<Self> {
        let (name, code) = Self::CUDA;
        let definition = KernelDef::<Signature>::new(name).host(|(from, links, stride, to)| {
            let linked =
                to.par_chunks_mut(stride).zip(links).filter(|(_, link)| **link != UNLINKED);
            linked.for_each(|(to, &link)| {
                to.copy_from_slice(&from[link as usize / 8 * stride..][..stride])
            });
        });
        // SAFETY: only `enqueue` launches it, with a link for each subgrid of the output, an input
        // that holds all linked subgrids, and the stride of both. Each block writes one subgrid.
        let definition = unsafe {
            definition.cuda(crate::cuda::source(name, code.into()), |(_, links, ..)| {
                Shape::linear(256 * links.len(), 256)
            })
        };
        device.load(definition).await.map(Self)
    }

    /// Overwrites each subgrid of `to` that has a link with the subgrid of `from` that it names.
    #[track_caller]
    pub fn enqueue(
        &self,
        queue: &mut impl Enqueue,
        from: &Field,
        links: &Links<1>,
        to: &mut Field,
    ) -> Result<()> {
        if from.variables() != to.variables() || links.entries.len() != to.subgrids() {
            return Err(Error::invalid_argument(
                "a gather needs like fields, and a link for each subgrid",
            ));
        }
        let from = from.slice(links.span.clone())?.buffer();
        queue.launch(&self.0, (&from, &links.entries, to.stride(), &mut to.buffer()))
    }
}
