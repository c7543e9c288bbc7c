//! One sweep of the QR iteration: a shift makes a bulge below the subdiagonal, and small reflectors chase it down.
//!
//! In a large matrix on the CPU, the chase works in a window on the diagonal, and the rest catches up when the window
//! moves:
//!
//! ```text
//! . . c c . . .      c: each row times the product of the window's reflectors, so that no access is down a column
//!   . c c . . .
//!     W W r r r      r: all of the window's reflectors in one pass, as for the same rows of Z's adjoint
//!     W W r r r
//!         . . .
//! ```

use super::notation::{Array, Lanes, Number, Position, Term};
use crate::hlo::LinalgStep;
use crate::kernel::Operand;

const WINDOW: i64 = LinalgStep::SWEEP_WINDOW;

/// The rows and columns `first..=last` of a Hessenberg matrix of order `n`, with no zero on their subdiagonal.
#[derive(Clone, Copy)]
pub struct Block<'b> {
    pub h: Array<'b>,
    /// The adjoint of Z. Without it, the rest of H is not needed either.
    pub vectors: Option<Array<'b>>,
    pub n: i64,
    pub first: Term<'b>,
    pub last: Term<'b>,
}

/// A reflector's adjoint, as I + weights (1, factors), on two or three rows. Its conjugate acts so on columns.
struct Reflector<'b> {
    weights: Vec<Number<'b>>,
    factors: Vec<Number<'b>>,
}

/// A real matrix gets `shift` and its conjugate.
pub fn sweep<'b>(block: Block<'b>, shift: Number<'b>) {
    let (Block { h, vectors, n, first, last }, code) = (block, block.h.code());
    let (top, end) = if vectors.is_some() { (code.int(0), code.int(n)) } else { (first, last + 1) };
    let bulge = first_column(block, shift);
    if h.lanes == 1 || n <= LinalgStep::LARGEST_UNWINDOWED {
        return code.each(first, last, |k| {
            chase(block, k, &bulge, top, |reflector, rows| {
                // To the left of the bulge these rows are zero.
                h.each_whole_vector(k, end, |j| reflector.mix_rows(h, rows, j));
                vectors.inspect(|&z| z.each_whole_vector(0, n, |j| reflector.mix_rows(z, rows, j)));
            });
        });
    }
    let length = bulge.len() as i64;
    let kept = h.scratch(&[WINDOW + 1 - length, 2, length]);
    let [steps, _, _] = kept.dims();
    code.each_by(first, last, steps, |start| {
        let (window, stop) = (Lanes::new(start, WINDOW), (start + steps).smaller(last));
        kept.clear();
        code.each(start, stop, |k| {
            chase(block, k, &bulge, start, |reflector, rows| {
                reflector.mix_rows(h, rows, window);
                reflector.store(kept.at(k - start));
            });
        });
        // Whole vectors reach back over the window and the element before it, which are finished.
        let (rows, before) = (h.starting_at(start), (start - 1).larger(0));
        let (finished, subdiagonal) =
            (Vec::from_iter((0..WINDOW).map(|i| rows.at(i).get(window))), rows.at(0).get(before));
        rows.at(0).set(before, h.zero(1));
        reflect_rows(rows, (start + WINDOW, end), kept);
        rows.at(0).set(before, subdiagonal);
        (0..).zip(finished).for_each(|(i, row)| rows.at(i).set(window, row));
        vectors.inspect(|z| reflect_rows(z.starting_at(start), (code.int(0), n), kept));
        reflect_columns(h, (top, start), window, kept);
    });
}

