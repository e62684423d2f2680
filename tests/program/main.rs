//! Runs the program as its users do. `TIGERLILY_BIN` names another binary to test.

mod arrays;
mod diagnostics;
mod input;
mod results;
mod sandbox;
mod sphere;
