//! What the program writes. Everything is made in a hidden folder beside its destination and moved
//! there once complete, so a failure leaves neither partial results nor damaged old ones.

mod canvas;
mod file;
mod folder;
pub mod picture;
pub mod plotfile;
mod summary;

use std::io;
use std::path::Path;

use tempfile::TempDir;

pub use file::OutputFile;
pub use folder::RunFolder;
pub use summary::{Summary, Timing, Work};

/// A folder in `parent` that is removed, with its contents, when dropped.
fn staging_folder(parent: &Path) -> io::Result<TempDir> {
    let staging = tempfile::Builder::new().prefix(".tigerlily-").tempdir_in(parent);
    // The full error names the temporary path, which would only puzzle the user.
    staging.map_err(|error| error.kind().into())
}