/// Applies a window's reflectors to its rows, in the whole vectors that cover some columns.
fn reflect_rows<'b>(rows: Array<'b>, (start, end): (Term<'b>, impl Operand), kept: Array<'b>) {
    let [steps, _, length] = kept.dims();
    // Each reflector waits for the one before, so several vectors go side by side.
    let count = (rows.code().registers() / 8).min(LinalgStep::SWEEP_LANES / rows.lanes);
    rows.in_registers(count).each_whole_vector(start, end, |j| {
        let mut x = Vec::from_iter((0..length - 1).map(|i| rows.at(i).get(j)));
        for step in 0..steps {
            x.push(rows.at(step + length - 1).get(j));
            Reflector::load(kept.at(step)).apply(&mut x);
            rows.at(step).set(j, x.remove(0));
        }
        (steps..).zip(x).for_each(|(i, x)| rows.at(i).set(j, x));
    });
}

/// Applies a window's reflectors to its columns, in some rows.
fn reflect_columns<'b>(h: Array<'b>, (start, end): (Term<'b>, Term<'b>), window: Lanes<'b>, kept: Array<'b>) {
    let (code, zero, [steps, _, _]) = (h.code(), h.zero(WINDOW), kept.dims());
    let unit = |i| zero.unless(Lanes::new(code.int(0), WINDOW).past(i).eq(0), zero.like(1.0));
    let mut product = Vec::from_iter((0..WINDOW).map(unit));
    (0..steps).rev().for_each(|step| Reflector::load(kept.at(step)).apply_adjoint(&mut product[step as usize..]));
    code.each(start, end, |i| {
        // Two sums, to halve the latency.
        let [even, odd] = [0, 1].map(|parity| {
            let mut terms = (parity..WINDOW).step_by(2).map(|j| (product[j as usize], h.at(i).get(window.first + j)));
            let (x, y) = terms.next().expect("a window has columns");
            terms.fold(x * y, |sum, (x, y)| x.mul_add(y, sum))
        });
        h.at(i).set(window, even + odd);
    });
}

/// A multiple of the first column of H - shift, or for a real matrix, of (H - shift)(H - conj(shift)).
fn first_column<'b>(Block { h, first, .. }: Block<'b>, shift: Number<'b>) -> Vec<Number<'b>> {
    let at = |i: i64, j: i64| h.at(first + i).get(first + j);
    let head = at(0, 0) - shift;
    if h.parts() == 2 {
        return vec![head, at(1, 0)];
    }
    let inverse = 1.0 / (head.taxicab_size() + at(1, 0).taxicab_size());
    let below = at(1, 0) * inverse;
    let top = below.mul_add(at(0, 1), (head * inverse * head.conj()).re.into());
    vec![top, below * (head.re + at(1, 1).re - shift.re), below * at(2, 1)]
}

/// Makes the reflector for row k, has `mix_rows` apply it to its rows, and applies it to its columns from row `top`.
fn chase<'b>(
    Block { h, first, last, .. }: Block<'b>,
    k: Term<'b>,
    first_bulge: &[Number<'b>],
    top: Term<'b>,
    mix_rows: impl FnOnce(&Reflector<'b>, &[Term<'b>]),
) {
    let (code, length, is_first) = (h.code(), first_bulge.len() as i64, k.eq(first));
    // The last reflector is shorter. Its missing row stands on the one before, which is stored later.
    let lines = Vec::from_iter((0..length).map(|i| if i < 2 { k + i } else { (k + i).smaller(last) }));
    let element = |(i, &own): (usize, &Number<'b>)| {
        let found = h.at(lines[i]).get((k - 1).larger(first));
        if i < 2 { found } else { found.only_if(k.lt(last - 1)) }.unless(is_first, own)
    };
    let (reflector, beta) = Reflector::onto_axis(Vec::from_iter(first_bulge.iter().enumerate().map(element)));
    mix_rows(&reflector, &lines);
    code.when(!is_first, || {
        h.at(k).set(k - 1, beta.into());
        lines[1..].iter().for_each(|&i| h.at(i).set(k - 1, h.zero(1)));
    });
    let conjugate = reflector.conj();
    code.each(top, (k + length).smaller(last) + 1, |i| {
        let mut x = Vec::from_iter(lines.iter().map(|&j| h.at(i).get(j)));
        conjugate.apply(&mut x);
        lines.iter().zip(x).rev().for_each(|(&j, x)| h.at(i).set(j, x));
    });
}

