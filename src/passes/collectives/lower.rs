//! Turns collectives into exchanges, which only move bytes. Layouts and reductions become ordinary HLO round them.
//!
//! So any type and reducer work on any transport. The exchanges of a plain reduction also name their reducer, which
//! lets NCCL or MPI reduce on the way; see [`crate::artifact::Reduction`].

use super::on_this_device;
use crate::array::{ArrayShape, ElementType, Shape};
use crate::hlo::*;
use crate::passes::rewrite::rewrite_module;

/// An all-reduce is a reduce-scatter and an all-gather, which waits twice, for the arrays of which a device then
/// receives at least about so many bytes fewer. Smaller ones are gathered whole in the second step.
const TWO_STEP_SAVING: usize = 2 << 10;
/// Over more devices than this, a reduction is a loop.
const MOST_UNROLLED_TERMS: i64 = 8;

pub fn lower_collectives(module: &mut Module) {
    let grid = Grid::declared(module);
    rewrite_module(module, |b, inst, operands| match &inst.op {
        Op::Collective(spec) => Some(collective(b, spec, operands, &inst.shape)),
        &Op::Send(channel) | &Op::Recv(channel) if !channel.is_host => {
            let pairs = grid.transfer_pairs(channel, &inst.origin).expect("the pairs of a permute");
            Some(transfer(b, inst, operands, channel.id.expect("a channel from the decomposer"), pairs))
        }
        _ => None,
    });
}

/// `spec` holds the numbers of devices.
pub fn collective(b: &mut Builder, spec: &CollectiveSpec, operands: &[InstId], result: &Shape) -> InstId {
    let (groups, name) = (&spec.groups, spec.kind.name());
    let members = groups.first().map_or(0, Vec::len) as i64;
    let results: Vec<InstId> = match (spec.kind, spec.dim) {
        (CollectiveKind::AllReduce, _) => Reduction::of(b, spec, operands).all_reduce(b, operands),
        (CollectiveKind::AllGather, Some(dim)) => {
            let gathered = among_groups(b, ExchangeKind::Gather, groups, name, operands);
            gathered.into_iter().map(|parts| join(b, parts, dim)).collect()
        }
        (CollectiveKind::ReduceScatter, Some(dim)) => {
            let parts: Vec<InstId> = operands.iter().map(|&operand| split(b, operand, dim, members)).collect();
            Reduction::of(b, spec, operands).scatter(b, &parts)
        }
        (CollectiveKind::AllToAll, Some(dim)) => {
            let parts = split(b, operands[0], dim, members);
            let received = among_groups(b, ExchangeKind::Parts, groups, name, &[parts])[0];
            vec![join(b, received, dim)]
        }
        (CollectiveKind::AllToAll, None) => {
            let dims = [&[1], &b.dims(operands[0])[..]].concat();
            let parts: Vec<InstId> = operands.iter().map(|&operand| b.reshape(operand, &dims)).collect();
            let parts = b.concatenate(&parts, 0);
            let received = among_groups(b, ExchangeKind::Parts, groups, name, &[parts])[0];
            (0..members).map(|member| b.pick(received, 0, member)).collect()
        }
        (CollectiveKind::Permute | CollectiveKind::Broadcast, _) => {
            let from_root = groups.iter().flat_map(|group| group.iter().map(|&target| vec![group[0], target]));
            let groups = if spec.kind == CollectiveKind::Permute { groups.clone() } else { from_root.collect() };
            let shapes: Vec<ArrayShape> = result.arrays().into_iter().cloned().collect();
            along_pairs(
                b,
                ExchangeSpec { kind: ExchangeKind::Pairs, groups, channel: None, purpose: name.into() },
                operands,
                &shapes,
            )
        }
        _ => unreachable!("{name} is refused or rewritten before this"),
    };
    let results: Vec<InstId> =
        results.into_iter().zip(result.arrays()).map(|(id, shape)| b.convert(id, shape.ty)).collect();
    b.results(result, &results)
}

/// A `send` or `recv` between devices.
pub fn transfer(b: &mut Builder, inst: &Inst, operands: &[InstId], channel: i64, pairs: Vec<Vec<i64>>) -> InstId {
    let kind = if let Op::Send(_) = inst.op { ExchangeKind::Send } else { ExchangeKind::Receive };
    let sent = if kind == ExchangeKind::Send { b.arrays(operands[0]) } else { Vec::new() };
    let shapes: Vec<ArrayShape> = inst.shape.arrays().into_iter().cloned().collect();
    let spec = ExchangeSpec { kind, groups: pairs, channel: Some(channel), purpose: inst.op.name().into() };
    let mut received = along_pairs(b, spec, &sent, &shapes).into_iter();
    b.nest_arrays(&inst.shape, &mut received)
}

