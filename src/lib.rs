//! The `tigerlily` program: options, problems and output, around the gravity solver.
//!
//! To solve for gravity from your own code, use [`tigerlily_fmm`] instead.

mod accuracy;
mod cli;
mod commands;
mod console;
mod diagnostics;
mod grid;
mod initial_state;
mod machine;
mod npy;
mod options;
mod output;
mod problems;
mod state;

pub use cli::main;
pub use initial_state::initial_state;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
