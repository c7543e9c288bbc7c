//! The marks that `--emit=profile` puts between steps, and what is known of the work after each.

use crate::array::Shape;
use crate::artifact::{Argument, CustomCall, Location, PROFILE_SYMBOL, Site, Step};
use crate::hlo::{BlockLoop, Computation, Contraction, Inst, InstId, Module, Op, Origin, updated_operands};

/// Adds a site, and gives the step that says that it starts.
pub fn mark(sites: &mut Vec<Site>, site: Site) -> Step {
    let number = sites.len() as u32;
    sites.push(site);
    Step::CustomCall(Box::new(CustomCall {
        symbol: PROFILE_SYMBOL.into(),
        returns_status: true,
        opaque: Some(number.to_le_bytes().into()),
        operands: Vec::new(),
        result: Argument::Tuple(Vec::new()),
    }))
}

pub fn is_mark(step: &Step) -> bool {
    matches!(step, Step::CustomCall(call) if call.symbol == PROFILE_SYMBOL)
}

pub fn location(origin: &Origin) -> Option<Location> {
    origin.source_line.as_ref().map(|source| Location { file: source.file_name().into(), line: source.line })
}

fn named_after(inst: &Inst, flops: u64, bytes: u64) -> Site {
    let (instruction, source) = (inst.origin.name.clone(), inst.origin.op_name.clone());
    let location = location(&inst.origin);
    Site { operation: inst.op.name().into(), instruction, source, location, flops, bytes }
}

pub fn instruction_site(module: &Module, inst: &Inst) -> Site {
    let Op::Fusion(spec) = &inst.op else { return named_after(inst, 0, 0) };
    let fused = &module[spec.body];
    named_after(super::steps::main_instruction(module, fused), kernel_flops(module, fused), traffic(fused))
}

/// The copies that put a computation's results in their places.
pub fn copies_site(computation: &Computation, bytes: u64) -> Site {
    Site { operation: "copy".into(), ..named_after(&computation[computation.root], 0, 2 * bytes) }
}

fn kernel_flops(module: &Module, fused: &Computation) -> u64 {
    let Some(looped) = BlockLoop::in_body(fused) else {
        return fused.ids().zip(elements_read(fused)).map(|(id, read)| flops(fused, id, read)).sum();
    };
    looped.kernel_runs(module).into_iter().map(|(kernel, runs)| runs * kernel_flops(module, kernel)).sum()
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
