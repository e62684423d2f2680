//! Making a simulated device misbehave.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::backend::host::Host;
use crate::device::Engine;
use crate::{Device, Error, Result, Stream};

/// The controls of one device of a [`Backend::Sim`](crate::Backend::Sim) pool, for testing your
/// own code without a GPU. Such a pool's CPU has them too.
///
/// ```
/// use tigerlily_runtime::{Backend, Error, Pool};
///
/// # #[tokio::main] async fn main() -> tigerlily_runtime::Result<()> {
/// let pool = Pool::builder().backend(Backend::Sim { seed: 1 }).gpus([0, 1]).open().await?;
/// let first = &pool.gpus()[0];
/// first.simulator()?.fault();
/// assert!(matches!(first.zeroed::<f32>(8).await, Err(Error::Fault(_))));
/// assert_eq!(pool.stream().device(), &pool.gpus()[1]);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Simulator {
    device: Device,
    host: Arc<Host>,
}

/// Holds back streams until it is dropped. What is already running finishes.
#[must_use = "dropping a gate opens it"]
pub struct Gate {
    host: Arc<Host>,
    streams: std::ops::Range<usize>,
}

impl Device {
    /// The controls of a simulated device.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] if it is a real one.
    pub fn simulator(&self) -> Result<Simulator> {
        match &self.inner.engine {
            Engine::Host(host) if host.is_simulated() => {
                Ok(Simulator { device: self.clone(), host: host.clone() })
            }
            _ => Err(Error::invalid_argument(format!("{self} is not simulated"))),
        }
    }
}

impl Stream {
    /// Holds back this stream of a simulated device, as an endless kernel would.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] if the device is a real one.
    pub fn gate(&self) -> Result<Gate> {
        Ok(self.device.simulator()?.hold(self.index..self.index + 1))
    }
}

impl Simulator {
    /// Holds back all its streams. [`Stream::gate`] holds one.
    pub fn gate(&self) -> Gate {
        self.hold(0..self.device.inner.streams.all())
    }

    fn hold(&self, streams: std::ops::Range<usize>) -> Gate {
        self.host
            .control(|controls| controls.gates[streams.clone()].iter_mut().for_each(|n| *n += 1));
        Gate { host: self.host.clone(), streams }
    }

    /// Makes each kernel take `factor` times as long as its host form, and then `latency` more. A
    /// simulated device runs one operation at a time.
    pub fn slow_down(&self, factor: u32, latency: Duration) {
        self.host.control(|controls| controls.slowness = (factor, latency));
    }

    /// Loses the device before its next operation.
    pub fn fault(&self) {
        self.host.control(|controls| controls.fault = Some("a simulated fault".into()));
    }

    /// Loses the device when it reaches a kernel of this name.
    pub fn trap(&self, kernel: &str) {
        self.host.control(|controls| controls.traps.push(kernel.into()));
    }

    /// Gives the device only this much memory.
    pub fn limit_memory(&self, bytes: u64) {
        self.host.limit_memory(bytes);
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        let streams = self.streams.clone();
        self.host.control(|controls| controls.gates[streams].iter_mut().for_each(|n| *n -= 1));
    }
}

impl fmt::Debug for Simulator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Simulator").field(&self.device).finish()
    }
}

impl fmt::Debug for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gate").field("streams", &self.streams).finish_non_exhaustive()
    }
}
