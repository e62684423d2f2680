//! The options that do not belong to one problem.

use std::fmt;
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use tigerlily_fmm::{Method, Settings};
use tigerlily_mesh::{Domain, MAX_LEVEL};

use super::values::{Switch, integer, length, number, switch};

#[derive(Args, Clone, Debug)]
#[command(rename_all = "snake_case", next_help_heading = "Run")]
pub struct RunOptions {
    /// The problem to set up, such as `solid_sphere`. Required
    #[arg(long, value_name = "NAME")]
    problem: Option<String>,

    /// Evolve the gas. Not available, so it must be set to off
    #[arg(long, default_value = "on", value_parser = switch)]
    pub hydro: Switch,

    /// Solve for gravity. It must stay on
    #[arg(long, default_value = "on", value_parser = switch)]
    pub gravity: Switch,

    /// With hydro off, the number of extra, timed solves after the first
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = integer(0..=u32::MAX))]
    pub stop_step: u32,

    #[command(flatten)]
    pub grid: GridOptions,
    #[command(flatten)]
    pub solver: GravityOptions,
    #[command(flatten)]
    pub machine: MachineOptions,
    #[command(flatten)]
    pub output: OutputOptions,
}

impl RunOptions {
    pub fn problem_name(&self) -> String {
        self.problem.as_deref().unwrap_or_default().to_ascii_lowercase()
    }
}

#[derive(Args, Clone, Copy, Debug)]
#[command(rename_all = "snake_case", next_help_heading = "Grid")]
pub struct BoxOptions {
    /// Half the width of the box, which is centred on the origin
    #[arg(long, value_name = "NUMBER", default_value_t = 1.0, value_parser = length)]
    pub xscale: f64,
}

#[derive(Args, Clone, Copy, Debug)]
#[command(rename_all = "snake_case", next_help_heading = "Grid")]
pub struct GridOptions {
    #[command(flatten)]
    pub extent: BoxOptions,

    /// The finest level. Level 0 has 8 cells across the box, and each level doubles that
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = integer(0..=MAX_LEVEL))]
    pub max_level: u8,

    /// The level that is reached everywhere. By default 1, unless `max_level` is 0
    #[arg(long, value_name = "N", value_parser = integer(0..=MAX_LEVEL))]
    pub min_level: Option<u8>,

    /// Refine the whole box to `max_level`
    #[arg(long, default_value = "off", value_parser = switch)]
    pub unigrid: Switch,
}

impl GridOptions {
    pub fn domain(&self) -> anyhow::Result<Domain> {
        Ok(Domain::centred(self.extent.xscale)?)
    }
}

#[derive(Args, Clone, Copy, Debug)]
#[command(rename_all = "snake_case", next_help_heading = "Gravity")]
pub struct GravityOptions {
    /// The opening parameter, from 1/3 to 1/2. Smaller is more accurate and slower
    #[arg(long, value_name = "NUMBER", default_value_t = Settings::default().theta, value_parser = theta)]
    pub theta: f64,

    /// Correct the forces so that their net torque vanishes
    #[arg(long, default_value = "on", value_parser = switch)]
    pub correct_am_grav: Switch,

    /// How interactions are found. `list` is a slow reference, which runs only on the CPU
    #[arg(long, value_name = "NAME", default_value = "stencil", ignore_case = true)]
    pub gravity_kernel: GravityKernel,
}

#[derive(ValueEnum, Clone, Copy, Debug)]
pub enum GravityKernel {
    Stencil,
    List,
}

impl GravityOptions {
    pub fn settings(&self) -> Settings {
        Settings {
            theta: self.theta,
            correct_angular_momentum: self.correct_am_grav,
            method: match self.gravity_kernel {
                GravityKernel::Stencil => Method::Stencil,
                GravityKernel::List => Method::List,
            },
        }
    }
}

fn theta(text: &str) -> anyhow::Result<f64> {
    let theta =
        text.parse().map_err(|_| anyhow::anyhow!("expected a decimal number, such as 0.34"))?;
    let settings = Settings { theta, ..Settings::default() };
    settings.validate()?;
    Ok(theta)
}

