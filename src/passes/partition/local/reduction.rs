//! Reductions, windows and top-k.

use super::Site;
use crate::array::{ElementType, Scalar};
use crate::hlo::formula::Formula;
use crate::hlo::*;
use crate::passes::expand::last_in_order;
use crate::passes::partition::halo::Sliding;
use crate::passes::partition::spmd::Tile;

/// A combiner whose terms can be dealt out among devices.
#[derive(Clone, Copy)]
pub enum Fold {
    /// It has an identity, and collectives know it.
    Plain(PlainCombiner),
    /// It gives one of its arguments, as an argmax does, so the initial value may count any number of times.
    Choice,
}

impl Fold {
    pub fn of(module: &Module, combiner: ComputationId) -> Option<Self> {
        let combiner = &module[combiner];
        let has_identity = |plain: &PlainCombiner| match combiner.array(combiner.root).ty {
            ty if ty.is_complex() => matches!(plain.0, BinaryOp::Add | BinaryOp::Multiply),
            ElementType::Pred => !matches!(plain.0, BinaryOp::Add | BinaryOp::Multiply),
            ty => !ty.is_float() || ty.bits() >= 16,
        };
        let plain = PlainCombiner::of(combiner).filter(has_identity).map(Self::Plain);
        plain.or(only_chooses(combiner).then_some(Self::Choice))
    }
}

fn only_chooses(combiner: &Computation) -> bool {
    let mut is_chosen: Vec<bool> = Vec::with_capacity(combiner.insts.len());
    for inst in &combiner.insts {
        let choices = match inst.op {
            Op::Parameter(_) | Op::Tuple | Op::Binary(BinaryOp::Maximum | BinaryOp::Minimum) => {
                Some(&inst.operands[..])
            }
            Op::Ternary(TernaryOp::Select) => Some(&inst.operands[1..]),
            _ => None,
        };
        is_chosen.push(choices.is_some_and(|choices| choices.iter().all(|id| is_chosen[id.index()])));
    }
    // One that always gives the same side depends on the order of its terms.
    let is_one_side = |&id: &InstId| matches!(combiner[id].op, Op::Parameter(_));
    is_chosen[combiner.root.index()] && !combiner.outputs().iter().any(is_one_side)
}

impl Site<'_, '_, '_, '_> {
    /// An initial value for each device's part, such that the whole has it once.
    pub(super) fn counted_once(&mut self, initial: InstId, plain: PlainCombiner) -> InstId {
        let is_zero =
            splat_value(self.spmd.b, initial).is_some_and(|value| matches!(value, Scalar::Int(0) | Scalar::Float(0.0)));
        if is_zero && plain.0 != BinaryOp::Multiply
            || !matches!(plain.0, BinaryOp::Add | BinaryOp::Multiply | BinaryOp::Xor)
        {
            return initial;
        }
        let is_later = self.spmd.holds_where(&Vec::from_iter(self.partial.iter()), |position| position > 0);
        let identity = self.spmd.b.constant(plain.identity(self.spmd.b.ty(initial)));
        self.spmd.b.select(is_later, identity, initial)
    }

