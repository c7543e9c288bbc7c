//! Finds the sizes of symbolic dimensions from the shapes of a call's arguments.

use super::ranges::{is_symbolic, symbolic_shape};
use super::{Parameter, Ranges, Signature, Size};
use crate::array::ArrayShape;
use anyhow::{Context, Result, ensure};
use std::collections::BTreeMap;

/// An argument's sizes, and those of the parameter that it is for.
pub struct SizedArgument<'a> {
    pub index: usize,
    /// For its name and its element type.
    pub parameter: &'a Parameter,
    pub sizes: &'a [Size],
    pub dims: &'a [i64],
}

/// Adds each dimension that the arguments fix to those that are `known`, and refuses arguments that disagree with them.
///
/// As in JAX, a dimension `v` is found from a size of the form `a*v + c`, where `a` and `c` are known.
pub fn solve_sizes(arguments: &[SizedArgument], known: &mut BTreeMap<String, i64>) -> Result<()> {
    let mut open = Vec::new();
    for argument in arguments.iter().filter(|argument| is_symbolic(argument.sizes)) {
        ensure!(argument.sizes.len() == argument.dims.len(), "{}", argument.refusal());
        open.extend(argument.sizes.iter().zip(argument.dims).map(|(size, &actual)| (argument, size, actual)));
    }
    loop {
        let count = open.len();
        for (argument, size, actual) in std::mem::take(&mut open) {
            let unknown = Vec::from_iter(size.dimensions().into_iter().filter(|&name| !known.contains_key(name)));
            let value = |size: &Size| size.evaluate(&|name| known[name]);
            match unknown[..] {
                [] => ensure!(value(size) == actual, "{}{}", argument.refusal(), values_in(size, known)),
                [name]
                    if let Some([slope, offset]) = size.linear_in(name)
                        && value(&slope) != 0 =>
                {
                    let (rest, slope) = (actual.saturating_sub(value(&offset)), value(&slope));
                    ensure!(
                        rest.checked_rem(slope) == Some(0) && rest / slope >= 0,
                        "{}, as no size of {name} makes {size} equal {actual}",
                        argument.refusal()
                    );
                    known.insert(name.to_owned(), rest / slope);
                }
                _ => open.push((argument, size, actual)),
            }
        }
        if open.len() == count {
            return Ok(());
        }
    }
}

impl Ranges {
    /// The sizes of a call with arguments of these shapes, one for each parameter, unless the entry does not take them.
    pub fn sizes_for<'a>(&self, bounded: &Signature, shapes: impl Iterator<Item = &'a ArrayShape>) -> Result<Vec<i64>> {
        let parameters = bounded.parameters.iter().zip(&self.parameters).zip(shapes).enumerate();
        let arguments = parameters.map(|(index, ((parameter, sizes), shape))| SizedArgument {
            index,
            parameter,
            sizes,
            dims: &shape.dims,
        });
        let mut known = BTreeMap::new();
        solve_sizes(&Vec::from_iter(arguments), &mut known)?;
        let sizes = self.dimensions.iter().map(|dimension| {
            let only = (dimension.least == dimension.most).then_some(dimension.least);
            let size = known.get(&dimension.name).copied().or(only);
            size.with_context(|| format!("the shapes of the arguments do not tell the size of {}", dimension.name))
        });
        let sizes = sizes.collect::<Result<Vec<i64>>>()?;
        self.check(bounded, &sizes).map(|()| sizes)
    }
}

impl SizedArgument<'_> {
    fn refusal(&self) -> String {
        let Self { index, parameter, sizes, dims } = self;
        let shape = symbolic_shape(parameter.shape.ty, sizes);
        format!("parameter {index} ({}: {shape}) cannot take an array of the sizes {dims:?}", parameter.name)
    }
}

/// `, as b is 4`, or nothing for a constant.
fn values_in(size: &Size, known: &BTreeMap<String, i64>) -> String {
    let values = Vec::from_iter(size.dimensions().into_iter().map(|name| format!("{name} is {}", known[name])));
    if values.is_empty() { String::new() } else { format!(", as {}", values.join(" and ")) }
}

impl Size {
    /// `a` and `c`, if it is `a*name + c` and neither depends on that dimension.
    pub fn linear_in(&self, name: &str) -> Option<[Size; 2]> {
        let (dimension, mut parts) = (Size::dimension(name), [Size::from(0), Size::from(0)]);
        for (coefficient, factors) in self.terms() {
            let term = factors.iter().cloned().fold(Size::from(coefficient), |term, factor| term * factor);
            let (part, term) = term.exact_quotient(&dimension).map_or((1, term), |slope| (0, slope));
            parts[part] = &parts[part] + &term;
        }
        parts.iter().all(|part| !part.dimensions().contains(name)).then_some(parts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::array::ElementType;

    fn solve(arguments: &[(&[&str], &[i64])]) -> Result<String> {
        let parameter = &Parameter { name: "x".into(), shape: ArrayShape::scalar(ElementType::F32) };
        let parse = |sizes: &[&str]| Vec::from_iter(sizes.iter().map(|size| size.parse().unwrap()));
        let sizes = Vec::from_iter(arguments.iter().map(|(sizes, _)| parse(sizes)));
        let argument =
            |index: usize| SizedArgument { index, parameter, sizes: &sizes[index], dims: arguments[index].1 };
        let mut known = BTreeMap::new();
        solve_sizes(&Vec::from_iter((0..sizes.len()).map(argument)), &mut known)?;
        Ok(format!("{known:?}"))
    }

    #[test]
    fn a_size_waits_for_the_dimensions_that_it_needs() {
        let solved = solve(&[(&["b*n + 1", "floordiv(n, 2)"], &[16, 2]), (&["2*b - 1"], &[5])]);
        assert_eq!(solved.unwrap(), r#"{"b": 3, "n": 5}"#);
        assert_eq!(solve(&[(&["b*b", "mod(n, 8)"], &[1, 1])]).unwrap(), "{}");
    }

    #[test]
    fn sizes_that_disagree_are_named() {
        let refusal = |arguments| solve(arguments).unwrap_err().to_string();
        assert_eq!(
            refusal(&[(&["b"], &[4]), (&["b", "3"], &[5, 3])]),
            "parameter 1 (x: f32[b,3]) cannot take an array of the sizes [5, 3], as b is 4"
        );
        assert!(refusal(&[(&["2*b"], &[5])]).ends_with("as no size of b makes 2*b equal 5"));
        assert!(refusal(&[(&["b + 3"], &[1])]).ends_with("as no size of b makes b + 3 equal 1"));
        assert!(refusal(&[(&["b"], &[5, 1])]).ends_with("the sizes [5, 1]"));
    }
}
