//! What a custom call says to a handler of XLA's FFI.

use super::tree::File;
use super::{Read, syntax};
use crate::hlo::listing::AliasPaths;
use crate::import::syntax::integer;

/// Reads `[#stablehlo.output_operand_alias<output_tuple_indices = [0], operand_index = 1, ...>, ...]`.
pub fn aliases<'t>(file: &File<'t>, text: &'t str) -> Read<Vec<AliasPaths>> {
    let path = |text| syntax::list(text)?.into_iter().map(integer).collect::<Result<Vec<i64>, String>>();
    let alias = |text| {
        let mut alias = AliasPaths { result: Vec::new(), parameter: 0, within_parameter: Vec::new() };
        for (name, value) in syntax::fields(file.resolve(text))? {
            match name {
                "output_tuple_indices" => alias.result = path(value)?,
                "operand_index" => alias.parameter = integer(value)?,
                "operand_tuple_indices" => alias.within_parameter = path(value)?,
                _ => return Err(format!("an alias has no field `{name}`").into()),
            }
        }
        Ok(alias)
    };
    syntax::list(text)?.into_iter().map(alias).collect()
}