    pub(super) fn reduce(&mut self, dims: &[usize], combiner: ComputationId) -> Vec<Tile> {
        let op = self.node.inst.op.clone();
        let (inputs, inits) =
            (self.operands[..self.operands.len() / 2].to_vec(), self.ids().split_off(self.operands.len() / 2));
        match Fold::of(self.spmd.b.module, combiner).filter(|_| !self.partial.is_empty()) {
            None => self.unchanged(op),
            // Narrow floats are rounded once, as on one device.
            Some(Fold::Plain(plain)) => {
                let ty = self.spmd.b.ty(inits[0]);
                let [id, init] = [inputs[0].id, inits[0]].map(|id| self.spmd.b.convert(id, ty.accumulator()));
                let identity = self.spmd.b.constant(plain.identity(ty.accumulator()));
                let (terms, init) = (
                    self.spmd.masked(&Tile { id, ..inputs[0].clone() }, dims, identity),
                    self.counted_once(init, plain),
                );
                let part = self.spmd.b.reduce(plain.0, terms, init, dims);
                let total = self.combined(part, plain.0);
                vec![Tile { id: self.spmd.b.convert(total.id, ty), ..total }]
            }
            Some(Fold::Choice) => {
                let terms =
                    Vec::from_iter(inputs.iter().zip(&inits).map(|(input, &init)| self.spmd.masked(input, dims, init)));
                let own = self.apply(op, &[terms, inits.clone()].concat());
                let axes = Vec::from_iter(dims.iter().flat_map(|&dim| inputs[0].sharding.dims[dim].iter().copied()));
                let all = Vec::from_iter(self.spmd.b.arrays(own).into_iter().map(|own| self.spmd.stacked(own, &axes)));
                let chosen = self.apply(Op::Reduce { dims: vec![0], combiner }, &[all, inits].concat());
                self.results(chosen)
            }
        }
    }

    pub(super) fn reduce_window(&mut self, window: &[WindowDim], combiner: ComputationId) -> Vec<Tile> {
        let count = self.operands.len() / 2;
        let (mut inputs, inits) = (self.operands[..count].to_vec(), self.ids().split_off(count));
        let fills = match Fold::of(self.spmd.b.module, combiner) {
            Some(Fold::Plain(plain)) => match Cumulative::of(window, &inputs[0].whole) {
                Some(cumulative) if self.computed[0].cuts(cumulative.dim) => return vec![self.scan(cumulative, plain)],
                _ => vec![self.spmd.b.constant(plain.identity(self.spmd.b.ty(inits[0])))],
            },
            _ => inits.clone(),
        };
        let (mut local, places) = (window.to_vec(), self.shape(0).dims);
        for (dim, axes) in self.computed[0].dims.iter().enumerate() {
            if !axes.is_empty() && window[dim] != WindowDim::of_size(1) {
                let sliding = Sliding { dim, axes, window: window[dim], places: places[dim] };
                for (input, &fill) in inputs.iter_mut().zip(&fills) {
                    (*input, local[dim]) = self.spmd.with_halo(input, &sliding, fill);
                }
            }
        }
        let operands = Vec::from_iter(inputs.iter().map(|input| input.id).chain(inits));
        let value = self.apply(Op::ReduceWindow { window: local, combiner }, &operands);
        self.results(value)
    }

    /// Each device does the work of every window that covers a part of its tile, and keeps what falls on that.
    pub(super) fn select_and_scatter(&mut self, window: &[WindowDim], scatter: ComputationId) -> Tile {
        let ([mut operand, mut source], init) = ([0, 1].map(|it| self.operands[it].clone()), self.operands[2].id);
        let (sharding, lengths, mut kept) = (self.computed[0].clone(), self.shape(0).dims, Vec::new());
        for dim in (0..window.len()).filter(|&dim| sharding.cuts(dim) && window[dim] != WindowDim::of_size(1)) {
            let Some(Fold::Plain(plain)) = Fold::of(self.spmd.b.module, scatter) else { unreachable!("by its rule") };
            let (WindowDim { size, stride, .. }, length, axes) = (window[dim], lengths[dim], &sharding.dims[dim]);
            let first = move |position: i64| (position * length - (size - stride).max(0)).div_euclid(stride);
            let covering = |position: i64| ((position + 1) * length - 1) / stride - first(position) + 1;
            // Windows with gaps between them may end before the tile does.
            let count = (0..self.graph.mesh.size(axes)).map(covering).fold(0, i64::max) + i64::from(size < stride);
            let identity = self.spmd.b.constant(plain.identity(self.spmd.b.ty(init)));
            for (tile, range, step) in [(&mut operand, (count - 1) * stride + size, stride), (&mut source, count, 1)] {
                let mut dims = self.spmd.b.dims(tile.id);
                dims[dim] = range;
                let base = self.spmd.b.broadcast(identity, &dims, &[]);
                tile.id = self.spmd.fetch(base, tile, dim, axes, |position| first(position) * step);
            }
            kept.push((dim, move |position: i64| position * length - first(position) * stride));
        }
        let covered = self.spmd.b.apply(self.node.inst.op.clone(), &[operand.id, source.id, init]);
        let crop =
            |value, (dim, start): (usize, _)| self.spmd.part(value, dim, lengths[dim], &sharding.dims[dim], start);
        let id = kept.into_iter().fold(covered, crop);
        self.result(0, id)
    }

