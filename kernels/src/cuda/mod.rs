//! The CUDA form of a kernel: its traced arithmetic inside the skeletons of `prelude.cu`.

mod cell;
pub(crate) mod trace;

use std::cell::RefCell;

use tigerlily_runtime::{Error, Result, Shape, Source};

use self::cell::CudaCell;
pub(crate) use self::cell::Usage;
use crate::field::PITCH;
use crate::inputs::{Kind, Sizes};
use crate::launch::Extent;
use crate::{BLOCKS, CellKernel, Codegen, Inputs, SIBLINGS};

/// Threads in a CUDA block that has a thread for each cell.
const CELL_THREADS: u32 = 128;
/// Threads in a CUDA block that convolves one subgrid.
const CONVOLUTION_THREADS: u32 = 64;
/// Threads that should fit on a multiprocessor, which leaves each 128 registers.
const RESIDENT_THREADS: u32 = 512;

/// The statements that `body` traces for the kernel of this name, which has to be an identifier.
pub(crate) fn record(name: &str, body: impl FnOnce()) -> Result<String> {
    if !name.starts_with(|c: char| c.is_ascii_alphabetic())
        || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    {
        return Err(refusal(name, "needs a name of ASCII letters, digits and underscores"));
    }
    trace::record(body)
        .ok_or_else(|| refusal(name, "cannot be compiled from inside another kernel"))
}

fn refusal(name: &str, why: &str) -> Error {
    Error::invalid_argument(format!("the kernel {name:?} {why}"))
}

/// What [`module`] gave for `name`, ready to load.
pub(crate) fn source(name: &str, code: String) -> Source {
    Source::cuda(code).entry(format!("{name}_kernel"))
}

/// A whole source, around `code` that defines `NAME_kernel`, which clashes with no word of CUDA's.
/// A skeleton's threads share
/// registers only within `WARP`, and all else that they share is behind a barrier.
pub(crate) fn module(name: &str, threads: u32, warp: u32, code: &str) -> String {
    let common = include_str!("common.cu");
    format!(
        "namespace skeletons {{
constexpr int PITCH = {PITCH}, THREADS = {threads}, WARP = {warp};
{common}
{code}
}}
using skeletons::{name}_kernel;
"
    )
}

pub(crate) fn generate<K: CellKernel>(codegen: Codegen, warp: u32) -> Result<(String, Usage)> {
    let (name, kinds) = (K::NAME, K::Inputs::KINDS);
    let refuse = |why| Err(refusal(name, why));
    let convolved = Kind::convolved(kinds);
    let convolutions = kinds.iter().filter(|kind| matches!(kind, Kind::Convolved(_))).count();
    if convolutions > 1 || convolved.is_some_and(|(_, sums)| !(1..=Kind::MAX_SUMS).contains(&sums))
    {
        return refuse("may have one convolved input, of 1 to 4 sums");
    }

    let usage =
        RefCell::new(Usage { output: 0, inputs: vec![0; kinds.len()], foreign_token: false });
    let body = record(name, || K::cell(&CudaCell { kinds, usage: &usage }, K::Inputs::tokens()))?;
    let usage = usage.into_inner();
    if usage.foreign_token {
        return refuse("uses an input of another kernel");
    }

    let (threads, skeleton) = match convolved {
        None => (CELL_THREADS, "for_cells(list, extent, cell)".to_owned()),
        Some((i, sums)) => (
            CONVOLUTION_THREADS,
            format!("convolve<{sums}>(field{i}, weights{i}, links{i}, stencil{i}, sizes{i}, cell)"),
        ),
    };
    let resident_blocks = RESIDENT_THREADS / threads;
    let parameters: String = kinds.iter().enumerate().map(parameters).collect();
    let (prelude, convolve) = (include_str!("prelude.cu"), include_str!("convolve.cu"));
    let matrix_unit = u8::from(codegen.matrix_unit);
    let code = format!(
        r#"#define MATRIX_UNIT ({matrix_unit} && {warp} == 32 && __CUDA_ARCH__ == 900)
{prelude}
{convolve}
extern "C" __global__ __launch_bounds__(THREADS, {resident_blocks}) void {name}_kernel(
    double* __restrict__ output, const unsigned* __restrict__ list, Extent extent{parameters}) {{
  auto cell = [&](unsigned subgrid, unsigned index, const double* sums) {{
    double* out = output + size_t(subgrid) * extent.stride + index;
{body}  }};
  {skeleton};
}}"#
    );
    Ok((module(name, threads, warp, &code), usage))
}

/// The parameters that a [`Lowered`](crate::inputs::Lowered) input flattens to.
fn parameters((i, kind): (usize, &Kind)) -> String {
    const FIELD: (&str, &str) = ("double", "field");
    const LINKS: (&str, &str) = ("unsigned", "links");
    const STENCIL: (&str, &str) = ("StencilEntry", "stencil");
    let pointers: &[_] = match kind {
        Kind::Scalar => &[],
        Kind::PerSubgrid | Kind::Own => &[FIELD],
        Kind::Parent | Kind::Children => &[FIELD, LINKS],
        Kind::Partners => &[FIELD, LINKS, STENCIL],
        Kind::Convolved(_) => &[FIELD, ("double", "weights"), LINKS, STENCIL],
    };
    let pointer =
        |(c_type, name): &(&str, &str)| format!("const {c_type}* __restrict__ {name}{i}, ");
    format!(",\n    {}Sizes sizes{i}", pointers.iter().map(pointer).collect::<String>())
}

pub(crate) fn shape(extent: &Extent, convolved: Option<&Sizes>) -> Shape {
    let (threads, blocks_each, shared_bytes) = match convolved {
        None => (CELL_THREADS, CELL_THREADS / SIBLINGS as u32, 0),
        Some(sizes) => {
            let tile_blocks = (4 + 2 * u32::from(sizes.stencil_reach)).pow(3);
            (CONVOLUTION_THREADS, BLOCKS as u32, tile_blocks * size_of::<[f64; SIBLINGS]>() as u32)
        }
    };
    Shape {
        grid: [extent.blocks.div_ceil(blocks_each), 1, 1],
        block: [threads, 1, 1],
        shared_bytes,
    }
}
