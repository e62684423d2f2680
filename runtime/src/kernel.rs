//! Declaring and loading kernels, and binding them to arguments.

use std::fmt;
use std::sync::Arc;

use crate::backend::{Op, cuda, host};
use crate::param::Args;
use crate::{Device, Error, Param, Result};

/// The code of a kernel's CUDA form.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Source {
    /// CUDA C++, compiled by NVRTC and cached on disk. Declare the entry point `extern "C"`.
    Cuda(String),
    /// PTX, compiled by the driver.
    Ptx(String),
}

/// The threads of one CUDA launch. An empty grid launches nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// Blocks in each dimension.
    pub grid: [u32; 3],
    /// Threads per block in each dimension.
    pub block: [u32; 3],
    /// Dynamic shared memory per block.
    pub shared_bytes: u32,
}

impl Shape {
    /// The fewest blocks of `block` threads that hold `threads` threads, in one dimension.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] if no grid can.
    pub fn linear(threads: usize, block: u32) -> Result<Self> {
        let blocks = (block > 0).then(|| threads.div_ceil(block as usize));
        match blocks.and_then(|blocks| i32::try_from(blocks).ok()) {
            Some(blocks) => {
                Ok(Self { grid: [blocks as u32, 1, 1], block: [block, 1, 1], shared_bytes: 0 })
            }
            None => Err(Error::invalid_argument(format!(
                "{threads} threads do not fit in a grid with blocks of {block}"
            ))),
        }
    }
}

type ShapeFn<P> = Arc<dyn Fn(&<P as Param>::Arg<'_>) -> Result<Shape> + Send + Sync>;

/// A kernel with the parameters `P` and a host form, a CUDA form or both, for [`Device::load`].
pub struct KernelDef<P: Param> {
    name: Arc<str>,
    host: Option<Arc<host::Function>>,
    cuda: Option<(Source, ShapeFn<P>)>,
    options: Vec<String>,
}

impl<P: Param> KernelDef<P> {
    /// Starts a declaration. `name` appears in errors, and is the CUDA form's entry point.
    pub fn new(name: impl Into<String>) -> Self {
        let options = cuda::DEFAULT_OPTIONS.map(String::from).into();
        Self { name: name.into().into(), host: None, cuda: None, options }
    }

    /// Gives the kernel a host form. It runs in the device's rayon pool, so it may use `par_iter`.
    ///
    /// A panic fails the launch, the later tickets of its chain, and every operation that reads
    /// its outputs before a copy has overwritten them.
    #[must_use]
    pub fn host(mut self, body: impl Fn(P::Host<'_>) + Send + Sync + 'static) -> Self {
        self.host = Some(Arc::new(host::Function::new::<P>(self.name.clone(), body)));
        self
    }

    /// Gives the kernel a CUDA form. `shape` checks each launch's arguments and chooses its threads.
    ///
    /// # Safety
    ///
    /// The entry point's parameters must have the types of `P`; only their number and sizes are
    /// checked. Whenever `shape` returns `Ok`, the kernel, launched with that shape on those
    /// arguments, must touch no global memory outside them and write only to the
    /// [`Out`](crate::Out)s, whatever the buffers hold.
    #[must_use]
    pub unsafe fn cuda(
        mut self,
        source: Source,
        shape: impl Fn(&P::Arg<'_>) -> Result<Shape> + Send + Sync + 'static,
    ) -> Self {
        self.cuda = Some((source, Arc::new(shape)));
        self
    }

    /// Replaces NVRTC's options, which are `--fmad=false -std=c++17` by default. The architecture
    /// is always the device's.
    ///
    /// # Safety
    ///
    /// What [`KernelDef::cuda`] requires must hold for the code that these options produce.
    #[must_use]
    pub unsafe fn nvrtc_options(mut self, options: impl IntoIterator<Item: Into<String>>) -> Self {
        self.options = options.into_iter().map(Into::into).collect();
        self
    }

    pub(crate) async fn load(self, device: &Device) -> Result<Kernel<P>> {
        let Self { name, host, cuda, options } = self;
        let missing = |form| Error::MissingForm { kernel: name.to_string(), form };
        let form = match device.inner.gpu.clone() {
            None => Form::Host(host.ok_or_else(|| missing("host"))?),
            Some(gpu) => {
                let (source, shape) = cuda.ok_or_else(|| missing("CUDA"))?;
                let name = name.clone();
                let load = move || cuda::Function::load(gpu, name, &source, &options);
                let function = blocking::unblock(load).await?;
                let mut sizes = Vec::new();
                if P::sizes(&mut sizes).is_some() {
                    function.check(|| sizes.iter().copied())?;
                }
                Form::Cuda(Arc::new(function), shape)
            }
        };
        Ok(Kernel { name, device: device.inner.id, form: Arc::new(form) })
    }
}

impl<P: Param> Clone for KernelDef<P> {
    fn clone(&self) -> Self {
        let Self { name, host, cuda, options } = self;
        Self {
            name: name.clone(),
            host: host.clone(),
            cuda: cuda.clone(),
            options: options.clone(),
        }
    }
}

impl<P: Param> fmt::Debug for KernelDef<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KernelDef").field("name", &self.name).finish_non_exhaustive()
    }
}

enum Form<P: Param> {
    Host(Arc<host::Function>),
    Cuda(Arc<cuda::Function>, ShapeFn<P>),
}

/// A kernel that is ready to launch on the device that [loaded](Device::load) it.
///
/// A launch with arguments of the wrong type does not compile:
///
/// ```compile_fail,E0308
/// # use tigerlily_runtime::*;
/// fn launch(permit: &mut Permit, kernel: &Kernel<In<f64>>, buffer: &Buffer<f32>) {
///     permit.launch(kernel, buffer);
/// }
/// ```
pub struct Kernel<P: Param> {
    name: Arc<str>,
    device: u64,
    form: Arc<Form<P>>,
}

impl<P: Param> Kernel<P> {
    /// The name that it was declared with.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Checks a launch on `device`, all but where its buffers live.
    pub(crate) fn bind(&self, device: &Device, arg: &P::Arg<'_>) -> Result<Op> {
        let name = &self.name;
        if self.device != device.inner.id {
            return Err(Error::invalid_argument(format!(
                "kernel `{name}` belongs to another device"
            )));
        }
        let args = Args::new::<P>(arg);
        if let Some((first, second)) = args.aliased() {
            return Err(Error::invalid_argument(format!(
                "buffers {first} and {second} of kernel `{name}` overlap, and it writes to one"
            )));
        }
        Ok(match &*self.form {
            Form::Host(function) => Op::Call { function: function.clone(), args },
            Form::Cuda(function, shape) => {
                function.check(|| args.parameters().map(<[u8]>::len))?;
                Op::Launch { function: function.clone(), shape: shape(arg)?, args }
            }
        })
    }
}

impl<P: Param> Clone for Kernel<P> {
    fn clone(&self) -> Self {
        Self { name: self.name.clone(), device: self.device, form: self.form.clone() }
    }
}

impl<P: Param> fmt::Debug for Kernel<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kernel").field("name", &self.name).finish_non_exhaustive()
    }
}
