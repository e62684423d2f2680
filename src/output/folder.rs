//! The folder of a run's results.
//!
//! `summary.json` lists the files that its run wrote. Those, and no others, may be replaced.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use walkdir::WalkDir;

use super::staging_folder;
use super::summary::{self, Summary};
use crate::options::OutputOptions;

const DEFAULT_PARENT: &str = "runs";

/// A place for results that could be written when it was checked. Nothing is there until `write`.
pub struct RunFolder {
    path: PathBuf,
    /// If set, results go to a new subfolder of `path`, with this name and a number.
    subfolder: Option<String>,
    overwrite: bool,
}

impl RunFolder {
    /// Finds out now, rather than after the solve, whether the `planned` files can be written.
    pub fn check(options: &OutputOptions, run_name: &str, planned: &[PathBuf]) -> Result<Self> {
        let folder = Self {
            path: options.datadir.clone().unwrap_or(DEFAULT_PARENT.into()),
            subfolder: options.datadir.is_none().then(|| run_name.into()),
            overwrite: options.overwrite,
        };
        folder.probe(planned).with_context(|| folder.failure())?;
        Ok(folder)
    }

    /// Checks that a `trace` is clear of the `planned` files. If it is to go beside them, this makes
    /// their folder, which is otherwise made last.
    pub fn make_room_for(&self, trace: &Path, planned: &[PathBuf]) -> Result<()> {
        let (folder, absolute) = (std::path::absolute(&self.path)?, std::path::absolute(trace)?);
        let ours = planned.iter().map(PathBuf::as_path).chain([Path::new(summary::FILE)]);
        let mut tops = ours.filter_map(|file| file.components().next());
        ensure!(
            !folder.starts_with(&absolute)
                && !tops.any(|top| absolute.starts_with(folder.join(top))),
            "cannot write a trace to {}: the results go there",
            trace.display()
        );
        if absolute.parent() == Some(&folder) {
            fs::create_dir_all(folder).with_context(|| self.failure())?;
        }
        Ok(())
    }

    /// Has `write` fill an empty folder, adds the summary, and moves it all into place. On failure,
    /// everything is as it was. Returns where the results are.
    pub fn write(
        self,
        summary: Summary,
        write: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<PathBuf> {
        self.stage_and_publish(summary, write).with_context(|| self.failure())
    }

    fn failure(&self) -> String {
        format!("cannot write results to {}", self.path.display())
    }

    fn probe(&self, planned: &[PathBuf]) -> Result<()> {
        let absolute = std::path::absolute(&self.path)?;
        let nearest = absolute.ancestors().find(|path| exists(path)).unwrap_or(&absolute);
        ensure!(nearest.is_dir(), "{} is not a folder", nearest.display());
        staging_folder(nearest)?;
        if self.subfolder.is_none() {
            self.files_to_replace(&self.path, planned)?;
        }
        Ok(())
    }

    /// The earlier run's files in `folder`, provided that they may go and nothing else is in the way.
    fn files_to_replace(&self, folder: &Path, new: &[PathBuf]) -> Result<Vec<PathBuf>> {
        let mut old = summary::files_of_run_in(folder);
        ensure!(
            old.is_empty() || self.overwrite,
            "it holds an earlier run's results; choose another datadir, or set overwrite=on"
        );
        old.retain(|file| folder.join(file).is_file());
        for file in new.iter().chain([&summary::FILE.into()]) {
            ensure!(
                !exists(&folder.join(file)) || old.contains(file),
                "{} is in the way, and no run there lists it as its own; move it, or choose another \
                 datadir",
                file.display()
            );
        }
        Ok(old)
    }

    fn stage_and_publish(
        &self,
        summary: Summary,
        write: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let mut new_folders = Changes::default();
        new_folders.create_folders(&self.path)?;
        let folder = match &self.subfolder {
            Some(name) => new_folders.create_numbered_folder(&self.path, name)?,
            None => self.path.clone(),
        };

        let staged = staging_folder(&folder)?;
        write(staged.path())?;
        let mut new = files_under(staged.path())?;
        // Last, so that a folder with a summary is complete.
        new.push(summary::FILE.into());
        summary.write(staged.path(), &new)?;

        let old = self.files_to_replace(&folder, &new)?;
        let discarded = staging_folder(&folder)?;
        // Declared after the staging folders, so that it is undone before they are removed.
        let mut moves = Changes::default();
        moves.move_files(&old, &folder, discarded.path())?;
        moves.move_files(&new, staged.path(), &folder)?;
        moves.keep();
        new_folders.keep();
        remove_emptied_folders(&folder, &old);
        Ok(folder)
    }
}

/// Changes to the file system that are undone, last first, unless they are kept.
#[derive(Default)]
struct Changes(Vec<Change>);

enum Change {
    CreatedFolder(PathBuf),
    Moved { from: PathBuf, to: PathBuf },
}

impl Changes {
    /// Returns whether the folder is new.
    fn create_folder(&mut self, path: &Path) -> io::Result<bool> {
        match fs::create_dir(path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(false),
            outcome => outcome?,
        }
        self.0.push(Change::CreatedFolder(path.into()));
        Ok(true)
    }

    fn create_folders(&mut self, path: &Path) -> io::Result<()> {
        let path = std::path::absolute(path)?;
        let missing: Vec<_> = path.ancestors().take_while(|path| !exists(path)).collect();
        for folder in missing.into_iter().rev() {
            self.create_folder(folder)?;
        }
        Ok(())
    }

    /// Creating a folder is atomic, so runs that start together get different numbers.
    fn create_numbered_folder(&mut self, parent: &Path, name: &str) -> io::Result<PathBuf> {
        let mut number = 1_u64;
        loop {
            let path = parent.join(format!("{name}-{number:03}"));
            if self.create_folder(&path)? {
                return Ok(path);
            }
            number += 1;
        }
    }

    fn move_files(&mut self, files: &[PathBuf], from: &Path, to: &Path) -> io::Result<()> {
        for file in files {
            let (from, to) = (from.join(file), to.join(file));
            self.create_folders(to.parent().unwrap_or(&to))?;
            fs::rename(&from, &to)?;
            self.0.push(Change::Moved { from, to });
        }
        Ok(())
    }

    fn keep(mut self) {
        self.0.clear();
    }
}

impl Drop for Changes {
    fn drop(&mut self) {
        for change in self.0.drain(..).rev() {
            // The failure that led here is the one to report.
            let _ = match change {
                Change::CreatedFolder(path) => fs::remove_dir(path),
                Change::Moved { from, to } => fs::rename(to, from),
            };
        }
    }
}

/// Unlike `Path::exists`, this counts a dangling link.
fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

fn files_under(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in WalkDir::new(folder).sort_by_file_name() {
        let entry = entry?;
        if entry.file_type().is_file() {
            files.push(entry.path().strip_prefix(folder)?.into());
        }
    }
    Ok(files)
}

fn remove_emptied_folders(folder: &Path, removed_files: &[PathBuf]) {
    let parents = removed_files.iter().flat_map(|file| file.ancestors().skip(1));
    for parent in parents.filter(|parent| !parent.as_os_str().is_empty()) {
        // This fails, as it should, on a folder that still holds something.
        let _ = fs::remove_dir(folder.join(parent));
    }
}