impl<'b> Reflector<'b> {
    /// The one that takes x to a real multiple of the first axis, and that multiple.
    fn onto_axis(x: Vec<Number<'b>>) -> (Self, Term<'b>) {
        let (code, one) = (x[0].re.code(), x[0].like(1.0));
        let sum_of_squares =
            |x: &[Number<'b>]| x[1..].iter().fold(x[0].squared_size(), |sum, x| sum + x.squared_size());
        let (squares, scale) = (code.variable(sum_of_squares(&x)), code.variable(one.re));
        let scaled = Vec::from_iter(x.iter().map(|&x| code.variable(x)));
        // A branch keeps the scaling off the path on which each reflector waits for the last.
        code.when(!squares.get().is_safe_sum_of_squares(), || {
            let largest = x.iter().fold(one.re.like(0.0), |largest, x| largest.larger(x.largest_part()));
            let mut x = Vec::from_iter(x.iter().map(|&x| x / largest.power_of_two_below()));
            // Any reflector will do for zero.
            x[0] = x[0].unless(largest.eq(0.0), one);
            scale.set(largest.power_of_two_below().unless(largest.eq(0.0), 0.0));
            squares.set(sum_of_squares(&x));
            scaled.iter().zip(x).for_each(|(variable, x)| variable.set(x));
        });
        let beta = -squares.get().sqrt().times_sign_of(scaled[0].get().re);
        let gap = scaled[0].get() - beta.into();
        let inverse = if gap.im.is_some() { gap.conj() * (1.0 / gap.squared_size()) } else { one / gap };
        let tail = Vec::from_iter(scaled[1..].iter().map(|x| x.get() * inverse));
        let head = gap.conj() / beta;
        let weights = [head].into_iter().chain(tail.iter().map(|&v| v * head)).collect();
        (Self { weights, factors: tail.into_iter().map(Number::conj).collect() }, beta * scale.get())
    }

    /// As two rows. Zeros are the identity.
    fn store(&self, rows: Array<'b>) {
        for (row, numbers) in (0..).zip([&self.weights, &self.factors]) {
            (0..).zip(numbers).for_each(|(i, &x)| rows.at(row).set(i, x));
        }
    }

    fn load(rows: Array<'b>) -> Self {
        let [weights, factors] = [0, 1].map(|row| (0..rows.length() - row).map(|i| rows.at(row).get(i)).collect());
        Self { weights, factors }
    }

    fn conj(&self) -> Self {
        let [weights, factors] = [&self.weights, &self.factors].map(|all| all.iter().map(|x| x.conj()).collect());
        Self { weights, factors }
    }

    /// Multiplies x by it.
    fn apply(&self, x: &mut [Number<'b>]) {
        let sum = self.factors.iter().zip(&x[1..]).rev().fold(x[0], |sum, (&factor, x)| x.mul_add(factor, sum));
        self.weights.iter().zip(x).for_each(|(&weight, x)| *x = sum.mul_add(weight, *x));
    }

    /// Multiplies the first elements of x by its adjoint.
    fn apply_adjoint(&self, x: &mut [Number<'b>]) {
        let Self { weights, factors } = self.conj();
        let sum = weights[1..].iter().zip(&x[1..]).fold(x[0] * weights[0], |sum, (&weight, x)| x.mul_add(weight, sum));
        x[0] = x[0] + sum;
        factors.iter().zip(&mut x[1..]).for_each(|(&factor, x)| *x = sum.mul_add(factor, *x));
    }

    /// Multiplies some rows by it, at one position.
    fn mix_rows(&self, a: Array<'b>, rows: &[Term<'b>], j: impl Position<'b> + Copy) {
        let mut x = Vec::from_iter(rows.iter().map(|&i| a.at(i).get(j)));
        self.apply(&mut x);
        rows.iter().zip(x).rev().for_each(|(&i, x)| a.at(i).set(j, x));
    }
}
