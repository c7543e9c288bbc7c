//! `ragged-dot` as one batched dot, whose work is in proportion to the rows.
//!
//! Each group is padded to whole blocks of rows, so that a block belongs to one group. The sizes are known only at run
//! time, so the batch has as many blocks as the worst sizes need: about `rows / block + groups`.
//!
//! ```text
//! ragged rows    block × its group's matrix, gathered     then each row is gathered from its block
//! ragged depth   block of lhs × block of rhs, both masked   then a scatter adds up each group's blocks
//! ```
//!
//! "Rows" are the steps along the ragged dimension in either case. Rows past the last group belong to none, and give
//! zeros. No sum takes a term from another group, even times zero, so infinities and NaNs stay within their own.

use crate::array::{ArrayShape, ElementType};
use crate::hlo::formula::{Formula, Term, repeat};
use crate::hlo::indexing::{other_dims, pick};
use crate::hlo::{BinaryOp, Builder, Cumulative, DotSpec, InstId, Op, RaggedDotSpec};

/// What each block costs beyond its rows, in rows: packing its matrix, or storing and adding its product. Guesses.
const PACKING_ROWS: i64 = 24;
const ADDING_ROWS: i64 = 96;
/// With a ragged depth each block's product is stored, so a loop takes the blocks with about this many elements at a
/// time. They fill a GPU, and stay in a CPU's last cache.
const PRODUCT_ELEMENTS: i64 = 1 << 22;

pub fn ragged_dot(b: &mut Builder, spec: &RaggedDotSpec, operands: &[InstId], result: &ArrayShape) -> InstId {
    if operands.iter().any(|&operand| b.array(operand).element_count() == 0) {
        return b.full(result, 0.0);
    }
    let formula = Formula::new(b);
    let [lhs, rhs, sizes] = [0, 1, 2].map(|number| formula.term(operands[number]));
    let (dot, ragged) = (&spec.dot, spec.lhs_ragged[0]);
    let product = if dot.lhs_batch.contains(&ragged) {
        ragged_batch(spec, lhs, rhs, sizes, result)
    } else if dot.lhs_contracting.contains(&ragged) {
        ragged_depth(spec, lhs, rhs, sizes, result.ty)
    } else {
        ragged_rows(spec, lhs, rhs, sizes, result.ty)
    };
    product.reshape(&result.dims).id
}

/// The groups only say which batches count.
fn ragged_batch<'f>(
    spec: &RaggedDotSpec,
    lhs: Term<'f>,
    rhs: Term<'f>,
    sizes: Term<'f>,
    result: &ArrayShape,
) -> Term<'f> {
    let ([outer, ragged, _], dims) = (around(&spec.dot.lhs_batch, spec.lhs_ragged[0]), lhs.dims());
    let groups = Groups::new(sizes, &pick(&dims, outer), dims[ragged[0]]);
    let product = lhs.build(|b| b.push(Op::Dot(Box::new(spec.dot.clone())), &[lhs.id, rhs.id], result.clone()));
    let each = result.element_count() / (groups.lists * groups.rows);
    product.reshape(&[groups.lists, groups.rows, each]).unless(groups.is_past_last(), 0.0)
}

fn ragged_rows<'f>(spec: &RaggedDotSpec, lhs: Term<'f>, rhs: Term<'f>, sizes: Term<'f>, ty: ElementType) -> Term<'f> {
    let (dot, dims) = (&spec.dot, lhs.dims());
    let free = dot.lhs_free(dims.len());
    let [outer, ragged, inner] = around(&free, spec.lhs_ragged[0]);
    let listed = [&dot.lhs_batch[..], outer].concat();
    let groups = Groups::new(sizes, &pick(&dims, &listed), dims[ragged[0]]);
    let lhs = merged(lhs, &[&listed, ragged, inner, &dot.lhs_contracting]);
    let columns = other_dims(rhs.dims().len(), &[&dot.rhs_batch[..], &spec.rhs_group, &dot.rhs_contracting].concat());
    let rhs = merged(rhs, &[&dot.rhs_batch, &spec.rhs_group, &dot.rhs_contracting, &columns]);
    let ([_, _, inner, depth], [batches, _, _, columns]) = (lhs.sizes(), rhs.sizes());

    let blocks = Blocks::new(groups, PACKING_ROWS / inner, i64::MAX);
    let count = groups.lists * blocks.count;
    let rows = lhs.take_each(1, blocks.rows()).reshape(&[count, blocks.size * inner, depth]);
    let matrices = rhs.take_each(1, blocks.groups().reshape(&[batches, count / batches]));
    let products = batched_dot(dot, rows, 2, matrices.reshape(&[count, depth, columns]), ty);
    let padded = products.reshape(&[groups.lists, blocks.count * blocks.size, inner * columns]);
    padded.take_each(1, blocks.places_of_rows()).unless(groups.is_past_last(), 0.0)
}

