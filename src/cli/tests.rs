//! Keeps the pages in `man/` the same as the help that the commands give.

use super::Cli;
use clap::CommandFactory;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::Path;

fn pages(dir: &Path) -> BTreeMap<OsString, String> {
    let entries = fs::read_dir(dir).unwrap().map(Result::unwrap);
    entries.map(|entry| (entry.file_name(), fs::read_to_string(entry.path()).unwrap())).collect()
}

#[test]
fn the_man_pages_are_fresh() {
    let kept = Path::new(env!("CARGO_MANIFEST_DIR")).join("man");
    if std::env::var_os("BLESS").is_some_and(|value| value == "1") {
        pages(&kept).keys().for_each(|name| fs::remove_file(kept.join(name)).unwrap());
        clap_mangen::generate_to(Cli::command(), &kept).unwrap();
    }
    let fresh = tempfile::tempdir().unwrap();
    clap_mangen::generate_to(Cli::command(), fresh.path()).unwrap();
    assert!(pages(&kept) == pages(fresh.path()), "man/ is stale: run `BLESS=1 cargo test --lib man_pages`");
}
