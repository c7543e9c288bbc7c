//! A stand-in for `libcuda.so.1` that holds its caller to the driver API's rules, and runs the kernels' PTX in the
//! emulator. Its types are cudarc's, which are generated from `cuda.h`.
//!
//! As a GPU may, it puts a stream's work off until the host waits for it. The host faults on a device address.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `MOCK_GPUS` | How many GPUs there are. By default, one |
//! | `MOCK_CAPABILITY` | Their compute capability, such as `90`, or one for each, with commas. By default, 80 |
//! | `MOCK_ARTIFACTS` | Folders, with colons. A cubin is looked for in them, and runs as the PTX beside it |
//! | `MOCK_FAIL` | `FUNCTION=STATUS` makes the first call of that function fail |
//! | `MOCK_LOG` | A file for what is loaded, and for how much has leaked each time that a context is released |
//! | `MOCK_COUNTS` | A file for how often graphs were recorded and launched, and the host waited for work |
//! | `MOCK_TRACE` | A file for each kernel that is set up, and for all work that a stream is given |

mod api;
mod context;
mod driver;
mod graph;
mod launch;
mod libraries;
mod memory;
mod module;
mod report;
mod stream;
mod tensor_map;