fn ragged_depth<'f>(spec: &RaggedDotSpec, lhs: Term<'f>, rhs: Term<'f>, sizes: Term<'f>, ty: ElementType) -> Term<'f> {
    let (dot, dims) = (&spec.dot, lhs.dims());
    let [outer, ragged, _] = around(&dot.lhs_contracting, spec.lhs_ragged[0]);
    let groups = Groups::new(sizes, &pick(&dims, &[&dot.lhs_batch[..], outer].concat()), dims[ragged[0]]);
    let batches: i64 = pick(&dims, &dot.lhs_batch).iter().product();

    let listed = |side: Term<'f>, batch: &[usize], contracting: &[usize]| {
        let [outer, ragged, inner] = around(contracting, contracting[outer.len()]);
        let free = other_dims(side.dims().len(), &[batch, contracting].concat());
        merged(side, &[&[batch, outer].concat(), ragged, inner, &free])
    };
    let (lhs, rhs) =
        (listed(lhs, &dot.lhs_batch, &dot.lhs_contracting), listed(rhs, &dot.rhs_batch, &dot.rhs_contracting));
    let (lists, [m, n]) = (groups.lists, [lhs, rhs].map(|side| side.dims()[3]));

    let blocks = Blocks::new(groups, ADDING_ROWS, (PRODUCT_ELEMENTS / (lists * m * n)).max(1));
    let (rows, owners, at_once, size) = (blocks.rows(), blocks.groups(), blocks.at_once, blocks.size);
    let is_padding = rows.ge(groups.ends.take_each(2, owners).reshape(&[lists, blocks.count, 1]));
    // The result is [group, batch, ...]. The blocks that no group needs fall outside it.
    let owners = owners.reshape(&[batches, lists / batches * blocks.count]);
    let targets = (owners * batches as u64 + owners.positions(0).convert(owners.ty)).reshape(&[lists, blocks.count]);
    let (fixed, zeros) =
        ([lhs, rhs, rows, is_padding, targets], lhs.zeros(ty.accumulator(), &[groups.count * batches, m, n]));
    let [sums] = repeat(blocks.count / at_once, fixed, [zeros], |trip, [lhs, rhs, by_block @ ..], [sums]| {
        let [rows, is_padding, targets] = by_block.map(|all| all.window(1, trip * at_once as u64, at_once));
        let [lhs, rhs] = [lhs, rhs].map(|side| {
            let [_, _, inner, free] = side.sizes();
            let masked = side.take_each(1, rows).unless(is_padding.reshape(&[lists, at_once * size, 1, 1]), 0.0);
            masked.reshape(&[lists * at_once, size * inner, free])
        });
        [add_by_target(sums, batched_dot(dot, lhs, 1, rhs, sums.ty), targets.reshape(&[lists * at_once]))]
    });
    sums.convert(ty)
}

/// The dimensions of a list that come before `dim`, that one alone, and those after it.
fn around(dims: &[usize], dim: usize) -> [&[usize]; 3] {
    let at = dims.iter().position(|&other| other == dim).expect("a listed dimension");
    [&dims[..at], &dims[at..=at], &dims[at + 1..]]
}

/// With one dimension for each list of its own.
fn merged<'f>(x: Term<'f>, lists: &[&[usize]]) -> Term<'f> {
    let sizes = Vec::from_iter(lists.iter().map(|list| pick(&x.dims(), list).iter().product::<i64>()));
    x.transpose(&lists.concat()).reshape(&sizes)
}

/// Of two batches of matrices, with the precision and algorithm of `like`. `rhs` is [batch, depth, columns].
fn batched_dot<'f>(like: &DotSpec, lhs: Term<'f>, lhs_depth: usize, rhs: Term<'f>, ty: ElementType) -> Term<'f> {
    let (lhs_contracting, rhs_contracting) = (vec![lhs_depth], vec![1]);
    let spec = DotSpec { lhs_batch: vec![0], rhs_batch: vec![0], lhs_contracting, rhs_contracting, ..like.clone() };
    let ([count, _, columns], rows) = (rhs.sizes(), lhs.dims()[3 - lhs_depth]);
    lhs.build(|b| b.push(Op::Dot(Box::new(spec)), &[lhs.id, rhs.id], ArrayShape::new(ty, [count, rows, columns])))
}

