//! Cuppen's divide and conquer, for the vectors of a tridiagonal or a bidiagonal matrix.
//!
//! The matrix is halved again and again, down to blocks of order 1. A level of the way back is two steps. The first
//! solves each pair of blocks in the basis of their own vectors, and the second mixes those vectors accordingly.
//!
//! A tridiagonal matrix is two blocks plus a matrix of rank one. A block of a bidiagonal matrix lacks its last row,
//! which joins it to the next, so it has a null vector, which is kept last. Such a matrix has two *sides*: left vectors
//! and right ones. Vectors are rows, and they and the values are in no order.

use super::Arguments;
use super::deflation::Deflation;
use super::notation::{Array, Lanes, Term};
use super::secular::Spectrum;
use super::strips::{product_cycles, subtract_product};
use crate::hlo::LinalgStep;
use crate::kernel::Prim;

/// For one matrix. Where a level has more blocks than this, they are small, and share tasks.
const MOST_TASKS: i64 = 16;

type Reals<'b> = Array<'b, Term<'b>>;

/// A matrix of order `order` that has been halved `depth` times.
#[derive(Clone, Copy)]
struct Blocks<'b> {
    order: i64,
    depth: Term<'b>,
}

impl<'b> Blocks<'b> {
    fn halves(self) -> Self {
        Self { depth: self.depth + 1, ..self }
    }

    fn start(self, block: Term<'b>) -> Term<'b> {
        (block * self.order) >> self.depth
    }

    /// The positions in the blocks that `start..end` reaches into.
    fn covering(self, start: Term<'b>, end: Term<'b>) -> (Term<'b>, Term<'b>) {
        let block_before = |position: Term<'b>| ((position << self.depth) - 1).quotient(self.order);
        (self.start(block_before(start + 1)), self.start(block_before(end) + 1))
    }
}

/// The arrays of one matrix.
#[derive(Clone, Copy)]
struct Problem<'b> {
    values: Reals<'b>,
    mixing: Reals<'b>,
    vectors: Reals<'b>,
    diagonal: Reals<'b>,
    beside: Reals<'b>,
}

/// Arrays: the values; for each side a matrix, at first zero, whose columns say how to mix the vectors; each side's
/// vectors in strips; the diagonal and the element after each of those; and the depth of the blocks to make.
///
/// The rows of the mixing matrices have room for a whole vector past their ends.
pub fn merge(arguments: &mut Arguments, spectrum: Spectrum) {
    let (code, arrays, depth) = (arguments.code, arguments.terms::<5>(), arguments.counter());
    let [batch, order] = arrays[0].dims();
    let (blocks, tasks) = (Blocks { order, depth }, MOST_TASKS.min(1 << order.ilog2()));
    code.in_parallel([batch, tasks], order * (order + 200) / tasks, |[matrix, task]| {
        let [values, mixing, vectors, diagonal, beside] = arrays.map(|array| array.at(matrix));
        let problem = Problem { values, mixing, vectors, diagonal, beside };
        code.each((task << depth).quotient(tasks), ((task + 1) << depth).quotient(tasks), |block| {
            let (start, end) = (blocks.start(block), blocks.start(block + 1));
            problem.each_side(|_, mixing| {
                code.each(start, end, |i| mixing.each_vector(start, end, |j| mixing.at(i).set(j, mixing.zero(1))));
            });
            code.either(
                (end - start).eq(1),
                || problem.each_side(|_, mixing| mixing.at(start).set(start, mixing.zero(1).like(1.0))),
                || problem.merge_block(spectrum, [start, blocks.halves().start(block * 2 + 1), end]),
            );
        });
    });
}

impl<'b> Problem<'b> {
    /// `body` is told whether the side is that of the left singular vectors.
    fn each_side(self, body: impl FnOnce(Term<'b>, Reals<'b>)) {
        let [sides, ..] = self.mixing.dims::<3>();
        self.mixing.code().each(0, sides, |side| body(side.lt(sides - 1), self.mixing.at(side)));
    }

