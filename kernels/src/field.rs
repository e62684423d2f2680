//! Field storage.

use std::ops::Range;

use tigerlily_runtime::{Buffer, Device, Error, Result};

use crate::CELLS;

/// Numbers from one variable of a subgrid to the next. Without a cache line of padding, all the
/// variables of a block would compete for one set of the CPU's cache.
pub(crate) const PITCH: usize = CELLS + 8;

/// The most subgrids in a field, so that any block has a 32-bit index.
pub(crate) const MAX_SUBGRIDS: usize = 1 << 25;

/// Variables on a list of subgrids, on one device, stored by subgrid, then variable, then cell.
///
/// A clone or a slice is another handle on the same memory. The runtime orders their uses. Fields
/// are equal if they are the same memory.
#[derive(Clone, PartialEq, Eq)]
pub struct Field {
    pub(crate) buffer: Buffer<f64>,
    variables: usize,
}

impl Field {
    pub(crate) const MAX_VARIABLES: usize = 4096;

    /// A field of zeros.
    ///
    /// # Cancel safety
    /// Dropping the future frees the memory.
    pub async fn zeroed(device: &Device, subgrids: usize, variables: usize) -> Result<Self> {
        let len = checked_len(subgrids, variables)?;
        Ok(Self { buffer: device.zeroed(len).await?, variables })
    }

    /// Copies `values`, which hold [`CELLS`] numbers for each variable of each subgrid.
    ///
    /// # Cancel safety
    /// Dropping the future frees the memory once the copies in flight have ended.
    pub async fn upload(device: &Device, variables: usize, values: &[f64]) -> Result<Self> {
        let subgrids = (values.len() / CELLS).checked_div(variables).unwrap_or(0);
        let mut field = Self::zeroed(device, subgrids, variables).await?;
        field.write(device, values).await?;
        Ok(field)
    }

    /// Sees `buffer` as a field. It must hold whole subgrids, laid out as [`Field::rows`] says.
    pub fn from_buffer(buffer: Buffer<f64>, variables: usize) -> Result<Self> {
        let subgrids = (buffer.len() / PITCH).checked_div(variables).unwrap_or(0);
        if checked_len(subgrids, variables)? != buffer.len() {
            let problem =
                format!("{} numbers are not whole subgrids of {variables} variables", buffer.len());
            return Err(Error::invalid_argument(problem));
        }
        Ok(Self { buffer, variables })
    }

    /// Overwrites the field with `values`, in the order that [`Field::upload`] takes.
    ///
    /// # Cancel safety
    /// Dropping the future may leave the field partly written.
    pub async fn write(&mut self, device: &Device, values: &[f64]) -> Result<()> {
        if values.len() != self.buffer.len() / PITCH * CELLS {
            return Err(Error::invalid_argument(format!(
                "{} numbers do not fill {} subgrids of {} variables",
                values.len(),
                self.subgrids(),
                self.variables
            )));
        }
        let (stream, mut padded) = (device.stream(), Vec::new());
        for (piece, rows) in values.as_chunks().0.chunks(PIECE_ROWS).enumerate() {
            padded.resize(rows.len() * PITCH, 0.0);
            Self::rows_mut(&mut padded).zip(rows).for_each(|(padded, row)| *padded = *row);
            let start = piece * PIECE_ROWS * PITCH;
            stream.write(&padded, &mut self.buffer.slice(start..start + padded.len())?).await?;
        }
        Ok(())
    }

    /// Copies the field to the host, in the order that [`Field::upload`] takes.
    ///
    /// # Cancel safety
    /// Dropping the future changes nothing.
    pub async fn download(&self, device: &Device) -> Result<Vec<f64>> {
        let (stream, len) = (device.stream(), self.buffer.len());
        let mut values = Vec::with_capacity(len / PITCH * CELLS);
        for start in (0..len).step_by(PIECE_ROWS * PITCH) {
            let piece = self.buffer.slice(start..len.min(start + PIECE_ROWS * PITCH))?;
            Self::rows(&stream.download(&piece).await?).for_each(|row| values.extend(row));
        }
        Ok(values)
    }

    /// How many subgrids it covers.
    pub fn subgrids(&self) -> usize {
        self.buffer.len() / self.stride()
    }

    /// How many variables each cell has.
    pub fn variables(&self) -> usize {
        self.variables
    }

    /// A handle on some of the subgrids.
    pub fn slice(&self, subgrids: Range<usize>) -> Result<Self> {
        let [start, end] = [subgrids.start, subgrids.end].map(|s| s.saturating_mul(self.stride()));
        Ok(Self { buffer: self.buffer.slice(start..end)?, variables: self.variables })
    }

    /// The memory, for staging copies. [`Field::rows`] finds the cells in such a copy.
    pub fn buffer(&self) -> Buffer<f64> {
        self.buffer.clone()
    }

    /// The bytes that one variable of one subgrid takes in memory, with its padding.
    pub const ROW_BYTES: usize = PITCH * size_of::<f64>();

    /// The cells of each variable of each subgrid, in a copy of a field's memory.
    pub fn rows(memory: &[f64]) -> impl Iterator<Item = &[f64; CELLS]> {
        memory.chunks_exact(PITCH).filter_map(|row| row.first_chunk())
    }

    /// As [`Field::rows`], for writing.
    pub fn rows_mut(memory: &mut [f64]) -> impl Iterator<Item = &mut [f64; CELLS]> {
        memory.chunks_exact_mut(PITCH).filter_map(|row| row.first_chunk_mut())
    }

    /// Numbers from one subgrid to the next.
    pub(crate) fn stride(&self) -> usize {
        self.variables * PITCH
    }
}

/// Rows copied between two awaits, few enough not to hold up the worker's other tasks.
const PIECE_ROWS: usize = 256;

fn checked_len(subgrids: usize, variables: usize) -> Result<usize> {
    const MAX_VARIABLES: usize = Field::MAX_VARIABLES;
    if subgrids > MAX_SUBGRIDS || !(1..=MAX_VARIABLES).contains(&variables) {
        return Err(Error::invalid_argument(format!(
            "a field has at most {MAX_SUBGRIDS} subgrids and 1 to {MAX_VARIABLES} variables, \
             not {subgrids} and {variables}"
        )));
    }
    Ok(subgrids * variables * PITCH)
}
