//! Running a program on the stand-in for NVIDIA's driver, which the crate in `mock-driver/` describes.

use super::{Outcome, Sandbox, testdata};
use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

/// What a program did, and the files that the driver wrote meanwhile.
pub struct MockRun {
    pub outcome: Outcome,
    pub log: String,
    pub counts: String,
    pub trace: String,
}

impl Sandbox {
    /// As `libcuda.so.1`, and as `libcuda.so` to link with.
    pub fn install_mock_driver(&self) {
        // It is a dev-dependency, so Cargo has built it beside this test.
        let library = std::env::current_exe().unwrap().with_file_name("libxla_aot_mock_driver.so");
        assert!(library.exists(), "there is no {}", library.display());
        ["libcuda.so.1", "libcuda.so"].iter().for_each(|name| symlink(&library, self.path(name)).unwrap());
    }

    /// After the driver.
    pub fn install_mock_cublas(&self) {
        let source = testdata("cuda/mock_cublas.c");
        let arguments = ["-shared", "-fPIC", "-Wall", "-o", "libcublasLt.so.13", &source, "-L.", "-lcuda"];
        Outcome::of(self.command("cc").args(arguments)).succeeds();
    }

    /// `artifacts` are the folders whose cubins the command loads, with colons between them.
    pub fn on_mock_driver(&self, command: &mut Command, artifacts: &str) -> MockRun {
        let files = [("MOCK_LOG", "log"), ("MOCK_COUNTS", "counts"), ("MOCK_TRACE", "trace")];
        for (variable, file) in files {
            fs::write(self.path(file), "").unwrap();
            command.env(variable, self.path(file));
        }
        let outcome = Outcome::of(command.env("LD_LIBRARY_PATH", self.path("")).env("MOCK_ARTIFACTS", artifacts));
        let [log, counts, trace] = files.map(|(_, file)| fs::read_to_string(self.path(file)).unwrap());
        MockRun { outcome, log, counts, trace }
    }
}
