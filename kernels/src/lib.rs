//! Kernels written once in Rust that run as CPU SIMD or as CUDA.

mod cells;
pub use cells::*;
