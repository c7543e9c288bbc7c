//! A mixed-radix Cooley-Tukey transform in place, by decimation in frequency.
//!
//! ```text
//! for each radix r that divides the length           a pass; there is one block at first, and r times as many after it
//!   for each block of r × stride slots
//!     for each j in 0..stride
//!       load the r slots j, j + stride, j + 2 × stride, ... of the block
//!       the butterfly: their transform of length r    unrolled
//!       multiply output k by its twiddle factor, w^(j × k × blocks), and store it where input k was
//! ```
//!
//! Here w is the root of unity of the whole length. The frequencies are left in digit-reversed order.

use super::complex::{Complex, LineBuffer, PlusMinus};
use crate::hlo::DFT_RADICES;
use crate::index::Expr;
use crate::interpreter::roots_of_unity;
use crate::kernel::{Binary, BufferId, Builder, Prim, Value};
use crate::lower::cpu::vectors::for_overlapping_vectors;

/// The radix of each pass, in order.
fn radices(mut length: i64) -> Vec<i64> {
    let mut radices = Vec::new();
    for radix in DFT_RADICES {
        while length % radix == 0 {
            radices.push(radix);
            length /= radix;
        }
    }
    radices
}

/// A table in the workspace of the slot in which [`transform`] leaves each frequency.
#[derive(Clone, Copy)]
pub struct DigitReversal {
    table: BufferId,
    length: i64,
}

impl DigitReversal {
    /// Fills the table. It has one more entry, for the frequency `length`, which is the same as zero.
    pub fn tabulate(b: &mut Builder, length: i64) -> Self {
        let table = b.local(Prim::I32, length + 1);
        for_overlapping_vectors(b, length + 1, |b, frequency| {
            let mut weight = 1;
            let slot = Expr::sum(radices(length).into_iter().map(|radix| {
                let digit = frequency.floor_div(weight).modulo(radix);
                weight *= radix;
                digit * (length / weight)
            }));
            let slot = b.narrow_index_value(&slot);
            b.store(table, &frequency, slot);
        });
        Self { table, length }
    }

    pub fn slot(self, b: &mut Builder, frequency: &Expr) -> Expr {
        let slot = b.load(self.table, frequency);
        b.as_index(slot, 0, self.length - 1)
    }
}

/// Transforms `line` in place. `twiddle` gives a power of the root of unity of order `length`.
///
/// The passes of one radix are the trips of one loop, to keep the code small. So their sizes are run-time values.
pub fn transform(
    b: &mut Builder,
    line: LineBuffer,
    length: i64,
    inverse: bool,
    mut twiddle: impl FnMut(&mut Builder, &Expr) -> Complex,
) {
    let mut blocks_so_far = 1;
    for passes in radices(length).chunk_by(PartialEq::eq) {
        let radix = passes[0];
        let butterflies = length / radix;
        let initial = [blocks_so_far, butterflies / blocks_so_far].map(|size| b.bits(Prim::I64, size as u64));
        // The twiddle factors of the very last pass are all 1. They are left out if it has its own code.
        let has_twiddles = blocks_so_far * radix != length;
        b.fold(passes.len() as i64, &initial, |b, _, sizes| {
            let &[blocks, stride] = sizes else { unreachable!("two sizes") };
            let (block_count, step) = (b.as_index(blocks, 1, butterflies), b.as_index(stride, 1, butterflies));
            b.repeat(block_count, |b, block| {
                b.repeat(&step, |b, j| {
                    let first = bounded_product(b, &block, stride, butterflies) * radix + &j;
                    let slot = |k: i64| &first + &step * k;
                    let inputs: Vec<Complex> = (0..radix).map(|k| line.load(b, &slot(k))).collect();
                    let power = bounded_product(b, &j, blocks, butterflies);
                    for (mut output, k) in butterfly(b, &inputs, inverse).into_iter().zip(0..) {
                        if has_twiddles && k > 0 {
                            let factor = twiddle(b, &(&power * k));
                            output = output.times(b, factor);
                        }
                        line.store(b, &slot(k), output);
                    }
                });
            });
            vec![b.mul(blocks, radix), b.binary(Binary::UDiv, stride, radix)]
        });
        blocks_so_far *= radix.pow(passes.len() as u32);
    }
}

/// `index` times a run-time value, as an index that the caller knows to be below `limit`.
fn bounded_product(b: &mut Builder, index: &Expr, factor: Value, limit: i64) -> Expr {
    let index = b.index_value(index);
    let product = b.mul(index, factor);
    b.as_index(product, 0, limit - 1)
}

/// The discrete Fourier transform of a few values, as straight-line code.
///
/// Inputs `j` and `-j` are multiplied by conjugate roots, so their sum needs only the cosine and their difference only
/// the sine. Outputs `k` and `-k` are then `cosine terms ± i × sine terms`.
fn butterfly(b: &mut Builder, inputs: &[Complex], inverse: bool) -> Vec<Complex> {
    let radix = inputs.len();
    let roots = roots_of_unity(radix, inverse);
    let mut outputs = inputs.to_vec();
    for k in 0..=radix / 2 {
        let (mut cosine_terms, mut sine_terms) = (Some(inputs[0]), None);
        for j in (1..=radix / 2).rev() {
            let root = roots[j * k % radix];
            if 2 * j == radix {
                cosine_terms = add_scaled(b, cosine_terms, inputs[j], root.re);
                continue;
            }
            let sum = inputs[j].each_part(b, Binary::Add, inputs[radix - j]);
            let difference = inputs[j].each_part(b, Binary::Sub, inputs[radix - j]);
            cosine_terms = add_scaled(b, cosine_terms, sum, root.re);
            sine_terms = add_scaled(b, sine_terms, difference, root.im);
        }
        let cosine_terms = cosine_terms.expect("it started with an input");
        outputs[k] = cosine_terms;
        if let Some(sine_terms) = sine_terms {
            PlusMinus { plus: outputs[k], minus: outputs[radix - k] } = cosine_terms.plus_minus_i_times(b, sine_terms);
        }
    }
    outputs
}

/// `sum + factor × term`, where `None` is zero. It adds without multiplying where the factor is ±1.
fn add_scaled(b: &mut Builder, sum: Option<Complex>, term: Complex, factor: f64) -> Option<Complex> {
    Some(match (sum, factor) {
        (_, 0.0) => return sum,
        (None, _) => term.map(|part| b.mul(part, factor)),
        (Some(sum), 1.0) => sum.each_part(b, Binary::Add, term),
        (Some(sum), -1.0) => sum.each_part(b, Binary::Sub, term),
        (Some(sum), _) => Complex { re: b.mul_add(term.re, factor, sum.re), im: b.mul_add(term.im, factor, sum.im) },
    })
}
