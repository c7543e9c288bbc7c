//! An ahead-of-time compiler for XLA's HLO.
//!
//! Read a `Module` or make one with a `Builder`, compile it to an [`Artifact`], and run that as an [`Executable`].
//! Without the default feature `compiler` there is no LLVM, and only artifacts can be read and run.

// What only the compiler uses stays beside what the runtime does.
#![cfg_attr(not(feature = "compiler"), allow(dead_code, unused_imports))]
#![warn(missing_docs)]

// Each module uses only those above it; `docs/architecture.md` describes them.

mod error;

mod files;

mod array;

mod artifact;

mod runtime;

mod options;

#[cfg(feature = "compiler")]
mod index;

#[cfg(feature = "compiler")]
mod hlo;

#[cfg(feature = "compiler")]
mod import;

#[cfg(feature = "compiler")]
mod interpreter;

#[cfg(feature = "compiler")]
mod machine;

#[cfg(feature = "compiler")]
mod kernel;

#[cfg(feature = "compiler")]
mod lower;

#[cfg(feature = "compiler")]
mod passes;

#[cfg(feature = "compiler")]
mod plan;

#[cfg(feature = "compiler")]
mod emit;

#[cfg(feature = "compiler")]
mod driver;

mod api;

#[cfg(feature = "c-library")]
mod c_library;

#[cfg(feature = "c-library")]
mod pjrt;

mod cli;

#[cfg(all(any(fuzzing, test), feature = "compiler"))]
#[doc(hidden)]
pub mod fuzzing;

pub use api::*;

/// The entry point of the `xla-aot` binary. Not part of the library's interface.
#[doc(hidden)]
pub use cli::main as command_line;