    fn merge_block(self, spectrum: Spectrum, [start, middle, end]: [Term<'b>; 3]) {
        let (code, prim, size) = (start.code(), self.values.prim(), end - start);
        let one = code.float(prim, 1.0);
        let found = Deflation::new(code, spectrum, self.values.length(), one.epsilon());
        let scale = self.deflate(found, [start, middle, end]);
        let (poles, unchanged) = (found.poles.get(), found.unchanged.get());
        found.secular.solve(poles, one.epsilon());

        code.each(0, unchanged, |i| {
            let source = found.unchanged_sources.position(i);
            self.values.set(start + i, found.values.get(source).signed_to(prim));
            self.each_side(|_, mixing| mixing.at(start + source).set(start + i, one));
        });
        code.each(0, poles, |j| {
            self.values.set(start + unchanged + j, (found.secular.value(j) * scale).signed_to(prim))
        });
        self.store_solutions(found, start, start + unchanged);
        self.each_side(|is_left, mixing| {
            code.when((unchanged + poles).lt(size), || mixing.at(end - 1).set(end - 1, one));
            // The first rotation joins the null vectors, which the left side does not have.
            code.each_down(code.int(1).if_else(is_left, 0), found.rotations.get(), |rotation| {
                let [kept, freed] = [0, 1].map(|at| mixing.at(start + found.rotated_sources.at(rotation).position(at)));
                let [cosine, sine] = [0, 1].map(|at| found.turns.at(rotation).get(at).signed_to(prim));
                mixing.each_whole_vector(start, end, |j| {
                    let (x, y) = (kept.get(j), freed.get(j));
                    kept.set(j, x.mul_add(cosine, -(y * sine)));
                    freed.set(j, x.mul_add(sine, y * cosine));
                });
            });
        });
    }

    /// Sets up the secular equation, and gives the scale of its poles.
    fn deflate(self, found: Deflation<'b>, [start, middle, end]: [Term<'b>; 3]) -> Term<'b> {
        let (code, [sides, _, _, width]) = (start.code(), self.vectors.dims());
        let (before, joint) = (self.diagonal.get(middle - 1), self.beside.get(middle - 1));
        let least_scale = joint.negligible();
        let (before, joint, one) = (before.to_double(), joint.to_double(), code.float(Prim::F64, 1.0));
        let is_singular = found.secular.spectrum == Spectrum::SingularValues;
        let factors = if is_singular { [before, joint] } else { [one, one.times_sign_of(joint)] };
        let scale = code.variable(if is_singular { joint.abs().larger(before.abs()) } else { joint.abs() });
        code.each(start, end, |i| {
            let column = middle.unless(i.lt(middle), middle - 1);
            let component = self.vectors.at(sides - 1).at(column.quotient(width)).at(i).get(column.modulo(width));
            let (value, z) =
                (self.values.get(i).to_double(), component.to_double() * factors[1].unless(i.lt(middle), factors[0]));
            found.values.set(i - start, value);
            found.z.set(i - start, z);
            // A part of the matrix that stands apart may be of any size.
            scale.update(|scale| scale.unless(z.ne(0.0), scale.larger(value.abs())));
        });
        let scale = scale.get().larger(least_scale).power_of_two_below();
        if is_singular {
            code.each(0, end - start, |i| found.z.update(i, |z| z / scale));
            found.join_null_vectors([middle - 1 - start, end - 1 - start]);
        }
        found.run(end - start, if is_singular { one } else { joint.abs() / scale }, scale);
        scale
    }

    /// The vector of each root is z over its distances from the poles. A left singular vector is the block times that.
    fn store_solutions(self, found: Deflation<'b>, start: Term<'b>, first_column: Term<'b>) {
        let (code, secular, count) = (start.code(), found.secular, found.poles.get());
        let solutions = code.scratch(Prim::F64, &[self.values.length(), secular.z.lanes]);
        secular.z.each_whole_vector(0, count, |roots| {
            let (j, columns) = (solutions.whole_row(), Lanes::new(first_column + roots.first, roots.count));
            code.each(0, count, |i| {
                solutions.at(i).set(j, -secular.z.get(i) / secular.distance(secular.poles.get(i), roots))
            });
            self.each_side(|is_left, mixing| {
                let component = |i: Term<'b>| {
                    let factor = secular.poles.get(i).if_else(is_left, 1.0);
                    (solutions.at(i).get(j) * factor).unless(is_left & i.eq(0), 1.0)
                };
                let squares = code.variable(solutions.zero(j.count));
                code.each(0, count, |i| squares.update(|sum| component(i).mul_add(component(i), sum)));
                let factor = 1.0 / squares.get().sqrt();
                code.each(0, count, |i| {
                    let unit = (component(i) * factor).if_else(roots.past(count).lt(0), 0.0);
                    mixing.at(start + found.pole_sources.position(i)).set(columns, unit.signed_to(mixing.prim()));
                });
            });
        });
    }
}

/// Arrays: the vectors and the mixing matrices of [`merge`]; the values, which give the order; and the same depth.
pub fn mix_vectors(arguments: &mut Arguments) {
    let (code, [vectors, mixing], [values]) = (arguments.code, arguments.numbers(), arguments.terms());
    let ([batch, sides, strips, rows, width], order) = (vectors.dims(), values.length());
    let blocks = Blocks { order, depth: arguments.counter() };
    code.in_parallel([batch, sides, strips], product_cycles(vectors, order, order / 4), |[matrix, side, number]| {
        let (strip, mixing) = (vectors.at(matrix).at(side).at(number), mixing.at(matrix).at(side));
        let (left, right, j) = (number * width, ((number + 1) * width).smaller(order), strip.whole_row());
        // Only the vectors of these blocks have anything in the strip.
        let (sources, (top, bottom)) = (blocks.halves().covering(left, right), blocks.covering(left, right));
        let old = strip.scratch(&[rows, width]);
        code.each(sources.0, sources.1, |k| {
            old.at(k).set(j, -strip.at(k).get(j));
            strip.at(k).set(j, strip.zero(1));
        });
        let tiles = (top.rounded_down(LinalgStep::ROW_MULTIPLE), bottom.rounded_up(LinalgStep::ROW_MULTIPLE));
        subtract_product(strip, tiles, |i, k| mixing.at(k).get(i), old, sources);
    });
}
