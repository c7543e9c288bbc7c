//! Runs each trip of a loop over blocks as a task, which calls the body's kernels on arrays in its thread's workspace.

use super::for_overlapping_vectors;
use crate::array::{Array, ArrayShape};
use crate::hlo::{BlockLoop, Computation, FusionSpec, Inst, Op, invariant_state};
use crate::kernel::{BufferId, Builder, Cast, Kernel, Prim};
use crate::lower::element::{Elements, store};
use crate::lower::math::{self, memory_prim};
use crate::lower::{Argument, Fusion, Lowered};
use crate::machine::Machine;

pub fn blocks(fusion: Fusion) -> Lowered {
    let looped = BlockLoop::in_body(fusion.computation).expect("a loop over blocks");
    let (mut e, mut b) = Elements::start(fusion);
    let (task, counter) = (b.tasks(looped.trips as i64), b.local(Prim::I32, 1));
    let trip = b.index_value(&task);
    let trip = b.cast(Cast::Signed, trip, Prim::I32);
    b.store(counter, &0.into(), trip);
    let mut state = vec![counter, e.output(0)];
    state.extend(looped.inputs.iter().map(|&input| e.whole_operand(input)));

    let machine = Machine { has_threads: false, ..fusion.machine };
    let mut planner = Planner { b: &mut b, fusion: Fusion { machine, ..fusion }, free: Vec::new(), workspace_bytes: 0 };
    let steps = planner.trip(&fusion.module[looped.body], &state);
    let workspace_bytes = planner.workspace_bytes;
    let workspace = b.local(Prim::I8, workspace_bytes as i64);
    run(&mut b, steps, workspace);
    e.finish(b)
}

enum Step {
    Call(Box<Kernel>, Vec<BufferId>),
    Copy { from: BufferId, to: BufferId, elements: i64 },
    Repeat(u64, Vec<Step>),
}

fn run(b: &mut Builder, steps: Vec<Step>, workspace: BufferId) {
    for step in steps {
        match step {
            Step::Call(kernel, arguments) => b.call_tasks(*kernel, arguments, workspace),
            Step::Copy { from, to, elements } => for_overlapping_vectors(b, elements, |b, offset| {
                let values = b.load(from, &offset);
                b.store(to, &offset, values);
            }),
            Step::Repeat(trips, body) => b.repeat(trips as i64, |b, _| run(b, body, workspace)),
        }
    }
}

/// Lowers a body's kernels, and gives their arrays places in the workspace.
struct Planner<'b, 'a> {
    b: &'b mut Builder,
    fusion: Fusion<'a>,
    /// Arrays in the workspace that nothing needs any more.
    free: Vec<BufferId>,
    /// The most that any of the kernels needs for itself.
    workspace_bytes: u64,
}

impl Planner<'_, '_> {
    /// One trip of a loop, which leaves the next state in the buffers of `state`.
    fn trip(&mut self, body: &Computation, state: &[BufferId]) -> Vec<Step> {
        let last_use = |users: &Vec<_>| users.iter().copied().max();
        let last_uses: Vec<_> = body.users().iter().map(last_use).collect();
        let (mut steps, mut taken) = (Vec::new(), Vec::new());
        let mut arrays: Vec<Vec<BufferId>> = Vec::new();
        for (id, inst) in body.iter() {
            let operands: Vec<BufferId> = inst.operands.iter().flat_map(|id| arrays[id.index()].clone()).collect();
            arrays.push(match &inst.op {
                Op::Parameter(_) => state.to_vec(),
                Op::GetTupleElement(position) => vec![operands[*position]],
                Op::Reshape | Op::Tuple => operands,
                Op::Constant(array) => vec![self.constant(array)],
                Op::Fusion(spec) => self.call(inst, spec, &operands, &mut taken, &mut steps),
                Op::While { .. } => self.repeat(inst, operands, &mut taken, &mut steps),
                op => unreachable!("{} is in no loop over blocks", op.name()),
            });
            let live =
                arrays.iter().zip(body.ids()).filter(|(_, at)| last_uses[at.index()] > Some(id) || *at == body.root);
            let live: Vec<BufferId> = live.flat_map(|(buffers, _)| buffers.clone()).collect();
            self.free.extend(taken.extract_if(.., |buffer| !live.contains(buffer)));
        }
        let next = arrays[body.root.index()].iter().zip(body.result_shape().arrays());
        for ((&from, shape), &to) in next.zip(state).filter(|((from, _), to)| from != to) {
            steps.push(Step::Copy { from, to, elements: shape.element_count() });
        }
        self.free.extend(taken);
        steps
    }

