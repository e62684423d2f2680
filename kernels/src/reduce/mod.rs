//! Map-reduce in one launch.
//!
//! # The order
//!
//! It depends on the length alone. The input is cut into at most [`MOST_TILES`] tiles of whole rows
//! of [`LANES`] elements. Each lane of a tile folds its column, from the identity and in order. The
//! lanes are then halved: lane `i` takes in lane `i + 128`, then `i + 64`, and so on. If there are
//! several tiles, their results are reduced in the same way, as one more.

mod common;
mod cuda;
mod elements;
mod host;

use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use tigerlily_runtime::{
    Buffer, Device, Enqueue, Error, In, Kernel, KernelDef, Out, Param, Result, Shape, Stream, Value,
};

pub use self::common::{ArgMin, Dot, Max, Min, Sum};
use self::elements::private::Members;
pub use self::elements::{Buffers, BuffersMut, Elements, Numbers};
use crate::{Codegen, Machine, Number};

const LANES: usize = 256;
const MOST_TILES: usize = 1024;
/// A GPU's thread loads this many rows at once: `BATCH` in `reduce.cu`.
const BATCH: usize = 8;
/// Further streams share them, and their reductions then wait for each other.
const MOST_SCRATCHES: usize = 64;

/// A map over the elements of some buffers, and an operator that combines its results.
///
/// Mark both functions `#[inline(always)]`, so that the CPU can use its widest instructions.
///
/// ```
/// use tigerlily_kernels::{Machine, Number, Numbers, Reducer, Reduction};
///
/// /// How many numbers are negative, and the largest of all.
/// struct Survey;
///
/// impl Reduction for Survey {
///     const NAME: &str = "survey";
///     type Inputs = f32;
///     type Output = (u64, f32);
///     const IDENTITY: (u64, f32) = (0, f32::NEG_INFINITY);
///
///     #[inline(always)]
///     fn map<M: Machine>(x: Number<M, f32>, _: Number<M, u64>) -> Numbers<M, Self::Output> {
///         (x.less_than(Number::new(0.0)).select(Number::new(1), Number::new(0)), x)
///     }
///
///     #[inline(always)]
///     fn combine<M: Machine>(
///         a: Numbers<M, Self::Output>,
///         b: Numbers<M, Self::Output>,
///     ) -> Numbers<M, Self::Output> {
///         (a.0 + b.0, a.1.max(b.1))
///     }
/// }
///
/// # #[tokio::main] async fn main() -> tigerlily_runtime::Result<()> {
/// let stream = tigerlily_runtime::Pool::builder().open().await?.stream();
/// let survey = Reducer::<Survey>::load(stream.device(), Default::default()).await?;
/// let x = stream.upload(&[-1.0, 4.0, -2.5]).await?;
/// assert_eq!(survey.run(&stream, &x).await?, (2, 4.0));
/// # Ok(()) }
/// ```
pub trait Reduction: 'static {
    /// The name in errors and profiles: ASCII letters, digits and underscores.
    const NAME: &str;
    /// The element type of each input buffer.
    type Inputs: Elements;
    /// The result.
    type Output: Elements;
    /// What leaves any result unchanged. It is the result for no elements.
    const IDENTITY: Self::Output;

    /// What the elements at `index` contribute.
    fn map<M: Machine>(
        inputs: Numbers<M, Self::Inputs>,
        index: Number<M, u64>,
    ) -> Numbers<M, Self::Output>;

    /// It should be associative and commutative, up to rounding. The order is fixed, but it is not
    /// that of the elements.
    fn combine<M: Machine>(
        a: Numbers<M, Self::Output>,
        b: Numbers<M, Self::Output>,
    ) -> Numbers<M, Self::Output>;
}

/// `Tiling` in `reduce.cu`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Tiling {
    len: u64,
    tile: u64,
}

impl Tiling {
    fn new(len: usize) -> Self {
        // A second batch costs less than a second row of tiles' results.
        let fewest = if len > BATCH * LANES * LANES { 2 * BATCH } else { BATCH };
        let rows = len.div_ceil(LANES * MOST_TILES).next_multiple_of(BATCH).max(fewest);
        Self { len: len as u64, tile: (rows * LANES) as u64 }
    }

    fn tiles(self) -> usize {
        self.len.div_ceil(self.tile).max(1) as usize
    }
}

/// The inputs, the result's members, and scratch: a counter at zero, and room for each tile's result.
type Signature = (Vec<In<u8>>, Vec<Out<u8>>, Out<u64>, Value<Tiling>);

/// A [`Reduction`] that is ready to run on one device, with its kernel and scratch memory. Any
/// number of tasks may use it at once, and clones share it.
pub struct Reducer<R> {
    plan: Arc<Plan>,
    reduction: PhantomData<fn(R)>,
}

struct Plan {
    device: Device,
    kernel: Kernel<Signature>,
    /// One for each stream, so that reductions on different streams do not conflict.
    scratches: Vec<Buffer<u64>>,
}