    /// Each device scans its tile, and adds the totals of the tiles before it.
    fn scan(&mut self, cumulative: Cumulative, plain: PlainCombiner) -> Tile {
        let (input, dim) = (self.operands[0].clone(), cumulative.dim);
        let (ty, dims, axes) = (self.spmd.b.ty(input.id), self.shape(0).dims, &input.sharding.dims[dim]);
        let [id, init] = [input.id, self.operands[1].id].map(|id| self.spmd.b.convert(id, ty.accumulator()));
        let identity = self.spmd.b.constant(plain.identity(ty.accumulator()));
        let terms = self.spmd.masked(&Tile { id, ..input.clone() }, &[dim], identity);
        let total = self.spmd.b.reduce(plain.0, terms, identity, &[dim]);
        let (totals, own) =
            (self.spmd.stacked(total, axes), self.spmd.by_position(axes, ElementType::S32, |position| position));

        let b = &mut *self.spmd.b;
        let members = b.iota(ElementType::S32, &b.dims(totals), 0);
        let is_before = b.compare(if cumulative.reverse { Direction::Gt } else { Direction::Lt }, members, own);
        let earlier = b.select(is_before, totals, identity);
        let carried = b.reduce(plain.0, earlier, init, &[0]);
        let carried = b.broadcast(carried, &dims, &indexing::other_dims(dims.len(), &[dim]));
        let (window, combiner) = (cumulative.window(dims.len(), dims[dim]), b.combiner(plain.0, ty.accumulator()));
        let within = b.apply(Op::ReduceWindow { window, combiner }, &[terms, identity]);
        let scanned = b.binary(plain.0, carried, within);
        let id = b.convert(scanned, ty);
        self.result(0, id)
    }

    /// The best of each tile's best. They are gathered in order, so of equal values the earlier still wins.
    pub(super) fn top_k(&mut self, k: i64, largest: bool) -> Vec<Tile> {
        let input = self.operands[0].clone();
        let (dims, last) = (self.spmd.b.dims(input.id), input.whole.len() - 1);
        let worst = last_in_order(self.spmd.b, self.spmd.b.ty(input.id), largest);
        let (values, offset) =
            (self.spmd.masked(&input, &[last], worst), self.spmd.offset(&input, last, ElementType::S32));
        let b = &mut *self.spmd.b;
        let own = b.apply(Op::TopK { k: k.min(dims[last]), largest }, &[values]);
        let (values, positions) = (b.element(own, 0), b.element(own, 1));
        let [values, positions] = [values, b.binary(BinaryOp::Add, positions, offset)].map(|own| {
            self.spmd.collective(CollectiveKind::AllGather, own, &input.sharding.dims[last], Some(last), None)
        });

        let b = &mut *self.spmd.b;
        let best = b.apply(Op::TopK { k, largest }, &[values]);
        let (values, places) = (b.element(best, 0), b.element(best, 1));
        let formula = Formula::new(b);
        let (positions, places) = (formula.term(positions), formula.term(places));
        let (rows, candidates) = (dims[..last].iter().product(), positions.dims()[last]);
        let chosen = positions.reshape(&[rows, candidates]).take_each(1, places.reshape(&[rows, k]));
        let positions = chosen.reshape(&places.dims()).id;
        vec![self.result(0, values), self.result(1, positions)]
    }
}
