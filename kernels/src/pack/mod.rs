//! Named variables in one [`Field`], and packs of any of them.

mod boundary;
mod cuda;
mod host;
mod kernel;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use tigerlily_runtime::{Buffer, Device, Error, Result};

pub use self::boundary::Boundary;
pub use self::kernel::{Around, CompiledPack, PackKernel, PackLaunch};
use crate::{Codegen, Field, Real};

/// The cache starts afresh rather than hold more.
const MOST_CACHED: usize = 256;

/// A quantity that each cell has. It takes one of a [`Field`]'s variables for each component.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variable {
    /// What packs select it by.
    pub name: String,
    /// Empty for a scalar. Components are in row-major order.
    pub shape: Vec<usize>,
    /// Bits whose meaning is yours, for [`Variables::pack_flagged`].
    pub flags: u64,
}

impl Variable {
    /// One number.
    pub fn scalar(name: impl Into<String>, flags: u64) -> Self {
        Self::tensor(name, &[], flags)
    }

    /// `len` numbers.
    pub fn vector(name: impl Into<String>, len: usize, flags: u64) -> Self {
        Self::tensor(name, &[len], flags)
    }

    /// Any shape.
    pub fn tensor(name: impl Into<String>, shape: &[usize], flags: u64) -> Self {
        Self { name: name.into(), shape: shape.into(), flags }
    }

    /// How many numbers it has.
    pub fn components(&self) -> usize {
        self.shape.iter().fold(1, |all, &len| all.saturating_mul(len))
    }
}

/// [`Variable`]s on a list of subgrids, in one [`Field`], in the order of their registration.
pub struct Variables {
    device: Device,
    /// Each with its components' places in the field.
    registered: Vec<(Variable, Range<usize>)>,
    field: Arc<Field>,
    packs: Mutex<HashMap<Arc<[u32]>, Pack>>,
}

/// Some components of a [`Variables`], adjacent or not, on all its subgrids. A [`PackKernel`]
/// covers them in one launch.
///
/// Once the storage has been replaced, every use of an earlier pack, of a launch or a graph made
/// from one, or of the earlier field, is an error.
#[derive(Clone)]
pub struct Pack {
    field: Arc<Field>,
    /// Different variables of the field, on the host and on the device.
    components: Arc<[u32]>,
    table: Buffer<u32>,
}

impl Pack {
    /// Its components' places in the [field](Variables::field).
    pub fn components(&self) -> &[u32] {
        &self.components
    }
}

fn lay_out(variables: impl IntoIterator<Item = Variable>) -> Result<Vec<(Variable, Range<usize>)>> {
    let mut registered: Vec<(Variable, Range<usize>)> = Vec::new();
    for variable in variables {
        let start = registered.last().map_or(0, |(_, place)| place.end);
        let place = start..start.saturating_add(variable.components());
        let problem = match registered.iter().any(|(other, _)| other.name == variable.name) {
            true => "is registered twice",
            false if place.is_empty() => "has no components",
            false if place.end > Field::MAX_VARIABLES => "takes the components past 4,096",
            false => {
                registered.push((variable, place));
                continue;
            }
        };
        return Err(Error::invalid_argument(format!("the variable {:?} {problem}", variable.name)));
    }
    Ok(registered)
}

impl Variables {
    /// Storage for one or more variables, all zero.
    ///
    /// # Cancel safety
    /// Dropping the future frees the memory.
    pub async fn new(
        device: &Device,
        subgrids: usize,
        variables: impl IntoIterator<Item = Variable>,
    ) -> Result<Self> {
        let registered = lay_out(variables)?;
        let components = registered.last().map_or(0, |(_, place)| place.end);
        let field = Arc::new(Field::zeroed(device, subgrids, components).await?);
        Ok(Self { device: device.clone(), registered, field, packs: Mutex::default() })
    }

    /// The storage, for copies and for any [`CellKernel`](crate::CellKernel).
    pub fn field(&self) -> Field {
        Field::clone(&self.field)
    }

