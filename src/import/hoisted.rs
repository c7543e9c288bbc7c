//! The constants that JAX hoists: closed-over arrays that become leading parameters, and whose values are in no file.

use crate::hlo::{Computation, Diagnostic, Inst, Module, Origin};
use std::sync::Arc;

/// The frontend attribute that marks such a parameter, named as the attribute that JAX writes in StableHLO.
/// It follows the parameter through `--bind`, and through `opt` into text or a proto.
pub const MARK: &str = "jax.const";
const CERTAIN: &str = "true";
const LIKELY: &str = "likely";

/// By default JAX embeds a constant of up to this many bytes.
const MOST_EMBEDDED_BYTES: usize = 1024;

const HELP: &str = "export it again after\n    \
    jax.config.update(\"jax_embedded_constants_max_bytes\", 2**31 - 1)\n\
    or give the values with --bind, or pass --hoisted-constants=parameters to supply them in each call";

/// XLA's name for a parameter that the front end did not name, such as `Arg_0.3`.
fn is_nameless(Origin { name, op_name, .. }: &Origin) -> bool {
    let is_numbers = |text: &str| text.split('.').all(|number| number.parse::<u64>().is_ok());
    op_name.is_none() && name.strip_prefix("Arg_").is_some_and(is_numbers)
}

/// Whether JAX wrote metadata, and is recent enough to have named every argument in it.
/// Older versions named none, and put `jit(main)` after the function in each operation's name.
fn has_recent_metadata(entry: &Computation) -> bool {
    let mut names = entry.insts.iter().filter_map(|inst| inst.origin.op_name.as_deref());
    names.clone().any(|name| name.starts_with("jit(")) && !names.any(|name| name.contains(")/jit(main)"))
}

pub fn mark_certain(origin: &mut Origin) {
    origin.frontend_attributes.insert(MARK.into(), CERTAIN.into());
}

/// HLO has lost JAX's own mark. But JAX names every argument, so the nameless parameters before them are its constants.
pub fn mark_nameless(module: &mut Module) {
    if !["jit_", "pjit_", "pmap_"].iter().any(|prefix| module.name.starts_with(prefix)) {
        return;
    }
    let id = module.entry;
    let entry = &mut module[id];
    let count = entry.parameters.iter().take_while(|&&id| is_nameless(&entry[id].origin)).count();
    let (nameless, named) = entry.parameters.split_at(count);
    let arrays = || nameless.iter().filter_map(|&id| Some((id, entry[id].shape.as_array()?)));
    let confidence = match named.first() {
        Some(&first) if entry[first].origin.op_name.is_some() => CERTAIN,
        // Without metadata there are only the instructions' names to go by.
        Some(_) => LIKELY,
        None if has_recent_metadata(entry) && arrays().all(|(_, array)| array.byte_size() > MOST_EMBEDDED_BYTES) => {
            CERTAIN
        }
        None => return,
    };
    // Tokens lead too, which older versions passed as empty arrays; and a scalar is never hoisted.
    let hoisted = arrays().filter(|(_, array)| array.rank() > 0 && array.element_count() > 0);
    for id in Vec::from_iter(hoisted.map(|(id, _)| id)) {
        let origin = Arc::make_mut(&mut entry.insts[id.index()].origin);
        origin.frontend_attributes.entry(MARK.into()).or_insert_with(|| confidence.into());
    }
}

/// Refuses a module that still takes hoisted constants as parameters, or warns if they only look like them.
pub fn check_none_hoisted(module: &Module) -> Result<(), Diagnostic> {
    let entry = module.entry();
    let marked = |confidence: &str| {
        let has_mark = |inst: &&Inst| inst.origin.frontend_attributes.get(MARK).is_some_and(|mark| mark == confidence);
        let mut found = entry.parameters.iter().map(|&id| &entry[id]).filter(has_mark);
        let Inst { origin, shape, .. } = found.next()?;
        let listed = match found.count() {
            0 => format!("the parameter `{}` ({shape})", origin.name),
            more => format!("the parameter `{}` ({shape}) and {more} more", origin.name),
        };
        Some((origin.span, format!("JAX has hoisted constants into {listed}, and their values are not in the file")))
    };
    if let Some((_, message)) = marked(LIKELY) {
        log::warn!("it seems that {message}; {HELP}");
    }
    marked(CERTAIN).map_or(Ok(()), |(span, message)| Err(Diagnostic::new(span, message).help(HELP)))
}
