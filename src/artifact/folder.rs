//! An artifact on disk.

use super::{Artifact, FORMAT_VERSION, Manifest};
use crate::files::{self, stage_file};
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

const MANIFEST: &str = "manifest.json";
/// The field with the checksum of the manifest's other fields. The runtime sizes buffers by them, so a changed digit
/// would have compiled code write out of bounds.
const SEAL: &str = "checksum";

/// The fields that every version of the manifest has.
#[derive(Deserialize)]
struct Inventory {
    format_version: u32,
    files: BTreeMap<String, String>,
}

/// The SHA-256, in hexadecimal.
pub fn checksum(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Whether `name` can only mean a file directly inside the folder, other than the manifest.
fn is_plain_name(name: &str) -> bool {
    name != MANIFEST && Path::new(name).file_name().is_some_and(|last| last == name)
}

/// A writer has the folder to itself, so that neither a reader nor another writer meets a mixture of two artifacts.
/// The lock is on the folder, since its files are replaced, and lasts until the result is dropped or the process ends.
fn lock(
    dir: &Path,
    attempt: fn(&File) -> Result<(), TryLockError>,
    wait: fn(&File) -> io::Result<()>,
) -> io::Result<File> {
    let folder = File::open(dir)?;
    match attempt(&folder) {
        Err(TryLockError::WouldBlock) => {
            log::warn!("waiting for another process, which has locked {}", dir.display());
            wait(&folder)?;
        }
        outcome => outcome?,
    }
    Ok(folder)
}

/// A folder that may not be listed cannot be locked. The checksums still refuse a mixture.
fn lock_to_read(dir: &Path) -> Option<File> {
    lock(dir, File::try_lock_shared, File::lock_shared).ok()
}

fn read_checked(path: &Path, expected: &str) -> Result<Vec<u8>> {
    let bytes = files::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(
        checksum(&bytes) == expected,
        "{} does not match its checksum in {MANIFEST}; compile the module again",
        path.display()
    );
    Ok(bytes)
}

impl Artifact {
    /// Records the checksums of `files` in `manifest`.
    pub fn new(mut manifest: Manifest, files: BTreeMap<String, Vec<u8>>) -> Self {
        manifest.files = files.iter().map(|(name, bytes)| (name.clone(), checksum(bytes))).collect();
        Self { manifest, files }
    }

    /// `manifest.json` as it is written.
    pub fn manifest_text(&self) -> Result<String> {
        print_manifest(&self.manifest)
    }

    /// The manifest first.
    pub fn file_names(&self) -> impl Iterator<Item = &str> {
        [MANIFEST].into_iter().chain(self.files.keys().map(String::as_str))
    }

    /// The contents of a file that the manifest names.
    pub fn file(&self, name: &str) -> Result<&[u8]> {
        self.files.get(name).map(Vec::as_slice).with_context(|| format!("the artifact has no file {name}"))
    }

    pub fn read(dir: &Path) -> Result<Self> {
        Self::read_files(dir, true)
    }

    /// For a process that does not know yet which devices it runs. [`Self::read_shards`] completes it.
    pub fn read_without_shards(dir: &Path) -> Result<Self> {
        Self::read_files(dir, false)
    }

    fn read_files(dir: &Path, wants_shards: bool) -> Result<Self> {
        let path = dir.join(MANIFEST);
        let _lock = lock_to_read(dir);
        let text = files::read(&path)
            .with_context(|| format!("{} is not an artifact: cannot read its {MANIFEST}", dir.display()))?;
        let manifest = parse_manifest(&text).with_context(|| format!("cannot use {}", path.display()))?;
        let (mut files, shard_files) = (BTreeMap::new(), BTreeSet::from_iter(manifest.shard_files()));
        for (name, expected) in &manifest.files {
            ensure!(is_plain_name(name), "{} lists {name:?}, which is not a plain file name", path.display());
            if wants_shards || !shard_files.contains(name) {
                files.insert(name.clone(), read_checked(&dir.join(name), expected)?);
            } else {
                // Another process reads it, so no output may replace it.
                files::record(&dir.join(name));
            }
        }
        Ok(Self { manifest, files })
    }

    /// Reads the file of shards of one device, or else of all. The checksums refuse any that was replaced meanwhile.
    pub fn read_shards(&mut self, dir: &Path, only_device: Option<usize>) -> Result<()> {
        let _lock = lock_to_read(dir);
        for (device, name) in self.manifest.shard_files().iter().enumerate() {
            if only_device.is_none_or(|only| only == device) && !self.files.contains_key(name) {
                self.files.insert(name.clone(), read_checked(&dir.join(name), &self.manifest.files[name])?);
            }
        }
        Ok(())
    }

    /// A copy of all but the files of shards.
    pub fn without_shards(&self) -> Self {
        let shard_files = BTreeSet::from_iter(self.manifest.shard_files());
        let files = self.files.iter().filter(|(name, _)| !shard_files.contains(name));
        Self {
            manifest: self.manifest.clone(),
            files: files.map(|(name, bytes)| (name.clone(), bytes.clone())).collect(),
        }
    }

    /// Replaces the artifact in `dir`, which may hold other files too.
    ///
    /// Nothing is replaced until every file is written in full. They are then renamed into place with the manifest
    /// last, so an interruption leaves at worst a mixture that the checksums refuse.
    pub fn write(&self, dir: &Path) -> Result<()> {
        self.write_with(dir, None)
    }

    /// `companion` is a file that describes the artifact, such as a depfile, and is replaced together with it.
    pub fn write_with(&self, dir: &Path, companion: Option<(&Path, &[u8])>) -> Result<()> {
        fs::create_dir_all(dir).with_context(|| format!("cannot create the folder {}", dir.display()))?;
        let _lock = lock(dir, File::try_lock, File::lock)
            .with_context(|| format!("cannot lock the folder {}", dir.display()))?;
        let previous = previous_files(dir)?;
        let manifest = self.manifest_text()?;
        let contents = self.files.iter().map(|(name, bytes)| (name.as_str(), bytes.as_slice()));
        let mut staged = Vec::new();
        if let Some((path, bytes)) = companion {
            let is_taken = self.file_names().any(|name| files::resolved(&dir.join(name)) == files::resolved(path));
            ensure!(!is_taken, "cannot write {}: that would overwrite a file of the artifact", path.display());
            staged.push(stage_file(path, |file| Ok(file.write_all(bytes)?))?);
        }
        for (name, bytes) in contents.chain([(MANIFEST, manifest.as_bytes())]) {
            ensure!(name == MANIFEST || is_plain_name(name), "{name:?} is not a plain file name");
            let path = dir.join(name);
            let ours = name == MANIFEST || previous.contains_key(name);
            ensure!(
                ours || !path.exists() || fs::read(&path).is_ok_and(|existing| existing == bytes),
                "{} exists, and is not part of an artifact; remove it, or choose another folder or name",
                path.display()
            );
            staged.push(stage_file(&path, |file| {
                // Only the executable has the model's bare name. Whoever may read it may run it.
                if name == self.manifest.name {
                    let mode = file.metadata()?.permissions().mode();
                    file.set_permissions(Permissions::from_mode(mode | (mode & 0o444) >> 2))?;
                }
                Ok(file.write_all(bytes)?)
            })?);
        }
        for file in staged {
            file.commit()?;
        }
        for (name, sum) in previous.iter().filter(|(name, _)| is_plain_name(name) && !self.files.contains_key(*name)) {
            let path = dir.join(name);
            // A file that has changed since it was listed is the user's now.
            if fs::read(&path).is_ok_and(|bytes| checksum(&bytes) == *sum) {
                fs::remove_file(&path).with_context(|| format!("cannot remove the stale {}", path.display()))?;
            }
        }
        Ok(())
    }
}

/// Blind to layout and to the order of keys.
fn seal(fields: &Value) -> String {
    checksum(fields.to_string().as_bytes())
}

pub(super) fn print_manifest(manifest: &Manifest) -> Result<String> {
    #[derive(Serialize)]
    struct Sealed<'a> {
        #[serde(flatten)]
        manifest: &'a Manifest,
        checksum: String,
    }
    let checksum = seal(&serde_json::to_value(manifest)?);
    Ok(serde_json::to_string_pretty(&Sealed { manifest, checksum })? + "\n")
}

