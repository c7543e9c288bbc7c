//! What each kernel is called, and how much arithmetic and memory traffic it has.
//!
//! The figures are counted from the HLO, for `inspect`, profiles and latency hiding. They leave out caches, padding, and
//! work that a kernel repeats.

use crate::array::{ArrayShape, Shape};
use crate::artifact::{KernelOutput, KernelWork, Site};
use crate::hlo::{
    BlockLoop, Computation, Contraction, ExchangeKind, FusionSpec, Inst, InstId, Module, Op, ops, updated_operands,
};
use std::collections::BTreeMap;

/// How often a computation runs in one call of the model.
#[derive(Clone, Copy, Default)]
struct Runs {
    /// A loop or branch that depends on the data counts once.
    count: u64,
    varies: bool,
}

/// Each fusion and exchange of the host program, with how often one call of the model runs it.
fn host_work(module: &Module) -> Vec<(&Inst, Runs)> {
    let (mut found, mut all_runs) = (Vec::new(), vec![Runs::default(); module.computations.len()]);
    all_runs[module.entry.index()].count = 1;
    for caller in module.post_order().into_iter().rev() {
        let runs = all_runs[caller.index()];
        for inst in module[caller].insts.iter().filter(|_| runs.count > 0) {
            let (callees, trips) = match &inst.op {
                Op::Fusion(_) | Op::Exchange(_) => {
                    found.push((inst, runs));
                    continue;
                }
                &Op::While { body, trip_count: trips @ Some(_), .. } => (vec![body], trips),
                _ => (inst.op.callees(), None),
            };
            for callee in callees {
                let callee = &mut all_runs[callee.index()];
                callee.count = callee.count.saturating_add(runs.count.saturating_mul(trips.unwrap_or(1)));
                callee.varies |= runs.varies || trips.is_none();
            }
        }
    }
    found
}

/// The work of each distinct fusion, with how often one call of the model runs it.
pub fn kernel_work(module: &Module) -> BTreeMap<&FusionSpec, KernelWork> {
    let mut kernels = BTreeMap::new();
    for (inst, runs) in host_work(module) {
        let Op::Fusion(spec) = &inst.op else { continue };
        let work = kernels.entry(&**spec).or_insert_with(|| KernelWork {
            site: instruction_site(module, inst),
            runs: 0,
            runs_vary: false,
            stored: stored_arrays(inst),
        });
        add_reasons(&mut work.stored, inst);
        work.runs = work.runs.saturating_add(runs.count);
        work.runs_vary |= runs.varies;
    }
    kernels
}

/// Each exchange, whose bytes are the most that a device receives from others.
pub fn exchange_work(module: &Module) -> Vec<KernelWork> {
    let work = |(inst, runs): (&Inst, Runs)| {
        let Op::Exchange(spec) = &inst.op else { return None };
        let arrived: u64 = inst.shape.arrays().iter().map(|array| array.byte_size() as u64).sum();
        let members = spec.groups.iter().map(|group| group.len() as u64).max()?;
        let own = if matches!(spec.kind, ExchangeKind::Gather | ExchangeKind::Parts) { arrived / members } else { 0 };
        let site = Site { operation: spec.purpose.split(' ').next()?.into(), ..named_after(inst, 0, arrived - own) };
        Some(KernelWork { site, runs: runs.count, runs_vary: runs.varies, stored: Vec::new() })
    };
    host_work(module).into_iter().filter_map(work).collect()
}

/// The arrays of a fusion's result. Empty for any other instruction.
pub fn stored_arrays(inst: &Inst) -> Vec<KernelOutput> {
    let Op::Fusion(_) = inst.op else { return Vec::new() };
    let array = |shape: &ArrayShape| KernelOutput { shape: shape.to_string(), reasons: Vec::new() };
    let mut arrays: Vec<KernelOutput> = inst.shape.arrays().into_iter().map(array).collect();
    add_reasons(&mut arrays, inst);
    arrays
}

/// Equal fusions share a kernel, and each may have reasons of its own.
fn add_reasons(arrays: &mut [KernelOutput], fusion: &Inst) {
    for (array, reason) in arrays.iter_mut().zip(fusion.origin.stored_because.iter().map(ToString::to_string)) {
        if !array.reasons.contains(&reason) {
            array.reasons.push(reason);
        }
    }
}

/// The instruction that does the most to shape a fusion's kernel, and after which it is named. Of equals, the last.
pub fn main_instruction<'m>(module: &'m Module, spec: &FusionSpec) -> &'m Inst {
    let fused = BlockLoop::of(module, spec)
        .and_then(|looped| looped.kernels(module).max_by_key(|kernel| kernel.insts.iter().map(weight).max()))
        .unwrap_or(&module[spec.body]);
    fused.insts.iter().max_by_key(|inst| weight(inst)).expect("a root")
}

