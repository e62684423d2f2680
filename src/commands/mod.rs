//! The program's commands.

pub mod devices;
pub mod gravity;
pub mod run;
