//! Loading a kernel on a device, and checking its arguments.

use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use tigerlily_runtime::{
    Buffer, Device, Enqueue, Error, In, Kernel, KernelDef, Out, Param, Result, Stream, Value,
};

use crate::cuda::{self, Usage};
use crate::host::{Dispatch, Width};
use crate::inputs::{Kind, Lowered, Sizes};
use crate::{BLOCKS, Blocks, CellKernel, Codegen, Field, Inputs, host};

/// What a launch covers. `Extent` in `prelude.cu`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Extent {
    /// Numbers from one subgrid of the output to the next.
    pub(crate) stride: u32,
    pub(crate) blocks: u32,
    /// Nonzero if the blocks come from a list.
    pub(crate) listed: u32,
}

/// The output, the list of blocks, and each input as in [`Lowered`].
pub(crate) type Signature =
    (Out<f64>, In<u32>, Value<Extent>, Vec<(Vec<In<f64>>, Vec<In<u32>>, Value<Sizes>)>);

/// A [`CellKernel`] that is ready to run on one device.
pub struct Compiled<K> {
    loaded: Arc<Loaded>,
    kernel: PhantomData<fn(K)>,
}

struct Loaded {
    kernel: Kernel<Signature>,
    usage: Usage,
    no_list: Buffer<u32>,
}

impl<K: CellKernel> Compiled<K> {
    /// Compiles the kernel for `device`, or takes it from the disk cache.
    ///
    /// # Cancel safety
    /// Dropping the future lets a compilation that has begun finish in the background.
    pub async fn load(device: &Device, codegen: Codegen) -> Result<Self> {
        Self::load_with(device, codegen, codegen.isa).await
    }

    /// As [`Compiled::load`], but a CPU emulates vectors of 1, 2, 4 or 8 numbers, whatever it has.
    /// It is slow, and meant for tests.
    pub async fn load_emulated<const WIDTH: usize>(
        device: &Device,
        codegen: Codegen,
    ) -> Result<Self> {
        Self::load_with(device, codegen, Width::<WIDTH>).await
    }

    async fn load_with(device: &Device, codegen: Codegen, vectors: impl Dispatch) -> Result<Self> {
        let (source, usage) = cuda::generate::<K>(codegen, codegen.warp(Some(device))?)?;
        let definition =
            KernelDef::<Signature>::new(K::NAME).host(move |args| host::run::<K>(vectors, args));
        // SAFETY: the generated code reaches memory only in the skeletons of `prelude.cu`, which
        // stay inside fields that have the variables in `usage`, tables that have a row for each
        // subgrid of the output, and links that point into their field. `Compiled::on` and
        // `Launch::only` check all that, and nothing else can launch this kernel. Each thread
        // writes only its own cells.
        let definition = unsafe {
            definition.cuda(crate::cuda::source(K::NAME, source), |(_, _, extent, inputs)| {
                let convolved = Kind::convolved(K::Inputs::KINDS);
                Ok(cuda::shape(extent, convolved.map(|(index, _)| &inputs[index].2)))
            })
        };
        let kernel = device.load(definition).await?;
        let loaded = Loaded { kernel, usage, no_list: device.zeroed(0).await? };
        Ok(Self { loaded: Arc::new(loaded), kernel: PhantomData })
    }

    /// The CUDA C that a GPU would be given. Its entry point is the name and `_kernel`.
    pub fn cuda_source(codegen: Codegen) -> Result<String> {
        Ok(cuda::generate::<K>(codegen, codegen.warp(None)?)?.0)
    }

    /// Checks the arguments for a launch over every cell of `output`.
    pub fn on(&self, output: &mut Field, args: <K::Inputs as Inputs>::Args<'_>) -> Result<Launch> {
        let in_kernel = |error: Error| Error::invalid_argument(format!("{}: {error}", K::NAME));
        let inputs = K::Inputs::lower(args, output.subgrids()).map_err(in_kernel)?;
        // An outside `Inputs` could hand back what another launch lowered.
        let lowered_for = inputs.iter().map(|input| (input.kind, input.subgrids));
        if !lowered_for.eq(K::Inputs::KINDS.iter().map(|&kind| (kind, output.subgrids()))) {
            return Err(Error::invalid_argument(format!("{}: mismatched inputs", K::NAME)));
        }
        let usage = &self.loaded.usage;
        let given = inputs.iter().map(|input| input.variables).chain([output.variables()]);
        for (&used, given) in usage.inputs.iter().chain([&usage.output]).zip(given) {
            if used > given {
                let problem = format!("{} uses {used} variables of a field with {given}", K::NAME);
                return Err(Error::invalid_argument(problem));
            }
        }
        Ok(Launch { loaded: self.loaded.clone(), output: output.clone(), blocks: None, inputs })
    }
}

/// A kernel with checked arguments. It keeps them alive, and can run any number of times.
#[derive(Clone)]
#[must_use = "a launch does nothing until it is run or enqueued"]
pub struct Launch {
    loaded: Arc<Loaded>,
    output: Field,
    blocks: Option<Buffer<u32>>,
    inputs: Vec<Lowered>,
}

impl Launch {
    /// Leaves out all cells but those of `blocks`. A kernel that convolves needs whole subgrids.
    pub fn only(mut self, blocks: &Blocks) -> Result<Self> {
        if self.inputs.iter().any(|input| matches!(input.kind, Kind::Convolved(_))) {
            return Err(Error::invalid_argument("a convolution cannot run on a list of blocks"));
        }
        if blocks.subgrids > self.output.subgrids() {
            return Err(Error::invalid_argument("a listed block lies outside the output"));
        }
        self.blocks = Some(blocks.indices.clone());
        Ok(self)
    }

    /// Runs it on `stream`.
    ///
    /// # Cancel safety
    /// As [`Stream::launch`].
    #[track_caller]
    pub fn run(&self, stream: &Stream) -> impl Future<Output = Result<()>> + Send + use<> {
        stream.launch(&self.loaded.kernel, self.args(&mut self.output.buffer()))
    }

    /// Adds it to a chain or a graph, as one operation.
    #[track_caller]
    pub fn enqueue(&self, queue: &mut impl Enqueue) -> Result<()> {
        queue.launch(&self.loaded.kernel, self.args(&mut self.output.buffer()))
    }

    fn args<'a>(&'a self, output: &'a mut Buffer<f64>) -> <Signature as Param>::Arg<'a> {
        let all_blocks = self.output.subgrids() * BLOCKS;
        let extent = Extent {
            stride: self.output.stride() as u32,
            blocks: self.blocks.as_ref().map_or(all_blocks, Buffer::len) as u32,
            listed: self.blocks.is_some().into(),
        };
        let inputs = self.inputs.iter().map(|input| {
            (input.numbers.iter().collect(), input.tables.iter().collect(), input.sizes)
        });
        (output, self.blocks.as_ref().unwrap_or(&self.loaded.no_list), extent, inputs.collect())
    }
}
