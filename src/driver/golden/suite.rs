//! Suites: the `*.test.toml` files that list cases.

use super::case::{Case, Pin, folder_of};
use crate::driver::Stage;
use crate::files::{self, resolved};
use crate::options::{Target, spelling};
use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::ValueEnum;
use serde::Deserialize;
use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use walkdir::WalkDir;

pub const SUITE_SUFFIX: &str = ".test.toml";
const FORMAT_VERSION: u32 = 1;
/// Stands for the stem of the module's file.
const STEM: &str = "{module}";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Suite {
    #[serde(rename = "format_version")]
    _format_version: Option<u32>,
    #[serde(default)]
    defaults: Entry,
    #[serde(default, rename = "case")]
    cases: Vec<Entry>,
}

/// A `[[case]]`, or the `[defaults]`.
#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    name: Option<String>,
    module: Option<String>,
    pin: Option<String>,
    golden: Option<String>,
    reference: Option<bool>,
    target: Option<String>,
    triple: Option<String>,
    cpu: Option<String>,
    runner: Option<String>,
    cc: Option<String>,
    #[serde(default)]
    flags: Vec<String>,
    inputs: Option<Vec<String>>,
    rtol: Option<f64>,
    atol: Option<f64>,
    atol_of: Option<BTreeMap<String, f64>>,
}

/// The cases of the suites that `paths` name, or hold at any depth.
pub fn discover(paths: &[PathBuf]) -> Result<Vec<Case>> {
    let (mut cases, mut suites) = (Vec::new(), HashSet::new());
    for path in paths {
        for entry in WalkDir::new(path).sort_by_file_name() {
            let suite = entry.with_context(|| format!("cannot search {}", path.display()))?.into_path();
            if suite.to_string_lossy().ends_with(SUITE_SUFFIX) {
                if suites.insert(resolved(&suite)) {
                    cases.extend(read(&suite).with_context(|| format!("cannot use {}", suite.display()))?);
                }
            } else {
                ensure!(
                    suite != *path || path.is_dir(),
                    "{} is neither a folder nor a *{SUITE_SUFFIX}",
                    path.display()
                );
            }
        }
    }
    let mut goldens = HashSet::new();
    let references: HashSet<PathBuf> =
        cases.iter().filter(|case| case.is_reference).map(|case| resolved(&case.golden_path())).collect();
    for case in &mut cases {
        case.inputs().for_each(|path| files::record(&path));
        let golden = resolved(&case.golden_path());
        case.is_reference = references.contains(&golden);
        case.owns_golden = goldens.insert(golden);
    }
    Ok(cases)
}

fn read(path: &Path) -> Result<Vec<Case>> {
    #[derive(Deserialize)]
    struct Version {
        format_version: Option<u32>,
    }
    let text = files::read_text(path)?;
    let version = toml::from_str::<Version>(&text)?.format_version.unwrap_or(1);
    ensure!(version == FORMAT_VERSION, "its format_version is {version}, but this xla-aot reads {FORMAT_VERSION}");
    let Suite { defaults, cases: entries, .. } = toml::from_str(&text)?;
    ensure!(!entries.is_empty(), "it has no [[case]]");
    ensure!(defaults.name.is_none(), "a name belongs to one [[case]], not to [defaults]");

    let mut cases = Vec::new();
    for (number, entry) in entries.into_iter().enumerate() {
        let name = entry.name.clone().with_context(|| format!("its case {} has no name", number + 1))?;
        cases.extend(expand(path, &name, entry, &defaults).with_context(|| format!("its case {name:?}"))?);
    }
    let mut names = HashSet::new();
    let modules: HashSet<PathBuf> = cases.iter().map(|case| resolved(&case.folder().join(&case.module))).collect();
    for case in &cases {
        ensure!(names.insert(&case.name), "it has two cases named {:?}", case.name);
        ensure!(
            !modules.contains(&resolved(&case.golden_path())),
            "{} is both a module and a golden file, which --bless would overwrite",
            case.golden.display()
        );
    }
    Ok(cases)
}

