//! Chooses the form in which each constant is stored, once for all the programs of an artifact.
//!
//! The candidates are the constant as it is, each layout that one of its uses would like, and a copy for each of those.
//! Each program's cycles count as a share of its own total, so a decoding step matters as much as a long prefill.
//! Padding and copies come out of the allowance, which goes first to those that gain the most for each byte.
//! A program that is alone in its artifact may pad freely.

use super::layout::Layout;
use super::uses::{Constant, Use};
use super::versions::Versions;
use crate::hlo::{Dot, Module};
use crate::passes::weights::{Allowance, stored_bytes};
use rustc_hash::FxHashMap;

/// About what one core reads from beyond its own caches. A matrix-vector product waits for that, whatever its tiles.
const STREAMED_BYTES_PER_CYCLE: f64 = 8.0;
/// What the estimate of a kernel that waits for memory still counts for, so that it breaks ties.
const TIE_BREAK: f64 = 0.01;
/// Out of panels, weights of 4 bits or fewer take at least this much longer than estimated. Measured with 8 to 24 rows.
const UNPACKING_FACTOR: f64 = 1.5;
/// Making the constants 1% larger must save at least this many percent of the programs' mean time.
const LEAST_TIME_PER_SIZE: f64 = 0.5;

/// The layout in which each use of a constant reads it. `None` is row-major.
pub type Forms = Vec<Option<Layout>>;

struct Candidate {
    forms: Forms,
    /// For each use.
    cycles: Vec<f64>,
    /// What it takes from the allowance.
    extra_bytes: usize,
}

/// Scales take no part in the choice: each follows the first operand that it scales into panels.
pub fn choose_forms(constants: &[Constant], modules: &mut [Module], versions: &mut [Versions]) -> Vec<Forms> {
    let is_operand = |constant: &&Constant| constant.uses.iter().any(|it| it.panels.is_some());
    let operands = Vec::from_iter(constants.iter().filter(is_operand));
    let chosen = operand_forms(&operands, modules, versions);
    let mut scales = FxHashMap::default();
    for (constant, forms) in operands.iter().zip(&chosen) {
        for (it, form) in constant.uses.iter().zip(forms).filter_map(|(it, form)| Some((it, form.as_ref()?))) {
            let (module, versions) = (&mut modules[it.module], &mut versions[it.module]);
            let version = versions.reading(module, &it.spec, it.parameter, form);
            let own = versions.scales(module, &version).into_iter();
            scales.extend(own.map(|(parameter, layout)| ((it.module, it.caller, it.fusion, parameter), layout)));
        }
    }
    let mut chosen = chosen.into_iter();
    let forms = |constant: &Constant| {
        if is_operand(&constant) {
            return chosen.next().expect("an operand's forms");
        }
        let as_scale = constant.uses.iter().find_map(|it| scales.get(&(it.module, it.caller, it.fusion, it.parameter)));
        let form = as_scale.filter(|_| !constant.is_needed_whole).cloned().or_else(|| constant.plain_form());
        vec![form; constant.uses.len()]
    };
    constants.iter().map(forms).collect()
}

fn operand_forms(constants: &[&Constant], modules: &mut [Module], versions: &mut [Versions]) -> Vec<Forms> {
    if constants.is_empty() {
        return Vec::new();
    }
    let mut allowance = Allowance::for_packing(modules);
    let candidates: Vec<Vec<Candidate>> = constants.iter().map(|it| candidates(it, modules, versions)).collect();
    let mut totals = vec![0.0; modules.len()];
    for (constant, candidates) in constants.iter().zip(&candidates) {
        constant.uses.iter().zip(&candidates[0].cycles).for_each(|(it, cycles)| totals[it.module] += cycles);
    }
    let cost = |number: usize, candidate: &Candidate| -> f64 {
        constants[number].uses.iter().zip(&candidate.cycles).map(|(it, cycles)| cycles / totals[it.module]).sum()
    };

    let (mut chosen, mut upgrades) = (Vec::new(), Vec::new());
    for (number, candidates) in candidates.iter().enumerate() {
        let (free, larger): (Vec<&Candidate>, _) = candidates.iter().partition(|it| it.extra_bytes == 0);
        let best = free.into_iter().min_by(|a, b| cost(number, a).total_cmp(&cost(number, b)));
        let best = best.expect("the constant as it is");
        let gain_per_byte = |it: &Candidate| (cost(number, best) - cost(number, it)) / it.extra_bytes as f64;
        upgrades.extend(larger.into_iter().map(|it| (gain_per_byte(it), number, it)));
        chosen.push(best);
    }
    let all_bytes: usize = constants.iter().map(|constant| stored_bytes(constant.array.shape())).sum();
    upgrades.sort_by(|a, b| b.0.total_cmp(&a.0));
    for (_, number, upgrade) in upgrades {
        let added_bytes = upgrade.extra_bytes.saturating_sub(chosen[number].extra_bytes);
        let saved_time = (cost(number, chosen[number]) - cost(number, upgrade)) / modules.len() as f64;
        if saved_time > LEAST_TIME_PER_SIZE * added_bytes as f64 / all_bytes as f64 && allowance.take(added_bytes) {
            chosen[number] = upgrade;
        }
    }
    chosen.into_iter().map(|candidate| candidate.forms.clone()).collect()
}

