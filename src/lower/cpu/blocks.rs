//! The skeleton for a [`BlockLoop`]: a loop whose trips each compute one block of the result, independently.
//!
//! It is chosen for every fusion of kind `BlockLoop`, such as an attention that is cut into blocks of queries. The
//! loop's body is a list of fusions. Their intermediate arrays are in the thread's workspace, and so stay in its cache.
//!
//! ```text
//! for each trip                          one task each
//!   for each instruction of the body
//!     a fusion:        for each of its launches, for each of that kernel's tasks: call the kernel
//!     a counted loop:  copy the state that it changes; for each of its trips, run its body in the same way
//! ```

use super::vectors::for_overlapping_vectors;
use crate::array::{Array, ArrayShape};
use crate::artifact::Dimension;
use crate::hlo::{BlockLoop, Computation, FusionSpec, Inst, InstId, Op, TRIP, invariant_state};
use crate::kernel::{BufferId, Builder, Cast, Kernel, Predicate, Prim, Value};
use crate::lower::element::{Elements, evaluate, store};
use crate::lower::math::{self, memory_prim};
use crate::lower::{Argument, Fusion, Lowered};
use crate::machine::Machine;

/// A free buffer is reused for an array only if it is at most this many times as long. A guess.
const MOST_OVERSIZE: i64 = 2;

pub fn blocks(fusion: Fusion) -> Lowered {
    let block_loop = BlockLoop::in_body(fusion.computation).expect("a loop over blocks");
    let (mut e, mut b) = Elements::start(fusion);
    let (task, counter) = (b.tasks(block_loop.trips as i64), b.local(Prim::I32, 1));
    let trip = b.index_value(&task);
    let trip = b.cast(Cast::Signed, trip, Prim::I32);
    b.store(counter, &0.into(), trip);
    let (dimensions, sizes) = with_trip(fusion, &e, &mut b, block_loop.trips, trip);
    let mut state = vec![counter, e.output(0)];
    state.extend(block_loop.inputs.iter().map(|&input| e.whole_operand(input)));

    // The body's kernels all run on the thread that has this task.
    let machine = Machine { has_threads: false, ..fusion.machine };
    let mut planner = Planner {
        b: &mut b,
        fusion: Fusion { machine, dimensions: &dimensions, ..fusion },
        sizes,
        free: Vec::new(),
        workspace_bytes: 0,
    };
    let steps = planner.plan_trip(&fusion.module[block_loop.body], &state);
    let workspace_bytes = planner.workspace_bytes;
    let workspace = b.local(Prim::I8, workspace_bytes as i64);
    emit(&mut b, steps, workspace);
    e.finish(b)
}

/// With sizes in ranges, the body's kernels have the number of the trip as one more symbolic dimension. Gives those
/// dimensions and a buffer of their sizes, and ends a task whose block is all padding.
fn with_trip(
    fusion: Fusion,
    e: &Elements,
    b: &mut Builder,
    trips: u64,
    trip: Value,
) -> (Vec<Dimension>, Option<BufferId>) {
    let Some(given) = e.sizes() else { return (Vec::new(), None) };
    let dimensions = [fusion.dimensions, &[Dimension { name: TRIP.into(), least: 0, most: trips as i64 - 1 }]].concat();
    let values: Vec<Value> =
        (0..fusion.dimensions.len() as i64).map(|at| b.load(given, &at.into())).chain([trip]).collect();
    let value_of = |b: &mut Builder, name: &str| {
        let position = dimensions.iter().position(|dimension| dimension.name == name).expect("a known dimension");
        b.cast(Cast::Signed, values[position], Prim::I64)
    };
    let body = &fusion.module[BlockLoop::in_body(fusion.computation).expect("a loop over blocks").body];
    if let Op::Fusion(update) = &body[body.outputs()[1]].op {
        for limit in &update.limits.outputs {
            let (zero, size) = (b.bits(Prim::I64, 0), evaluate(b, &limit.size, &value_of));
            let is_needed = b.compare(Predicate::Lt, zero, size);
            b.stop_unless(is_needed);
        }
    }
    let sizes = b.local(Prim::I32, values.len() as i64);
    values.iter().zip(0..).for_each(|(&value, at)| b.store(sizes, &at.into(), value));
    (dimensions, Some(sizes))
}

/// What a task does. Steps are planned before any is built, since the kernels' workspace must suit the largest.
enum Step {
    Call { kernel: Box<Kernel>, arguments: Vec<BufferId> },
    Copy { from: BufferId, to: BufferId, elements: i64 },
    Repeat { trips: u64, body: Vec<Step> },
}

/// One trip of a loop, as it is being planned.
#[derive(Default)]
struct Trip {
    steps: Vec<Step>,
    /// The buffers that this trip has taken and not yet freed.
    held: Vec<BufferId>,
}

/// Builds the code for `steps`. `workspace` is lent to each kernel in turn, for its own local buffers.
fn emit(b: &mut Builder, steps: Vec<Step>, workspace: BufferId) {
    for step in steps {
        match step {
            Step::Call { kernel, arguments } => b.call_tasks(*kernel, arguments, workspace),
            Step::Copy { from, to, elements } => for_overlapping_vectors(b, elements, |b, offset| {
                let values = b.load(from, &offset);
                b.store(to, &offset, values);
            }),
            Step::Repeat { trips, body } => b.repeat(trips as i64, |b, _| emit(b, body, workspace)),
        }
    }
}

