//! One batch's trip through a device.

use std::sync::Arc;

use bytemuck::Pod;

use super::Batch;
use crate::backend::ALIGN;
use crate::error::catch_panic;
use crate::job::Job;
use crate::{Buffer, Device, Needs, Permit, Pinned, Result};

type Launch<I, O> = dyn Fn(&mut Permit, Batch<I, O>) -> Result<()> + Send + Sync;

/// What all trips of one batcher have in common.
pub(super) struct Route<I, O> {
    pub item_len: usize,
    pub output_len: usize,
    pub max_items: usize,
    pub launch: Box<Launch<I, O>>,
}

impl<I: Pod, O: Pod> Route<I, O> {
    /// Returns staging that starts with the outputs.
    pub async fn trip(
        self: Arc<Self>,
        device: Device,
        items: Arc<Vec<Vec<I>>>,
    ) -> Result<Pinned<O>> {
        let (len, inner) = (items.len(), &device.inner);
        let [item_bytes, output_bytes] =
            [self.item_len * size_of::<I>(), self.output_len * size_of::<O>()];
        // Few distinct sizes keep the pools small and warm.
        let room = 4_usize.pow((4 * len - 1).ilog(4)).min(self.max_items);
        let split = (room * item_bytes).next_multiple_of(ALIGN);
        let memory = device.borrow(split + room * output_bytes).await?;
        let mut inputs = Buffer::<I>::new(memory.part(0..len * item_bytes));
        let outputs = Buffer::<O>::new(memory.part(split..split + len * output_bytes));
        let area = room * item_bytes.max(output_bytes);
        let mut areas = inner.staging.lease(2, area, &inner.timeline).await?;
        let (mut going, coming) = (Pinned::<I>::new(areas.pop())?, Pinned::new(areas.pop())?);
        for (index, item) in items.iter().enumerate() {
            going[index * self.item_len..][..self.item_len].copy_from_slice(item);
        }

        let operations = device.queue_depth().min(4);
        let mut permit = device.stream().reserve(Needs { operations, staging_bytes: 0 }).await?;
        permit.enqueue(Job::zero(&outputs.region))?;
        permit.top_up().await?;
        drop(permit.copy_in(going, &mut inputs)?);
        permit.top_up().await?;
        let batch = Batch { len, items: inputs, outputs: outputs.clone() };
        catch_panic("batch", || (self.launch)(&mut permit, batch))??;
        permit.top_up().await?;
        let copied = permit.copy_out(&outputs, coming)?;
        drop(permit);
        copied.await
    }

    /// Each item's output, in the item's own memory unless a trial still reads that.
    pub fn unpack(
        &self,
        items: Result<Vec<Vec<I>>, Arc<Vec<Vec<I>>>>,
        staged: &[O],
    ) -> impl Iterator<Item = Vec<O>> {
        let items = items.unwrap_or_else(|shared| vec![Vec::new(); shared.len()]);
        items.into_iter().enumerate().map(move |(index, mut item)| {
            item.clear();
            let mut output = bytemuck::try_cast_vec(item).unwrap_or_default();
            output.extend_from_slice(&staged[index * self.output_len..][..self.output_len]);
            output
        })
    }
}
