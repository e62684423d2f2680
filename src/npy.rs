//! Reads a density from NumPy's `.npy` format, and writes a field to it.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek, Write};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use ndarray_npy::npy::header::{Header, Layout, ReadHeaderError};
use ndarray_npy::{ReadableElement, WritableElement};
use rayon::prelude::*;

const ZIP_SIGNATURE: &[u8] = b"PK\x03\x04";
const NPY_SIGNATURE: &[u8] = b"\x93NUMPY";

/// A 3-D array of floats whose header has been checked, and whose data is still on disk.
pub struct ArrayFile {
    reader: BufReader<File>,
    header: Header,
    shape: [usize; 3],
    single_precision: bool,
}

impl ArrayFile {
    pub fn open(path: &Path) -> Result<Self> {
        let metadata = path.metadata()?;
        ensure!(metadata.is_file(), "it is not a regular file");
        let mut reader = BufReader::new(File::open(path)?);
        let header = read_header(&mut reader)?;

        let single_precision = match header.type_descriptor.as_string().map(String::as_str) {
            Some("<f4" | ">f4") => true,
            Some("<f8" | ">f8") => false,
            _ => bail!(
                "its dtype is {}, but it must be float32 or float64: convert it with .astype(float)",
                header.type_descriptor
            ),
        };
        let Ok(shape) = <[usize; 3]>::try_from(header.shape.as_slice()) else {
            bail!("it must have 3 dimensions, but its shape is {:?}", header.shape);
        };
        ensure!(!shape.contains(&0), "it has no cells: its shape is {shape:?}");

        let value_bytes: u64 = if single_precision { 4 } else { 8 };
        let expected = shape
            .iter()
            .try_fold(value_bytes, |bytes, &side| bytes.checked_mul(side as u64))
            .with_context(|| format!("its shape {shape:?} is too large for any memory"))?;
        let found = metadata.len().saturating_sub(reader.stream_position()?);
        ensure!(
            found == expected,
            "it is {}: its shape {shape:?} takes {expected} bytes of data, but it has {found}",
            if found < expected { "truncated" } else { "too long" }
        );
        Ok(Self { reader, header, shape, single_precision })
    }

    pub fn shape(&self) -> [usize; 3] {
        self.shape
    }

    /// The values in C order, whatever the file's order.
    pub fn read(mut self) -> Result<Vec<f64>> {
        let (shape, single_precision) = (self.shape, self.single_precision);
        Ok(match (single_precision, self.header.layout) {
            (false, Layout::Standard) => self.read_as()?,
            (true, Layout::Standard) => {
                self.read_as::<f32>()?.par_iter().map(|&x| x.into()).collect()
            }
            (false, Layout::Fortran) => from_fortran_order(&self.read_as::<f64>()?, shape),
            (true, Layout::Fortran) => from_fortran_order(&self.read_as::<f32>()?, shape),
        })
    }

    fn read_as<T: ReadableElement>(&mut self) -> Result<Vec<T>> {
        let count = self.shape.iter().product();
        Ok(T::read_to_end_exact_vec(&mut self.reader, &self.header.type_descriptor, count)?)
    }
}

fn read_header(reader: &mut impl BufRead) -> Result<Header> {
    let start = reader.fill_buf()?;
    ensure!(
        !start.starts_with(ZIP_SIGNATURE),
        "it is an .npz archive: save the one array with numpy.save"
    );
    ensure!(start.starts_with(NPY_SIGNATURE), "it is not an .npy file, as numpy.save writes");
    Header::from_reader(reader).map_err(|error| match error {
        ReadHeaderError::Io(error) => anyhow!("its header is truncated or unreadable: {error}"),
        ReadHeaderError::Parse(_) => anyhow!("its header is malformed"),
    })
}

fn from_fortran_order<T: Copy + Into<f64> + Sync>(
    source: &[T],
    [nx, ny, nz]: [usize; 3],
) -> Vec<f64> {
    /// Planes of x filled together, so that each cache line of the source is fetched once.
    const PLANES: usize = 8;
    let mut target = vec![0.0; source.len()];
    let slabs = target.par_chunks_mut(PLANES * ny * nz).enumerate();
    slabs.for_each(|(index, slab)| {
        let planes = slab.len() / (ny * nz);
        for y in 0..ny {
            for z in 0..nz {
                let run = &source[index * PLANES + nx * (y + ny * z)..][..planes];
                for (x, &value) in run.iter().enumerate() {
                    slab[(x * ny + y) * nz + z] = value.into();
                }
            }
        }
    });
    target
}

/// Writes arrays of one `shape`, each in C order, as one array with a leading axis that counts them.
pub fn write_stacked(path: &Path, arrays: &[&[f64]], [nx, ny, nz]: [usize; 3]) -> Result<()> {
    let mut file = File::create(path)?;
    let header = Header {
        type_descriptor: f64::type_descriptor(),
        layout: Layout::Standard,
        shape: vec![arrays.len(), nx, ny, nz],
    };
    file.write_all(&header.to_bytes()?)?;
    for array in arrays {
        file.write_all(bytemuck::cast_slice(array))?;
    }
    Ok(())
}