/// Lowers a body's kernels, and allocates their arrays in the workspace.
struct Planner<'b, 'a> {
    b: &'b mut Builder,
    fusion: Fusion<'a>,
    sizes: Option<BufferId>,
    /// Buffers whose arrays are dead.
    free: Vec<BufferId>,
    /// The most that any of the kernels needs for its own local buffers.
    workspace_bytes: u64,
}

impl Planner<'_, '_> {
    /// The steps of one trip of a loop, which leave the next state in the buffers of `state`.
    fn plan_trip(&mut self, body: &Computation, state: &[BufferId]) -> Vec<Step> {
        let last_use = |users: &Vec<_>| users.iter().copied().max();
        let last_uses: Vec<_> = body.users().iter().map(last_use).collect();
        let mut trip = Trip::default();
        // For each instruction so far, the buffer of each array in its result.
        let mut arrays: Vec<Vec<BufferId>> = Vec::new();
        for (id, inst) in body.iter() {
            let operands: Vec<BufferId> = inst.operands.iter().flat_map(|id| arrays[id.index()].clone()).collect();
            arrays.push(match &inst.op {
                Op::Parameter(_) => state.to_vec(),
                Op::GetTupleElement(position) => vec![operands[*position]],
                Op::Reshape | Op::Tuple => operands,
                Op::Constant(array) => vec![self.constant(array)],
                Op::Fusion(spec) => self.call(inst, spec, &operands, &mut trip),
                Op::While { .. } => self.repeat(inst, operands, &mut trip),
                op => unreachable!("{} is in no loop over blocks", op.name()),
            });
            let is_live = |value: InstId| last_uses[value.index()] > Some(id) || value == body.root;
            let live = arrays.iter().zip(body.ids()).filter(|&(_, value)| is_live(value));
            let live: Vec<BufferId> = live.flat_map(|(buffers, _)| buffers.clone()).collect();
            self.free.extend(trip.held.extract_if(.., |buffer| !live.contains(buffer)));
        }
        let next_state = arrays[body.root.index()].iter().zip(body.result_shape().arrays());
        for ((&from, shape), &to) in next_state.zip(state).filter(|((from, _), to)| from != to) {
            trip.steps.push(Step::Copy { from, to, elements: shape.element_count() });
        }
        self.free.extend(trip.held);
        trip.steps
    }

    /// Plans the launches of a fusion, and returns the buffers of its outputs.
    fn call(&mut self, inst: &Inst, spec: &FusionSpec, operands: &[BufferId], trip: &mut Trip) -> Vec<BufferId> {
        let Fusion { module, machine, flags, dimensions, .. } = self.fusion;
        let lowered = Fusion { dimensions, ..Fusion::new(module, spec, machine, flags) }.lower(None);
        let mut outputs = operands[..lowered.updated].to_vec();
        outputs.extend(inst.shape.arrays()[lowered.updated..].iter().map(|shape| self.array(shape, trip)));
        let temporaries: Vec<BufferId> =
            lowered.temporaries.iter().map(|&bytes| self.buffer(Prim::I8, bytes as i64, trip)).collect();
        let buffer = |argument: &Argument| match *argument {
            Argument::Operand(number) => operands[number],
            Argument::Output(number) => outputs[number],
            Argument::Temporary(number) => temporaries[number],
            Argument::Sizes => self.sizes.expect("the block loop's own sizes"),
        };
        for launch in lowered.launches {
            self.workspace_bytes = self.workspace_bytes.max(launch.kernel.workspace_bytes);
            let arguments = launch.arguments.iter().map(buffer).collect();
            trip.steps.push(Step::Call { kernel: Box::new(launch.kernel), arguments });
        }
        outputs
    }

    /// Plans a counted loop within a trip, and returns the buffers of its state. What it changes starts as a copy.
    fn repeat(&mut self, inst: &Inst, mut state: Vec<BufferId>, trip: &mut Trip) -> Vec<BufferId> {
        let Op::While { body, trip_count: Some(trips), .. } = inst.op else { unreachable!("a counted loop") };
        let body = &self.fusion.module[body];
        for ((buffer, shape), is_invariant) in state.iter_mut().zip(inst.shape.arrays()).zip(invariant_state(body)) {
            if !is_invariant {
                let from = std::mem::replace(buffer, self.array(shape, trip));
                trip.steps.push(Step::Copy { from, to: *buffer, elements: shape.element_count() });
            }
        }
        trip.steps.push(Step::Repeat { trips, body: self.plan_trip(body, &state) });
        state
    }

    /// A buffer that holds a constant. It is filled once, as the task starts.
    fn constant(&mut self, array: &Array) -> BufferId {
        let shape = array.shape();
        let buffer = self.b.local(memory_prim(shape.ty), shape.element_count());
        for position in 0..array.element_count() {
            let value = math::constant(self.b, array, position);
            store(self.b, buffer, shape.ty, &(position as i64).into(), value);
        }
        buffer
    }

    fn array(&mut self, shape: &ArrayShape, trip: &mut Trip) -> BufferId {
        self.buffer(memory_prim(shape.ty), shape.element_count(), trip)
    }

    /// Takes the smallest free buffer that fits and is not far too large, or else a new one.
    fn buffer(&mut self, prim: Prim, len: i64, trip: &mut Trip) -> BufferId {
        let sizes = self.free.iter().map(|&buffer| self.b.describe(buffer)).enumerate();
        let best = sizes
            .filter(|(_, free)| free.prim == prim && (len..=MOST_OVERSIZE * len).contains(&free.len))
            .min_by_key(|(_, free)| free.len);
        let buffer = match best {
            Some((position, _)) => self.free.swap_remove(position),
            None => self.b.local(prim, len),
        };
        trip.held.push(buffer);
        buffer
    }
}
