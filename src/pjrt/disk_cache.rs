//! Bundles on disk, in one file each, which processes share.

use crate::artifact::Bundle;
use anyhow::{Result, ensure};
use std::fs::{self, DirBuilder, File};
use std::io::{Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

const EXTENSION: &str = "bundle";

/// Listing the folder takes time in proportion to its files, so it is trimmed once for each such part of its limit.
const TRIMS_PER_FILL: u64 = 16;

/// The bytes that this process may still store before it trims. It does so on its first store.
static BYTES_UNTIL_TRIM: AtomicU64 = AtomicU64::new(0);

pub struct DiskCache {
    pub folder: PathBuf,
    pub most_bytes: u64,
}

impl DiskCache {
    fn path(&self, key: &str) -> PathBuf {
        self.folder.join(key).with_extension(EXTENSION)
    }

    /// A file that is missing, damaged or someone else's is a miss.
    pub fn find(&self, key: &str) -> Option<(Bundle, Vec<u8>)> {
        let read = || {
            let (mut file, mut bytes) = (File::open(self.path(key))?, Vec::new());
            // It holds code that we run.
            // SAFETY: `geteuid` has no preconditions.
            ensure!(file.metadata()?.uid() == unsafe { libc::geteuid() });
            file.read_to_end(&mut bytes)?;
            // The files that were used last are kept. The folder may be read-only.
            file.set_modified(SystemTime::now()).ok();
            Ok((Bundle::decode(&bytes)?, bytes))
        };
        read().ok()
    }

    /// Only the user can read it, since a bundle has the program's constants.
    pub fn store(&self, key: &str, bundle: &[u8]) -> Result<()> {
        let bytes = bundle.len() as u64;
        if bytes > self.most_bytes {
            return Ok(());
        }
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.write_all(bundle)?;
        file.persist(self.path(key))?;
        if BYTES_UNTIL_TRIM.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(bytes)).is_err()
        {
            BYTES_UNTIL_TRIM.store(self.most_bytes / TRIMS_PER_FILL, Ordering::Relaxed);
            trim(&self.folder, self.most_bytes)?;
        }
        Ok(())
    }
}

/// Removes the bundles that were used longest ago. Another process may be doing the same.
fn trim(folder: &Path, most_bytes: u64) -> Result<()> {
    let describe = |path: PathBuf| {
        let metadata = path.metadata().ok().filter(|_| path.extension().is_some_and(|it| it == EXTENSION))?;
        Some((metadata.modified().ok()?, metadata.len(), path))
    };
    let mut files = Vec::from_iter(fs::read_dir(folder)?.filter_map(|entry| describe(entry.ok()?.path())));
    files.sort_unstable();
    let mut kept = 0;
    for (_, bytes, path) in files.into_iter().rev() {
        kept += bytes;
        if kept > most_bytes {
            fs::remove_file(path).ok();
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    #[test]
    fn trimming_removes_the_oldest_bundles_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let names = ["notes.txt", "b.bundle", "c.bundle", "a.bundle"];
        for (age, name) in (0..).zip(names) {
            let mut file = File::create(folder.path().join(name)).unwrap();
            file.write_all(&[0; 10]).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(age)).unwrap();
        }
        trim(folder.path(), 25).unwrap();
        assert_eq!(names.map(|name| folder.path().join(name).exists()), [true, false, true, true]);
    }
}
