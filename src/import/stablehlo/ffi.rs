//! What a custom call says to a handler of XLA's FFI.

use super::constants::{REPEAT_LIMIT, split_type};
use super::tree::File;
use super::types::element_type;
use super::{Fault, Read, syntax};
use crate::array::{ArrayShape, ElementType};
use crate::artifact::{Attribute, Dictionary};
use crate::hlo::listing::AliasPaths;
use crate::import::literal::read_dense;
use crate::import::raw::DEPTH_LIMIT;
use crate::import::syntax::{integer, quote};

/// Reads `[#stablehlo.output_operand_alias<output_tuple_indices = [0], operand_index = 1, ...>, ...]`.
pub fn aliases<'t>(file: &File<'t>, text: &'t str) -> Read<Vec<AliasPaths>> {
    let position = |text| integer::<u32>(text).map(i64::from);
    let path = |text| syntax::list(text)?.into_iter().map(position).collect::<Result<Vec<i64>, String>>();
    let alias = |text| {
        let mut alias = AliasPaths { result: Vec::new(), parameter: 0, within_parameter: Vec::new() };
        for (name, value) in syntax::fields(file.resolve(text))? {
            match name {
                "output_tuple_indices" => alias.result = path(value)?,
                "operand_index" => alias.parameter = position(value)?,
                "operand_tuple_indices" => alias.within_parameter = path(value)?,
                _ => return Err(format!("an alias has no field `{name}`").into()),
            }
        }
        Ok(alias)
    };
    syntax::list(text)?.into_iter().map(alias).collect()
}

/// The attributes in a `backend_config`, which is an MLIR dictionary in HLO too.
pub fn read_ffi_attributes(config: &[u8]) -> Result<Dictionary, String> {
    let text = str::from_utf8(config).ok().map(str::trim).filter(|text| text.is_empty() || text.starts_with('{'));
    let text = text.ok_or("its backend_config is not a dictionary of the form {name = value, ...}")?;
    // A file of nothing, so that there are no aliases or resources to refer to.
    let (file, _) = super::tree::read("").map_err(|fault| fault.message)?;
    dictionary(&file, text, 0)
}

fn dictionary<'t>(file: &File<'t>, text: &'t str, depth: usize) -> Result<Dictionary, String> {
    if depth > DEPTH_LIMIT {
        return Err("its attributes nest too deeply".into());
    }
    let entry = |(name, value): (&str, &'t str)| {
        let read = match value.starts_with('{') {
            true => Attribute::Dictionary(dictionary(file, value, depth + 1)?),
            false => attribute(file, value).map_err(|fault| {
                let (Fault::Here(why) | Fault::Placed(crate::hlo::Diagnostic { message: why, .. })) = fault;
                format!("in its attribute {}: {why}", quote(name))
            })?,
        };
        Ok((String::from_utf8_lossy(&syntax::unquote(name)).into_owned(), read))
    };
    syntax::fields(text)?.into_iter().map(entry).collect()
}

fn attribute<'t>(file: &File<'t>, text: &'t str) -> Read<Attribute> {
    let numbers = |text, shape: ArrayShape| -> Read<_> { Ok(read_dense(text, 0, &shape)?.bytes().to_vec()) };
    Ok(match text {
        "true" | "false" => Attribute::Scalar(ElementType::Pred, vec![(text == "true").into()]),
        _ if text.starts_with('"') => Attribute::String(syntax::unquote(text)),
        _ if text.starts_with("dense") && split_type(text).1.is_some() => {
            let constant = file.typed_constant(text)?;
            let (ty, count) = (number_type(constant.shape.ty)?, constant.shape.element_count() as usize);
            let repeats = if constant.elements.element_count() == count { 1 } else { count };
            if repeats > REPEAT_LIMIT {
                return Err(format!("{} is too large for an attribute", constant.shape).into());
            }
            Attribute::Array(ty, constant.elements.bytes().repeat(repeats))
        }
        _ if text.starts_with("array<") => {
            let inner = syntax::inside(text);
            let (ty, items) = inner.split_once(':').unwrap_or((inner, ""));
            let ty = number_type(element_type(ty.trim())?)?;
            let items = items.split(',').filter(|_| !items.trim().is_empty());
            let items = items.map(|item| numbers(item.trim(), ArrayShape::scalar(ty)));
            Attribute::Array(ty, items.collect::<Read<Vec<_>>>()?.concat())
        }
        _ if text.starts_with(|first: char| first.is_ascii_digit() || first == '-') => {
            let (value, ty) = text.split_once(':').unwrap_or((text, if text.contains('.') { "f64" } else { "i64" }));
            let ty = number_type(element_type(ty.trim())?)?;
            Attribute::Scalar(ty, numbers(value.trim(), ArrayShape::scalar(ty))?)
        }
        _ => return Err(format!("{} is no number, string, array of numbers or dictionary", quote(text)).into()),
    })
}

fn number_type(ty: ElementType) -> Result<ElementType, String> {
    match matches!(ty, ElementType::F32 | ElementType::F64) || ty.is_integer() && ty.bits() >= 8 {
        true => Ok(ty),
        false => Err(format!("XLA's FFI has no attribute of {ty}")),
    }
}
