//! The files in which tests see what the driver was asked.

use std::env;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::Write;

pub struct Counts {
    pub recordings: usize,
    pub replays: usize,
    pub waits: usize,
}

impl Counts {
    pub const NONE: Self = Self { recordings: 0, replays: 0, waits: 0 };

    pub fn save(&self) {
        let Self { recordings, replays, waits } = self;
        if let Some(path) = env::var_os("MOCK_COUNTS") {
            fs::write(path, format!("{recordings} recorded, {replays} replayed, {waits} waits\n"))
                .expect("MOCK_COUNTS");
        }
    }
}

fn append(variable: &str, line: impl Display) {
    if let Some(path) = env::var_os(variable) {
        // In one write, so that threads do not mix their lines.
        let line = format!("{line}\n");
        let file = File::options().create(true).append(true).open(path);
        file.and_then(|mut file| file.write_all(line.as_bytes())).expect(variable);
    }
}

pub fn log(line: impl Display) {
    append("MOCK_LOG", line);
}

pub fn trace(line: impl Display) {
    append("MOCK_TRACE", line);
}