pub(super) fn parse_manifest(text: &[u8]) -> Result<Manifest> {
    #[derive(Deserialize)]
    struct Version {
        format_version: u32,
    }
    let mut fields: Value = serde_json::from_slice(text).context("it is damaged")?;
    let Version { format_version } = Version::deserialize(&fields).context("it is not xla-aot's")?;
    ensure!(
        (1..=FORMAT_VERSION).contains(&format_version),
        "its format_version is {format_version}, but this xla-aot reads versions 1 to {FORMAT_VERSION}; {}",
        if format_version > FORMAT_VERSION {
            "use a newer xla-aot, or compile the module again"
        } else {
            "compile the module again"
        }
    );
    let recorded = fields.as_object_mut().and_then(|fields| fields.remove(SEAL));
    ensure!(recorded == Some(seal(&fields).into()), "it does not match its own checksum; compile the module again");
    let manifest: Manifest = serde_json::from_value(fields).context("it is damaged")?;
    manifest.check().context("it is damaged").map(|()| manifest)
}

/// Reads a manifest as if its checksum were right.
#[cfg(any(fuzzing, test))]
pub fn reseal(text: &[u8]) -> Result<Manifest> {
    let mut fields: Value = serde_json::from_slice(text)?;
    fields.as_object_mut().context("no object")?.remove(SEAL);
    fields[SEAL] = seal(&fields).into();
    parse_manifest(fields.to_string().as_bytes())
}

/// The files of the artifact that is in `dir` already, with their checksums.
fn previous_files(dir: &Path) -> Result<BTreeMap<String, String>> {
    let path = dir.join(MANIFEST);
    let text = match fs::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(BTreeMap::new()),
        text => text.with_context(|| format!("cannot read {}", path.display()))?,
    };
    let inventory: Inventory = serde_json::from_slice(&text).with_context(|| {
        format!("{} is not an xla-aot manifest; remove it, or choose another folder", path.display())
    })?;
    log::info!("replacing the artifact of format_version {} in {}", inventory.format_version, dir.display());
    Ok(inventory.files)
}

#[cfg(test)]
mod tests;
