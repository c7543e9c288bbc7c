//! Reads MLIR bytecode that holds a portable artifact of StableHLO, and gives the operations that its text would.
//!
//! LLVM's `mlir/docs/BytecodeFormat.md` specifies the container. Operations refer by position to tables of strings,
//! attributes and types, and each dialect encodes its own entries. An entry is decoded when it is first used, into
//! MLIR's text for it. Only the elements of constants stay in the file, as resources.
//!
//! A portable artifact has three dialects: `vhlo`, which is StableHLO with a version in each name, `builtin` and `sdy`.

mod builtin;
mod cursor;
mod entries;
mod locations;
mod operations;
mod properties;
mod sdy;
mod sections;
#[cfg(test)]
mod tests;
mod values;
mod vhlo;

use super::texts::Texts;
use super::tree::{File, Operation};
use crate::hlo::Diagnostic;
use crate::import::syntax::quote;
use sections::{Header, Tables};

/// The latest version of StableHLO whose operations, attributes and types are all known here.
const LATEST: [u64; 2] = [1, 25];

const NOT_PORTABLE_HELP: &str = "save it as text, with jax.export's `serialize()`, \
    or with StableHLO's `serialize_portable_artifact`";

/// The error says what is wrong, but not with which file.
type Decoded<T> = Result<T, String>;

pub fn is_bytecode(bytes: &[u8]) -> bool {
    bytes.starts_with(sections::MAGIC)
}

pub fn read<'t>(bytes: &'t [u8], texts: &'t Texts) -> Result<(File<'t>, Vec<Operation<'t>>), Diagnostic> {
    let fault = |why| Diagnostic::new(None, format!("cannot read this MLIR bytecode: {why}"));
    let header = Header::read(bytes).map_err(fault)?;
    let fault = |why| Diagnostic { help: newer_help(&header.producer), ..fault(why) };
    let tables = Tables::read(&header).map_err(fault)?;
    // Such operations store their attributes as the producer's own build of MLIR happened to.
    if let Some(name) = tables.operation_names.iter().find(|name| matches!(name.dialect, b"func" | b"stablehlo")) {
        let why = format!("it has the operation {}, so it is not a portable artifact", quote(&name.to_string()));
        return Err(fault(why).help(NOT_PORTABLE_HELP));
    }
    let (mut file, operations) = operations::read(&tables, texts).map_err(fault)?;
    file.newer_help = newer_help(&header.producer);
    Ok((file, operations))
}

/// What to do about a fault, if the producer, such as `StableHLO_v1.22.0`, is newer than this reader.
fn newer_help(producer: &str) -> Option<String> {
    let numbers = producer.strip_prefix("StableHLO_v")?.split('.').map(|number| number.parse().ok());
    let [major, minor, patch] = numbers.collect::<Option<Vec<u64>>>()?.try_into().ok()?;
    ([major, minor] > LATEST).then(|| {
        let [latest_major, latest_minor] = LATEST;
        format!(
            "the file is of StableHLO {major}.{minor}.{patch}, and this xla-aot knows the versions up to \
            {latest_major}.{latest_minor}; serialise it for one of those, or upgrade xla-aot"
        )
    })
}

/// Refuses an operation of a later VHLO. It is a step of its own, since those of another platform do no harm.
pub fn check_operations_are_known<'t>(file: &File<'t>, operations: &[Operation<'t>]) -> Result<(), Diagnostic> {
    operations.iter().try_for_each(|operation| {
        if operation.name.starts_with("vhlo.") {
            let message = format!("unknown operation {}{}", quote(operation.name), file.line_suffix(operation));
            return Err(Diagnostic { help: file.newer_help.clone(), ..Diagnostic::new(None, message) });
        }
        operation.regions.iter().try_for_each(|region| check_operations_are_known(file, &region.operations))
    })
}
