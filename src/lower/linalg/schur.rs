//! The Schur form of a Hessenberg matrix, by Francis's QR iteration: double shifts if it is real, and single shifts if
//! it is complex. Shifts and deflation follow LAPACK's rules, which decide the order of the eigenvalues.

use super::Arguments;
use super::notation::{Array, Number, Term};
use super::sweep::{Block, sweep};
use crate::kernel::Prim;

/// After this many sweeps without a deflation, a shift is chosen to break a cycle.
const EXCEPTIONAL_PERIOD: i64 = 10;
/// After this many, an element is negligible if it is so beside the whole block. Beside a zero diagonal, flushing can
/// end a sweep's bulge before the element is small enough for the usual test.
const STALLED_SWEEPS: i64 = 25;

/// Arrays: H, padded as `LinalgStep::SWEEP_WINDOW` says, which becomes T; `with_vectors`, the adjoint of Q, which
/// becomes that of Z; the real and the imaginary parts of the eigenvalues; and how many of those were not found.
///
/// Without vectors, only the diagonal blocks that are yet to split are kept up to date.
pub fn iterate(arguments: &mut Arguments, with_vectors: bool) {
    let (code, [h]) = (arguments.code, arguments.numbers());
    let vectors = with_vectors.then(|| arguments.take::<Number>());
    let [real, imaginary, missing] = arguments.terms();
    let [batch, n] = real.dims();
    let most_sweeps = 30 * n.max(10);
    code.in_parallel([batch], n * n * (5 * n / h.lanes + 150), |[matrix]| {
        let (h, vectors) = (h.at(matrix), vectors.map(|vectors| vectors.at(matrix)));
        let (real, imaginary) = (real.at(matrix), imaginary.at(matrix));
        let (end, sweeps) = (code.variable(code.int(n)), code.variable(code.int(0)));
        let first = code.variable(code.int(0));
        code.repeat_while(n * (most_sweeps + 1), |_| {
            let (last, zero) = (end.get() - 1, h.zero(1).re);
            let negligible = code.variable(zero.like(zero.negligible()));
            code.when(sweeps.get().ge(STALLED_SWEEPS), || {
                code.each(first.get(), last, |k| {
                    let largest = corner(h, k + 1).map(Number::taxicab_size).into_iter().fold(zero, Term::larger);
                    negligible.update(|negligible| negligible.larger(largest * zero.epsilon()));
                });
            });
            first.set(split(h, last, negligible.get()));
            let block = Block { h, vectors, n, first: first.get(), last };
            let is_finished = (last - block.first).lt(if h.parts() == 1 { 2 } else { 1 });
            let finish = || {
                imaginary.set(last, h.at(last).get(last).imag());
                if h.parts() == 1 {
                    code.when(block.first.lt(last), || {
                        let size = standardise(block);
                        real.set(block.first, h.at(block.first).get(block.first).re);
                        imaginary.set(block.first, size);
                        imaginary.set(last, 0.0 - size);
                    });
                }
                real.set(last, h.at(last).get(last).re);
                end.set(block.first);
                sweeps.set(code.int(0));
            };
            code.either(is_finished, finish, || {
                sweeps.update(|sweeps| sweeps + 1);
                sweep(block, shift(block, sweeps.get()));
            });
            end.get().gt(0) & sweeps.get().lt(most_sweeps)
        });
        missing.set(matrix, end.get().signed_to(Prim::I32));
    });
}

