//! The disk cache. The only test of its process, because it sets the environment.

mod common;

use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{env, fs};

use tigerlily_runtime::Source;

fn files(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_cache_is_used_and_survives_damage() -> std::io::Result<()> {
    let scratch = tempfile::tempdir()?;
    let folder = scratch.path().join("cache");
    // SAFETY: no other thread is using the environment.
    unsafe { env::set_var("TIGERLILY_CACHE_DIR", &folder) };
    let compile = |capability| Source::cuda(common::SOURCE).compile("mix", capability).unwrap();

    let cubin = compile((9, 0));
    let [entry] = &files(&folder)[..] else { panic!("expected one entry") };
    let intact = fs::read(entry)?;
    fs::File::options().write(true).open(entry)?.set_modified(SystemTime::UNIX_EPOCH)?;
    assert_eq!(compile((9, 0)), cubin);
    assert_eq!(fs::metadata(entry)?.modified()?, SystemTime::UNIX_EPOCH, "it was compiled again");

    for damaged in [&[][..], &intact[..intact.len() - 1]] {
        fs::write(entry, damaged)?;
        assert_eq!(compile((9, 0)), cubin);
        assert_eq!(fs::read(entry)?, intact);
    }
    assert_ne!(compile((8, 0)), cubin);
    assert_eq!(files(&folder).len(), 2);

    // A file in the folder's place makes the cache unwritable, even for root.
    fs::remove_dir_all(&folder)?;
    fs::write(&folder, "")?;
    assert_eq!(compile((9, 0)), cubin);
    Ok(())
}
