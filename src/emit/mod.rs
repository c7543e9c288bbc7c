//! Machine code through LLVM: objects, PTX and cubins. No other folder uses LLVM.

pub mod cpu;
pub mod cuda;
mod function;
pub mod link;
mod listing;
mod llvm;
mod merge;
pub mod parallel;
mod tables;

pub use listing::{Emitted, LlvmIr, Part};