/// Empty arrays stay at home.
fn exchange(b: &mut Builder, spec: ExchangeSpec, sent: &[InstId], received: &[ArrayShape]) -> Vec<InstId> {
    let sent: Vec<InstId> = sent.iter().copied().filter(|&id| b.array(id).element_count() > 0).collect();
    let shapes: Vec<Shape> =
        received.iter().filter(|shape| shape.element_count() > 0).cloned().map(Shape::from).collect();
    let mut arrays = Vec::new().into_iter();
    if !sent.is_empty() || !shapes.is_empty() {
        let exchange = b.push(Op::Exchange(Box::new(spec)), &sent, Shape::Tuple(shapes));
        arrays = b.elements(exchange).into_iter();
    }
    let array = |shape: &ArrayShape| match shape.element_count() {
        0 => b.full(shape, 0.0),
        _ => arrays.next().expect("a result for each array"),
    };
    received.iter().map(array).collect()
}

/// Each result has a first dimension with a place for each member of a group.
pub fn among_groups(
    b: &mut Builder,
    kind: ExchangeKind,
    groups: &[Vec<i64>],
    purpose: &str,
    sent: &[InstId],
) -> Vec<InstId> {
    with_operands(b, kind, groups, purpose, sent, &[])
}

/// As [`among_groups`], for an exchange that may have [operands](crate::artifact::Exchange::operands).
fn with_operands(
    b: &mut Builder,
    kind: ExchangeKind,
    groups: &[Vec<i64>],
    purpose: &str,
    sent: &[InstId],
    operands: &[InstId],
) -> Vec<InstId> {
    let spec = ExchangeSpec { kind, groups: groups.to_vec(), channel: None, purpose: purpose.into() };
    let shapes: Vec<ArrayShape> = sent.iter().map(|&array| spec.received(b.array(array))).collect();
    if groups.iter().all(|group| group.len() == 1) {
        return sent.iter().zip(&shapes).map(|(&array, shape)| b.reshape(array, &shape.dims)).collect();
    }
    exchange(b, spec, &[sent, operands].concat(), &shapes)
}

/// A device that is no target gets zeros.
fn along_pairs(b: &mut Builder, spec: ExchangeSpec, sent: &[InstId], received: &[ArrayShape]) -> Vec<InstId> {
    let mut is_target = vec![0; b.module.partition_count as usize];
    spec.groups.iter().for_each(|pair| is_target[pair[1] as usize] = 1);
    let arrays = exchange(b, spec, sent, received);
    if !is_target.contains(&0) {
        return arrays;
    }
    let is_target = on_this_device(b, ElementType::S32, &is_target);
    let is_target = b.convert(is_target, ElementType::Pred);
    let or_zeros = |array| {
        let zeros = b.full_like(array, 0.0);
        b.select(is_target, array, zeros)
    };
    arrays.into_iter().map(or_zeros).collect()
}

/// Cuts a dimension into `count` parts, which a new first dimension numbers.
fn split(b: &mut Builder, whole: InstId, dim: usize, count: i64) -> InstId {
    let dims = b.dims(whole);
    let cut = b.reshape(whole, &[&dims[..dim], &[count, dims[dim] / count], &dims[dim + 1..]].concat());
    b.transpose(cut, &[dim].into_iter().chain(0..dim).chain(dim + 1..=dims.len()).collect::<Vec<_>>())
}

/// The inverse of [`split`].
fn join(b: &mut Builder, parts: InstId, dim: usize) -> InstId {
    let mut dims = b.dims(parts);
    let beside = b.transpose(parts, &(1..=dim).chain([0]).chain(dim + 1..dims.len()).collect::<Vec<_>>());
    let count = dims.remove(0);
    dims[dim] *= count;
    b.reshape(beside, &dims)
}

struct Reduction<'a> {
    groups: &'a [Vec<i64>],
    combiner: ComputationId,
    plain: Option<PlainCombiner>,
    /// Whether it is one operation on elements of one of the types that libraries know.
    suits_libraries: bool,
    purpose: String,
}

