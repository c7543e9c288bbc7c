//! A module's symbolic dimensions: their names, the sizes of the parameters in terms of them, and `--dim`.

use super::declared;
use crate::array::{ElementType, UNKNOWN_SIZE};
use crate::artifact::{Dimension, Size};
use crate::hlo::Diagnostic;
use crate::import::raw::{Action, Dynamic, RawModule};

/// Each of JAX's shape assertions repeats the shapes of the arguments after these words. Nothing else in a module says
/// which size belongs to which name.
const SPECIFICATION: &str = "Using the following polymorphic shapes specifications:";

/// One array that a module takes.
#[derive(Clone, Debug)]
pub struct SymbolicParameter {
    pub name: String,
    pub ty: ElementType,
    pub sizes: Vec<Size>,
    /// Whether the module does not name its unknown sizes, so that nothing says which of them must be equal.
    is_unnamed: bool,
}

pub fn without_specification(message: &str) -> &str {
    message.split(SPECIFICATION).next().unwrap_or(message).trim_end()
}

/// Reads `args[0].shape = (b, max(n, 2)),args[1]['w'].shape = (2*b,). Obtained ...`.
fn listed_shapes(text: &str) -> Option<Vec<Vec<Size>>> {
    let read = |listed: &str| {
        let (mut sizes, mut start, mut depth) = (Vec::new(), 0, 0);
        for (at, letter) in listed.char_indices() {
            if depth == 0 && matches!(letter, ',' | ')') {
                sizes.extend(Some(&listed[start..at]).filter(|size| !size.trim().is_empty()).map(str::parse));
                start = at + 1;
            }
            depth += i32::from(letter == '(') - i32::from(letter == ')');
            if depth < 0 {
                return sizes.into_iter().collect::<Result<_, _>>().ok();
            }
        }
        None
    };
    text.split(".shape = (").skip(1).map(read).collect()
}

/// The entry's arrays, depth first. Without JAX's names, dimension 1 of array 0 is called `arg0_1`.
pub fn parameters_of(raw: &RawModule) -> Result<Vec<SymbolicParameter>, Diagnostic> {
    let entry = &raw.computations[raw.entry.index()];
    let specification = entry.insts.iter().find_map(|inst| match &inst.action {
        Action::Dynamic(Dynamic::Assertion(message)) => Some((inst, message.split_once(SPECIFICATION)?.1)),
        _ => None,
    });
    let mut listed = specification.map(|(_, text)| listed_shapes(text).unwrap_or_default().into_iter());
    let mut parameters = Vec::new();
    for inst in entry.parameters() {
        for array in declared(inst).arrays() {
            let unnamed = |(dim, &size): (usize, &i64)| match size {
                UNKNOWN_SIZE => Size::dimension(&format!("arg{}_{dim}", parameters.len())),
                _ => size.into(),
            };
            let suits = |sizes: &Vec<Size>| {
                let agrees = |(size, &written): (&Size, &i64)| size.as_constant().unwrap_or(UNKNOWN_SIZE) == written;
                sizes.len() == array.rank() && sizes.iter().zip(&array.dims).all(agrees)
            };
            // JAX lists an array of random keys without the last dimension, which holds each key's integers.
            let completed = |mut sizes: Vec<Size>| {
                if array.ty == ElementType::U32 && sizes.len() + 1 == array.rank() {
                    sizes.push(array.dims[sizes.len()].into());
                }
                sizes
            };
            let sizes = match listed.as_mut().filter(|_| array.dims.contains(&UNKNOWN_SIZE)) {
                None => array.dims.iter().enumerate().map(unnamed).collect(),
                Some(listed) => listed.next().map(completed).filter(suits).ok_or_else(|| {
                    let span = specification.and_then(|(assertion, _)| assertion.origin.span);
                    Diagnostic::new(span, format!("the shapes in this assertion do not suit the parameter {array}"))
                })?,
            };
            let name = inst.origin.op_name.as_ref().unwrap_or(&inst.origin.name).clone();
            parameters.push(SymbolicParameter { name, ty: array.ty, sizes, is_unnamed: listed.is_none() });
        }
    }
    Ok(parameters)
}

/// The range of each of the module's dimensions, in the order of their first uses; and those that `options` give more
/// than one size.
pub fn choose(
    parameters: &[SymbolicParameter],
    options: &[Dimension],
    within: Option<&[Dimension]>,
) -> Result<(Vec<Dimension>, Vec<Dimension>), Diagnostic> {
    let (mut names, mut seen): (Vec<&str>, _) = (Vec::new(), std::collections::BTreeSet::new());
    let used = parameters.iter().flat_map(|parameter| &parameter.sizes).flat_map(Size::dimensions);
    names.extend(used.filter(|&name| seen.insert(name)));
    // The last setting wins, as for XLA's flags.
    let given = |name: &str| options.iter().rfind(|option| option.name == name);
    let missing: Vec<&str> = names.iter().copied().filter(|name| given(name).is_none()).collect();
    if !missing.is_empty() {
        let flags = |sizes: &str| Vec::from_iter(missing.iter().map(|name| format!("--dim {name}={sizes}"))).join(" ");
        let message = format!("the module has symbolic dimensions with no size: {}", missing.join(", "));
        let help = format!("add `{}` for one size, or `{}` for a range", flags("N"), flags("LEAST..MOST"));
        return Err(Diagnostic::new(None, message).help(help));
    }

    let (mut all, mut ranged) = (Vec::new(), Vec::new());
    for option in names.iter().filter_map(|name| given(name)) {
        let narrowed = within.into_iter().flatten().find(|narrowed| narrowed.name == option.name).unwrap_or(option);
        all.push(narrowed.clone());
        ranged.extend((option.least < option.most).then(|| narrowed.clone()));
    }
    if names.len() > 1 && !ranged.is_empty() && parameters.iter().any(|parameter| parameter.is_unnamed) {
        let message = "the module does not say which of its unknown sizes are equal, so they cannot have ranges";
        return Err(Diagnostic::new(None, message).help("give each one size, or export the module with jax.export"));
    }
    Ok((all, ranged))
}