/// Finds the last negligible subdiagonal element up to row `last`, by Ahues and Tisseur's test, and makes it zero.
/// Gives its row, or 0. One of at most `negligible` always is.
fn split<'b>(h: Array<'b>, last: Term<'b>, negligible: Term<'b>) -> Term<'b> {
    let (code, zero) = (h.code(), h.zero(1));
    let epsilon = zero.re.epsilon();
    let size = |i: Term<'b>, j: Term<'b>| h.at(i).get(j).taxicab_size();
    let first = code.variable(code.int(0));
    code.repeat_while(last, |count| {
        let k = last - count;
        let (below, diagonal) = (size(k, k - 1), size(k, k));
        let nearby = code.variable(size(k - 1, k - 1) + diagonal);
        code.when(nearby.get().eq(0.0), || {
            let before = size(k - 1, (k - 2).larger(0)); // At the top it is the diagonal element, which is zero.
            nearby.set(before + size((k + 1).smaller(last), k));
        });
        code.when(below.le((nearby.get() * epsilon).larger(negligible)), || {
            let (above, gap) = (size(k - 1, k), (h.at(k - 1).get(k - 1) - h.at(k).get(k)).taxicab_size());
            let scale = below.larger(above) + diagonal.larger(gap);
            let product = |x: Term<'b>, y: Term<'b>| x.smaller(y) * (x.larger(y) / scale);
            let is_harmless = product(below, above).le((product(diagonal, gap) * epsilon).larger(negligible));
            code.when(is_harmless | below.le(negligible), || {
                h.at(k).set(k - 1, zero);
                first.set(k);
            });
        });
        first.get().eq(0)
    });
    first.get()
}

/// The elements of the 2x2 matrix that ends at row `last`.
fn corner<'b>(h: Array<'b>, last: Term<'b>) -> [Number<'b>; 4] {
    [(1, 1), (1, 0), (0, 1), (0, 0)].map(|(up, left)| h.at(last - up).get(last - left))
}

/// For the eigenvalues d + half_gap ± sqrt(half_gap² + b c): a scale, and half_gap and b c in units of it and its
/// square.
fn scaled_terms<'b>([a, b, c, d]: [Number<'b>; 4]) -> (Term<'b>, Number<'b>, Number<'b>) {
    let (half_gap, below) = ((a - d) * a.re.like(0.5), c.taxicab_size());
    let scale = half_gap.taxicab_size() + b.taxicab_size().sqrt() * below.sqrt() + below * below.epsilon();
    let inverse = 1.0 / scale;
    (scale, half_gap * inverse, (b * inverse) * (c * inverse))
}

/// Wilkinson's shift, the eigenvalue of the last 2x2 block that is nearer its last element. It is always complex.
fn shift<'b>(Block { h, first, last, .. }: Block<'b>, sweeps: Term<'b>) -> Number<'b> {
    let (code, corner, is_real) = (h.code(), corner(h, last), h.parts() == 1);
    let (scale, half_gap, product) = scaled_terms(corner);
    let root = square_root(half_gap.mul_add(half_gap, product));
    let alignment = (root * half_gap.conj()).re;
    let sum = half_gap + root.unless(if is_real { alignment.le(0.0) } else { alignment.lt(0.0) }, -root);
    let shift = code.variable(corner[3] - (product / sum).only_if(!sum.is_zero()) * scale);
    code.when(sweeps.modulo(EXCEPTIONAL_PERIOD).eq(0), || {
        let at_end = sweeps.modulo(2 * EXCEPTIONAL_PERIOD).eq(0);
        let below = |from_end: Term<'b>, from_start: Term<'b>| {
            let i = from_end.if_else(at_end, from_start);
            h.at(i).get(i - 1).taxicab_size()
        };
        let (i, outer) = (last.if_else(at_end, first), below(last, first + 1));
        let size = if is_real { outer + below(last - 1, first + 2) } else { outer };
        shift.set(h.at(i).get(i) + Number { re: size * 0.75, im: is_real.then(|| size * 0.4375f64.sqrt()) });
    });
    shift.get()
}

/// Either complex square root of a number that is not large.
fn square_root(x: Number) -> Number {
    let size = if x.im.is_some() { x.squared_size().sqrt().larger(x.re.abs()) } else { x.re.abs() };
    let large = ((size + x.re.abs()) * 0.5).sqrt().larger(x.imag().abs());
    let small = x.im.map_or(large.like(0.0), |im| im / (large * 2.0).larger(im.tiniest()));
    let is_negative = x.re.lt(0.0);
    Number { re: large.unless(is_negative, small), im: Some(small.unless(is_negative, large)) }
}