#[derive(Args, Clone, Debug)]
#[command(rename_all = "snake_case", next_help_heading = "Machine")]
pub struct MachineOptions {
    /// Where to solve. `auto` takes the GPUs if any is usable, and `cuda` fails if none is. `sim`
    /// simulates GPUs that finish their work in a shuffled order, for testing
    #[arg(long, value_name = "NAME", default_value = "auto", ignore_case = true)]
    pub device: DeviceChoice,

    /// CPU threads. By default one for each core
    #[arg(long, value_name = "N", value_parser = integer(1..=1024_usize))]
    pub threads: Option<usize>,

    /// Use the first N GPUs. By default, or if 0, all that are usable
    #[arg(long, value_name = "N", value_parser = integer(0..=64_usize))]
    pub number_gpus: Option<usize>,

    /// Use these GPUs instead, as in `0,2`. One that is listed twice counts as two
    #[arg(long, value_name = "LIST", value_parser = gpu_list)]
    pub gpus: Option<GpuList>,

    /// Streams on each GPU. By default, or if 0, there are 8
    #[arg(long, value_name = "N", value_parser = integer(0..=1024_usize))]
    pub executors_per_gpu: Option<usize>,

    /// Operations that a stream holds at once: 128 by default, and never more than 256
    #[arg(long, value_name = "N", value_parser = integer(1..=1_000_000_usize))]
    pub max_gpu_executor_queue_length: Option<usize>,

    /// The most leaves in one launch, though siblings always stay together: 1024 by default
    #[arg(long, value_name = "N", value_parser = integer(1..=65_536_usize))]
    pub max_kernels_fused: Option<usize>,

    /// When the CPU takes work from the GPUs: if that is measured to be `faster`, if every stream is
    /// `busy`, or `never`
    #[arg(long, value_name = "NAME", default_value = "faster", ignore_case = true)]
    pub spill: SpillChoice,

    #[command(flatten)]
    pub diagnostics: DiagnosticOptions,
}

#[derive(Args, Clone, Debug)]
#[command(rename_all = "snake_case", next_help_heading = "Diagnostics")]
pub struct DiagnosticOptions {
    /// Warn of any operation, or wait for a stream or for memory, that lasts this long
    #[arg(long, value_name = "NUMBER", default_value_t = 10.0, value_parser = number(0.01..=1e9))]
    pub stall_seconds: f64,

    /// Write a timeline of the run, as Chrome trace JSON that Perfetto opens
    #[arg(long, value_name = "FILE")]
    pub trace: Option<PathBuf>,

    /// Serve tokio-console on the loopback address. It needs a build with the `console` feature
    #[arg(long, default_value = "off", value_parser = switch)]
    pub console: Switch,

    /// The console's port, or 0 for any that is free
    #[arg(long, value_name = "N", default_value_t = 6669, value_parser = integer(0..=u16::MAX))]
    pub console_port: u16,
}

#[derive(Clone, Debug)]
pub struct GpuList(pub Vec<usize>);

fn gpu_list(text: &str) -> Result<GpuList, String> {
    text.split(',')
        .map(str::trim)
        .map(integer(0..=1023_usize))
        .collect::<Result<_, _>>()
        .map(GpuList)
}

#[derive(ValueEnum, Clone, Copy, Debug)]
pub enum SpillChoice {
    Faster,
    Busy,
    Never,
}

#[derive(ValueEnum, Clone, Copy, Debug)]
pub enum DeviceChoice {
    Auto,
    Cpu,
    Cuda,
    Sim,
}

impl fmt::Display for DeviceChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Args, Clone, Debug)]
#[command(rename_all = "snake_case", next_help_heading = "Output")]
pub struct OutputOptions {
    /// The folder for results. By default a new one under `runs/`
    #[arg(long, value_name = "FOLDER")]
    pub datadir: Option<PathBuf>,

    /// Replace an earlier run's results in `datadir`. Other files there are kept
    #[arg(long, default_value = "off", value_parser = switch)]
    pub overwrite: Switch,

    /// Write only `summary.json`, with no plotfile or picture
    #[arg(long, default_value = "off", value_parser = switch)]
    pub disable_output: Switch,

    /// Skip the comparison with the exact solution
    #[arg(long, default_value = "off", value_parser = switch)]
    pub disable_analytic: Switch,
}
