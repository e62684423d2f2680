//! The `tigerlily` program.

fn main() {}
