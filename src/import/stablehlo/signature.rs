//! Gives `main` the parameters and names of the function that was exported.
//!
//! JAX's `main` takes a token for each ordered effect, and then the arrays that it uses. Tokens carry nothing, so
//! they can stay.

use super::exported::Exported;
use super::syntax::{quoted, symbol};
use super::texts::Texts;
use super::tree::{Argument, File, Operation};
use rustc_hash::FxHashMap;

const TOKEN: &str = "!stablehlo.token";
const RESULT_NAME: &str = "jax.result_info";

/// The position of a function that has a body.
pub fn find_function(members: &[Operation], name: &str) -> Option<usize> {
    members.iter().position(|member| {
        member.is("func")
            && member.regions.len() == 1
            && member.attribute("sym_name").is_some_and(|own| symbol(own) == name)
    })
}

/// With symbolic sizes or ordered effects, `main` only wraps the function, which alone has the arguments' names.
pub fn name_wrapped_arguments<'t>(file: &File<'t>, members: &mut [Operation<'t>]) {
    let found = find_function(members, "main").zip(find_function(members, "_wrapped_jax_export_main"));
    let Some(Ok([main, wrapped])) = found.map(|positions| members.get_disjoint_mut(positions.into())) else { return };
    // The wrapped function takes the sizes first.
    for (outer, inner) in main.regions[0].arguments.iter_mut().rev().zip(wrapped.regions[0].arguments.iter().rev()) {
        if file.location_name(outer.location).is_none() && outer.ty == inner.ty {
            outer.location = inner.location;
        }
    }
}

/// Puts back the arguments that JAX dropped, and names the arguments and results that the module does not.
pub fn restore<'t>(
    file: &File<'t>,
    members: &mut [Operation<'t>],
    exported: &Exported<'t>,
    texts: &'t Texts,
) -> Result<(), String> {
    let main = &mut members[find_function(members, "main").ok_or("its module has no function `main`")?];
    let parameters = &mut main.regions[0].arguments;
    let given = parameters.split_off(parameters.iter().take_while(|parameter| parameter.ty == TOKEN).count());
    let kept = || exported.arguments.iter().filter(|argument| argument.dropped.is_none());
    if kept().count() != given.len() {
        return Err(format!("it keeps {} arguments, but its module takes {}", kept().count(), given.len()));
    }

    // Python's name for an argument, such as `params`, is known if the module names any of its arrays.
    let roots: FxHashMap<&str, String> = kept()
        .zip(&given)
        .filter_map(|(argument, parameter)| {
            Some((argument.root, file.location_name(parameter.location)?.strip_suffix(argument.path)?.into()))
        })
        .collect();
    let mut given = given.into_iter();
    for (position, argument) in exported.arguments.iter().enumerate() {
        let mut parameter = match argument.dropped {
            Some(ty) => Argument { name: texts.keep(format!("%unused{position}"))?, ty, ..Argument::default() },
            None => given.next().expect("a parameter for each kept argument"),
        };
        if file.location_name(parameter.location).is_none() {
            let root = roots.get(argument.root).map_or(argument.root, String::as_str);
            parameter.location = Some(texts.named_location(&format!("{root}{}", argument.path))?);
        }
        parameters.push(parameter);
    }

    let tokens = main.result_types.iter().take_while(|&&ty| ty == TOKEN).count();
    let (named, arrays) = (exported.result_names.len(), main.result_types.len() - tokens);
    if named != arrays {
        return Err(format!("it has {named} results, but its module gives {arrays}"));
    }
    main.result_attributes.resize(main.result_types.len(), Vec::new());
    for (attributes, name) in main.result_attributes[tokens..].iter_mut().zip(&exported.result_names) {
        if attributes.iter().all(|attribute| attribute.0 != RESULT_NAME) {
            attributes.push((RESULT_NAME, texts.keep(quoted(name.as_bytes()))?));
        }
    }
    Ok(())
}
