//! A program as one self-contained object and its header.
//!
//! The object has code for each *level*: a processor that `--cpu` lists. Its parts are compiled in parallel and merged,
//! or else, where `merge.rs` does not know the format, linked as bitcode for LLVM to write.

mod batches;
mod extensions;
mod host;
mod needs;
mod processors;
mod support;
mod target;
mod whole;

pub use target::{CpuTarget, object_code};

use super::function::{Convention, define_kernel};
use super::listing::{Emitted, Listener, show};
use super::llvm::{bitcode, retarget, run_passes, verify};
use super::merge::Merger;
use super::parallel;
use super::tables::Tables;
use crate::artifact::{CpuManifest, Entry, Header, HeaderTarget, SCRATCH_ALIGNMENT, Step, Triple, scratch_symbol};
use crate::error::{Internal, into_internal};
use crate::plan::{Program, Routine};
use crate::runtime::loader::is_system_symbol;
use anyhow::{Result, ensure};
use host::inlined;
use inkwell::context::Context;
use inkwell::targets::TargetMachine;
use needs::Needs;
use std::collections::{BTreeMap, BTreeSet};
use support::Support;
use target::assembly;

/// Kernels share an LLVM module until they have this many values, which take longer to compile than it does to set up.
const VALUES_PER_UNIT: usize = 250;

/// Kernels arrive vectorised, with values shared and lifted. InstCombine would move address arithmetic back into loops.
/// ADCE removes the sums that `function/addresses.rs` has regrouped.
const PASSES: &str = "function(mem2reg,adce,simplifycfg)";

/// Names with a dot cannot meet a user's.
const CONSTANTS_SYMBOL: &str = "xla_aot.constants";

/// The most bytes of constants, arrays and scratch with 32-bit addresses, and of constants in an object that LLVM writes.
const MOST_32_BIT_BYTES: u64 = i32::MAX as u64;

fn level_suffix(level: usize) -> String {
    if level == 0 { String::new() } else { format!(".level{level}") }
}

fn kernel_symbol(program: &Program, number: usize, level: usize) -> String {
    format!("{}.{number}{}", program.kernels[number].0, level_suffix(level))
}

/// The part of a program that is for one processor.
struct Level<'a> {
    number: usize,
    target: &'a CpuTarget,
    routines: &'a [Routine],
    /// Those that are inlined.
    loops: Vec<&'a Step>,
    /// The kernels that are launched outside those.
    launched: BTreeSet<usize>,
}

/// What is compiled as one LLVM module.
enum Unit<'a> {
    Host,
    Kernels(&'a Level<'a>, Vec<usize>),
    /// The inlined loop of that number.
    Loop(&'a Level<'a>, usize),
}

/// The units depend on the program alone, and so then do the object's bytes.
fn partition<'a>(program: &Program, levels: &'a [Level]) -> Vec<Unit<'a>> {
    let (runs, mut units) = (parallel::partition(program, VALUES_PER_UNIT), Vec::new());
    for level in levels {
        let kernels = runs.iter().map(|run| Vec::from_iter(level.launched.range(run.clone()).copied()));
        units.extend(kernels.filter(|numbers| !numbers.is_empty()).map(|numbers| Unit::Kernels(level, numbers)));
        units.extend((0..level.loops.len()).map(|number| Unit::Loop(level, number)));
    }
    units.into_iter().chain([Unit::Host]).collect()
}

struct Compilation<'a> {
    program: &'a Program,
    entries: &'a [Entry],
    triple: Triple,
    levels: Vec<Level<'a>>,
    arena_bytes: u64,
    workspace_bytes: u64,
    wants_assembly: bool,
    listener: Listener<'a>,
}

/// One thread's code generators, which keep their tables from unit to unit.
struct Generators {
    baseline: TargetMachine,
    tuned: TargetMachine,
}

struct Code {
    /// Bitcode, unless the units are to be merged.
    object: Vec<u8>,
    /// Empty unless it is wanted.
    assembly: String,
}

