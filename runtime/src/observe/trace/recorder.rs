//! The layer that turns spans into slices.

use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use serde_json::Value;
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::LookupSpan;

use super::writer::Queue;
use super::{Label, Place, Slice};
use crate::observe::TRACE_TARGET;
use crate::observe::context::nanoseconds;

/// The threads' process is number 1.
static THREADS: AtomicU64 = AtomicU64::new(2);
static ARROWS: AtomicU64 = AtomicU64::new(1);

thread_local! {
    static PLACE: Place = {
        let thread = std::thread::current();
        Place::Thread(THREADS.fetch_add(1, Relaxed), thread.name().unwrap_or("thread").into())
    };
    /// The spans that this thread is in, and since when.
    static ENTERED: RefCell<Vec<(Id, u64)>> = const { RefCell::new(Vec::new()) };
}

pub(super) struct Recorder(Arc<Queue>);

/// What a span carries for us.
struct Notes {
    label: Arc<Label>,
    /// Only operations have one.
    arrow: Option<u64>,
    /// When an operation ran.
    start: Option<u64>,
    end: Option<u64>,
}

impl Recorder {
    pub fn new(queue: Arc<Queue>) -> Self {
        Self(queue)
    }

    fn on_this_thread(&self, label: Arc<Label>, start: u64, end: Option<u64>, arrow: Option<u64>) {
        // A thread that is ending has no place left.
        let _ = PLACE.try_with(|place| {
            self.0.push(Slice { label, place: place.clone(), start, end, arrow })
        });
    }
}

impl Notes {
    fn new(metadata: &'static Metadata<'static>) -> Self {
        let is_operation = (metadata.target(), metadata.name()) == (TRACE_TARGET, "operation");
        let fields = Vec::with_capacity(metadata.fields().len());
        let label = Label { name: metadata.name().into(), category: metadata.target(), fields };
        let arrow = is_operation.then(|| ARROWS.fetch_add(1, Relaxed));
        Self { label: Arc::new(label), arrow, start: None, end: None }
    }

    fn set(&mut self, field: &Field, value: Value) {
        let label = Arc::make_mut(&mut self.label);
        match (field.name(), value) {
            ("name", Value::String(name)) if label.category == TRACE_TARGET => label.name = name,
            ("message" | "task.name", Value::String(name)) if !name.is_empty() => label.name = name,
            (key, value) => {
                label.fields.retain(|(old, _)| *old != key);
                label.fields.push((key, value));
            }
        }
    }
}

impl Visit for Notes {
    fn record_u64(&mut self, field: &Field, value: u64) {
        match (field.name(), self.arrow) {
            ("start_ns", Some(_)) => self.start = Some(value),
            ("end_ns", Some(_)) => self.end = Some(value),
            _ => self.set(field, value.into()),
        }
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.set(field, value.into());
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.set(field, value.into());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.set(field, format!("{value:?}").into());
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Recorder {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let mut notes = Notes::new(attributes.metadata());
        attributes.record(&mut notes);
        if let Some(span) = context.span(id) {
            span.extensions_mut().replace(notes);
        }
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        if let Some(span) = context.span(id)
            && let Some(notes) = span.extensions_mut().get_mut::<Notes>()
        {
            values.record(notes);
        }
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut notes = Notes::new(event.metadata());
        event.record(&mut notes);
        self.on_this_thread(notes.label, nanoseconds(Instant::now()), None, None);
    }

    fn on_enter(&self, id: &Id, _: Context<'_, S>) {
        let entry = (id.clone(), nanoseconds(Instant::now()));
        let _ = ENTERED.try_with(|entered| entered.borrow_mut().push(entry));
    }

    fn on_exit(&self, id: &Id, context: Context<'_, S>) {
        let start = ENTERED.try_with(|entered| {
            let mut entered = entered.borrow_mut();
            let index = entered.iter().rposition(|(other, _)| other == id)?;
            Some(entered.remove(index).1)
        });
        if let (Ok(Some(start)), Some(span)) = (start, context.span(id))
            && let Some(Notes { label, arrow, .. }) = span.extensions().get()
        {
            self.on_this_thread(label.clone(), start, Some(nanoseconds(Instant::now())), *arrow);
        }
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        if let Some(span) = context.span(&id)
            && let Some(&Notes { ref label, arrow, start: Some(start), end }) =
                span.extensions().get()
        {
            self.0.push(Slice { label: label.clone(), place: Place::Stream, start, end, arrow });
        }
    }
}
