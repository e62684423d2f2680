//! Compiled kernels on disk.
//!
//! A file is named by the hash of all that went into it, and starts with the hash of the rest of
//! itself. It appears by a rename, so any number of processes can share the folder.

use std::io::{self, Write};
use std::path::PathBuf;
use std::{env, fs};

use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

pub(super) struct Entry {
    folder: PathBuf,
    name: String,
}

impl Entry {
    /// The entry for these inputs, unless there is nowhere to keep a cache.
    pub fn new(inputs: impl IntoIterator<Item: AsRef<[u8]>>) -> Option<Self> {
        let folder = match env::var_os("TIGERLILY_CACHE_DIR").filter(|folder| !folder.is_empty()) {
            Some(folder) => folder.into(),
            None => dirs::cache_dir()?.join("tigerlily"),
        };
        let mut key = Sha256::new();
        for input in inputs {
            key.update((input.as_ref().len() as u64).to_le_bytes());
            key.update(input);
        }
        Some(Self { folder, name: format!("{:x}.kernel", key.finalize()) })
    }

    /// The cubin, if it is there and intact.
    pub fn read(&self) -> Option<Vec<u8>> {
        let file = fs::read(self.folder.join(&self.name)).ok()?;
        let (checksum, cubin) = file.split_at_checked(Sha256::output_size())?;
        (Sha256::digest(cubin)[..] == *checksum).then(|| cubin.to_vec())
    }

    pub fn write(&self, cubin: &[u8]) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        let mut file = NamedTempFile::new_in(&self.folder)?;
        file.write_all(&Sha256::digest(cubin))?;
        file.write_all(cubin)?;
        file.persist(self.folder.join(&self.name))?;
        Ok(())
    }
}
