//! Makes constants of some of the entry's parameters.
//!
//! All devices run one program, and so would hold the whole of a constant. A weight that they tile therefore becomes a
//! parameter again just before it is compiled, which the runtime gives from each device's file of shards.

use super::devices;
use super::wrap_entry::wrap_entry;
use crate::array::{Array, Shape};
use crate::artifact::Signature;
use crate::hlo::{GspmdSharding, Inst, InstId, Module, Op, Origin};
use anyhow::{Result, ensure};
use std::sync::Arc;

/// The frontend attribute of a constant that was a parameter.
const BOUND: &str = "xla_aot.bound";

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
            // The arrays of a tuple become instructions of their own, and each takes its own part of the annotation.
            let whole = Arc::clone(&b.origin);
            let sharding = |position: usize| match &whole.sharding {
                Some(GspmdSharding::Tuple(leaves)) => leaves.get(position).cloned(),
                other => other.clone(),
            };
            let leaf = |(position, shape): (usize, &Shape)| {
                if *shape == Shape::Token {
                    return b.push(Op::AfterAll, &[], Shape::Token);
                }
                let (value, parameter) = arrays.next().expect("an entry for each array");
                b.origin = Arc::new(Origin {
                    op_name: Some(parameter.name.clone()),
                    sharding: sharding(position),
                    ..Origin::clone(&whole)
                });
                match value {
                    Some(array) => {
                        let mut marked = Origin::clone(&b.origin);
                        marked.frontend_attributes.insert(BOUND.into(), "true".into());
                        let unmarked = std::mem::replace(&mut b.origin, Arc::new(marked));
                        let constant = b.constant(array);
                        b.origin = unmarked;
                        b.convert(constant, shape.array().ty)
                    }
                    None => b.parameter(shape.clone()),
                }
            };
            let leaves: Vec<InstId> = shapes[number].leaves().into_iter().enumerate().map(leaf).collect();
            b.origin = whole;
            b.nest(&shapes[number], &mut leaves.into_iter())
        },
        |_, result| result,
    );
    Ok(())
}

/// Makes a last parameter of each bound weight that would be tiled if it were one, and gives their values in order.
pub fn lift_tiled_weights(module: &mut Module) -> Vec<Array> {
    let is_bound =
        |inst: &Inst| matches!(inst.op, Op::Constant(_)) && inst.origin.frontend_attributes.contains_key(BOUND);
    let entry = module.entry();
    let bound = Vec::from_iter(entry.ids().filter(|&id| is_bound(&entry[id])));
    if bound.is_empty() {
        return Vec::new();
    }
    let mut unbound = module.clone();
    lift(&mut unbound, bound.iter().copied());
    // The passes report any fault, together with the module's others.
    let Some(tilings) = devices(&unbound).unwrap_or_default().0.and_then(|devices| devices.tilings) else {
        return Vec::new();
    };
    let tilings = &tilings.parameters[tilings.parameters.len() - bound.len()..];
    lift(module, bound.into_iter().zip(tilings).filter(|(_, tiling)| !tiling.is_whole()).map(|(id, _)| id))
}

/// Turns these constants of the entry into its last parameters, and gives their values.
fn lift(module: &mut Module, constants: impl Iterator<Item = InstId>) -> Vec<Array> {
    let entry = &mut module.computations[module.entry.index()];
    let lift = |id: InstId| {
        let op = std::mem::replace(&mut entry.insts[id.index()].op, Op::Parameter(entry.parameters.len()));
        let Op::Constant(array) = op else { unreachable!("a bound weight is a constant") };
        entry.parameters.push(id);
        array
    };
    constants.map(lift).collect()
}
