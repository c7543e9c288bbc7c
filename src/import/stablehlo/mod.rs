//! Reads StableHLO text, whose grammar is `grammar/stablehlo.pest`.
//!
//! The `stablehlo` dialect and `func.call` become HLO's operations of the same meaning. The rest is read as follows.
//!
//! | In the file | In the module |
//! |---|---|
//! | Values that a `while`, `if` or `case` uses from outside | More state or operands |
//! | `composite` | A call of its decomposition |
//! | `dynamic_*`, `real_dynamic_slice` | The static operation, with the sizes of the result's type |
//! | `?` with `#stablehlo.bounds` | A bounded dynamic dimension |
//! | `!quant.uniform`, for a tensor or an axis | The stored integers |
//! | `async_start` and `async_done` | One synchronous operation |
//! | The `chlo` dialect | HLO's operation if there is one, or else a series in f64 |
//! | `dense<...>` listed, splat or in hexadecimal; `dense_resource<...>` | A constant; a missing resource is elided |
//! | `tf.aliasing_output`, `jax.buffer_donor` | An alias with that result, or with the first free one that fits |
//! | `jax.const` | A hoisted constant, marked by a frontend attribute of that name |
//! | `jax.result_info` | The names of the results, in a frontend attribute of the module |
//! | `mhlo.layout_mode` | Dropped, with a warning if it is not row-major |
//! | PyTorch/XLA's `result_layout` and `xla_shape` | Dropped |
//! | `mhlo.num_replicas`, `mhlo.num_partitions` | The device counts |
//! | `sdy.manual_computation` | HLO's custom calls for a `shard_map`. Shardy's other operations are identities |
//! | `mhlo.sharding`, `mhlo.frontend_attributes` | The instruction's sharding and frontend attributes |
//! | A location that begins with a name | The instruction's `op_name`, and a parameter's name |

mod attributes;
mod chlo;
mod collectives;
mod constants;
mod contractions;
mod control;
mod ffi;
mod functions;
mod locations;
mod operations;
mod quantized;
mod shardy;
mod site;
mod special;
mod syntax;
#[cfg(test)]
mod tests;
mod tree;
mod types;

use super::ElidedConstants;
use super::literal::skip_blanks;
use super::raw::RawModule;
use super::source::byte_order_mark;
use crate::hlo::{Diagnostic, Diagnostics};

const BYTECODE_HELP: &str = "convert it to text with JAX:\n\
    python -c \"import sys; from jax.interpreters import mlir; from jaxlib.mlir.dialects import stablehlo; \
    print(stablehlo.deserialize_portable_artifact(mlir.make_ir_context(), sys.stdin.buffer.read()))\" \
    < model.mlirbc > model.mlir";

pub fn is_bytecode(bytes: &[u8]) -> bool {
    bytes.starts_with(b"ML\xefR")
}

pub fn refuse_bytecode() -> Diagnostic {
    Diagnostic::new(None, "this is MLIR bytecode, but StableHLO is read only as text").help(BYTECODE_HELP)
}

/// Whether the text begins as MLIR's does, and not as HLO's.
pub fn is_text(text: &str) -> bool {
    let text = skip_blanks(&text[byte_order_mark(text)..]);
    let starts = |text: &str, words: &[&str]| words.iter().any(|word| text.starts_with(word));
    starts(text, &["#loc", "!", "\"", "func.func", "builtin.module", "sdy.mesh"])
        || text.strip_prefix('#').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_alphabetic()))
        || text.strip_prefix("module").is_some_and(|rest| starts(skip_blanks(rest), &["@", "{", "attributes"]))
}

pub fn read(text: &str, elided: ElidedConstants) -> Result<RawModule, Diagnostics> {
    let (file, operations) = tree::read(text)?;
    functions::read_module(&file, &operations, elided)
}

/// A fault in the operation being read, or one that has a place of its own.
enum Fault {
    Here(String),
    Placed(Diagnostic),
}

type Read<T> = Result<T, Fault>;

impl From<String> for Fault {
    fn from(why: String) -> Self {
        Self::Here(why)
    }
}

impl From<&str> for Fault {
    fn from(why: &str) -> Self {
        Self::Here(why.into())
    }
}

impl From<Diagnostic> for Fault {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::Placed(diagnostic)
    }
}
