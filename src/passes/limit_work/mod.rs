//! Finds the padding that each kernel may skip, in a module whose sizes are in ranges, so that its work follows the real
//! sizes of a call and not their bounds.
//!
//! Such a module is static HLO that masks its padding. It is right as it stands, except that the zeros which pad a filter
//! would pick up a NaN. This pass only adds [`Limits`] to its fusions, by two analyses:
//!
//! ```text
//! known    forward     m = compare(iota, size(n)), LT       false from n on
//!                      z = select(m, x, 0)                  zero from n on
//!                      s = reduce(z, 0), add                so the sum may stop at n
//!
//! needed   backward    the result is needed up to its real size, x up to n, and whatever x is made of likewise
//! ```
//!
//! An operation that either analysis does not know needs all of its operands. That costs time, but is never wrong.

mod dims;
mod known;
mod needed;

use super::share_computations::share_computations;
use crate::artifact::Dimension;
use crate::hlo::{
    BlockLoop, Computation, ComputationId, Dot, FusionKind, FusionSpec, Inst, Limit, Limits, Module, Op, TRIP,
    invariant_state, ops,
};
use crate::machine::Machine;
use known::Known;
use needed::{Needed, unite};
use rustc_hash::FxHashMap;

/// If what a loop needs of its state is still growing after so many trips, all of that is needed.
const MOST_TRIPS: usize = 4;

pub fn limit_work(module: &mut Module, machine: &Machine) {
    let Some(ranges) = module.ranges.clone() else { return };
    let results = module.entry().result_shape().arrays().into_iter().zip(&ranges.results).map(|(shape, sizes)| {
        let limits = sizes.iter().enumerate().map(|(dim, size)| Limit::along(&shape.dims, dim, size.clone()));
        needed::within(limits.collect(), &ranges.dimensions)
    });
    let needed: Vec<Needed> = results.collect();
    let entry = module.entry;
    module.entry = Limiter { module, machine, dimensions: ranges.dimensions, done: FxHashMap::default() }
        .limit(entry, &[], &needed)
        .0;
    share_computations(module);
}

/// Something for each array of each instruction of a computation.
type Table<T> = Vec<Vec<T>>;

/// What is known of each array of each parameter, and what is needed of each array of the result.
type Use = (ComputationId, Table<Known>, Vec<Needed>);

struct Limiter<'a> {
    module: &'a mut Module,
    machine: &'a Machine,
    dimensions: Vec<Dimension>,
    done: FxHashMap<Use, (ComputationId, Table<Needed>)>,
}

