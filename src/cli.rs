//! The command line: picks a command and turns its outcome into an exit status.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{ArgMatches, Args, Command, FromArgMatches, arg, value_parser};

use crate::commands::{devices, gravity, run};
use crate::console;
use crate::options::{self, Input};

/// Runs the program on `arguments`, the first of which is its name.
///
/// It starts a tokio runtime of its own, so call it from synchronous code.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    let matches = match command().try_get_matches_from(arguments) {
        Ok(matches) => matches,
        Err(usage) => {
            let _ = usage.print();
            return ExitCode::from(if usage.use_stderr() { 2 } else { 0 });
        }
    };
    match dispatch(&matches) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            console::error(&error);
            ExitCode::FAILURE
        }
    }
}

fn command() -> Command {
    let input_file = arg!([FILE] "Input file of key=value lines; options given here override it")
        .value_parser(value_parser!(PathBuf))
        .help_heading(None);
    let run =
        options::run_keys().arg(input_file).about("Solve the problem that an input file describes");
    let gravity = gravity::Arguments::augment_args(Command::new("gravity"))
        .mut_args(options::with_common_syntax)
        .about("Compute potential and acceleration from a density in a .npy file");
    let devices = Command::new("devices").about("List the CPU and the GPUs, or why none is usable");
    Command::new("tigerlily")
        .version(env!("CARGO_PKG_VERSION"))
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .arg_required_else_help(true)
        .subcommand_required(true)
        .subcommands([run, gravity, devices])
}

fn dispatch(matches: &ArgMatches) -> Result<()> {
    match matches.subcommand() {
        Some(("run", matches)) => {
            let file = matches.get_one::<PathBuf>("FILE");
            let input = Input::gather(file.map(PathBuf::as_path), matches)?;
            let (options, problem) = input.resolve()?;
            run::execute(options, problem)
        }
        Some(("gravity", matches)) => {
            gravity::execute(gravity::Arguments::from_arg_matches(matches)?)
        }
        _ => {
            devices::execute();
            Ok(())
        }
    }
}
