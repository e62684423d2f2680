//! A timeline in Chrome's trace format: [`recorder`] turns spans into slices, and [`writer`] writes
//! them out on a thread of its own.

mod recorder;
mod writer;

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::thread::{self, JoinHandle};

use serde_json::Value;
use tracing::{Level, Metadata, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::registry::LookupSpan;

use self::recorder::Recorder;
use self::writer::Queue;
use super::context::EPOCH;

/// A timeline that is being written, as Chrome trace JSON for <https://ui.perfetto.dev>.
///
/// Each stream is a track of its operations, as the device timed them. Each thread is a track of
/// the spans that it enters, with an arrow from each launch to its operation. Events of level `INFO`
/// and above, such as stalls, are marks.
///
/// ```
/// use tigerlily_runtime::observe::TraceFile;
/// use tracing_subscriber::prelude::*;
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("trace.json");
/// let trace = TraceFile::create(path)?;
/// tracing_subscriber::registry().with(trace.layer()).init();
/// // Run the program.
/// trace.finish()?;
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// The file is written as the program runs, and opens even if that is killed. About 32 MiB may wait
/// to be written. Beyond that, slices are dropped and counted, so a slow disk never holds up work.
#[derive(Debug)]
#[must_use = "dropping it ends the trace"]
pub struct TraceFile {
    queue: Arc<Queue>,
    writer: Option<JoinHandle<io::Result<u64>>>,
}

/// A span's or an event's name and fields.
#[derive(Clone, Debug)]
struct Label {
    name: String,
    category: &'static str,
    fields: Vec<(&'static str, Value)>,
}

#[derive(Clone, Debug)]
enum Place {
    /// A number that is unique in the process, and a name.
    Thread(u64, Arc<str>),
    /// The stream that the label names.
    Stream,
}

/// Times are in nanoseconds.
#[derive(Debug)]
struct Slice {
    label: Arc<Label>,
    place: Place,
    start: u64,
    /// `None` for a mark.
    end: Option<u64>,
    /// Joins a launch to its operation.
    arrow: Option<u64>,
}

impl TraceFile {
    /// How every trace starts.
    pub const SIGNATURE: &str =
        r#"[{"name":"process_name","ph":"M","pid":1,"args":{"name":"Threads"}}"#;

    /// Starts a trace in a file, which it replaces.
    ///
    /// # Errors
    ///
    /// If the file cannot be created.
    pub fn create(path: impl AsRef<Path>) -> io::Result<Self> {
        Self::new(File::create(path)?)
    }

    /// Starts a trace in anything else.
    ///
    /// # Errors
    ///
    /// If no thread can be started.
    pub fn new(output: impl Write + Send + 'static) -> io::Result<Self> {
        LazyLock::force(&EPOCH);
        let queue = Arc::<Queue>::default();
        let shared = queue.clone();
        let writer = thread::Builder::new().name("tigerlily-trace".into());
        Ok(Self { queue, writer: Some(writer.spawn(move || writer::run(&shared, output))?) })
    }

    /// The layer that feeds it. While that is installed, every operation is timed on its device.
    pub fn layer<S>(&self) -> impl Layer<S> + use<S>
    where
        S: Subscriber + for<'a> LookupSpan<'a>,
    {
        let is_wanted = |metadata: &Metadata<'_>| match metadata.is_span() {
            true => !metadata.name().starts_with("runtime.resource"),
            false => *metadata.level() <= Level::INFO,
        };
        Recorder::new(self.queue.clone()).with_filter(filter_fn(is_wanted))
    }

    /// Waits for the rest to be written, and returns how many slices were dropped. Dropping the
    /// trace waits too, but tells nothing. So keep it in `main`, and not in a task.
    ///
    /// # Errors
    ///
    /// The first error in writing, which ended the trace early.
    pub fn finish(mut self) -> io::Result<u64> {
        self.end()
    }

    fn end(&mut self) -> io::Result<u64> {
        let Some(writer) = self.writer.take() else { return Ok(0) };
        self.queue.close();
        writer.thread().unpark();
        writer.join().unwrap_or_else(|_| Err(io::Error::other("the trace's writer panicked")))
    }
}

impl Drop for TraceFile {
    fn drop(&mut self) {
        drop(self.end());
    }
}

impl Label {
    fn field(&self, name: &str) -> Option<&Value> {
        self.fields.iter().find(|(key, _)| *key == name).map(|(_, value)| value)
    }
}