impl Limiter<'_> {
    /// A copy of a computation of the host program, with limits for one use; and what that needs of each parameter.
    fn limit(
        &mut self,
        id: ComputationId,
        arguments: &[Vec<Known>],
        result: &[Needed],
    ) -> (ComputationId, Table<Needed>) {
        let key = (id, arguments.to_vec(), result.to_vec());
        if let Some(done) = self.done.get(&key) {
            return done.clone();
        }
        let mut computation = self.module[id].clone();
        let known = known::of_computation(self.module, &computation, arguments, &self.dimensions);
        let mut needed = needed::table(&computation, result);
        for id in computation.ids().rev() {
            let (inst, own) = (&mut computation.insts[id.index()], needed[id.index()].clone());
            let given: Table<Known> = inst.operands.iter().map(|operand| known[operand.index()].clone()).collect();
            let of_operands = match inst.op {
                ops!(Fusion | ControlFlow) => self.callees(inst, &given, &own),
                _ => needed::of_operands(&computation, id, &known, &own, &self.dimensions),
            };
            needed::add(&mut needed, &computation[id].operands, of_operands, &self.dimensions);
        }
        let parameters = computation.parameters.iter().map(|id| needed[id.index()].clone()).collect();
        self.done.entry(key).or_insert((self.module.add(computation), parameters)).clone()
    }

    /// Gives an instruction limited callees, and says what it needs of each operand.
    fn callees(&mut self, inst: &mut Inst, given: &[Vec<Known>], own: &[Needed]) -> Table<Needed> {
        match &mut inst.op {
            Op::Fusion(spec) if spec.kind == FusionKind::BlockLoop => self.block_loop(spec, given, own),
            Op::Fusion(spec) => self.fusion(spec, given, own),
            Op::While { condition, body, .. } => vec![self.while_loop([condition, body], &given[0], own)],
            Op::Conditional(branches) => {
                let limit = |(branch, given): (&mut ComputationId, &Vec<Known>)| {
                    let mut needed;
                    (*branch, needed) = self.limit(*branch, std::slice::from_ref(given), own);
                    needed.remove(0)
                };
                [vec![needed::ALL]].into_iter().chain(branches.iter_mut().zip(&given[1..]).map(limit)).collect()
            }
            _ => unreachable!("{} has no kernels", inst.op.name()),
        }
    }

    fn fusion(&mut self, spec: &mut FusionSpec, given: &[Vec<Known>], own: &[Needed]) -> Table<Needed> {
        let (body, dimensions) = (&self.module[spec.body], &self.dimensions);
        let known = known::of_computation(self.module, body, given, dimensions);
        let (mut needed, mut limits) = (needed::table(body, own), Limits::default());
        let is_exact = matches!(spec.kind, FusionKind::Contraction(_)) && self.machine.skeletons.exact_depth;
        let stops_exactly = Dot::last_in(body).map(|dot| dot.id).filter(|_| is_exact);
        for (id, inst) in body.iter().rev() {
            let own = needed[id.index()].clone();
            let mut of_operands = needed::of_operands(body, id, &known, &own, dimensions);
            let inner = match &inst.op {
                Op::KeptRow => own[0].clone().unwrap_or_default(),
                Op::Reduce { .. } => known::reduced_terms(body, inst, &known, &mut of_operands, dimensions),
                Op::Dot(_) | Op::Convolution(_) => {
                    known::summed_terms(body, id, &known, (stops_exactly == Some(id)).then_some(&mut of_operands))
                }
                _ => Vec::new(),
            };
            for needed in of_operands.iter_mut().flatten() {
                *needed = needed.take().and_then(|limits| needed::within(limits, dimensions));
            }
            limits.inner.extend((!inner.is_empty()).then_some((id, inner)));
            if id == body.root {
                let written = match inst.op {
                    Op::DynamicUpdateSlice => of_operands[1][0].clone(),
                    Op::Scatter(_) => {
                        let updates = &of_operands[of_operands.len() / 2 + 1..];
                        updates.iter().fold(None, |all, update| unite(&all, &update[0], dimensions))
                    }
                    _ => own.iter().fold(None, |all, output| unite(&all, output, dimensions)),
                };
                limits.outputs = written.unwrap_or_default();
            }
            needed::add(&mut needed, &inst.operands, of_operands, dimensions);
        }
        log::info!("limit-work: {} needs {limits}", body[body.root].origin.name.escape_debug());
        spec.limits = limits;
        body.parameters.iter().map(|id| needed[id.index()].clone()).collect()
    }

    /// Each trip needs of the state what the next does, until that stops growing.
    fn while_loop(
        &mut self,
        [condition, body]: [&mut ComputationId; 2],
        initial: &[Known],
        own: &[Needed],
    ) -> Vec<Needed> {
        let is_invariant = invariant_state(&self.module[*body]);
        let kept = |(known, is_invariant): (&Known, bool)| if is_invariant { known.clone() } else { Known::Nothing };
        let known = [initial.iter().zip(is_invariant).map(kept).collect()];
        let tested;
        (*condition, tested) = self.limit(*condition, &known, &[needed::ALL]);
        let mut state: Vec<Needed> =
            own.iter().zip(&tested[0]).map(|(after, tested)| unite(after, tested, &self.dimensions)).collect();
        for trip in 1.. {
            let (limited, read) = self.limit(*body, &known, &state);
            let grown = |(before, read): (&Needed, &Needed)| match unite(before, read, &self.dimensions) {
                more if more != *before && trip >= MOST_TRIPS => needed::ALL,
                more => more,
            };
            let next: Vec<Needed> = state.iter().zip(&read[0]).map(grown).collect();
            if next == state {
                *body = limited;
                break;
            }
            state = next;
        }
        state
    }

    /// A block's limits depend on where it lies, and so on the trip. Those of its inputs must not.
    fn block_loop(&mut self, spec: &mut FusionSpec, given: &[Vec<Known>], own: &[Needed]) -> Table<Needed> {
        let mut fused: Computation = self.module[spec.body].clone();
        let BlockLoop { body, trips, inputs } = BlockLoop::in_body(&fused).expect("a loop over blocks");
        let number = |input| fused.parameters.iter().position(|id| id == input).expect("a parameter");
        let numbers: Vec<usize> = inputs.iter().map(number).collect();
        let counter = Known::Uniform(crate::artifact::Size::dimension(TRIP));
        let state = [counter, Known::Nothing].into_iter().chain(numbers.iter().map(|&number| given[number][0].clone()));
        let result = [None, own[0].clone()].into_iter().chain(numbers.iter().map(|_| None));

        // What was found for another number of trips does not hold for these.
        let outer = std::mem::take(&mut self.done);
        self.dimensions.push(Dimension { name: TRIP.into(), least: 0, most: trips as i64 - 1 });
        let (limited, read) = self.limit(body, &[state.collect()], &Vec::from_iter(result));
        self.dimensions.pop();
        self.done = outer;

        let mut needed = vec![vec![None]; given.len()];
        for (&number, read) in numbers.iter().zip(&read[0][2..]) {
            let for_all_trips = |limit: &&Limit| !limit.size.dimensions().contains(TRIP);
            let read = read.as_ref().map(|limits| limits.iter().filter(for_all_trips).cloned().collect());
            needed[number][0] = unite(&needed[number][0], &read, &self.dimensions);
        }
        for inst in &mut fused.insts {
            if let Op::While { body, .. } = &mut inst.op {
                *body = limited;
            }
        }
        spec.body = self.module.add(fused);
        needed
    }
}
