//! Names of subgrids.

/// The finest level that a tree may have. The root is level 0.
pub const MAX_LEVEL: u8 = 20;

/// A subgrid's level, and its position among the subgrids of that level.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    level: u8,
    position: [u32; 3],
}

impl Key {
    /// The subgrid that covers the whole domain.
    pub const ROOT: Self = Self { level: 0, position: [0; 3] };

    /// How many times the root was halved to give this subgrid.
    pub fn level(self) -> u8 {
        self.level
    }

    /// The distance from the domain's low corner, in subgrids of this level.
    pub fn position(self) -> [u32; 3] {
        self.position
    }

    /// The subgrid one level up that contains this one.
    pub fn parent(self) -> Option<Self> {
        let level = self.level.checked_sub(1)?;
        Some(Self { level, position: self.position.map(|p| p / 2) })
    }

    /// The child in `octant`, whose bits 0, 1 and 2 choose the upper half in x, y and z.
    pub fn child(self, octant: usize) -> Self {
        let upper = |axis: usize| (octant >> axis & 1) as u32;
        Self {
            level: self.level.saturating_add(1),
            position: [0, 1, 2].map(|axis| self.position[axis] << 1 | upper(axis)),
        }
    }

    /// All eight children, in Morton order.
    pub fn children(self) -> [Self; 8] {
        std::array::from_fn(|octant| self.child(octant))
    }

    /// Which child of its parent this is.
    pub fn octant(self) -> usize {
        let [x, y, z] = self.position.map(|p| p as usize & 1);
        x | y << 1 | z << 2
    }

    /// The subgrid of this level that is `step` subgrids away, unless it is outside the domain.
    pub fn neighbour(self, step: [i32; 3]) -> Option<Self> {
        let moved = |axis: usize| {
            let position = self.position[axis].checked_add_signed(step[axis])?;
            (position.unbounded_shr(self.level.into()) == 0).then_some(position)
        };
        Some(Self { level: self.level, position: [moved(0)?, moved(1)?, moved(2)?] })
    }
}
