//! Options, from an input file and the command line.
//!
//! An option is a field of a struct that derives [`clap::Args`]. That one definition gives its key in
//! input files, its flag, its line in `--help` and its row in `docs/options.md`.

mod foreign;
mod groups;
mod ini;
mod input;
#[cfg(test)]
mod manual;
pub mod values;

use clap::{Arg, Args, Command};

pub use groups::{
    BoxOptions, DeviceChoice, DiagnosticOptions, GravityOptions, GridOptions, MachineOptions,
    OutputOptions, RunOptions, SpillChoice,
};
pub use input::Input;

use crate::problems::PROBLEMS;

/// Every key that `run` knows: ours, each problem's, and (hidden) the rest of Octo-Tiger's.
pub fn run_keys() -> Command {
    let general = RunOptions::augment_args(Command::new("run"));
    PROBLEMS
        .iter()
        .fold(general, |keys, problem| (problem.add_options)(keys))
        .mut_args(with_common_syntax)
        .args(foreign::hidden_arguments())
}

/// Lets `--key -1` reach the key's own check, and a bare `--switch` mean `on`.
pub fn with_common_syntax(argument: Arg) -> Arg {
    let argument = argument.allow_negative_numbers(true);
    if argument.get_value_parser().type_id() == std::any::TypeId::of::<bool>() {
        argument.value_name("on|off").num_args(0..=1).default_missing_value("on")
    } else {
        argument
    }
}
