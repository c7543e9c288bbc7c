//! Reading and writing the user's files.
//!
//! Every input is read through here, and so is recorded: a depfile lists the record, and no output may replace a file in it.

mod command;
mod inputs;
mod staged;
mod temporary;
mod text;

pub use command::command_words;
pub use inputs::{check_not_input, open, open_stdin, read, record, recorded, set_aside, start_recording, update};
pub use staged::{resolved, stage_file};
pub use temporary::TemporaryFolder;
pub use text::{decode, read_text};
