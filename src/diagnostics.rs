//! The program's `tracing` subscriber: stall warnings, a trace and tokio-console.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tigerlily_runtime::observe::TraceFile;
use tracing::{Level, Metadata};
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Layer, Registry, fmt};

use crate::console;
use crate::options::DiagnosticOptions;

type AnyLayer = Box<dyn Layer<Registry> + Send + Sync>;

/// Dropping it, as on a failure, still completes the trace.
pub struct Diagnostics {
    trace: Option<(TraceFile, PathBuf)>,
}

impl Diagnostics {
    /// Call before tokio starts, so that the console knows the main task.
    pub fn start(options: &DiagnosticOptions) -> Result<Self> {
        let mut layers = vec![warnings()];
        if options.console {
            layers.push(serve_console(options.console_port)?);
        }
        let mut trace = None;
        if let Some(path) = &options.trace {
            let file = create_trace(path).with_context(|| unwritable(path))?;
            layers.push(file.layer().boxed());
            trace = Some((file, path.clone()));
        }
        // A program that calls ours may have a subscriber of its own, which then gets the warnings.
        let only_warns = layers.len() == 1;
        let installed = tracing_subscriber::registry().with(layers).try_init();
        ensure!(installed.is_ok() || only_warns, "this process already has a `tracing` subscriber");
        Ok(Self { trace })
    }

    pub fn finish(self) -> Result<()> {
        let Some((file, path)) = self.trace else { return Ok(()) };
        let dropped = file.finish().with_context(|| unwritable(&path))?;
        if dropped > 0 {
            console::note(format_args!("the trace lacks {dropped} slices that came too fast"));
        }
        console::report("trace", path.display());
        Ok(())
    }
}

/// Errors are left out, since they also end the run with a message.
fn warnings() -> AnyLayer {
    let is_wanted = |metadata: &Metadata<'_>| match metadata.is_span() {
        true => *metadata.level() <= Level::INFO,
        false => *metadata.level() == Level::WARN,
    };
    let layer = fmt::layer()
        .without_time()
        .with_ansi(false)
        .with_writer(io::stderr)
        .log_internal_errors(false);
    layer.with_filter(filter_fn(is_wanted).with_max_level_hint(Level::INFO)).boxed()
}

#[cfg(feature = "console")]
fn serve_console(port: u16) -> Result<AnyLayer> {
    let (layer, address) = tigerlily_runtime::observe::console_layer(port)?;
    console::report("console", format_args!("http://{address}"));
    Ok(layer.boxed())
}

#[cfg(not(feature = "console"))]
fn serve_console(_: u16) -> Result<AnyLayer> {
    anyhow::bail!(
        "console=on needs a build with RUSTFLAGS=\"--cfg tokio_unstable\" and `--features console`"
    )
}

fn unwritable(path: &Path) -> String {
    format!("cannot write a trace to {}", path.display())
}

/// It is written in place, so that a run which is killed leaves its trace.
fn create_trace(path: &Path) -> Result<TraceFile> {
    if path.is_file() {
        let (signature, mut start) = (TraceFile::SIGNATURE.as_bytes(), Vec::new());
        File::open(path)?.take(signature.len() as u64).read_to_end(&mut start)?;
        ensure!(start.is_empty() || start == signature, "it exists and is not an earlier trace");
    }
    Ok(TraceFile::create(path)?)
}
