//! Reads StableHLO: text, whose grammar is `grammar/stablehlo.pest`, bytecode, and the file of `jax.export`.
//! All three give the same tree of operations, which is then translated.
//!
//! The `stablehlo` dialect and `func.call` become HLO's operations of the same meaning. The rest is read as follows.
//!
//! | In the file | In the module |
//! |---|---|
//! | Values that a `while`, `if` or `case` uses from outside | More state or operands |
//! | `composite` | A call of its decomposition |
//! | `dynamic_*`, `real_dynamic_slice`, a `?` without bounds | Static operations and sizes, as `import/refine/` finds them |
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
//! | `sdy.manual_computation` | HLO's custom calls for a `shard_map` |
//! | `sdy.sharding_constraint`, `sdy.reshard`, a result's sharding | The custom call `Sharding`. Shardy's other operations are identities |
//! | `sdy.sharding`, `sdy.mesh` | The frontend attributes in which HLO keeps them |
//! | `mhlo.sharding`, `mhlo.frontend_attributes` | The instruction's sharding and frontend attributes |
//! | A location that begins with a name | The instruction's `op_name`, and a parameter's name |

mod attributes;
mod bytecode;
mod chlo;
mod collectives;
mod constants;
mod contractions;
mod control;
mod exported;
mod ffi;
mod functions;
mod locations;
mod operations;
mod platforms;
mod quantized;
mod shardy;
mod signature;
mod site;
mod special;
mod syntax;
#[cfg(test)]
mod tests;
mod texts;
mod tree;
mod types;

use super::ImportOptions;

pub use ffi::read_ffi_attributes;

use super::literal::skip_blanks;
use super::raw::RawModule;
use super::source::byte_order_mark;
use crate::hlo::{Diagnostic, Diagnostics};
use texts::Texts;
use tree::{File, Operation};

/// A file of StableHLO, by its form.
#[derive(Clone, Copy)]
pub enum Form<'t> {
    Text(&'t str),
    Bytecode(&'t [u8]),
    /// What `jax.export.Exported.serialize` gives.
    Exported(&'t [u8]),
}

impl<'t> Form<'t> {
    /// `None` for a binary file that is not StableHLO.
    pub fn of_binary(bytes: &'t [u8]) -> Option<Self> {
        if bytecode::is_bytecode(bytes) {
            return Some(Self::Bytecode(bytes));
        }
        exported::is_exported(bytes).then_some(Self::Exported(bytes))
    }

    fn size(self) -> usize {
        match self {
            Self::Text(text) => text.len(),
            Self::Bytecode(bytes) | Self::Exported(bytes) => bytes.len(),
        }
    }
}

/// Whether the text begins as MLIR's does, and not as HLO's.
pub fn is_text(text: &str) -> bool {
    let text = skip_blanks(&text[byte_order_mark(text)..]);
    let starts = |text: &str, words: &[&str]| words.iter().any(|word| text.starts_with(word));
    starts(text, &["#loc", "!", "\"", "func.func", "builtin.module", "sdy.mesh"])
        || text.strip_prefix('#').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_alphabetic()))
        || text.strip_prefix("module").is_some_and(|rest| starts(skip_blanks(rest), &["@", "{", "attributes"]))
}

pub fn read(form: Form, options: &ImportOptions) -> Result<RawModule, Diagnostics> {
    let texts = Texts::for_file(form.size());
    let (file, operations) = parse(form, options, &texts)?;
    functions::read_module(&file, &operations, options.elided_constants)
}

/// The file's operations for one platform, with a `main` that takes the arguments of the exported function.
fn parse<'t>(
    form: Form<'t>,
    options: &ImportOptions,
    texts: &'t Texts,
) -> Result<(File<'t>, Vec<Operation<'t>>), Diagnostic> {
    let in_wrapper = |why| Diagnostic::new(None, format!("cannot read this file of jax.export: {why}"));
    let ((file, mut top), wrapper) = match form {
        Form::Text(text) => (tree::read(text)?, None),
        Form::Bytecode(bytes) => (bytecode::read(bytes, texts)?, None),
        Form::Exported(bytes) => {
            let wrapper = exported::read(bytes, texts).map_err(in_wrapper)?;
            (bytecode::read(wrapper.module, texts)?, Some(wrapper))
        }
    };
    let members = tree::members(&mut top);
    members.iter_mut().try_for_each(|member| tree::spread_signature(&file, member))?;
    platforms::select(&file, members, wrapper.as_ref().map(|wrapper| &wrapper.platforms[..]), options, texts)?;
    signature::name_wrapped_arguments(&file, members);
    if let Some(wrapper) = &wrapper {
        signature::restore(&file, members, wrapper, texts).map_err(in_wrapper)?;
    }
    if !matches!(form, Form::Text(_)) {
        bytecode::check_operations_are_known(&file, members)?;
    }
    Ok((file, top))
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
