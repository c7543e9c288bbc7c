//! The file of tuning results: a JSON object a line, each complete in itself, so that files merge by concatenation.

use super::key::Key;
use crate::files::{self, stage_file};
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

/// Version 1 differs only in its key, `fusion`.
pub const VERSION: u32 = 2;

/// It holds no times, so that tuning again changes only the lines whose winner changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    pub version: u32,
    /// The `--cpu` that it applies to, or the architectures of a build.
    pub target: String,
    /// These two are a [`Key`]'s.
    pub fusion: String,
    pub contraction: String,
    /// Not yet parsed, since an entry that no compilation looks up must not stop one.
    pub schedule: Value,
    /// For readers only.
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

    fn get(&self, target: &str, fusion: &str) -> Option<&Entry> {
        self.0.get(&(target.to_owned(), fusion.to_owned()))
    }

    /// The lines that apply to a fusion, the closest first: its own, and then any of an older version that is for the
    /// same contraction, since the digest in such a line need not be one that is still computed. But a line that names
    /// one of the `module`'s fusions belongs to that alone.
    pub fn matching<'a>(
        &'a self,
        target: &'a str,
        key: &'a Key,
        module: &'a [&Key],
    ) -> impl Iterator<Item = &'a Entry> {
        let own = [&key.fusion, &key.printed].into_iter().filter_map(|fusion| self.get(target, fusion));
        let is_alike = move |entry: &&Entry| entry.target == target && entry.contraction == key.contraction;
        let is_unclaimed = |entry: &&Entry| module.iter().all(|other| other.printed != entry.fusion);
        own.chain(self.0.values().filter(|entry| entry.version < VERSION).filter(is_alike).filter(is_unclaimed))
    }

    /// The targets other than this list of architectures that share one with it.
    pub fn targets_related_to(&self, list: &str) -> Vec<String> {
        let is_related = |other: &&String| other.split(',').any(|name| list.split(',').any(|own| own == name));
        let targets = BTreeSet::from_iter(self.0.keys().map(|(target, _)| target));
        targets.into_iter().filter(|&other| other != list).filter(is_related).cloned().collect()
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
        (1..=u64::from(VERSION)).contains(&version),
        "its version is {version}, but this xla-aot reads versions 1 to {VERSION}; tune again"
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
    fn only_a_line_of_version_1_applies_to_other_fusions_of_its_contraction() {
        let current = |fusion, device| line(fusion, device).replace(r#""version":1"#, r#""version":2"#);
        let lines = [line("a", "alike"), line("printed", "printed"), current("own", "own"), current("b", "other")];
        let results = Results::parse(lines.join("\n").as_bytes()).unwrap();
        let key = |contraction: &str, printed: &str| Key {
            fusion: "own".into(),
            contraction: contraction.into(),
            printed: printed.into(),
        };
        let devices = |target, contraction: &str, other: &str| {
            let (own, other) = (key(contraction, "printed"), key(contraction, other));
            Vec::from_iter(results.matching(target, &own, &[&own, &other]).map(|entry| entry.device.clone()))
        };
        assert_eq!(devices("sm_80", "dot", "z"), ["own", "printed", "alike"]);
        assert_eq!(devices("sm_80", "dot", "a"), ["own", "printed"]);
        assert_eq!(devices("sm_80", "convolution", "z"), ["own", "printed"]);
        assert_eq!(devices("sm_90", "dot", "z"), [""; 0]);
    }

    #[test]
    fn a_bad_line_is_named() {
        for (bad, message) in [
            ("<<<<<<< HEAD", "line 2: it is not JSON"),
            ("version: 3", "XLA's own results do not apply"),
            (r#"{"version":3}"#, "line 2: its version is 3, but this xla-aot reads versions 1 to 2"),
            (r#"{"version":1}"#, "line 2: missing field `target`"),
            ("[]", "line 2: it has no version"),
        ] {
            let error = Results::parse(format!("{}\n{bad}\n", line("a", "")).as_bytes()).unwrap_err();
            assert!(format!("{error:#}").contains(message), "{error:#}");
        }
    }
}
