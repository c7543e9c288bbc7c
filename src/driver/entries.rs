//! The modules that go into one artifact.

use super::bound_shards::{self, TiledWeight};
use super::{set_aliases, signature};
use crate::array::Array;
use crate::artifact::{
    Dimension, Entry, Hook, Input, Parameter, Signature, Step, Variant, is_symbolic, symbolic_shape,
};
use crate::hlo::Module;
use crate::hlo::sharding::cuts_arrays;
use crate::import::{self, ImportOptions, Source};
use crate::passes;
use crate::plan::Routine;
use anyhow::{Result, ensure};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// What one entry is compiled from.
#[derive(Clone)]
pub struct EntryModules {
    /// It names the entry if there are several.
    pub name: String,
    pub module: Module,
    /// For a module with ranges, modules for parts that make up those ranges. Without any, it is its only variant.
    pub variants: Vec<Module>,
}

impl From<Module> for EntryModules {
    fn from(module: Module) -> Self {
        Self { name: module.name.clone(), module, variants: Vec::new() }
    }
}

impl EntryModules {
    /// The modules that are compiled, each to a routine. The one for the greatest sizes is first.
    pub fn into_routines(self) -> Vec<Module> {
        let Self { module, mut variants, .. } = self;
        let volume = |variant: &Module| {
            let dimensions = variant.ranges.iter().flat_map(|ranges| &ranges.dimensions);
            dimensions.fold(1_i64, |volume, dimension| volume.saturating_mul(dimension.most))
        };
        variants.sort_by_key(|variant| Reverse(volume(variant)));
        if variants.is_empty() { vec![module] } else { variants }
    }
}

/// What is known of an artifact's entries before their modules are compiled.
pub struct Outline {
    /// With no variants and no work yet.
    pub entries: Vec<Entry>,
    /// For each entry, the ranges and the arrays of each of its variants.
    variants: Vec<Vec<(Vec<Dimension>, Signature)>>,
    /// For each entry, what its routine takes after the callers' parameters.
    weights: Vec<Vec<TiledWeight>>,
}

impl Outline {
    /// Also gives the module of each routine.
    pub fn of(sources: Vec<EntryModules>) -> Result<(Self, Vec<Module>)> {
        ensure!(!sources.is_empty(), "there is no module to compile");
        let (mut outline, mut modules) =
            (Self { entries: Vec::new(), variants: Vec::new(), weights: Vec::new() }, Vec::new());
        let has_names = sources.len() > 1;
        for mut source in sources {
            let (entry, weights) = entry_of(&mut source.module)?;
            let entry = Entry { name: has_names.then(|| Entry::name_from(&source.name)), ..entry };
            outline.weights.push(weights);
            outline.check_joins(&entry)?;
            let routines = source.into_routines();
            let part = |module: &Module| Some((module.ranges.as_ref()?.dimensions.clone(), callers_signature(module)));
            outline.variants.push(routines.iter().filter_map(part).collect());
            outline.entries.push(entry);
            modules.extend(routines);
        }
        Ok((outline, modules))
    }

    fn check_joins(&self, entry: &Entry) -> Result<()> {
        let name = |entry: &Entry| entry.name.clone().unwrap_or_default();
        for other in &self.entries {
            ensure!(other.name != entry.name, "two entries would be called {}; rename a module's file", name(entry));
            ensure!(
                other.device_count() == entry.device_count() && other.devices.is_some() == entry.devices.is_some(),
                "the entries of an artifact share its devices, but {} is for {} and {} for {}",
                name(other),
                other.device_count(),
                name(entry),
                entry.device_count()
            );
        }
        Ok(())
    }

    /// Notes in the entries where their bound shards lie, and gives the files of those, or only that of one device.
    pub fn store_shards(&mut self, model: &str, only_device: Option<usize>) -> BTreeMap<String, Vec<u8>> {
        bound_shards::store(&mut self.entries, &std::mem::take(&mut self.weights), model, only_device)
    }

    /// For each routine, the position of its entry.
    pub fn owners(&self) -> Vec<usize> {
        self.variants.iter().enumerate().flat_map(|(entry, parts)| vec![entry; parts.len().max(1)]).collect()
    }

    /// The finished entries, and the scratch that serves them all in every build or level. They describe the first's work.
    pub fn complete(self, builds: &[&[Routine]]) -> (Vec<Entry>, u64) {
        let arena_bytes = |routine: usize| builds.iter().map(|it| it[routine].scratch_bytes).fold(0, u64::max);
        let (mut entries, routines, mut first) = (self.entries, builds[0], 0);
        let mut scratch_bytes = (0..routines.len()).map(arena_bytes).fold(0, u64::max);
        for (entry, parts) in entries.iter_mut().zip(self.variants) {
            entry.callbacks = Hook::all(&routines[first].steps);
            entry.work = routines[first].work.clone();
            if let Some(devices) = &mut entry.devices {
                devices.exchanges = Some(routines[first].exchanges.clone());
                for step in Step::all(&routines[first].steps) {
                    let Step::StartExchange(exchange) = step else { continue };
                    devices.groups.extend(exchange.collective_groups().cloned());
                }
            }
            for ((dimensions, bounded), routine) in parts.into_iter().zip(first..) {
                let ranges = entry.ranges.as_ref().expect("only a module with ranges has variants");
                let variant = Variant::new(dimensions, &bounded, ranges, arena_bytes(routine));
                scratch_bytes = scratch_bytes.max(variant.scratch_bytes(&entry.signature));
                entry.variants.push(variant);
            }
            first += entry.routine_count();
        }
        (entries, scratch_bytes)
    }
}