    /// Every variable, with its components' places in the field.
    pub fn iter(&self) -> impl Iterator<Item = (&Variable, Range<usize>)> {
        self.registered.iter().map(|(variable, place)| (variable, place.clone()))
    }

    /// The places of a variable's components in the field.
    pub fn place(&self, name: &str) -> Result<Range<usize>> {
        let found = self.iter().find(|(variable, _)| variable.name == name);
        let unknown = || Error::invalid_argument(format!("no variable is named {name:?}"));
        found.map(|(_, place)| place).ok_or_else(unknown)
    }

    /// The components of the variables of these names, in this order. Asking again is only a look-up.
    ///
    /// # Cancel safety
    /// Dropping the future changes nothing.
    pub async fn pack(&self, names: &[&str]) -> Result<Pack> {
        let mut places = Vec::new();
        for (index, name) in names.iter().enumerate() {
            places.push(self.place(name)?);
            if names[..index].contains(name) {
                return Err(Error::invalid_argument(format!("a pack lists {name:?} twice")));
            }
        }
        self.pack_places(places).await
    }

    /// As [`Variables::pack`], for those that have all of `flags`, in the order of registration.
    pub async fn pack_flagged(&self, flags: u64) -> Result<Pack> {
        let flagged = self.iter().filter(|(variable, _)| variable.flags & flags == flags);
        let places = flagged.map(|(_, place)| place).collect();
        self.pack_places(places).await
    }

    async fn pack_places(&self, places: Vec<Range<usize>>) -> Result<Pack> {
        let components: Arc<[u32]> =
            places.into_iter().flatten().map(|place| place as u32).collect();
        if let Some(pack) = self.packs.lock().get(&components) {
            return Ok(pack.clone());
        }
        let table = self.device.stream().upload(&components).await?;
        let (pack, mut packs) =
            (Pack { field: self.field.clone(), components, table }, self.packs.lock());
        if packs.len() == MOST_CACHED {
            packs.clear();
        }
        Ok(packs.entry(pack.components.clone()).or_insert(pack).clone())
    }

    /// Adds variables, all zero, and keeps the values of the rest. It replaces the storage, so
    /// what other tasks write to that meanwhile is lost.
    ///
    /// # Cancel safety
    /// Dropping the future changes nothing, as does a failure.
    pub async fn register(&mut self, more: impl IntoIterator<Item = Variable>) -> Result<()> {
        let all: Vec<_> = self.iter().map(|(variable, _)| variable.clone()).chain(more).collect();
        let new = Self::new(&self.device, self.field.subgrids(), all).await?;
        let kept = || self.iter().map(|(_, place)| place).collect();
        let (from, mut to) = (self.pack_places(kept()).await?, new.pack_places(kept()).await?);
        let keep = CompiledPack::<Keep, 1, 0>::load(&self.device, Codegen::default()).await?;
        keep.on(&mut to, [&from], [], None)?.run(&self.device.stream()).await?;
        self.replace(new);
        Ok(())
    }

    /// Drops subgrids from the end, or adds some that are zero. It replaces the storage, so
    /// what other tasks write to that meanwhile is lost.
    ///
    /// # Cancel safety
    /// Dropping the future changes nothing, as does a failure.
    pub async fn resize(&mut self, subgrids: usize) -> Result<()> {
        let all: Vec<_> = self.iter().map(|(variable, _)| variable.clone()).collect();
        let new = Self::new(&self.device, subgrids, all).await?;
        let kept = |field: &Field| field.slice(0..subgrids.min(self.field.subgrids()));
        self.device
            .stream()
            .copy(&kept(&self.field)?.buffer(), &mut kept(&new.field)?.buffer())
            .await?;
        self.replace(new);
        Ok(())
    }

    fn replace(&mut self, new: Self) {
        let old = std::mem::replace(self, new);
        old.field.buffer().revoke("a pack or a field is stale: its variables have new storage");
    }
}

struct Keep;

impl PackKernel<1, 0> for Keep {
    const NAME: &str = "keep_variables";

    #[inline(always)]
    fn cell<R: Real>(_: R, [old]: [impl Around<R>; 1], []: [R; 0]) -> R {
        old.here()
    }
}
