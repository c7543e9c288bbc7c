//! Reads modules from files. Each reader gives a [`raw::RawModule`], which is then resolved into the strict IR.
//!
//! `docs/operations.md` has the changes that users notice. Resolving also rewrites these:
//!
//! - A `bitcast` becomes the transposes, reshapes and `bitcast-convert` that its layouts and element sizes imply.
//! - `operand_layout_constraints`, on a call of the user's own function, become transposes round the call.
//! - The `-start`, `-update` and `-done` of an operation become one operation at the start; a `recv` is at its done.
//! - Every kind of `fusion` becomes one kind, which prints as `kLoop`.
//! - Scalar bounds of `clamp`, a scalar predicate of `select`, broadcasts from size 1 and a vector of start indices
//!   become explicit broadcasts, reshapes and slices.
//! - `shuffle` with `mode=rotate` becomes slices and a concatenation.
//! - `compare` with `order=WEAK` becomes a total-order comparison of canonical zeros and NaNs.
//! - Replica groups in iota form or over a mesh become lists.
//! - Control dependencies are checked and dropped. Unreachable computations are dropped.
//!
//! A result that is not row-major gets no warning in an unoptimised module that has a `transpose` or a custom call with
//! another layout. The result only inherits that layout, and front ends drop it too.

mod bitcast;
mod callbacks;
mod decode;
mod expansions;
mod findings;
mod hoisted;
mod layouts;
mod literal;
mod metadata;
mod normalise;
mod proto;
mod raw;
mod receives;
mod refine;
mod resolve;
mod source;
mod stablehlo;
mod syntax;
#[cfg(test)]
mod tests;
mod text;
mod torch;

pub use bitcast::call_with_layouts;
pub use callbacks::rename_targets;
pub use hoisted::check_none_hoisted;
pub use proto::to_proto;
pub use raw::{Placement, Placements};
pub use refine::SymbolicParameter;
pub use source::{SEPARATOR, Source};
pub use stablehlo::read_ffi_attributes;
pub use text::{parse_labels, parse_literal, parse_sharding};

use crate::artifact::{Dimension, Ranges};
use crate::hlo::sharding::{ManualEdge, drop_annotations};
use crate::hlo::{Diagnostic, Diagnostics, Grid, Module, Op, RngAlgorithm};
use crate::options::{Environment, Target};
use raw::RawModule;
use source::Contents;
use stablehlo::Form;
use std::num::NonZeroU16;

/// How a module's file is read.
#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "Reading the module")]
pub struct ImportOptions {
    /// The size of a symbolic dimension, as b=8; or the sizes that a call may choose among, as b=1..64
    #[arg(long = "dim", value_name = "NAME=SIZES")]
    pub dims: Vec<Dimension>,

    /// Which graph of an XLA_SAVE_TENSORS_FILE to take, counting different graphs from 0
    #[arg(long, value_name = "N")]
    pub graph: Option<usize>,

    /// What to do with constants that the file gives as {...}
    #[arg(long, value_enum, default_value_t, value_name = "ACTION")]
    pub elided_constants: ElidedConstants,

    /// The algorithm that rng_default stands for [default: $XLA_RNG_BIT_GENERATOR, else philox]
    #[arg(long, value_name = "ALGORITHM")]
    pub rng_bit_generator: Option<BitGenerator>,

    /// The number of replicas [default: the module's replica_count, which a proto lacks]
    #[arg(long = "num_replicas", value_name = "N")]
    pub replicas: Option<NonZeroU16>,

    /// The number of partitions; 1 ignores sharding annotations [default: that of the module's mesh or num_partitions]
    #[arg(long = "num_partitions", value_name = "N")]
    pub partitions: Option<NonZeroU16>,

    /// Which platform's code to take from an export for several, counting from 0 [default: that of --target]
    #[arg(long, value_name = "N")]
    pub platform_index: Option<usize>,

    /// What the module will be compiled for, if that is known.
    #[arg(skip)]
    pub target: Option<Target>,

    /// Leave out jax.debug.print and jax.debug.callback
    ///
    /// In StableHLO without debug information, where nothing tells them apart, this is every callback with no results.
    #[arg(long)]
    pub drop_prints: bool,