impl<'a> Reduction<'a> {
    fn of(b: &Builder, spec: &'a CollectiveSpec, operands: &[InstId]) -> Self {
        use ElementType::*;
        let combiner = spec.combiner.expect("a verified reduction");
        let (plain, ty) = (PlainCombiner::of(&b.module[combiner]), b.ty(operands[0]));
        let suits = |PlainCombiner(op)| match ty {
            Pred | S8 | S16 | S32 | S64 | U8 | U16 | U32 | U64 | F16 | Bf16 | F32 | F64 => true,
            C64 | C128 => op == BinaryOp::Add,
            _ => false,
        };
        let suits_libraries = plain.is_some_and(suits) && operands.iter().all(|&operand| b.ty(operand) == ty);
        let root = &b.module[combiner][b.module[combiner].root];
        let purpose =
            format!("{} {}{}", spec.kind.name(), if suits_libraries { "" } else { "ordered " }, root.op.name());
        Self { groups: &spec.groups, combiner, plain, suits_libraries, purpose }
    }

    fn is_even(&self) -> bool {
        self.groups.iter().all(|group| group.len() == self.groups[0].len())
    }

    fn all_reduce(&self, b: &mut Builder, operands: &[InstId]) -> Vec<InstId> {
        let members = self.groups[0].len() as i64;
        let saving = |operand: InstId| b.array(operand).byte_size() * (members as usize).saturating_sub(2);
        let (scattered, whole): (Vec<usize>, Vec<usize>) =
            (0..operands.len()).partition(|&index| self.is_even() && saving(operands[index]) >= TWO_STEP_SAVING);

        let parts: Vec<InstId> = scattered.iter().map(|&index| padded_parts(b, operands[index], members)).collect();
        let mut sent = self.scatter(b, &parts);
        sent.extend(whole.iter().map(|&index| operands[index]));
        let unreduced = if self.suits_libraries { &parts[..] } else { &[] };
        let mut gathered = with_operands(b, ExchangeKind::Gather, self.groups, &self.purpose, &sent, unreduced);

        let mut results = operands.to_vec();
        for (&index, terms) in whole.iter().zip(gathered.split_off(scattered.len())) {
            results[index] = self.fold(b, terms);
        }
        for (&index, parts) in scattered.iter().zip(gathered) {
            let shape = b.array(operands[index]).clone();
            let padded = b.reshape(parts, &[b.array(parts).element_count()]);
            let elements = b.slice_in_dim(padded, 0, 0, shape.element_count());
            results[index] = b.reshape(elements, &shape.dims);
        }
        results
    }

    /// Reduces each array's part `k` on member `k`.
    fn scatter(&self, b: &mut Builder, parts: &[InstId]) -> Vec<InstId> {
        let received = among_groups(b, ExchangeKind::Parts, self.groups, &self.purpose, parts);
        received.into_iter().map(|terms| self.fold(b, terms)).collect()
    }

    /// Combines along the first dimension, of which a smaller group fills only the start.
    fn fold(&self, b: &mut Builder, terms: InstId) -> InstId {
        let (ty, count) = (b.ty(terms), b.dims(terms)[0]);
        let combiner = &b.module[self.combiner];
        let working = if self.plain.is_some() { ty.accumulator() } else { combiner.array(combiner.root).ty };
        let terms = b.convert(terms, working);
        if let Some(plain) = self.plain.filter(|_| count > MOST_UNROLLED_TERMS && self.is_even()) {
            let identity = b.constant(plain.identity(working));
            let total = b.reduce(plain.0, terms, identity, &[0]);
            return b.convert(total, ty);
        }
        let mut sizes = vec![0; b.module.partition_count as usize];
        for group in self.groups {
            group.iter().for_each(|&device| sizes[device as usize] = group.len() as i64);
        }
        let (size, mut total) = (on_this_device(b, ElementType::S32, &sizes), b.pick(terms, 0, 0));
        for member in 1..count {
            let term = b.pick(terms, 0, member);
            let mut next =
                b.apply(self.plain.map_or(Op::Map(self.combiner), |plain| Op::Binary(plain.0)), &[total, term]);
            if !self.is_even() {
                let member = b.int(ElementType::S32, member);
                let is_present = b.compare(Direction::Lt, member, size);
                next = b.select(is_present, next, total);
            }
            total = next;
        }
        b.convert(total, ty)
    }
}

/// An array's elements in `count` equal rows.
fn padded_parts(b: &mut Builder, array: InstId, count: i64) -> InstId {
    let length = b.array(array).element_count();
    let (row, zero) = ((length + count - 1) / count, b.float(b.ty(array), 0.0));
    let elements = b.reshape(array, &[length]);
    let padded = b.pad_in_dim(elements, zero, 0, PadDim { high: row * count - length, ..PadDim::default() });
    b.reshape(padded, &[count, row])
}
