//! The program's commands.

pub mod devices;
pub mod gravity;
pub mod run;

use anyhow::{Context, Result};
use tigerlily_fmm::Settings;
use tigerlily_runtime::Pool;

use crate::diagnostics::Diagnostics;
use crate::options::MachineOptions;
use crate::{console, machine};

/// Runs `work` on the devices that `options` ask for, and reports what they did.
fn on_machine(
    options: &MachineOptions,
    settings: &Settings,
    work: impl AsyncFnOnce(&Pool) -> Result<()>,
) -> Result<()> {
    let diagnostics = Diagnostics::start(&options.diagnostics)?;
    let mut tokio = tokio::runtime::Builder::new_multi_thread();
    let tokio = tokio.worker_threads(machine::threads(options)).enable_all().build();
    tokio.context("cannot start the worker threads")?.block_on(async {
        let pool = machine::open_pool(options, settings).await?;
        work(&pool).await?;
        console::say(format_args!("\n{}", pool.counters()));
        anyhow::Ok(())
    })?;
    diagnostics.finish()
}