/// Contractions come first, then reductions, scatters and sorts, which have a callee.
fn weight(inst: &Inst) -> u32 {
    match inst.op {
        ops!(Contraction) => 3,
        _ if !inst.op.callees().is_empty() => 2,
        Op::Tuple => 0,
        _ => 1,
    }
}

fn named_after(inst: &Inst, flops: u64, bytes: u64) -> Site {
    let (instruction, source) = (inst.origin.name.clone(), inst.origin.op_name.clone());
    let location = inst.origin.location();
    Site { operation: inst.op.name().into(), instruction, source, location, flops, bytes }
}

/// A fusion is named after its main instruction. Other instructions are taken to do no work of their own.
pub fn instruction_site(module: &Module, inst: &Inst) -> Site {
    let Op::Fusion(spec) = &inst.op else { return named_after(inst, 0, 0) };
    named_after(main_instruction(module, spec), fusion_flops(module, spec), traffic(&module[spec.body]))
}

/// The copies that move a computation's outputs to where they belong. Each byte is read and written.
pub fn copies_site(computation: &Computation, bytes: u64) -> Site {
    Site { operation: "copy".into(), ..named_after(&computation[computation.root], 0, 2 * bytes) }
}

fn fusion_flops(module: &Module, spec: &FusionSpec) -> u64 {
    let Some(looped) = BlockLoop::of(module, spec) else { return kernel_flops(&module[spec.body]) };
    looped.kernel_runs(module).into_iter().map(|(kernel, runs)| runs * kernel_flops(kernel)).sum()
}

fn kernel_flops(fused: &Computation) -> u64 {
    fused.ids().zip(elements_read(fused)).map(|(id, read)| flops(fused, id, read)).sum()
}

/// How many elements of each value a kernel reads. Elementwise work is done only for the slice that is taken of it.
fn elements_read(fused: &Computation) -> Vec<u64> {
    let mut read = vec![0u64; fused.insts.len()];
    read[fused.root.index()] = u64::MAX;
    for (id, inst) in fused.iter().rev() {
        let is_view = matches!(
            inst.op,
            Op::DynamicSlice | Op::Slice(_) | Op::Broadcast { .. } | Op::Reshape | Op::Transpose { .. }
        );
        let each = match inst.shape.as_array() {
            Some(shape) if is_view || inst.op.is_elementwise() => read[id.index()].min(shape.element_count() as u64),
            _ => u64::MAX,
        };
        inst.operands.iter().for_each(|operand| read[operand.index()] = read[operand.index()].saturating_add(each));
    }
    read
}

/// Two for each term of a contraction, and one for each element that is computed or combined.
fn flops(fused: &Computation, id: InstId, read: u64) -> u64 {
    if let Some(contraction) = Contraction::of(fused, id) {
        return 2 * contraction.sizes().multiply_adds() as u64;
    }
    let inst = &fused[id];
    let elements = |shape: &Shape| shape.arrays().iter().map(|array| array.element_count() as u64).sum::<u64>();
    match &inst.op {
        Op::Unary(_) | Op::Binary(_) | Op::Ternary(_) | Op::Compare { .. } => elements(&inst.shape).min(read),
        Op::Reduce { .. } => elements(&fused[inst.operands[0]].shape),
        Op::ReduceWindow { window, .. } => {
            elements(&inst.shape) * window.iter().map(|dim| dim.size as u64).product::<u64>()
        }
        _ => 0,
    }
}

/// The bytes that a kernel must read and write. Of an array that it slices or updates, only that part counts.
fn traffic(fused: &Computation) -> u64 {
    let bytes = |id: InstId| fused[id].shape.arrays().iter().map(|array| array.byte_size() as u64).sum::<u64>();
    let (users, root) = (fused.users(), &fused[fused.root]);
    let updated = updated_operands(root);
    let read = |&parameter: &InstId| {
        let part = |&user: &InstId| match fused[user].op {
            _ if user == fused.root && updated.contains(&parameter) => 0,
            Op::Slice(_) | Op::DynamicSlice | Op::Gather(_) => bytes(user),
            _ => bytes(parameter),
        };
        users[parameter.index()].iter().map(part).sum::<u64>().min(bytes(parameter))
    };
    let written = match root.op {
        Op::DynamicUpdateSlice => bytes(root.operands[1]),
        Op::Scatter(_) => root.operands[updated.len() + 1..].iter().copied().map(bytes).sum(),
        _ => bytes(fused.root),
    };
    fused.parameters.iter().map(read).sum::<u64>() + written
}