/// The arrays that a module declares, without the parameter in which one with ranges takes its sizes.
pub fn callers_signature(module: &Module) -> Signature {
    let mut declared = signature(module);
    declared.parameters.truncate(declared.parameters.len() - usize::from(module.ranges.is_some()));
    declared
}

/// Also makes parameters of the module's tiled weights, which the entry's signature does not show.
fn entry_of(module: &mut Module) -> Result<(Entry, Vec<TiledWeight>)> {
    let lifted = passes::lift_tiled_weights(module);
    // The passes report any fault, together with the module's others.
    let (mut devices, aliases) = passes::devices(module).unwrap_or_else(|_| (None, module.aliases.clone()));
    let mut declared = callers_signature(module);
    set_aliases(&mut declared.results, &aliases);
    let is_partitioned = devices.as_ref().is_some_and(|devices| devices.partitions > 1);
    if !is_partitioned && (module.replica_count > 1 || module.ranges.is_some()) && cuts_arrays(module) {
        log::warn!("a module with replicas or with sizes in ranges is not partitioned, so its shardings are ignored");
    }
    if let Some(ranges) = &module.ranges {
        ensure!(devices.is_none(), "a module for several devices cannot take ranges; give each --dim one size");
        ranges.check_suits(&declared)?;
    }
    let own = declared.parameters.len() - lifted.len();
    let tilings = devices.as_mut().and_then(|devices| devices.tilings.as_mut());
    let tilings = tilings.map_or_else(Vec::new, |tilings| tilings.parameters.split_off(own));
    let weight = |((Parameter { name, .. }, array), tiling)| TiledWeight { name, array, tiling };
    let weights = declared.parameters.drain(own..).zip(lifted).zip(tilings).map(weight).collect();
    let local = devices.as_ref().map_or(declared.clone(), |devices| devices.local(&declared));
    let structure = module.frontend_attributes.get("xla_aot.structure").cloned();
    Ok((Entry { devices, ranges: module.ranges.clone(), structure, ..local.into() }, weights))
}

/// Makes constants of the parameters that have a value. `values` follow [`callers_signature`].
pub fn bind(module: &mut Module, values: &[Option<Array>]) -> Result<()> {
    let (declared, mut values) = (signature(module), values.to_vec());
    if let Some(ranges) = &mut module.ranges {
        let mut is_open = values.iter().map(Option::is_none);
        ranges.parameters.retain(|_| is_open.next().expect("an entry for each parameter"));
        values.push(None);
    }
    passes::bind(module, &declared, values)
}

/// What `inputs` give for each of [`callers_signature`]'s parameters, to [`bind`] in a module and its variants.
pub fn values_to_bind(module: &Module, inputs: &[Input]) -> Result<Vec<Option<Array>>> {
    let signature = callers_signature(module);
    if let Some(ranges) = &module.ranges {
        let placed = signature.place(inputs)?.arrays;
        for (index, (parameter, sizes)) in signature.parameters.iter().zip(&ranges.parameters).enumerate() {
            ensure!(
                placed[index].is_none() || !is_symbolic(sizes),
                "parameter {index} ({}: {}) cannot be bound: its size depends on a dimension with a range",
                parameter.name,
                symbolic_shape(parameter.shape.ty, sizes)
            );
        }
    }
    signature.assign(inputs)
}

/// Refuses a `--dim` that is for none of the modules. One that cannot be read is left for its import to report.
pub fn check_dimensions(sources: &[Source], options: &ImportOptions) -> Result<()> {
    if options.dims.is_empty() {
        return Ok(());
    }
    let parameters = sources.iter().map(|source| import::symbolic_parameters(source, options));
    let Ok(parameters) = parameters.collect::<Result<Vec<_>, _>>() else { return Ok(()) };
    let sizes = parameters.iter().flatten().flatten().flat_map(|parameter| &parameter.sizes);
    let known = Vec::from_iter(BTreeSet::from_iter(sizes.flat_map(|size| size.dimensions())));
    for name in options.dims.iter().map(|given| given.name.as_str()) {
        let subject = if sources.len() == 1 { "the module has" } else { "the modules have" };
        let listed =
            if known.is_empty() { "no symbolic dimension".into() } else { format!("only {}", known.join(", ")) };
        ensure!(known.contains(&name), "--dim names {name:?}, but {subject} {listed}");
    }
    Ok(())
}
