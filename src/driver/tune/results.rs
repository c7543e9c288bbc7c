//! The file of tuning results: a JSON object a line, each complete in itself, so that files merge by concatenation.

use crate::files::{self, stage_file};
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

pub const VERSION: u32 = 1;

/// It holds no times, so that tuning again changes only the lines whose winner changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    pub version: u32,
    /// The `--cpu` or the `--arch` that it applies to.
    pub target: String,
    /// The fingerprint of the fusion.
    pub fusion: String,
    /// For readers only, like `device`.
    pub contraction: String,
    /// Not yet parsed, since an entry that no compilation looks up must not stop one.
    pub schedule: Value,
    pub device: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Results(BTreeMap<(String, String), Entry>);

impl Results {
    pub fn read(path: &Path) -> Result<Self> {
        files::record(path);
        Self::read_unrecorded(path)
    }

    fn read_unrecorded(path: &Path) -> Result<Self> {
        let read = || Self::parse(&fs::read(path)?);
        read().with_context(|| format!("cannot read tuning results from {}", path.display()))
    }

    /// Of two lines for one target and fusion, the later counts.
    fn parse(bytes: &[u8]) -> Result<Self> {
        let mut results = Self::default();
        for (line, number) in files::decode(bytes).lines().zip(1..) {
            // Files that were saved with a byte order mark, or without a last newline, may have been concatenated.
            let line = line.replace('\u{feff}', "");
            for fields in serde_json::Deserializer::from_str(&line).into_iter::<Value>() {
                let fields = fields.context("it is not JSON, as xla-aot tune writes; XLA's own results do not apply");
                results.insert(fields.and_then(parse_entry).with_context(|| format!("line {number}"))?);
            }
        }
        Ok(results)
    }

    pub fn get(&self, target: &str, fusion: &str) -> Option<&Entry> {
        self.0.get(&(target.to_owned(), fusion.to_owned()))
    }

    pub fn insert(&mut self, entry: Entry) {
        self.0.insert((entry.target.clone(), entry.fusion.clone()), entry);
    }

    /// Adds these to the results in a file, or starts one.
    pub fn merge_into(&self, path: &Path) -> Result<()> {
        // Compilations in parallel may share the file, which is replaced and so cannot hold the lock itself.
        let lock = || {
            let folder = File::open(std::path::absolute(path)?.parent().context("it is a folder")?)?;
            folder.lock()?;
            anyhow::Ok(folder)
        };
        let _locked = lock().with_context(|| format!("cannot write {}", path.display()))?;
        let mut merged = if path.is_file() { Self::read_unrecorded(path)? } else { Self::default() };
        merged.0.extend(self.0.clone());
        let write = |file: &mut File| {
            merged.0.values().try_for_each(|entry| Ok(writeln!(file, "{}", serde_json::to_string(entry)?)?))
        };
        // Every line of the file is kept or superseded, so it may be the one that results were loaded from.
        files::update(path, || stage_file(path, write)?.commit())
    }
}

fn parse_entry(fields: Value) -> Result<Entry> {
    let version = fields["version"].as_u64().context("it has no version, so it is not a tuning result")?;
    ensure!(
        version == u64::from(VERSION),
        "its version is {version}, but this xla-aot reads version {VERSION}; tune again"
    );
    Ok(serde_json::from_value(fields)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(fusion: &str, device: &str) -> String {
        let fields = format!(r#""fusion":"{fusion}","contraction":"dot","schedule":"cublas","device":"{device}""#);
        format!(r#"{{"version":1,"target":"sm_80",{fields}}}"#)
    }

    #[test]
    fn files_merge_by_concatenation_however_they_were_saved() {
        let [a, b, later] = [line("a", "old"), line("b", "old"), line("a", "new")];
        let clean = Results::parse(format!("{later}\n{b}\n").as_bytes()).unwrap();
        let joined = Results::parse(format!("\u{feff}{b}\r\n\r\n{a}\u{feff}{later}").as_bytes()).unwrap();
        assert_eq!(joined, clean);
        assert_eq!(joined.get("sm_80", "a").unwrap().device, "new");
        assert_eq!(joined.get("sm_90", "a"), None);
    }

    #[test]
    fn writing_keeps_other_entries_and_sorts_them() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("results");
        fs::write(&path, format!("{}\n{}\n", line("c", "old"), line("a", "old"))).unwrap();
        Results::parse((line("b", "new") + &line("c", "new")).as_bytes()).unwrap().merge_into(&path).unwrap();
        let expected = [line("a", "old"), line("b", "new"), line("c", "new")].join("\n") + "\n";
        assert_eq!(fs::read_to_string(&path).unwrap(), expected);
    }

    #[test]
    fn a_bad_line_is_named() {
        for (bad, message) in [
            ("<<<<<<< HEAD", "line 2: it is not JSON"),
            ("version: 3", "XLA's own results do not apply"),
            (r#"{"version":2}"#, "line 2: its version is 2, but this xla-aot reads version 1"),
            (r#"{"version":1}"#, "line 2: missing field `target`"),
            ("[]", "line 2: it has no version"),
        ] {
            let error = Results::parse(format!("{}\n{bad}\n", line("a", "")).as_bytes()).unwrap_err();
            assert!(format!("{error:#}").contains(message), "{error:#}");
        }
    }
}
