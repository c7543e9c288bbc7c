//! Temporary files and folders that do not outlast a killed process for long.
//!
//! Each is locked by its process, and the kernel drops the lock however that ends. So one that is not locked is abandoned,
//! and the next process that makes one in the same folder removes it.

use std::fs::{self, DirEntry, File, Permissions};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;
use tempfile::{Builder, NamedTempFile, TempDir};

const PREFIX: &str = ".xla-aot-";
const SUFFIX: &str = ".partial";

fn builder() -> Builder<'static, 'static> {
    let mut builder = Builder::new();
    builder.prefix(PREFIX).suffix(SUFFIX);
    builder
}

/// False if another process took it for abandoned in the moment before it was locked.
fn claim(opened: &File, path: &Path) -> bool {
    // Where the file system has no locks, no other process can get one either, so nothing is removed.
    opened.lock().ok();
    path.exists()
}

fn remove_if_abandoned(entry: &DirEntry) -> io::Result<()> {
    let path = entry.path();
    // Anyone may make entries in /tmp, so neither follow a link nor wait for a pipe.
    let opened = File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(&path)?;
    opened.try_lock_shared()?;
    if opened.metadata()?.is_dir() { fs::remove_dir_all(&path) } else { fs::remove_file(&path) }
}

/// What is in use or is another user's stays, and is no fault of this command's.
fn sweep(folder: &Path) {
    let is_temporary = |name: &str| name.starts_with(PREFIX) && name.ends_with(SUFFIX);
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_name().to_str().is_some_and(is_temporary) && remove_if_abandoned(&entry).is_ok() {
            log::info!("removed the abandoned {}", entry.path().display());
        }
    }
}

/// As for any new file, the umask decides who may read it.
pub(super) fn file_in(folder: &Path) -> io::Result<NamedTempFile> {
    sweep(folder);
    loop {
        let file = builder().permissions(Permissions::from_mode(0o666)).tempfile_in(folder)?;
        if claim(file.as_file(), file.path()) {
            return Ok(file);
        }
    }
}

/// A folder in `TMPDIR`, which is removed when this is dropped.
pub struct TemporaryFolder {
    folder: TempDir,
    _lock: File,
}

impl TemporaryFolder {
    pub fn new() -> io::Result<Self> {
        let parent = std::env::temp_dir();
        sweep(&parent);
        loop {
            let folder = builder().tempdir_in(&parent)?;
            match File::open(&folder) {
                Ok(lock) if claim(&lock, folder.path()) => return Ok(Self { folder, _lock: lock }),
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

impl AsRef<Path> for TemporaryFolder {
    fn as_ref(&self) -> &Path {
        self.path()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_abandoned_is_swept() {
        let folder = tempfile::tempdir().unwrap();
        let in_use = file_in(folder.path()).unwrap();
        let [abandoned, tools, users] = [".xla-aot-abcdef.partial", ".xla-aot-ghijkl.partial", ".xla-aot-config"]
            .map(|name| folder.path().join(name));
        fs::create_dir(&tools).unwrap();
        for file in [&abandoned, &tools.join("kernels.ptx"), &users] {
            fs::write(file, "").unwrap();
        }
        file_in(folder.path()).unwrap();
        assert_eq!([in_use.path(), &abandoned, &tools, &users].map(Path::exists), [true, false, false, true]);
    }
}
