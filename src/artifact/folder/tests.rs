use super::*;
use crate::artifact::{CpuManifest, Signature, TargetManifest};
use tempfile::tempdir;

fn artifact(files: &[(&str, &str)]) -> Artifact {
    let manifest = Manifest {
        format_version: FORMAT_VERSION,
        name: "model".into(),
        target: TargetManifest::Cpu(CpuManifest {
            profile: None,
            triple: "x86_64-unknown-linux-gnu".into(),
            cpu: "x86-64".into(),
            scratch_bytes_per_thread: 0,
            custom_calls: Vec::new(),
        }),
        libraries: Vec::new(),
        scratch_bytes: 0,
        entries: vec![Signature { parameters: Vec::new(), results: Vec::new() }.into()],
        options: BTreeMap::new(),
        files: BTreeMap::new(),
    };
    Artifact::new(manifest, files.iter().map(|&(name, text)| (name.to_owned(), text.into())).collect())
}

fn listing(dir: &Path) -> Vec<String> {
    let mut names: Vec<_> =
        fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn refusal(dir: &Path) -> String {
    format!("{:#}", Artifact::read(dir).unwrap_err())
}

#[test]
fn a_manifest_may_be_reformatted_but_not_changed() {
    let dir = tempdir().unwrap();
    artifact(&[]).write(dir.path()).unwrap();
    let path = dir.path().join(MANIFEST);
    let mut fields: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    fs::write(&path, fields.to_string()).unwrap();
    Artifact::read(dir.path()).unwrap();
    fields["scratch_bytes"] = 64.into();
    fs::write(&path, fields.to_string()).unwrap();
    assert!(refusal(dir.path()).contains("does not match its own checksum"));
}

#[test]
fn what_is_written_is_read_back() {
    let dir = tempdir().unwrap();
    let written = artifact(&[("model.o", "abc")]);
    // The first example of FIPS 180.
    assert_eq!(written.manifest.files["model.o"], "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
    written.write(&dir.path().join("new/folder")).unwrap();
    let read = Artifact::read(&dir.path().join("new/folder")).unwrap();
    assert_eq!((read.manifest, read.files), (written.manifest, written.files));
}

#[test]
fn stale_files_go_and_the_users_stay() {
    let dir = tempdir().unwrap();
    artifact(&[("old.o", "1"), ("old.h", "2")]).write(dir.path()).unwrap();
    fs::write(dir.path().join("notes.txt"), "mine").unwrap();
    fs::write(dir.path().join("old.h"), "edited").unwrap();
    artifact(&[("new.o", "3")]).write(dir.path()).unwrap();
    assert_eq!(listing(dir.path()), [MANIFEST, "new.o", "notes.txt", "old.h"]);
}

#[test]
fn a_failed_write_leaves_everything_as_it_was() {
    let dir = tempdir().unwrap();
    artifact(&[("a.o", "1")]).write(dir.path()).unwrap();
    fs::write(dir.path().join("b.h"), "mine").unwrap();
    let error = artifact(&[("a.o", "2"), ("b.h", "3")]).write(dir.path()).unwrap_err();
    assert!(error.to_string().contains("b.h exists, and is not part of an artifact"), "{error}");
    assert_eq!(listing(dir.path()), ["a.o", "b.h", MANIFEST]);
    assert_eq!(Artifact::read(dir.path()).unwrap().files["a.o"], b"1");
    assert_eq!(fs::read(dir.path().join("b.h")).unwrap(), b"mine");
}

#[test]
fn another_programs_manifest_is_not_overwritten() {
    let dir = tempdir().unwrap();
    fs::write(dir.path().join(MANIFEST), r#"{"name": "web app"}"#).unwrap();
    assert!(artifact(&[("a.o", "1")]).write(dir.path()).is_err());
    assert_eq!(fs::read_to_string(dir.path().join(MANIFEST)).unwrap(), r#"{"name": "web app"}"#);
}

#[test]
fn an_interrupted_write_is_refused_and_can_be_repeated() {
    let dir = tempdir().unwrap();
    artifact(&[("a.o", "1")]).write(dir.path()).unwrap();
    fs::write(dir.path().join("a.o"), "2").unwrap();
    fs::write(dir.path().join("b.o"), "3").unwrap();
    assert!(refusal(dir.path()).contains("a.o does not match its checksum"));
    artifact(&[("a.o", "2"), ("b.o", "3")]).write(dir.path()).unwrap();
    assert_eq!(Artifact::read(dir.path()).unwrap().files.len(), 2);
}

#[test]
fn a_newer_format_is_refused_whatever_else_has_changed() {
    let dir = tempdir().unwrap();
    fs::write(dir.path().join(MANIFEST), r#"{"format_version": 99, "files": []}"#).unwrap();
    assert!(refusal(dir.path()).contains("its format_version is 99"));
}

#[test]
fn names_in_a_manifest_never_leave_the_folder() {
    let root = tempdir().unwrap();
    let (dir, outside) = (root.path().join("model.aot"), root.path().join("outside"));
    fs::write(&outside, "1").unwrap();
    for name in ["../outside", outside.to_str().unwrap()] {
        let escaping = artifact(&[(name, "1")]);
        assert!(escaping.write(&dir).is_err());
        fs::write(dir.join(MANIFEST), print_manifest(&escaping.manifest).unwrap()).unwrap();
        assert!(refusal(&dir).contains("not a plain file name"));
        artifact(&[]).write(&dir).unwrap();
        assert!(outside.exists());
    }
}

#[test]
fn writers_and_readers_at_once_meet_only_whole_artifacts() {
    let dir = tempdir().unwrap();
    let versions = [artifact(&[("a.o", "1"), ("a.h", "1")]), artifact(&[("a.o", "2"), ("b.h", "2")])];
    versions[0].write(dir.path()).unwrap();
    std::thread::scope(|scope| {
        for version in &versions {
            scope.spawn(|| (0..100).for_each(|_| version.write(dir.path()).unwrap()));
        }
        for _ in 0..200 {
            let read = Artifact::read(dir.path()).unwrap();
            assert!(versions.iter().any(|version| version.files == read.files));
        }
    });
    assert_eq!(listing(dir.path()).len(), 3);
}
