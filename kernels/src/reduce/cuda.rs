//! A reduction's CUDA form: its traced map and operator inside the skeleton of `reduce.cu`.

use tigerlily_runtime::Result;

use super::elements::private::{Members, Sink, Source};
use super::{LANES, Numbers, Reduction};
use crate::cuda::trace::{Name, Tracing, emit};
use crate::cuda::{module, record};
use crate::{Element, Number};

/// Members are read from an expression with `#` for their number.
struct Pattern(&'static str);

impl Source<Tracing> for Pattern {
    fn get<T: Element>(&self, member: usize) -> Number<Tracing, T> {
        let value = self.0.replace('#', &member.to_string());
        Number(Name::declare(T::C_TYPE, format_args!("{value}")))
    }
}

struct Returned;

impl Sink<Tracing> for Returned {
    fn put<T: Element>(&mut self, member: usize, number: Number<Tracing, T>) {
        emit(format_args!("result.member{member} = {};", number.0));
    }
}

/// The body of a function that returns what `trace` gives.
fn function<R: Reduction>(trace: impl FnOnce() -> Numbers<Tracing, R::Output>) -> Result<String> {
    let body = record(R::NAME, || R::Output::write(trace(), &mut Returned))?;
    Ok(format!("-> Partial {{\n    Partial result = {{}};\n{body}    return result;\n  }}"))
}

pub(super) fn generate<R: Reduction>(warp: u32) -> Result<String> {
    let identity = function::<R>(|| R::IDENTITY.constants())?;
    let map = function::<R>(|| {
        R::map(R::Inputs::read(&Pattern("input#[index]")), Pattern("index").get(0))
    })?;
    let partial = |pattern| R::Output::read(&Pattern(pattern));
    let combine = function::<R>(|| R::combine(partial("a.member#"), partial("b.member#")))?;

    let each = |types: &[(&str, usize)], text: fn(&str, usize) -> String| -> String {
        types.iter().enumerate().map(|(index, (c_type, _))| text(c_type, index)).collect()
    };
    let inputs = each(R::Inputs::TYPES, |c, i| format!("const {c}* __restrict__ input{i}, "));
    let outputs = each(R::Output::TYPES, |c, i| format!("{c}* output{i}, "));
    let members = each(R::Output::TYPES, |c, i| format!(" {c} member{i};"));
    let stores = each(R::Output::TYPES, |_, i| format!(" *output{i} = result.member{i};"));
    let (name, skeleton) = (R::NAME, include_str!("reduce.cu"));
    let code = format!(
        r#"struct alignas(8) Partial {{{members} }};
{skeleton}
extern "C" __global__ __launch_bounds__(THREADS) void {name}_kernel(
    {inputs}{outputs}unsigned long long* scratch, Tiling tiling) {{
  auto identity = []() {identity};
  auto map = [&](unsigned long long index) {map};
  auto combine = [](Partial a, Partial b) {combine};
  reduce(tiling, scratch, identity(), map, combine, [&](Partial result) {{{stores} }});
}}"#
    );
    Ok(module(name, LANES as u32, warp, &code))
}