/// Adds each matrix to the sum that is its target.
fn add_by_target<'f>(sums: Term<'f>, matrices: Term<'f>, targets: Term<'f>) -> Term<'f> {
    matrices.build(|b| super::sparse::add_at(b, sums.id, targets.id, matrices.id))
}

/// The groups of some lists of rows. Each index of the dimensions before the ragged one has its own list.
#[derive(Clone, Copy)]
struct Groups<'f> {
    lists: i64,
    /// In each list.
    rows: i64,
    count: i64,
    /// These are s64 [lists, 1, count], and are cut off at the end of the rows.
    sizes: Term<'f>,
    ends: Term<'f>,
}

impl<'f> Groups<'f> {
    fn new(given: Term<'f>, list_dims: &[i64], rows: i64) -> Self {
        let (lists, dims) = (list_dims.iter().product(), given.dims());
        let count = dims[dims.len() - 1];
        let given = given.reshape(&[dims.iter().product::<i64>() / count, 1, count]).stretch(&[lists, 1, count]);
        let given = given.convert(ElementType::S64).max(0).min(rows as u64);
        let totals = running_totals(given);
        let ends = totals.min(rows as u64);
        Self { lists, rows, count, sizes: ends - (totals - given).min(rows as u64), ends }
    }

    /// s64 [1, count, 1].
    fn numbers(self, count: i64) -> Term<'f> {
        self.ends.build(|b| b.iota(ElementType::S64, &[1, count, 1], 1))
    }

    /// [lists, rows, 1].
    fn is_past_last(self) -> Term<'f> {
        self.numbers(self.rows).ge(self.ends.slice(2, self.count - 1, self.count))
    }
}

/// Along the last of three dimensions.
fn running_totals(x: Term<'_>) -> Term<'_> {
    let window = Cumulative { dim: 2, reverse: false }.window(3, x.dims()[2]);
    x.build(|b| {
        let (zero, combiner) = (b.int(x.ty, 0), b.combiner(BinaryOp::Add, x.ty));
        b.apply(Op::ReduceWindow { window, combiner }, &[x.id, zero])
    })
}

/// The groups, padded to whole blocks.
struct Blocks<'f> {
    groups: Groups<'f>,
    /// The rows in a block.
    size: i64,
    /// In each list.
    count: i64,
    /// How many of those are taken together. It divides them.
    at_once: i64,
    /// Like the groups' sizes: the rows that pad each group.
    padding: Term<'f>,
    /// [lists, blocks, groups]: whether a block comes after a group.
    is_after: Term<'f>,
}

impl<'f> Blocks<'f> {
    /// With the size that makes the least work, if a block costs `overhead` more rows.
    fn new(groups: Groups<'f>, overhead: i64, most_at_once: i64) -> Self {
        let count_of = |size: i64| (groups.rows + groups.count.min(groups.rows) * (size - 1)) / size;
        let round_sizes = (0..=groups.rows.ilog2()).flat_map(|power| [1 << power, 3 << power]);
        let sizes = round_sizes.map(|size: i64| size.min(groups.rows));
        let size = sizes.min_by_key(|&size| count_of(size) * (size + overhead)).expect("a block of all the rows");
        let trips = (count_of(size) - 1) / most_at_once + 1;
        let at_once = (count_of(size) - 1) / trips + 1;
        let (count, step) = (trips * at_once, size as u64);
        let padded_sizes = (groups.sizes + (step - 1)) / step * step;
        let is_after = (groups.numbers(count) * step).ge(running_totals(padded_sizes));
        Self { groups, size, count, at_once, padding: padded_sizes - groups.sizes, is_after }
    }

    /// [lists, blocks, 1]: each block's group, or the number of groups if none needs it.
    fn groups(&self) -> Term<'f> {
        self.is_after.convert(ElementType::S64).sum(2)
    }

    /// [lists, blocks, size]: the row at each place. Where that is padding, it is some row past the block's group.
    fn rows(&self) -> Term<'f> {
        let earlier_padding = self.padding.unless(!self.is_after, 0).sum(2);
        self.groups.numbers(self.count * self.size).reshape(&[1, self.count, self.size]) - earlier_padding
    }

    /// [lists, rows, 1]: where each row is among the places of all the blocks.
    fn places_of_rows(&self) -> Term<'f> {
        let rows = self.groups.numbers(self.groups.rows);
        rows + self.padding.unless(rows.lt(self.groups.ends), 0).sum(2)
    }
}