    /// The C function that serves a custom call, such as the handler of a jax.ffi target [default: the target's name]
    #[arg(long, value_name = "TARGET=SYMBOL", value_parser = parse_symbol)]
    pub custom_call_symbol: Vec<(String, String)>,

    /// The module is only being verified, so it does not matter how many devices it is for.
    #[arg(skip)]
    pub only_verifies: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum ElidedConstants {
    /// Refuse the module
    #[default]
    Error,
    /// Fill them with seeded random values: good for timing, but the results mean nothing
    Random,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum BitGenerator {
    #[value(alias = "default")]
    Philox,
    ThreeFry,
}

fn parse_symbol(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.rsplit_once('=').filter(|(_, symbol)| crate::hlo::custom_call::is_c_identifier(symbol));
    let (target, symbol) = pair.ok_or("expected a target, `=` and the name of a C function, as in rms_norm=RmsNorm")?;
    Ok((target.into(), symbol.into()))
}

impl ImportOptions {
    /// These options, with one size for each dimension of the `ranges` that they gave a module.
    pub fn at_sizes(&self, ranges: &Ranges, sizes: &[i64]) -> Self {
        let narrowed = |given: &Dimension| match ranges.position(&given.name) {
            Some(position) => Dimension { name: given.name.clone(), least: sizes[position], most: sizes[position] },
            None => given.clone(),
        };
        Self { dims: self.dims.iter().map(narrowed).collect(), ..self.clone() }
    }

    /// These options, with the environment filling in what they leave open.
    pub fn resolve(&self, environment: &Environment) -> anyhow::Result<Self> {
        let rng_bit_generator = match self.rng_bit_generator {
            None => environment.choice("XLA_RNG_BIT_GENERATOR")?,
            given => given,
        };
        Ok(Self { rng_bit_generator, ..self.clone() })
    }

    /// These options, for a module that will be compiled for `target`, or else for the default one.
    pub fn for_target(&self, target: Option<Target>) -> Self {
        Self { target: Some(target.unwrap_or_default()), ..self.clone() }
    }
}

/// The verified module that `source` holds. If it has [`Module::ranges`], they are the whole of those in the options.
pub fn parse(source: &Source, options: &ImportOptions) -> Result<Module, Diagnostics> {
    parse_placed(source, options).map(|(module, _)| module)
}

/// As [`parse`], and where the module expects its caller to hold its arrays.
pub fn parse_placed(source: &Source, options: &ImportOptions) -> Result<(Module, Placements), Diagnostics> {
    let mut raw = read(source, options)?;
    Ok((finish(&mut raw, source, options, None)?, raw.placements))
}

/// The modules to compile for `source`: one for each of the sub-ranges into which we cut the ranges in the options, the
/// smallest first; or without ranges, the one that [`parse`] gives.
pub fn variants(source: &Source, options: &ImportOptions) -> Result<Vec<Module>, Diagnostics> {
    let mut raw = read(source, options)?;
    let whole = finish(&mut raw, source, options, None)?;
    let Some(ranges) = &whole.ranges else { return Ok(vec![whole]) };
    let variant = |within: &Vec<Dimension>| {
        let variant = finish(&mut raw, source, options, Some(within))?;
        Ok(Module { aliases: whole.aliases.clone(), ..variant })
    };
    refine::sub_ranges(ranges).iter().map(variant).collect()
}

/// The arrays that a module takes, if their sizes depend on symbolic dimensions.
pub fn symbolic_parameters(
    source: &Source,
    options: &ImportOptions,
) -> Result<Option<Vec<SymbolicParameter>>, Diagnostics> {
    let raw = read(source, options)?;
    let parameters = if refine::is_needed(&raw) { refine::parameters_of(&raw)? } else { Vec::new() };
    let is_symbolic = parameters.iter().flat_map(|parameter| &parameter.sizes).any(|size| size.as_constant().is_none());
    Ok(is_symbolic.then_some(parameters))
}

/// Makes the module, and applies the options to it.
fn finish(
    raw: &mut RawModule,
    source: &Source,
    options: &ImportOptions,
    within: Option<&[Dimension]>,
) -> Result<Module, Diagnostics> {
    let mut module = resolve::resolve(raw, refine::Sizes { options: &options.dims, within })?;
    hoisted::mark_nameless(&mut module);
    let is_proto = matches!(source.contents, Contents::Binary(_)) && !source.is_stablehlo();
    if is_proto && !options.only_verifies {
        check_counts_are_given(&module, options)?;
    }
    module.replica_count = options.replicas.map_or(module.replica_count, |count| count.get().into());
    module.partition_count = options.partitions.map_or(module.partition_count, |count| count.get().into());
    if options.partitions == Some(NonZeroU16::MIN) && !has_manual_region(&module, 2) {
        drop_annotations(&mut module);
    }
    // Any other fault of the devices is for the passes to report.
    if let Some((given, grid)) =
        options.partitions.and_then(|given| Some((i64::from(given.get()), Grid::of(&module).ok()?)))
        && grid.partitions > given
    {
        return Err(Diagnostic::new(
            None,
            format!("--num_partitions is {given}, but the module's mesh has {} devices", grid.partitions),
        )
        .into());
    }
    callbacks::prepare(&mut module, options);
    if options.rng_bit_generator == Some(BitGenerator::ThreeFry) {
        let ops =
            module.computations.iter_mut().flat_map(|computation| &mut computation.insts).map(|inst| &mut inst.op);
        ops.filter(|op| **op == Op::RngBitGenerator(RngAlgorithm::Default))
            .for_each(|op| *op = Op::RngBitGenerator(RngAlgorithm::ThreeFry));
    }
    Ok(module)
}

/// Whether it has a `shard_map` for at least so many devices.
fn has_manual_region(module: &Module, devices: usize) -> bool {
    module.computations.iter().any(|computation| {
        let edge = |inst| ManualEdge::of(module, computation, inst).ok().flatten();
        computation.insts.iter().filter_map(edge).any(|edge| edge.devices >= devices)
    })
}

/// Refuses a proto whose results depend on a number of devices that neither the options nor the mesh of a `shard_map` give.
fn check_counts_are_given(module: &Module, options: &ImportOptions) -> Result<(), Diagnostic> {
    let insts = module
        .computations
        .iter()
        .flat_map(|computation| computation.insts.iter().map(move |inst| (computation, inst)));
    if has_manual_region(module, 1) {
        return Ok(());
    }
    for (computation, inst) in insts.filter(|(_, inst)| inst.op.addresses_devices()) {
        let (count, help) = match &inst.op {
            Op::PartitionId => (options.partitions, "give --num_partitions; for one device, --num_partitions=1"),
            // Only a channel lets a collective reach other partitions.
            op if *op == Op::ReplicaId || matches!(op, Op::Collective(spec) if spec.channel.is_none()) => {
                (options.replicas, "give --num_replicas; for one device, --num_replicas=1")
            }
            _ => (
                options.replicas.or(options.partitions),
                "give --num_replicas or --num_partitions; for one device, --num_replicas=1",
            ),
        };
        if count.is_none() {
            let why = "it depends on the number of devices, which a proto does not hold";
            return Err(Diagnostic::about(inst.op.name(), &inst.origin, &computation.name, why).help(help));
        }
    }
    Ok(())
}

fn read(source: &Source, options: &ImportOptions) -> Result<RawModule, Diagnostics> {
    match &source.contents {
        Contents::Text(text) => read_text(text, options),
        Contents::Binary(_) if options.graph.is_some_and(|graph| graph > 0) => {
            Err(Diagnostic::new(None, "--graph must be below 1 for this file").into())
        }
        Contents::Binary(bytes) => match Form::of_binary(bytes) {
            Some(form) => stablehlo::read(form, options),
            None => proto::read(bytes, options.elided_constants),
        },
    }
}

/// The verified module that `text` holds, read with the default options.
#[cfg(test)]
pub fn parse_text(text: &str) -> Result<Module, Diagnostics> {
    resolve::resolve(&mut read_text(text, &ImportOptions::default())?, refine::Sizes::default())
}

fn read_text(text: &str, options: &ImportOptions) -> Result<RawModule, Diagnostics> {
    let graph = torch::select_graph(text, options.graph)?;
    if stablehlo::is_text(text) {
        return stablehlo::read(Form::Text(text), options);
    }
    text::read(text, graph, options.elided_constants)
}