    fn call(
        &mut self,
        inst: &Inst,
        spec: &FusionSpec,
        operands: &[BufferId],
        taken: &mut Vec<BufferId>,
        steps: &mut Vec<Step>,
    ) -> Vec<BufferId> {
        let lowered = Fusion::new(self.fusion.module, spec, self.fusion.machine, self.fusion.flags).lower(None);
        let mut outputs = operands[..lowered.updated].to_vec();
        outputs.extend(inst.shape.arrays()[lowered.updated..].iter().map(|shape| self.array(shape, taken)));
        let temporaries: Vec<BufferId> =
            lowered.temporaries.iter().map(|&bytes| self.buffer(Prim::I8, bytes as i64, taken)).collect();
        let buffer = |argument: &Argument| match *argument {
            Argument::Operand(number) => operands[number],
            Argument::Output(number) => outputs[number],
            Argument::Temporary(number) => temporaries[number],
        };
        for launch in lowered.launches {
            self.workspace_bytes = self.workspace_bytes.max(launch.kernel.workspace_bytes);
            steps.push(Step::Call(Box::new(launch.kernel), launch.arguments.iter().map(buffer).collect()));
        }
        outputs
    }

    /// A counted loop within a trip. The state that it changes starts as a copy.
    fn repeat(
        &mut self,
        inst: &Inst,
        mut state: Vec<BufferId>,
        taken: &mut Vec<BufferId>,
        steps: &mut Vec<Step>,
    ) -> Vec<BufferId> {
        let Op::While { body, trip_count: Some(trips), .. } = inst.op else { unreachable!("a counted loop") };
        let body = &self.fusion.module[body];
        for ((buffer, shape), is_invariant) in state.iter_mut().zip(inst.shape.arrays()).zip(invariant_state(body)) {
            if !is_invariant {
                let from = std::mem::replace(buffer, self.array(shape, taken));
                steps.push(Step::Copy { from, to: *buffer, elements: shape.element_count() });
            }
        }
        steps.push(Step::Repeat(trips, self.trip(body, &state)));
        state
    }

    /// It is stored once, as the task starts.
    fn constant(&mut self, array: &Array) -> BufferId {
        let shape = array.shape();
        let buffer = self.b.local(memory_prim(shape.ty), shape.element_count());
        for position in 0..array.element_count() {
            let value = math::constant(self.b, array, position);
            store(self.b, buffer, shape.ty, &(position as i64).into(), value);
        }
        buffer
    }

    fn array(&mut self, shape: &ArrayShape, taken: &mut Vec<BufferId>) -> BufferId {
        self.buffer(memory_prim(shape.ty), shape.element_count(), taken)
    }

    /// The smallest free buffer that suits, unless most of it would go unused, or else a new one.
    fn buffer(&mut self, prim: Prim, len: i64, taken: &mut Vec<BufferId>) -> BufferId {
        let sizes = self.free.iter().map(|&buffer| self.b.describe(buffer)).enumerate();
        let best = sizes
            .filter(|(_, free)| free.prim == prim && (len..=2 * len).contains(&free.len))
            .min_by_key(|(_, free)| free.len);
        let buffer = match best {
            Some((position, _)) => self.free.swap_remove(position),
            None => self.b.local(prim, len),
        };
        taken.push(buffer);
        buffer
    }
}
