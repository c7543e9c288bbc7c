//! Warns of a module that expects its parameters or results in another order than row-major.

use super::raw::{Action, Declared, EntryLayout, Layout, RawModule};
use crate::array::Shape;
use crate::hlo::Op;

impl EntryLayout {
    /// As the entry's own instructions declare it, for a file that does not state it apart from them.
    fn of_instructions(module: &RawModule) -> Self {
        let entry = &module.computations[module.entry.index()];
        let mut numbered: Vec<(usize, Declared)> = (entry.insts.iter())
            .filter_map(|inst| match inst.action {
                Action::Op(Op::Parameter(number)) => Some((number, inst.declared.clone()?)),
                _ => None,
            })
            .collect();
        numbered.sort_by_key(|&(number, _)| number);
        let result = entry.insts.get(entry.root).and_then(|root| root.declared.clone());
        Self { parameters: numbered.into_iter().map(|(_, declared)| declared).collect(), result }
    }
}

/// For each array, depth first: how it is declared, if its elements would lie in another order than row-major.
fn reordered(shape: &Shape, layout: &Layout) -> Vec<Option<String>> {
    match shape {
        Shape::Token => Vec::new(),
        Shape::Tuple(shapes) => {
            let layouts = layout.elements.iter().cloned().chain(std::iter::repeat_with(Layout::default));
            shapes.iter().zip(layouts).flat_map(|(shape, layout)| reordered(shape, &layout)).collect()
        }
        Shape::Array(array) => {
            let order = &layout.minor_to_major;
            let is_long = |&&dim: &&usize| array.dims.get(dim).is_some_and(|&size| size > 1);
            let differs = array.element_count() > 0 && !order.iter().rev().filter(is_long).is_sorted();
            let spelled = || order.iter().map(usize::to_string).collect::<Vec<_>>().join(",");
            vec![differs.then(|| format!("{array}{{{}}}", spelled()))]
        }
    }
}

/// XLA's builder gives a transpose the layout that would make it free, and a call of LAPACK has Fortran's. The builder
/// passes those on as far as the results. Front ends ask for row-major all the same when they compile, so such a module
/// says nothing of its results' layouts.
fn has_inferred_layouts(module: &RawModule) -> bool {
    let mut insts = module.computations.iter().flat_map(|computation| &computation.insts);
    insts.any(|inst| {
        matches!(inst.action, Action::Op(Op::Transpose { .. } | Op::CustomCall(_)) | Action::LaidOutCall { .. })
            && inst.declared.as_ref().is_some_and(|declared| !declared.layout.is_row_major())
    })
}

/// A sentence for the parameters and one for the results, where any of them is not row-major.
pub fn warnings(module: &RawModule) -> Vec<String> {
    let own = EntryLayout::of_instructions(module);
    let EntryLayout { parameters, result } = module.entry_layout.as_ref().unwrap_or(&own);
    let results = if !module.is_scheduled && has_inferred_layouts(module) { &[] } else { result.as_slice() };
    let warning = |noun: &str, values: &[Declared]| {
        let arrays = values.iter().flat_map(|value| reordered(&value.shape, &value.layout));
        let mut found = arrays.enumerate().filter_map(|(index, declared)| Some((index, declared?)));
        let (index, declared) = found.next()?;
        let others = match found.count() {
            0 => String::new(),
            count => format!(" (and {count} more like it)"),
        };
        Some(format!(
            "{noun} {index} is declared as {declared}{others}, but layouts are not kept: its buffer is row-major. \
             Array files are read and written correctly; a program that passes buffers must use row-major order"
        ))
    };
    warning("parameter", parameters).into_iter().chain(warning("result", results)).collect()
}