impl<R: Reduction> Reducer<R> {
    /// Compiles the reduction for `device`, or takes it from the disk cache.
    ///
    /// # Cancel safety
    /// Dropping the future lets a compilation that has begun finish in the background.
    pub async fn load(device: &Device, codegen: Codegen) -> Result<Self> {
        let source = cuda::generate::<R>(codegen.warp(Some(device))?)?;
        let definition = KernelDef::<Signature>::new(R::NAME)
            .host(move |args| host::run::<R>(codegen.isa, args));
        // SAFETY: only `Reducer::args` gives it arguments: inputs of `len` elements, one element for
        // each member of the result, and scratch for every tile, whose counter each launch leaves
        // at zero. The traced code sees only numbers.
        let definition = unsafe {
            definition.cuda(crate::cuda::source(R::NAME, source), |(.., tiling)| {
                Shape::linear(tiling.tiles() * LANES, LANES as u32)
            })
        };
        let kernel = device.load(definition).await?;
        // The host form needs none, and a failed input would spoil it for good.
        let words = if device.is_gpu() { 1 + MOST_TILES * R::Output::TYPES.len() } else { 0 };
        let mut scratches = Vec::new();
        for _ in 0..MOST_SCRATCHES.min(device.streams() + 1) {
            scratches.push(device.zeroed(words).await?);
        }
        Ok(Self {
            plan: Arc::new(Plan { device: device.clone(), kernel, scratches }),
            reduction: PhantomData,
        })
    }

    /// The CUDA C that a GPU would be given. Its entry point is the name and `_kernel`.
    pub fn cuda_source(codegen: Codegen) -> Result<String> {
        cuda::generate::<R>(codegen.warp(None)?)
    }

    /// Reduces buffers of one length, and brings the result to the host. That is one launch, and no
    /// copy: the kernel writes into [mapped](Device::mapped) memory.
    ///
    /// # Cancel safety
    /// As [`Stream::launch`].
    pub fn run<'a>(
        &'a self,
        stream: &'a Stream,
        inputs: Buffers<'_, R::Inputs>,
    ) -> impl Future<Output = Result<R::Output>> + Send + use<'a, R> {
        let inputs = R::Inputs::bytes(inputs);
        async move {
            const WORD: usize = size_of::<u64>();
            let result = self.plan.device.mapped::<u8>(WORD * R::Output::TYPES.len()).await?;
            let (all, members) = (result.buffer(), R::Output::TYPES.iter().enumerate());
            let outputs =
                members.map(|(index, (_, size))| all.slice(index * WORD..index * WORD + size));
            let (inputs, mut outputs) = (inputs?, outputs.collect::<Result<Vec<_>>>()?);
            let mut scratch = self.scratch(Some(stream));
            let launch =
                stream.launch(&self.plan.kernel, Self::args(&inputs, &mut outputs, &mut scratch)?);
            launch.await?;
            Ok(host::from_words(&result.read()?))
        }
    }

    /// Adds one launch to a chain or a graph. The result stays on the device, in buffers of one
    /// element.
    #[track_caller]
    pub fn enqueue(
        &self,
        queue: &mut impl Enqueue,
        inputs: Buffers<'_, R::Inputs>,
        result: BuffersMut<'_, R::Output>,
    ) -> Result<()> {
        let (inputs, mut outputs) = (R::Inputs::bytes(inputs)?, R::Output::bytes_mut(result)?);
        let mut scratch = self.scratch(queue.on_stream());
        queue.launch(&self.plan.kernel, Self::args(&inputs, &mut outputs, &mut scratch)?)
    }

    fn scratch(&self, stream: Option<&Stream>) -> Buffer<u64> {
        let scratches = &self.plan.scratches;
        scratches[stream.map_or(scratches.len() - 1, Stream::index) % scratches.len()].clone()
    }

    fn args<'a>(
        inputs: &'a [Buffer<u8>],
        outputs: &'a mut [Buffer<u8>],
        scratch: &'a mut Buffer<u64>,
    ) -> Result<<Signature as Param>::Arg<'a>> {
        fn lens<'a, E: Elements>(
            buffers: &'a [Buffer<u8>],
        ) -> impl Iterator<Item = usize> + use<'a, E> {
            buffers.iter().zip(E::TYPES).map(|(buffer, (_, size))| buffer.len() / size)
        }
        let (ins, outs) = (|| lens::<R::Inputs>(inputs), || lens::<R::Output>(outputs));
        let len = ins().max().unwrap_or(0);
        if ins().any(|other| other != len) || outs().any(|other| other != 1) {
            let (name, ins, outs) = (R::NAME, Vec::from_iter(ins()), Vec::from_iter(outs()));
            return Err(Error::invalid_argument(format!(
                "{name} needs inputs of one length and results of one element, not {ins:?} and {outs:?}"
            )));
        }
        Ok((inputs.iter().collect(), outputs.iter_mut().collect(), scratch, Tiling::new(len)))
    }
}

impl<R> Clone for Reducer<R> {
    fn clone(&self) -> Self {
        Self { plan: self.plan.clone(), reduction: PhantomData }
    }
}
