//! A program as one self-contained object and its header.

mod batches;
mod extensions;
mod host;
mod needs;
mod processors;
mod support;
mod target;

pub use target::{CpuTarget, object_code};

use super::function::{Convention, define_kernel};
use super::listing::{Emitted, Listener, show};
use super::llvm::{retarget, run_passes, verify};
use super::merge::Merger;
use super::parallel;
use super::tables::Tables;
use crate::artifact::{CpuManifest, Entry, Header, HeaderTarget, SCRATCH_ALIGNMENT, Step, scratch_symbol};
use crate::error::{Internal, into_internal};
use crate::plan::Program;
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

fn kernel_symbol(program: &Program, number: usize) -> String {
    format!("{}.{number}", program.kernels[number].0)
}

/// What is compiled as one LLVM module.
enum Unit {
    Host,
    Kernels(Vec<usize>),
    /// The inlined loop of that number.
    Loop(usize),
}

/// The units depend on the program alone, and so then do the object's bytes.
fn partition(program: &Program, launched: &BTreeSet<usize>, loop_count: usize) -> Vec<Unit> {
    let runs = parallel::partition(program, VALUES_PER_UNIT)
        .into_iter()
        .map(|run| Vec::from_iter(launched.range(run).copied()));
    let kernels = runs.filter(|numbers| !numbers.is_empty()).map(Unit::Kernels);
    kernels.chain((0..loop_count).map(Unit::Loop)).chain([Unit::Host]).collect()
}

struct Compilation<'a> {
    program: &'a Program,
    entries: &'a [Entry],
    target: &'a CpuTarget,
    arena_bytes: u64,
    workspace_bytes: u64,
    loops: Vec<&'a Step>,
    wants_assembly: bool,
    listener: Listener<'a>,
}

/// One thread's code generators, which keep their tables from unit to unit.
struct Generators {
    baseline: TargetMachine,
    tuned: TargetMachine,
}

struct Code {
    object: Vec<u8>,
    /// Empty unless it is wanted.
    assembly: String,
}

impl Compilation<'_> {
    fn compile(&self, position: usize, unit: &Unit, generators: &Generators) -> Result<Code> {
        let (context, program) = (Context::create(), self.program);
        let (module, passes) = match unit {
            Unit::Host => {
                let Self { entries, target, arena_bytes, workspace_bytes, .. } = *self;
                (host::module(&context, program, entries, target, arena_bytes, workspace_bytes, &self.loops)?, None)
            }
            Unit::Loop(number) => {
                (inlined::module(&context, program, self.target, *number, self.loops[*number])?, Some(inlined::PASSES))
            }
            Unit::Kernels(numbers) => {
                let module = context.create_module("kernels");
                for &number in numbers {
                    define_kernel(
                        &module,
                        &program.kernels[number].1,
                        &kernel_symbol(program, number),
                        Convention::Cpu,
                    )?;
                }
                (module, Some(PASSES))
            }
        };
        let generator = if passes.is_some() { &generators.tuned } else { &generators.baseline };
        retarget(&module, generator);
        let tuned = module.get_functions().filter(|function| passes.is_some() && function.count_basic_blocks() > 0);
        tuned.for_each(|function| self.target.annotate(&module, function));
        show(self.listener, &module, position, false);
        passes.map_or_else(|| verify(&module), |passes| run_passes(&module, generator, passes))?;
        show(self.listener, &module, position, true);
        let assembly = if self.wants_assembly { assembly(&module, generator, position)? } else { String::new() };
        Ok(Code { object: object_code(&module, generator)?, assembly })
    }

    /// The code of each unit, in their order.
    fn compile_all(&self, units: &[Unit]) -> Result<Vec<Code>> {
        let cost = |(_, unit): &(usize, &Unit)| match unit {
            Unit::Host => VALUES_PER_UNIT * self.program.routines.len(),
            Unit::Kernels(numbers) => numbers.iter().map(|&number| self.program.kernels[number].1.value_count()).sum(),
            Unit::Loop(number) => inlined::values(self.loops[*number], self.program, &self.target.machine).unwrap_or(0),
        };
        let count = &parallel::counter(|done| (self.listener)(Emitted::Progress { done, total: units.len() }));
        parallel::map(&Vec::from_iter(units.iter().enumerate()), cost, || {
            let generators =
                Generators { baseline: self.target.baseline_code_generator()?, tuned: self.target.code_generator()? };
            Ok(move |&(position, unit): &(usize, &Unit)| self.compile(position, unit, &generators).inspect(|_| count()))
        })
    }

    /// One object of the units' code, the support code that it needs, and the constants.
    fn merge(&self, code: &[Code], needs: &Needs, exports: &Exports) -> Result<Vec<u8>> {
        let mut merger = Merger::new(self.target.architecture());
        code.iter().try_for_each(|unit| merger.add_object(&unit.object))?;
        Support::of(self.target.architecture()).add_to(&mut merger, &needs.support)?;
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
}

/// The name under which each of the model's C functions is defined, by the name that it is to have.
type Exports = BTreeMap<String, String>;

fn exports(name: &str, entries: &[Entry]) -> Exports {
    let functions =
        entries.iter().enumerate().map(|(number, entry)| (entry.symbol(name), Tables::entry_symbol(number)));
    functions.chain([(scratch_symbol(name), "xla_aot_scratch_bytes".into())]).collect()
}

/// `NAME.o`, `NAME.h` and perhaps `NAME.s`, for a `name` that is a C identifier. `arena_bytes` serve all entries.
pub fn emit_cpu(
    program: &Program,
    target: &CpuTarget,
    name: &str,
    entries: &[Entry],
    arena_bytes: u64,
    wants_assembly: bool,
    listener: Listener,
) -> Result<(CpuManifest, BTreeMap<String, Vec<u8>>)> {
    // Never zero, which would be no size for a static array.
    let workspace_bytes = program.kernels.iter().map(|k| k.1.workspace_bytes).fold(SCRATCH_ALIGNMENT, u64::max);
    let (loops, launched) = inlined::choose(program, &target.machine);
    let units = partition(program, &launched, loops.len());
    let compilation =
        Compilation { program, entries, target, arena_bytes, workspace_bytes, loops, wants_assembly, listener };
    let (needs, exports) = (Needs::of(program, entries, &target.machine)?, exports(name, entries));
    for symbol in &needs.custom_calls {
        ensure!(
            !exports.contains_key(symbol),
            "{symbol} is both a custom call and the model's function; choose another --name"
        );
    }

    let code = compilation.compile_all(&units).map_err(into_internal)?;
    let object = compilation.merge(&code, &needs, &exports).map_err(into_internal)?;
    let assembly: String = code.into_iter().map(|unit| unit.assembly).collect();

    let manifest = CpuManifest {
        triple: target.triple.clone(),
        cpu: target.cpu.clone(),
        scratch_bytes_per_thread: workspace_bytes,
        custom_calls: needs.custom_calls.iter().cloned().collect(),
        profile: None,
    };
    let header = Header { name, entries, scratch_bytes: arena_bytes, target: HeaderTarget::Cpu(&manifest) }.to_string();
    let mut files = BTreeMap::from([(format!("{name}.o"), object), (format!("{name}.h"), header.into_bytes())]);
    files.extend(wants_assembly.then(|| (format!("{name}.s"), assembly.into_bytes())));
    Ok((manifest, files))
}

#[cfg(test)]
mod tests;
