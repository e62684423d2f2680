//! Something for a stream to do, with all that it touches.

use std::ops::Range;
use std::panic::Location;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use crate::backend::{cuda, host};
use crate::buffer::Region;
use crate::fault::InFlight;
use crate::graph::Program;
use crate::hazards::Access;
use crate::observe::{Kind, Work};
use crate::param::Args;
use crate::{Device, Error, Result, Shape};

type Caller = &'static Location<'static>;

/// What a job does with its buffers. Host memory is given by address.
pub(crate) enum Op {
    Zero,
    CopyIn {
        from: usize,
    },
    CopyOut {
        to: usize,
    },
    /// From the first buffer to the second.
    Copy,
    /// A copy into memory that nothing else can name yet, on any device of the same kind.
    Export {
        to: Region,
    },
    Call {
        function: Arc<host::Function>,
        location: Caller,
    },
    Launch {
        function: Arc<cuda::Function>,
        shape: Shape,
        location: Caller,
    },
    Graph {
        program: Arc<Program>,
        executable: Option<Arc<cuda::Executable>>,
        location: Caller,
    },
    /// Stands for work that other code has just put on the stream.
    Foreign {
        location: Caller,
    },
}

pub(crate) struct Job {
    pub op: Op,
    pub args: Args,
    /// Set when one of the CPU's threads takes it up.
    pub started: OnceLock<Box<Instant>>,
    /// Set by the host's backend, before any later event fires.
    pub outcome: OnceLock<Box<Outcome>>,
}

pub(crate) struct Outcome {
    pub ran: Range<Instant>,
    /// If this operation alone failed.
    pub failure: Option<Error>,
}

/// The addresses of a copy, or of a fill with zeros.
#[derive(PartialEq)]
pub(crate) struct Transfer {
    pub from: Option<usize>,
    pub to: usize,
    pub bytes: usize,
}

impl Job {
    #[inline]
    pub fn new(op: Op, args: Args) -> Arc<Self> {
        Arc::new(Self { op, args, started: OnceLock::new(), outcome: OnceLock::new() })
    }

    pub fn zero(to: &Region) -> Arc<Self> {
        Self::new(Op::Zero, Args::of([(to, Access::Overwrite)]))
    }

    pub fn copy_in(from: usize, to: &Region) -> Arc<Self> {
        Self::new(Op::CopyIn { from }, Args::of([(to, Access::Overwrite)]))
    }

    pub fn copy_out(from: &Region, to: usize) -> Arc<Self> {
        Self::new(Op::CopyOut { to }, Args::of([(from, Access::Read)]))
    }

    pub fn copy(from: &Region, to: &Region) -> Arc<Self> {
        Self::new(Op::Copy, Args::of([(from, Access::Read), (to, Access::Overwrite)]))
    }

    pub fn export(from: &Region, to: &Region) -> Arc<Self> {
        Self::new(Op::Export { to: to.clone() }, Args::of([(from, Access::Read)]))
    }

    pub fn end(&self, outcome: Outcome) {
        self.outcome.get_or_init(|| Box::new(outcome));
    }

    /// Every range of this device's memory that it touches and others could.
    #[inline]
    pub fn accesses(&self) -> &[(Region, Access)] {
        self.args.buffers()
    }

    /// What it moves, unless it runs code.
    pub fn transfer(&self) -> Option<Transfer> {
        let (first, _) = self.accesses().first()?;
        let (from, to) = match &self.op {
            Op::Zero => (None, first.address()),
            Op::CopyIn { from } => (Some(*from), first.address()),
            Op::CopyOut { to } => (Some(first.address()), *to),
            Op::Copy => (Some(first.address()), self.accesses()[1].0.address()),
            Op::Export { to } => (Some(first.address()), to.address()),
            Op::Call { .. } | Op::Launch { .. } | Op::Graph { .. } | Op::Foreign { .. } => {
                return None;
            }
        };
        Some(Transfer { from, to, bytes: first.len() })
    }

    #[inline]
    pub fn check_is_on(&self, device: &Device) -> Result<()> {
        match self.accesses().iter().all(|(region, _)| region.is_on(device)) {
            true => Ok(()),
            false => Err(Error::invalid_argument("a buffer belongs to another device")),
        }
    }

    /// Whether it is a launch of no threads, or moves no bytes.
    pub fn is_empty(&self) -> bool {
        match &self.op {
            Op::Launch { shape, .. } => shape.grid.contains(&0),
            _ => self.transfer().is_some_and(|transfer| transfer.bytes == 0),
        }
    }

    /// Those of a graph.
    fn steps(&self) -> Vec<&Job> {
        if let Op::Graph { program, .. } = &self.op { program.jobs() } else { Vec::new() }
    }

    pub fn bytes(&self) -> usize {
        self.transfer().map_or(0, |transfer| transfer.bytes)
    }

    #[inline]
    pub fn kind(&self) -> Kind {
        match self.op {
            Op::Zero => Kind::Zero,
            Op::CopyIn { .. } => Kind::CopyIn,
            Op::CopyOut { .. } => Kind::CopyOut,
            Op::Copy | Op::Export { .. } => Kind::Copy,
            Op::Call { .. } | Op::Launch { .. } => Kind::Kernel,
            Op::Graph { .. } => Kind::Graph,
            Op::Foreign { .. } => Kind::Foreign,
        }
    }

    /// The name of a kernel or a graph.
    #[inline]
    pub fn own_name(&self) -> Option<&Arc<str>> {
        match &self.op {
            Op::Call { function, .. } => Some(&function.name),
            Op::Launch { function, .. } => Some(&function.name),
            Op::Graph { program, .. } => Some(&program.name),
            _ => None,
        }
    }

    pub fn name(&self) -> &str {
        self.own_name().map_or(self.kind().name(), |name| name)
    }

    pub fn location(&self) -> Option<Caller> {
        match self.op {
            Op::Call { location, .. }
            | Op::Launch { location, .. }
            | Op::Graph { location, .. }
            | Op::Foreign { location } => Some(location),
            _ => None,
        }
    }

    pub fn work(&self) -> Work {
        let name = self.own_name().cloned().unwrap_or_else(|| self.name().into());
        Work {
            kind: self.kind(),
            name,
            location: self.location(),
            bytes: self.bytes(),
            steps: self.steps().into_iter().map(Job::work).collect(),
        }
    }

    /// The code that it runs: nothing if it is only a copy.
    pub fn launches(&self) -> Vec<InFlight> {
        let launch =
            |job: &Job| Some(InFlight { location: job.location()?, kernel: job.work().name });
        match self.op {
            Op::Graph { .. } => self.steps().into_iter().filter_map(launch).collect(),
            _ => launch(self).into_iter().collect(),
        }
    }
}
