//! `tigerlily devices`: what there is to compute on.

use tigerlily_kernels::Isa;

use crate::{console, machine};

pub fn execute() {
    console::say(format_args!("CPU: {} threads, {}", machine::cores(), Isa::best()));
    console::say(tigerlily_runtime::survey().to_string().trim_end());
}
