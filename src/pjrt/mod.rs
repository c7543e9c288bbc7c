//! A plugin for the PJRT C API, through which JAX compiles and runs programs on our CPU code.
//!
//! It is the runtime only. To compile, it starts the `xla-aot` command and reads back a
//! [`Bundle`](crate::artifact::Bundle), so nothing that goes wrong in the compiler or in LLVM can end the caller's process.
//! Everything is synchronous: a function returns when its work is done, and every event is complete from the start.
//!
//! | File | What it holds |
//! |---|---|
//! | `table` | `GetPjrtApi`, which gives the functions of the files below |
//! | `abi`, `status` | What their arguments have in common; errors and events |
//! | `client`, `buffer`, `executable` | The API's handles, and the functions on each |
//! | `program` | A bundle as it is loaded, and a call of it |
//! | `compiler`, `disk_cache` | Where programs come from |
//! | `hooks` | Calls into the Python package, for callbacks and FFI targets |
//! | `proto`, `layouts`, `strides` | The API's messages, its layouts, and copies between layouts |
//!
//! The contracts are those of XLA's `xla/pjrt/c/pjrt_c_api.h`. Each `unsafe` block here rests on them.

mod abi;
mod buffer;
mod client;
mod compiler;
mod disk_cache;
mod executable;
mod hooks;
mod layouts;
mod program;
mod proto;
mod status;
mod strides;
mod table;
