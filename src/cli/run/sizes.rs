//! The sizes of a run's symbolic dimensions, which its inputs tell.

use crate::array::StoredArray;
use crate::artifact::{Dimension, Input, Ranges, Signature, Size, SizedArgument, solve_sizes};
use anyhow::{Result, ensure};
use std::collections::BTreeMap;

/// Adds what the inputs tell to the `known` sizes. `sizes` are those of each parameter.
fn solve(
    signature: &Signature,
    sizes: &[Vec<Size>],
    inputs: &[Input],
    known: &mut BTreeMap<String, i64>,
) -> Result<()> {
    let placed = signature.place(inputs)?.arrays.into_iter().enumerate();
    let arguments = placed.filter_map(|(index, placed)| {
        let (StoredArray::Typed(array) | StoredArray::Raw(array), _) = placed?;
        let parameter = &signature.parameters[index];
        Some(SizedArgument { index, parameter, sizes: &sizes[index], dims: &array.shape().dims })
    });
    solve_sizes(&Vec::from_iter(arguments), known)
}

fn single_sizes<'a>(given: impl Iterator<Item = &'a Dimension>) -> BTreeMap<String, i64> {
    // The last for a dimension counts.
    let last = BTreeMap::from_iter(given.map(|it| (&it.name, it))).into_values();
    last.filter(|it| it.least == it.most).map(|it| (it.name.clone(), it.least)).collect()
}

/// The sizes of a call with these inputs. Those that they leave open are `given` ones, or else the greatest.
pub fn within(ranges: &Ranges, bounded: &Signature, inputs: &[Input], given: &[Dimension]) -> Result<Vec<i64>> {
    let mut known = single_sizes(given.iter());
    solve(bounded, &ranges.parameters, inputs, &mut known)?;
    ranges.greatest(bounded, &known)
}

/// Refuses what `--dim` cannot mean for an entry that is compiled already.
pub fn check_given(ranges: Option<&Ranges>, given: &[Dimension]) -> Result<()> {
    let names = Vec::from_iter(ranges.iter().flat_map(|ranges| &ranges.dimensions).map(|it| it.name.as_str()));
    for Dimension { name, least, most } in given {
        let listed =
            if names.is_empty() { "no ranges".into() } else { format!("ranges only for {}", names.join(", ")) };
        ensure!(names.contains(&name.as_str()), "--dim names {name:?}, but the artifact has {listed}");
        ensure!(least == most, "the artifact has its ranges already; --dim takes one size, such as {name}={most}");
    }
    Ok(())
}

#[cfg(feature = "compiler")]
pub use of_modules::fix_in_options;

#[cfg(feature = "compiler")]
mod of_modules {
    use super::*;
    use crate::array::ArrayShape;
    use crate::artifact::Parameter;
    use crate::import::{self, ImportOptions, Source};

    /// Adds a `--dim` for each dimension that has none, and whose size the `bound` arrays or the inputs tell. With
    /// `narrows`, such a size also replaces a range. Returns whether the options have changed.
    pub fn fix_in_options(
        source: &Source,
        options: &mut ImportOptions,
        bound: &[Input],
        inputs: &[Input],
        narrows: bool,
    ) -> Result<bool> {
        let Ok(Some(parameters)) = import::symbolic_parameters(source, options) else { return Ok(false) };
        let arrays = |is_taken: &dyn Fn(usize) -> bool| {
            let taken = parameters.iter().enumerate().filter(|&(index, _)| is_taken(index)).map(|(_, it)| it);
            // Only names and types count in placing arrays.
            let parts = taken
                .map(|it| (Parameter { name: it.name.clone(), shape: ArrayShape::scalar(it.ty) }, it.sizes.clone()));
            let (parameters, sizes): (Vec<_>, Vec<_>) = parts.unzip();
            (Signature { parameters, results: Vec::new() }, sizes)
        };
        let (all, all_sizes) = arrays(&|_| true);
        let placed = all.place(bound)?.arrays;
        let (open, open_sizes) = arrays(&|index| placed[index].is_none());
        let mut known = single_sizes(options.dims.iter());
        solve(&all, &all_sizes, bound, &mut known)?;
        solve(&open, &open_sizes, inputs, &mut known)?;

        let before = options.dims.clone();
        for (name, size) in known {
            let fixed = Dimension { name: name.clone(), least: size, most: size };
            match options.dims.iter_mut().rfind(|given| given.name == name) {
                None => options.dims.push(fixed),
                Some(given) => {
                    let is_within = (given.least..=given.most).contains(&size);
                    ensure!(is_within, "the dimension {name} is {size}, but --dim gives {given}");
                    if narrows {
                        *given = fixed;
                    }
                }
            }
        }
        Ok(options.dims != before)
    }
}