/// Makes a real 2x2 block triangular, or if its eigenvalues are complex, its diagonal elements equal.
/// Gives the size of their imaginary parts.
fn standardise(block: Block) -> Term {
    let (code, old) = (block.h.code(), corner(block.h, block.last));
    let ([a, b, c, d], (scale, half_gap, product)) = (old.map(|x| x.re), scaled_terms(old));
    let (discriminant, zero) = (half_gap.mul_add(half_gap, product).re, a.like(0.0));
    // The rotation is held as cosine + i sine.
    let (rotation, new) = (code.variable(direction(a.like(1.0), zero)), [a, b, c, d].map(|x| code.variable(x)));
    let set = |values: [Term; 4]| new.iter().zip(values).for_each(|(element, value)| element.set(zero.like(value)));
    let apart = || {
        let step = half_gap.re + discriminant.sqrt().times_sign_of(half_gap.re);
        rotation.set(direction(step * scale, c));
        set([step.mul_add(scale, d), b - c, zero, d - product.re / step * scale]);
    };
    code.either(discriminant.ge(4.0 * a.epsilon()), apart, || {
        // Their difference may be flushed.
        new[3].set(a);
        code.when((d - a).ne(0.0), || {
            let doubled = direction((b + c).abs(), (d - a).times_sign_of(b + c));
            let turn = direction(doubled.re + 1.0, doubled.imag());
            let [[a, b], [c, d]] = [[a, b], [c, d]].map(|row| rotate(turn, row));
            let ([a, c], [b, d]) = (rotate(turn, [a, c]), rotate(turn, [b, d]));
            rotation.set(turn);
            set([(a + d) * 0.5, b, c, (a + d) * 0.5]);
        });
        let [mean, b, c, _] = new.map(|element| element.get());
        code.when(c.ne(0.0) & b.times_sign_of(c).ge(0.0), || {
            let (x, y) = (b.abs().sqrt(), c.abs().sqrt());
            let spread = (x * y).times_sign_of(c);
            rotation.update(|rotation| rotation * direction(x, y));
            set([mean + spread, b - c, zero, mean - spread]);
        });
    });
    let (Block { h, n, first, last, .. }, rotation) = (block, rotation.get());
    if let Some(vectors) = block.vectors {
        for (rows, start) in [(h, last + 1), (vectors, code.int(0))] {
            rows.each_vector(start, n, |j| {
                let mixed = rotate(rotation, [first, last].map(|i| rows.at(i).get(j).re));
                [first, last].into_iter().zip(mixed).for_each(|(i, x)| rows.at(i).set(j, x.into()));
            });
        }
        code.each(0, first, |i| {
            let mixed = rotate(rotation, [first, last].map(|j| h.at(i).get(j).re));
            [first, last].into_iter().zip(mixed).for_each(|(j, x)| h.at(i).set(j, x.into()));
        });
    }
    for (element, (i, j)) in new.iter().zip([(first, first), (first, last), (last, first), (last, last)]) {
        h.at(i).set(j, element.get().into());
    }
    new[1].get().abs().sqrt() * new[2].get().abs().sqrt()
}

/// x + i y over its magnitude.
fn direction<'b>(x: Term<'b>, y: Term<'b>) -> Number<'b> {
    let scaled = Number { re: x, im: Some(y) } / x.abs().larger(y.abs());
    scaled / scaled.squared_size().sqrt()
}

/// A point's coordinates on axes that are turned by `rotation`.
fn rotate<'b>(rotation: Number<'b>, [x, y]: [Term<'b>; 2]) -> [Term<'b>; 2] {
    let turned = Number { re: x, im: Some(y) } * rotation.conj();
    [turned.re, turned.imag()]
}