impl Compilation<'_> {
    fn compile(&self, position: usize, unit: &Unit, generators: &Generators) -> Result<Code> {
        let (context, program) = (Context::create(), self.program);
        let (module, tuning) = match *unit {
            Unit::Host => (host::module(&context, self)?, None),
            Unit::Loop(level, number) => {
                (inlined::module(&context, program, level, number)?, Some((level.target, inlined::PASSES)))
            }
            Unit::Kernels(level, ref numbers) => {
                let module = context.create_module("kernels");
                retarget(&module, &generators.tuned);
                for &number in numbers {
                    let symbol = kernel_symbol(program, number, level.number);
                    define_kernel(&module, &program.kernels[number].1, &symbol, Convention::Cpu)?;
                }
                (module, Some((level.target, PASSES)))
            }
        };
        let generator = if tuning.is_some() { &generators.tuned } else { &generators.baseline };
        retarget(&module, generator);
        if let Some((target, _)) = tuning {
            let defined = module.get_functions().filter(|function| function.count_basic_blocks() > 0);
            defined.for_each(|function| target.annotate(&module, function));
        }
        show(self.listener, &module, position, false);
        tuning.map_or_else(|| verify(&module), |(_, passes)| run_passes(&module, generator, passes))?;
        show(self.listener, &module, position, true);
        let assembly = if self.wants_assembly { assembly(&module, generator, position)? } else { String::new() };
        let object = if self.triple.is_merged() { object_code(&module, generator)? } else { bitcode(&module) };
        Ok(Code { object, assembly })
    }

    /// The code of each unit, in their order.
    fn compile_all(&self, units: &[Unit]) -> Result<Vec<Code>> {
        let cost = |(_, unit): &(usize, &Unit)| match unit {
            Unit::Host => VALUES_PER_UNIT * self.program.routines.len(),
            Unit::Kernels(_, numbers) => {
                numbers.iter().map(|&number| self.program.kernels[number].1.value_count()).sum()
            }
            Unit::Loop(level, number) => {
                inlined::values(level.loops[*number], self.program, &level.target.machine).unwrap_or(0)
            }
        };
        let count = &parallel::counter(|done| (self.listener)(Emitted::Progress { done, total: units.len() }));
        parallel::map(&Vec::from_iter(units.iter().enumerate()), cost, || {
            let target = self.levels[0].target;
            let generators =
                Generators { baseline: target.baseline_code_generator()?, tuned: target.code_generator()? };
            Ok(move |&(position, unit): &(usize, &Unit)| self.compile(position, unit, &generators).inspect(|_| count()))
        })
    }

    /// One object of the units' code, the support code that it needs, and the constants.
    fn join(&self, code: &[Code], needs: &Needs, exports: &Exports) -> Result<Vec<u8>> {
        let support = Vec::from_iter(Support::of(self.triple).parts(&needs.support));
        let mut parts = code.iter().map(|unit| &unit.object[..]).chain(support);
        if !self.triple.is_merged() {
            return whole::object(self.levels[0].target, parts, &self.program.constants, exports);
        }
        let mut merger = Merger::new(self.triple);
        parts.try_for_each(|part| merger.add_object(part))?;
        exports.iter().for_each(|(exported, defined)| merger.rename(defined, exported));
        merger.add_constants(CONSTANTS_SYMBOL, &self.program.constants, SCRATCH_ALIGNMENT);
        for symbol in merger.undefined() {
            ensure!(
                is_system_symbol(symbol) || needs.custom_calls.contains(symbol),
                Internal(format!("the generated code calls {symbol}, which it may not ask of the C library"))
            );
        }
        merger.finish(|symbol| exports.contains_key(symbol))
    }

    /// Refuses a model that the platform's addresses or objects cannot hold.
    fn check_size(&self) -> Result<()> {
        let (name, constants) = (self.triple.name, self.program.constants.len() as u64);
        let shards = self.entries.iter().flat_map(|entry| &entry.bound_shards).map(|shards| shards.file_bytes).max();
        let arrays = self.entries.iter().map(|entry| entry.signature.bytes_in_place()).fold(0, u64::max);
        let arrays = arrays.saturating_add(shards.unwrap_or(0));
        let scratch = self.arena_bytes.saturating_add(self.workspace_bytes);
        ensure!(
            self.triple.pointer_bytes() > 4
                || constants.saturating_add(arrays).saturating_add(scratch) <= MOST_32_BIT_BYTES,
            "the model cannot fit in the 2 GiB that a program for {name} may use: its constants take {constants} bytes, \
            its arguments and results {arrays}, and its scratch {scratch}"
        );
        ensure!(
            self.triple.is_merged() || constants <= MOST_32_BIT_BYTES,
            "an object for {name} holds under 2 GiB, but the constants take {constants} bytes; pass the weights as arguments"
        );
        Ok(())
    }
}

