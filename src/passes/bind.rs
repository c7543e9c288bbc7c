//! Makes constants of some of the entry's parameters.

use super::wrap_entry::wrap_entry;
use crate::array::{Array, Shape};
use crate::artifact::Signature;
use crate::hlo::{InstId, Module, Op, Origin};
use anyhow::{Result, ensure};
use std::sync::Arc;

/// `values` has an entry for each parameter of the module's `signature`. Those without a value keep their names and order.
/// A value that is narrower than its parameter stays so, and is widened where it is read.
pub fn bind(module: &mut Module, signature: &Signature, values: Vec<Option<Array>>) -> Result<()> {
    for (index, _) in values.iter().enumerate().filter(|(_, value)| value.is_some()) {
        let is_static = signature.parameters[index].shape.dynamic_dims.is_empty();
        ensure!(is_static, "{} cannot be bound: its size is dynamic", signature.describe(index));
    }
    let open: Vec<usize> = (0..values.len()).filter(|&index| values[index].is_none()).collect();
    for alias in &mut module.aliases {
        let Ok(renumbered) = open.binary_search(&alias.parameter) else {
            let parameter = signature.describe(alias.parameter);
            anyhow::bail!("{parameter} cannot be bound: it is donated to result {}", alias.result);
        };
        alias.parameter = renumbered;
    }

    let shapes: Vec<Shape> = module.entry().parameter_shapes().cloned().collect();
    let mut arrays = values.into_iter().zip(&signature.parameters);
    wrap_entry(
        module,
        |b, number| {
            let leaf = |shape: &Shape| {
                if *shape == Shape::Token {
                    return b.push(Op::AfterAll, &[], Shape::Token);
                }
                let (value, parameter) = arrays.next().expect("an entry for each array");
                b.origin = Arc::new(Origin { op_name: Some(parameter.name.clone()), ..Origin::clone(&b.origin) });
                match value {
                    Some(array) => {
                        let constant = b.constant(array);
                        b.convert(constant, shape.array().ty)
                    }
                    None => b.parameter(shape.clone()),
                }
            };
            let leaves: Vec<InstId> = shapes[number].leaves().into_iter().map(leaf).collect();
            b.nest(&shapes[number], &mut leaves.into_iter())
        },
        |_, result| result,
    );
    Ok(())
}
