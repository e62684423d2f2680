//! The bounded queue of slices, and the thread that writes them as JSON.

use std::collections::HashSet;
use std::io::{self, BufWriter, Write};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::{Label, Place, Slice, TraceFile};

/// The writer works through one queueful while the next fills.
const MOST_BYTES: usize = 16 << 20;
/// It comes round by itself, since waking it would cost a worker a system call.
const ROUND: Duration = Duration::from_millis(10);
/// The format wants numbers for processes and threads. A device gets a multiple of this, and its
/// streams count on from there.
const PER_DEVICE: u64 = 10_000;

#[derive(Debug, Default)]
pub(super) struct Queue(Mutex<Backlog>);

#[derive(Debug, Default)]
struct Backlog {
    slices: Vec<Slice>,
    bytes: usize,
    dropped: u64,
    is_closed: bool,
}

impl Queue {
    pub fn push(&self, slice: Slice) {
        let Label { name, fields, .. } = &*slice.label;
        let text =
            fields.iter().filter_map(|(_, value)| value.as_str()).map(str::len).sum::<usize>();
        let bytes = size_of::<(Slice, Label)>() + name.len() + size_of_val(&fields[..]) + text;
        let mut backlog = self.0.lock();
        if backlog.is_closed || backlog.bytes + bytes > MOST_BYTES {
            backlog.dropped += 1;
        } else {
            backlog.bytes += bytes;
            backlog.slices.push(slice);
        }
    }

    pub fn close(&self) {
        self.0.lock().is_closed = true;
    }

    fn take(&self) -> Backlog {
        let mut backlog = self.0.lock();
        let next = Backlog { is_closed: backlog.is_closed, ..Backlog::default() };
        std::mem::replace(&mut backlog, next)
    }
}

/// Returns how many slices were dropped.
pub(super) fn run(queue: &Queue, output: impl Write) -> io::Result<u64> {
    let output = BufWriter::with_capacity(1 << 18, output);
    let outcome = Writer { output, named: HashSet::new(), latest: 0 }.run(queue);
    queue.close();
    drop(queue.take());
    outcome
}

struct Writer<W: Write> {
    output: BufWriter<W>,
    /// The processes and threads that have been given a name.
    named: HashSet<(&'static str, u64, u64)>,
    latest: u64,
}

/// Times are in microseconds.
#[derive(Serialize)]
struct TraceEvent<'a> {
    name: &'a str,
    cat: &'a str,
    ph: &'static str,
    pid: u64,
    tid: u64,
    ts: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    dur: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    bind_id: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    flow_out: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    flow_in: Option<bool>,
    #[serde(serialize_with = "as_map")]
    args: &'a [(&'static str, Value)],
}

fn as_map<S: Serializer>(fields: &[(&str, Value)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(fields.iter().map(|(key, value)| (key, value)))
}

impl<W: Write> Writer<W> {
    fn run(mut self, queue: &Queue) -> io::Result<u64> {
        self.output.write_all(TraceFile::SIGNATURE.as_bytes())?;
        let mut all_dropped = 0;
        loop {
            let Backlog { slices, dropped, is_closed, .. } = queue.take();
            slices.into_iter().try_for_each(|slice| self.slice(&slice))?;
            if dropped > 0 {
                all_dropped += dropped;
                let (name, ts) = (format!("{dropped} slices dropped"), self.latest as f64 / 1e3);
                self.event(&json!({ "name": name, "ph": "i", "s": "g", "pid": 1, "ts": ts }))?;
            }
            if is_closed {
                self.output.write_all(b"]\n")?;
                return self.output.flush().map(|()| all_dropped);
            }
            self.output.flush()?;
            thread::park_timeout(ROUND);
        }
    }

    fn event(&mut self, event: &impl Serialize) -> io::Result<()> {
        self.output.write_all(b",\n")?;
        Ok(serde_json::to_writer(&mut self.output, event)?)
    }

    fn name(
        &mut self,
        what: &'static str,
        (pid, tid): (u64, u64),
        name: impl FnOnce() -> String,
    ) -> io::Result<()> {
        match self.named.insert((what, pid, tid)) {
            true => self.event(&json!({ "name": what, "ph": "M", "pid": pid, "tid": tid, "args": { "name": name() } })),
            false => Ok(()),
        }
    }

    fn slice(&mut self, slice: &Slice) -> io::Result<()> {
        let Slice { ref label, ref place, start, end, arrow } = *slice;
        let text = |field| label.field(field).and_then(Value::as_str);
        let (pid, tid, cat) = match place {
            Place::Thread(tid, name) => {
                self.name("thread_name", (1, *tid), || name.to_string())?;
                (1, *tid, if arrow.is_some() { "launch" } else { label.category })
            }
            Place::Stream => {
                let number = |field| label.field(field).and_then(Value::as_u64).unwrap_or(0);
                let (pid, stream) = (PER_DEVICE * (1 + number("device_id")), number("stream"));
                let tid = pid + stream;
                self.name("process_name", (pid, pid), || {
                    text("device").unwrap_or_default().into()
                })?;
                self.name("thread_name", (pid, tid), || format!("stream {stream}"))?;
                (pid, tid, text("kind").unwrap_or_default())
            }
        };
        self.latest = self.latest.max(start);
        let is_launch = matches!(place, Place::Thread(..));
        let launch = (is_launch && arrow.is_some()).then(|| format!("launch {}", label.name));
        self.event(&TraceEvent {
            name: launch.as_ref().unwrap_or(&label.name),
            cat,
            ph: if end.is_some() { "X" } else { "i" },
            pid,
            tid,
            ts: start as f64 / 1e3,
            dur: end.map(|end| end.saturating_sub(start) as f64 / 1e3),
            bind_id: arrow,
            flow_out: launch.is_some().then_some(true),
            flow_in: (arrow.is_some() && !is_launch).then_some(true),
            args: &label.fields,
        })
    }
}