/// The first gives each use the form that it would have alone. Panels come before the constant as it is, and so win a tie.
fn candidates(constant: &Constant, modules: &mut [Module], versions: &mut [Versions]) -> Vec<Candidate> {
    let Constant { array, uses, is_needed_whole } = constant;
    let (is_alone, plain) = (modules.len() == 1, constant.plain_form());
    let of_scales = |it: &Use| {
        let (module, versions) = (&mut modules[it.module], &mut versions[it.module]);
        let version = versions.reading(module, &it.spec, it.parameter, it.panels.as_ref()?);
        let body = &module[it.spec.body];
        let scales = versions.scales(module, &version).into_iter();
        Some(scales.map(|(parameter, _)| stored_bytes(body.array(body.parameters[parameter]))).sum())
    };
    let scale_bytes: usize = uses.iter().find_map(of_scales).unwrap_or(0);
    let mut cycles = |it: &Use, form: &Option<Layout>| {
        let (module, versions) = (&mut modules[it.module], &mut versions[it.module]);
        let spec = form.as_ref().map_or(it.spec.clone(), |form| versions.reading(module, &it.spec, it.parameter, form));
        let unpacks = it.panels.is_some() && plain.is_some() && *form == plain;
        let estimate = versions.cycles(module, &spec) * if unpacks { UNPACKING_FACTOR } else { 1.0 };
        // Anything else, such as a gather, may read little of it.
        let streamed_bytes = if Dot::last_in(&module[spec.body]).is_some() { stored_bytes(array.shape()) } else { 0 };
        it.runs * (estimate.max(streamed_bytes as f64 / STREAMED_BYTES_PER_CYCLE) + TIE_BREAK * estimate)
    };
    let own_form =
        |it: &Use| it.panels.clone().filter(|_| cycles(it, &it.panels) <= cycles(it, &plain)).or(plain.clone());
    let mut all: Vec<Forms> = vec![uses.iter().map(own_form).collect()];
    let layouts = distinct(uses.iter().filter(|_| !is_needed_whole).filter_map(|it| it.panels.clone()));
    all.extend(layouts.into_iter().map(Some).chain([plain.clone()]).map(|form| vec![form; uses.len()]));

    let bytes = |form: &Option<Layout>| match form {
        Some(layout) => layout.packed_shape(array.shape().ty).byte_size(),
        None => array.bytes().len(),
    };
    // Scales are padded as their operand is.
    let with_scales = 1.0 + scale_bytes as f64 / bytes(&plain) as f64;
    let candidate = |forms: Forms| {
        let stored = distinct(forms.iter().cloned().chain(is_needed_whole.then_some(None)));
        let one_copy = stored.iter().map(bytes).max().filter(|_| is_alone).unwrap_or(bytes(&plain));
        let extra_bytes = stored.iter().map(bytes).sum::<usize>().saturating_sub(one_copy);
        let extra_bytes = (extra_bytes as f64 * with_scales) as usize;
        let cycles: Vec<f64> = uses.iter().zip(&forms).map(|(it, form)| cycles(it, form)).collect();
        Candidate { forms, cycles, extra_bytes }
    };
    distinct(all).into_iter().map(candidate).collect()
}

/// For lists with few distinct items.
fn distinct<T: PartialEq>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut kept = Vec::new();
    for item in items {
        if !kept.contains(&item) {
            kept.push(item);
        }
    }
    kept
}