/// The name under which each of the model's C functions is defined, by the name that it is to have.
type Exports = BTreeMap<String, String>;

fn exports(name: &str, entries: &[Entry]) -> Exports {
    let functions =
        entries.iter().enumerate().map(|(number, entry)| (entry.symbol(name), Tables::entry_symbol(number)));
    functions.chain([(scratch_symbol(name), "xla_aot_scratch_bytes".into())]).collect()
}

/// `NAME.o`, `NAME.h` and perhaps `NAME.s`, for a `name` that is a C identifier. `arena_bytes` serve all entries.
/// The program has the entries' routines for each of the `targets` in turn, of which the best is first.
pub fn emit_cpu(
    program: &Program,
    targets: &[CpuTarget],
    name: &str,
    entries: &[Entry],
    arena_bytes: u64,
    wants_assembly: bool,
    listener: Listener,
) -> Result<(CpuManifest, BTreeMap<String, Vec<u8>>)> {
    // Never zero, which would be no size for a static array.
    let workspace_bytes = program.kernels.iter().map(|k| k.1.workspace_bytes).fold(SCRATCH_ALIGNMENT, u64::max);
    let (triple, routines) = (targets[0].triple, program.routines.chunks(program.routines.len() / targets.len()));
    let levels = targets.iter().zip(routines).enumerate().map(|(number, (target, routines))| {
        let (loops, launched) = inlined::choose(program, routines, &target.machine);
        Level { number, target, routines, loops, launched }
    });
    let levels = levels.collect();
    let compilation =
        Compilation { program, entries, triple, levels, arena_bytes, workspace_bytes, wants_assembly, listener };
    compilation.check_size()?;
    let (needs, exports) = (Needs::of(program, entries, &compilation.levels)?, exports(name, entries));
    for symbol in &needs.custom_calls {
        ensure!(
            !exports.contains_key(symbol),
            "{symbol} is both a custom call and the model's function; choose another --name"
        );
    }

    let code = compilation.compile_all(&partition(program, &compilation.levels)).map_err(into_internal)?;
    let object = compilation.join(&code, &needs, &exports).map_err(into_internal)?;
    let assembly: String = code.into_iter().map(|unit| unit.assembly).collect();

    let manifest = CpuManifest {
        triple: triple.name.into(),
        cpu: Vec::from_iter(targets.iter().rev().map(|target| target.cpu.as_str())).join(","),
        scratch_bytes_per_thread: workspace_bytes,
        custom_calls: needs.custom_calls.iter().cloned().collect(),
        profile: None,
    };
    let header =
        Header { name, entries, scratch_bytes: arena_bytes, target: HeaderTarget::Cpu(&manifest, triple) }.to_string();
    let mut files = BTreeMap::from([(format!("{name}.o"), object), (format!("{name}.h"), header.into_bytes())]);
    files.extend(wants_assembly.then(|| (format!("{name}.s"), assembly.into_bytes())));
    Ok((manifest, files))
}

#[cfg(test)]
mod tests;
