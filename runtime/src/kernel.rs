//! Declaring and loading kernels, and binding them to arguments.

use std::fmt;
use std::panic::Location;
use std::sync::{Arc, Weak};

use crate::backend::{cuda, host};
use crate::device::{Engine, Inner};
use crate::job::{Job, Op};
use crate::param::{Args, parameter_sizes};
use crate::{Device, Error, Param, Result, Source, background};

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
    #[inline]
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
}

impl<P: Param> KernelDef<P> {
    /// Starts a declaration. `name` appears in errors, and names the kernel in its [`Source`].
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into().into(), host: None, cuda: None }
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
    /// [`Out`](crate::Out)s, whatever the buffers hold. Compiled code must be intact.
    #[must_use]
    pub unsafe fn cuda(
        mut self,
        source: Source,
        shape: impl Fn(&P::Arg<'_>) -> Result<Shape> + Send + Sync + 'static,
    ) -> Self {
        self.cuda = Some((source, Arc::new(shape)));
        self
    }

    /// Loads it on `needed`, and on `spare` if it has that form.
    pub(crate) async fn load(self, needed: &[Device], spare: Option<&Device>) -> Result<Kernel<P>> {
        let mut forms = Vec::new();
        // One at a time, so that the first GPU fills the cache for the others.
        for device in needed {
            let form = match device.health() {
                Ok(()) => Ok(self.form(device).await?),
                Err(fault) => Err(fault),
            };
            forms.push((Arc::downgrade(&device.inner), form));
        }
        if let Some(device) = spare {
            forms.push((Arc::downgrade(&device.inner), self.form(device).await));
        }
        if forms.iter().all(|(_, form)| form.is_err()) {
            needed[0].health()?;
        }
        Ok(Kernel { name: self.name, forms: forms.into() })
    }

    async fn form(&self, device: &Device) -> Result<Form<P>> {
        let missing = |form| Error::MissingForm { kernel: self.name.to_string(), form };
        let Engine::Cuda(cuda) = &device.inner.engine else {
            return self.host.clone().map(Form::Host).ok_or_else(|| missing("host"));
        };
        let (source, shape) = self.cuda.clone().ok_or_else(|| missing("CUDA"))?;
        let (gpu, name) = (cuda.gpu.clone(), self.name.clone());
        let function = background::run(move || cuda::Function::load(gpu, name, &source)).await?;
        if let Some(sizes) = parameter_sizes::<P>(&[]) {
            function.check(&sizes)?;
        }
        Ok(Form::Cuda(Arc::new(function), shape))
    }
}

impl<P: Param> Clone for KernelDef<P> {
    fn clone(&self) -> Self {
        Self { name: self.name.clone(), host: self.host.clone(), cuda: self.cuda.clone() }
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

/// A device, and the form that runs there or why none does.
type OnDevice<P> = (Weak<Inner>, Result<Form<P>>);

/// A kernel that is ready to launch on the [pool](crate::Pool::load) or the [device](Device::load)
/// that loaded it.
///
/// A launch with arguments of the wrong type does not compile:
///
/// ```compile_fail,E0308
/// # use tigerlily_runtime::*;
/// fn launch(permit: &mut Permit, kernel: &Kernel<In<f64>>, buffer: &Buffer<f32>) {
///     permit.launch(kernel, buffer);
/// }
/// ```
///
/// Nor does one that would write through a shared reference:
///
/// ```compile_fail,E0308
/// # use tigerlily_runtime::*;
/// fn launch(permit: &mut Permit, kernel: &Kernel<Out<f32>>, buffer: &Buffer<f32>) {
///     permit.launch(kernel, buffer);
/// }
/// ```
///
/// Nor one that passes a handle as both input and output:
///
/// ```compile_fail,E0502
/// # use tigerlily_runtime::*;
/// fn launch(permit: &mut Permit, kernel: &Kernel<(In<f32>, Out<f32>)>, mut buffer: Buffer<f32>) {
///     permit.launch(kernel, (&buffer, &mut buffer));
/// }
/// ```
pub struct Kernel<P: Param> {
    name: Arc<str>,
    forms: Arc<[OnDevice<P>]>,
}

impl<P: Param> Kernel<P> {
    /// The name that it was declared with.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Checks a launch on `device`, all but where its buffers live. `args` is `arg`, flattened.
    #[inline]
    #[track_caller]
    pub(crate) fn bind(&self, device: &Device, arg: &P::Arg<'_>, args: Args) -> Result<Arc<Job>> {
        let name = &self.name;
        let is_ours = |(other, _): &&OnDevice<P>| other.as_ptr() == Arc::as_ptr(&device.inner);
        let Some((_, form)) = self.forms.iter().find(is_ours) else {
            return Err(Error::invalid_argument(format!(
                "kernel `{name}` is not loaded on {device}"
            )));
        };
        args.check_aliasing(name)?;
        let location = Location::caller();
        let op = match form.as_ref().map_err(Error::clone)? {
            Form::Host(function) => Op::Call { function: function.clone(), location },
            Form::Cuda(function, shape) => {
                if let Some(sizes) = args.varying_sizes::<P>() {
                    function.check(&sizes)?;
                }
                Op::Launch { function: function.clone(), shape: shape(arg)?, location }
            }
        };
        Ok(Job::new(op, args))
    }
}

impl<P: Param> Clone for Kernel<P> {
    fn clone(&self) -> Self {
        Self { name: self.name.clone(), forms: self.forms.clone() }
    }
}

impl<P: Param> fmt::Debug for Kernel<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kernel").field("name", &self.name).finish_non_exhaustive()
    }
}
