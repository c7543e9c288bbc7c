//! The folders of `src/` depend on each other as `docs/architecture.md` says.

use regex_lite::Regex;
use std::collections::BTreeMap;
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

fn without_unit_tests(file: &Path) -> String {
    fs::read_to_string(file).unwrap().split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned()
}

/// The identifiers in the parts of `code` that `paths` matches.
fn names_in<'a>(code: &'a str, paths: &Regex) -> Vec<&'a str> {
    paths.find_iter(code).flat_map(|path| path.as_str().split(|c: char| !c.is_alphanumeric() && c != '_')).collect()
}

#[test]
fn each_folder_uses_only_those_above_it() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let table = fs::read_to_string(root.join("docs/architecture.md")).unwrap();
    let order: Vec<&str> =
        table.lines().filter_map(|line| Some(line.strip_prefix("| `")?.split_once("/` |")?.0)).collect();
    let folders = root.join("src").read_dir().unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir());
    let paths = Regex::new(r"crate::(\{[^;]*|\w+)").unwrap();
    for folder in folders {
        let place =
            order.iter().position(|name| folder.ends_with(name)).unwrap_or_else(|| panic!("{folder:?} is not listed"));
        for file in sources(folder) {
            let code = without_unit_tests(&file);
            for name in names_in(&code, &paths) {
                assert!(!order[place + 1..].contains(&name), "{} uses {name}", file.display());
            }
            assert!(order[place] == "emit" || !code.contains("inkwell"), "{} uses LLVM", file.display());
        }
    }
}

#[test]
fn the_parts_of_the_command_line_import_each_other_in_no_circle() {
    let cli = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/cli");
    let [from_a_file, from_a_folder] =
        ["super", "cli"].map(|parent| Regex::new(&format!(r"\b{parent}::(\{{[^;]*|\w+)")).unwrap());
    let mut imports: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for part in cli.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let paths = if part.is_dir() { &from_a_folder } else { &from_a_file };
        let code: String = sources(part.clone()).iter().map(|file| without_unit_tests(file)).collect();
        let names = names_in(&code, paths).into_iter().map(str::to_owned).collect();
        imports.insert(part.file_stem().unwrap().to_str().unwrap().to_owned(), names);
    }
    assert!(imports["progress"].contains(&"metrics".to_owned()), "imports are not being found");
    // Parts that import none of the others are taken away, until only circles and their importers are left.
    while let Some((part, _)) = imports.iter().find(|(_, names)| !names.iter().any(|name| imports.contains_key(name))) {
        imports.remove(&part.clone());
    }
    assert!(imports.is_empty(), "there is a circle among {:?}", imports.keys());
}
