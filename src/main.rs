//! The `tigerlily` program.

use std::process::ExitCode;

fn main() -> ExitCode {
    tigerlily::main(std::env::args_os())
}
