//! What a Python callback or a handler of XLA's FFI is given, and gives.

use super::{CustomCallKind, classify};
use crate::array::{ArrayShape, ElementType, Shape};
use crate::artifact::{Callback, CallbackKind};
use crate::hlo::backend_config::Config;
use crate::hlo::{CustomCallApi, CustomCallSpec, Origin};
use std::collections::BTreeMap;

/// The arrays and tokens of a call, depth first, before passes turn complex and dynamic arrays into plainer ones.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Interface {
    pub operands: Vec<Shape>,
    pub results: Vec<Shape>,
    /// For each result that is updated in place, the operand that it starts as.
    pub aliases: BTreeMap<usize, usize>,
}

impl Interface {
    /// The error says what is wrong with the call's shape operands or aliases.
    pub fn of(spec: &CustomCallSpec, operands: &[&Shape], result: &Shape) -> Result<Self, String> {
        let (passed, sizes) = operands.split_at(operands.len().saturating_sub(spec.shape_operands));
        let dynamic = result.arrays().into_iter().filter(|array| !array.dynamic_dims.is_empty());
        let wanted: Vec<Shape> =
            dynamic.map(|array| ArrayShape::new(ElementType::S32, [array.rank() as i64]).into()).collect();
        if spec.shape_operands != wanted.len() || !sizes.iter().copied().eq(&wanted) {
            return Err(format!(
                "it gives {result}, so its last operands must be the sizes {}, with shape_operands={}",
                Shape::Tuple(wanted.clone()),
                wanted.len()
            ));
        }
        let passed = Shape::Tuple(passed.iter().copied().cloned().collect());
        let leaves = |shape: &Shape| Vec::from_iter(shape.leaves().into_iter().cloned());
        let (operands, results, mut aliases) = (leaves(&passed), leaves(result), BTreeMap::new());
        let (operand_paths, result_paths) = (leaf_numbers(&passed), leaf_numbers(result));
        let mut is_taken = vec![false; operands.len()];
        for alias in &spec.aliases {
            let operand_path = [&[alias.parameter], &alias.within_parameter[..]].concat();
            let is_sound = result_paths.get(&alias.result).zip(operand_paths.get(&operand_path)).is_some_and(
                |(&result, &operand)| {
                    results[result].at_bounds() == operands[operand].at_bounds()
                        && !std::mem::replace(&mut is_taken[operand], true)
                        && aliases.insert(result, operand).is_none()
                },
            );
            if !is_sound {
                return Err(format!(
                    "it aliases result {:?} with operand {operand_path:?}, but these must be arrays of one shape, \
                     with no other alias",
                    alias.result
                ));
            }
        }
        Ok(Self { operands, results, aliases })
    }
}

/// The number of each leaf, by the tuple positions that lead to it.
fn leaf_numbers(shape: &Shape) -> BTreeMap<Vec<i64>, usize> {
    let (mut numbers, mut pending) = (BTreeMap::new(), vec![(Vec::new(), shape)]);
    while let Some((path, shape)) = pending.pop() {
        if let Shape::Tuple(elements) = shape {
            let inner = elements.iter().enumerate().map(|(at, element)| ([&path[..], &[at as i64]].concat(), element));
            pending.extend(inner.rev());
        } else {
            numbers.insert(path, numbers.len());
        }
    }
    numbers
}

impl CustomCallSpec {
    pub fn is_callback(&self) -> bool {
        classify(self) == Ok(CustomCallKind::PythonCallback)
    }

    /// Whether it is the user's own handler of XLA's FFI.
    pub fn is_handler(&self) -> bool {
        self.api == CustomCallApi::TypedFfi && classify(self) == Ok(CustomCallKind::User)
    }

    /// JAX's number for a callback's Python function. Older JAX gives the function's address instead.
    pub fn callback_index(&self) -> Option<u64> {
        Config::parse(&self.config).ok()?.get("index").ok()?
    }

    /// All callbacks have one target, so only the names that JAX gives the instruction tell them apart.
    pub fn callback(&self, origin: &Origin) -> Callback {
        // The primitive comes last, after the names of functions and scopes.
        let named_in = |text: &str| {
            let found = CallbackKind::NAMED.into_iter().filter_map(|kind| Some((text.rfind(kind.name())?, kind)));
            found.max_by_key(|&(position, _)| position).map(|(_, kind)| kind)
        };
        let kind = match origin.op_name.as_deref().and_then(named_in).or_else(|| named_in(&origin.name)) {
            Some(kind) => kind,
            None if self.has_side_effect => CallbackKind::Callback,
            None => CallbackKind::PureCallback,
        };
        Callback { index: self.callback_index().unwrap_or(0), kind, location: origin.location() }
    }
}