/// A case for each module that the entry names.
fn expand(suite: &Path, name: &str, entry: Entry, defaults: &Entry) -> Result<Vec<Case>> {
    let has_numeric_keys =
        entry.inputs.is_some() || entry.rtol.is_some() || entry.atol.is_some() || entry.atol_of.is_some();
    let defaults = defaults.clone();
    let pin = entry.pin.or(defaults.pin).context("it has no pin: results, error or a stage of opt")?;
    let pattern = entry.module.or(defaults.module).context("it has no module")?;
    let golden = entry.golden.or(defaults.golden).context("it has no golden")?;
    let target = entry.target.or(defaults.target).map_or(Ok(Target::Cpu), |target| {
        Target::from_str(&target, true).map_err(|_| anyhow!("its target is {target:?}, not cpu or cuda"))
    })?;
    let inherited = |default: Option<String>| default.filter(|_| target == Target::Cpu);
    let (triple, cpu) = (entry.triple.or(inherited(defaults.triple)), entry.cpu.or(inherited(defaults.cpu)));
    let has_runner = entry.runner.is_some() || entry.cc.is_some();
    let (runner, cc) = (entry.runner.or(inherited(defaults.runner)), entry.cc.or(inherited(defaults.cc)));
    let flags = [defaults.flags, entry.flags].concat();
    let inputs = entry.inputs.or(defaults.inputs).unwrap_or_default();
    let general = [("rtol", entry.rtol.or(defaults.rtol)), ("atol", entry.atol.or(defaults.atol))];
    let own = entry.atol_of.or(defaults.atol_of).unwrap_or_default();
    let tolerances = (general.iter().filter_map(|&(option, value)| Some(format!("--{option}={:e}", value?))))
        .chain(own.iter().map(|(result, atol)| format!("--atol-of={result}={atol:e}")));
    let tolerances = Vec::from_iter(tolerances);

    for key in ["target", "triple", "cpu"] {
        let is_flag = flags.iter().any(|flag| flag.split('=').next() == Some(&format!("--{key}")));
        ensure!(!is_flag, "give --{key} as the key `{key}`, not among the flags");
    }
    let stage = Stage::from_str(&pin, false).ok();
    if stage.is_none() && pin != "results" && pin != "error" {
        let stages: Vec<String> = Stage::value_variants().iter().map(spelling).collect();
        bail!("its pin is {pin:?}, not results, error or a stage: {}", stages.join(", "));
    }
    if pin == "results" {
        ensure!(golden.ends_with(".npz") || golden.ends_with(".npy"), "results are kept in a .npz or a .npy");
    } else {
        ensure!(!has_runner, "runner and cc need pin = \"results\"");
        ensure!(!has_numeric_keys, "inputs and tolerances need pin = \"results\"");
        ensure!(cpu.as_deref() != Some("native"), "with cpu = \"native\", its text would differ between machines");
    }

    let is_pattern = pattern.contains(['*', '?']);
    let modules = if is_pattern { matches(folder_of(suite), &pattern)? } else { vec![pattern.into()] };
    let case = |module: PathBuf| {
        let stem = module.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let filled = |texts: &[String]| texts.iter().map(|text| text.replace(STEM, &stem)).collect();
        Case {
            suite: suite.to_owned(),
            name: if is_pattern { format!("{name}/{stem}") } else { name.to_owned() },
            module,
            golden: golden.replace(STEM, &stem).into(),
            owns_golden: true,
            is_reference: entry.reference.or(defaults.reference).unwrap_or(false),
            pin: match stage {
                Some(stage) => Pin::Stage(stage),
                None if pin == "error" => Pin::Error,
                None => Pin::Results {
                    inputs: filled(&inputs),
                    tolerances: tolerances.clone(),
                    runner: runner.clone(),
                    cc: cc.clone(),
                },
            },
            target,
            triple: triple.clone(),
            cpu: cpu.clone(),
            flags: filled(&flags),
        }
    };
    Ok(modules.into_iter().map(case).collect())
}

/// The files that `pattern` matches, in order and relative to `folder`.
fn matches(folder: &Path, pattern: &str) -> Result<Vec<PathBuf>> {
    let folder = std::path::absolute(folder)?;
    let anchored = Path::new(&glob::Pattern::escape(&folder.to_string_lossy())).join(pattern);
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..Default::default() };
    let mut files = Vec::new();
    for file in glob::glob_with(&anchored.to_string_lossy(), options)? {
        let file = file?;
        files.push(file.strip_prefix(&folder).unwrap_or(&file).to_owned());
    }
    if files.is_empty() {
        bail!("no file matches {pattern}");
    }
    Ok(files)
}
