//! A client of the console's server, as tokio-console is.

use std::collections::BTreeMap;

use console_api::field::{Name, Value};
use console_api::instrument::InstrumentRequest;
use console_api::instrument::instrument_client::InstrumentClient;
use console_api::{Attribute, Field};

pub type Attributes = BTreeMap<String, String>;

/// All that the server has told, by id.
#[derive(Debug, Default)]
pub struct View {
    /// Their names.
    pub tasks: BTreeMap<u64, String>,
    /// Their attributes, with their type under `type`.
    pub resources: BTreeMap<u64, Attributes>,
    pub async_ops: BTreeMap<u64, AsyncOp>,
}

#[derive(Debug, Default)]
pub struct AsyncOp {
    pub resource: u64,
    pub task: Option<u64>,
    pub attributes: Attributes,
    pub has_ended: bool,
}

fn pair(field: Field) -> Option<(String, String)> {
    let Name::StrName(name) = field.name? else { return None };
    let value = match field.value? {
        Value::StrVal(text) | Value::DebugVal(text) => text,
        Value::U64Val(number) => number.to_string(),
        other => format!("{other:?}"),
    };
    Some((name, value))
}

fn pairs(attributes: Vec<Attribute>) -> impl Iterator<Item = (String, String)> {
    attributes.into_iter().filter_map(|attribute| pair(attribute.field?))
}

impl View {
    /// Connects, and follows the updates until `is_enough`.
    pub async fn watch(address: String, mut is_enough: impl FnMut(&Self) -> bool) -> Self {
        let mut client = InstrumentClient::connect(address).await.unwrap();
        let mut updates = client.watch_updates(InstrumentRequest {}).await.unwrap().into_inner();
        let mut view = Self::default();
        while !is_enough(&view) {
            let update = updates.message().await.unwrap().unwrap();
            for task in update.task_update.unwrap_or_default().new_tasks {
                let mut fields: Attributes = task.fields.into_iter().filter_map(pair).collect();
                view.tasks
                    .insert(task.id.unwrap().id, fields.remove("task.name").unwrap_or_default());
            }
            let resources = update.resource_update.unwrap_or_default();
            for resource in resources.new_resources {
                let attributes = view.resources.entry(resource.id.unwrap().id).or_default();
                attributes.insert("type".into(), resource.concrete_type);
            }
            for (id, stats) in resources.stats_update {
                view.resources.entry(id).or_default().extend(pairs(stats.attributes));
            }
            let ops = update.async_op_update.unwrap_or_default();
            for op in ops.new_async_ops {
                view.async_ops.entry(op.id.unwrap().id).or_default().resource =
                    op.resource_id.unwrap().id;
            }
            for (id, stats) in ops.stats_update {
                let op = view.async_ops.entry(id).or_default();
                (op.task, op.has_ended) =
                    (stats.task_id.map(|id| id.id), stats.dropped_at.is_some());
                op.attributes.extend(pairs(stats.attributes));
            }
        }
        view
    }

    /// The resource that the task of this name waits for, and that wait.
    pub fn wait_of(&self, task: &str) -> Option<(&Attributes, &AsyncOp)> {
        let is_its = |op: &&AsyncOp| {
            !op.has_ended
                && op.task.and_then(|id| self.tasks.get(&id)).is_some_and(|name| name == task)
        };
        let op = self.async_ops.values().find(is_its)?;
        Some((self.resources.get(&op.resource)?, op))
    }
}
