//! The folders of `src/` depend on each other as `docs/architecture.md` says.

use regex_lite::Regex;
use std::fs;
use std::path::{Path, PathBuf};

/// Those that are not only for tests.
fn sources(path: PathBuf) -> Vec<PathBuf> {
    match path.read_dir() {
        _ if path.file_stem().is_some_and(|stem| stem == "tests") => Vec::new(),
        Ok(entries) => entries.flat_map(|entry| sources(entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(path.extension().is_some_and(|extension| extension == "rs").then_some(path)),
    }
}

#[test]
fn each_folder_uses_only_those_above_it() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let table = fs::read_to_string(root.join("docs/architecture.md")).unwrap();
    let order: Vec<&str> =
        table.lines().filter_map(|line| Some(line.strip_prefix("| `")?.split_once("/` |")?.0)).collect();
    let folders = root.join("src").read_dir().unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir());
    let (paths, unit_tests) = (Regex::new(r"crate::(\{[^;]*|\w+)").unwrap(), "#[cfg(test)]\nmod tests {");
    for folder in folders {
        let place =
            order.iter().position(|name| folder.ends_with(name)).unwrap_or_else(|| panic!("{folder:?} is not listed"));
        for file in sources(folder) {
            let text = fs::read_to_string(&file).unwrap();
            let code = text.split(unit_tests).next().unwrap();
            for name in
                paths.find_iter(code).flat_map(|path| path.as_str().split(|c: char| !c.is_alphanumeric() && c != '_'))
            {
                assert!(!order[place + 1..].contains(&name), "{} uses {name}", file.display());
            }
            assert!(order[place] == "emit" || !code.contains("inkwell"), "{} uses LLVM", file.display());
        }
    }
}
