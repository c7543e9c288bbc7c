//! Bluestein's algorithm, for a length with a prime factor that no butterfly handles.
//!
//! Since jk = (j² + k² - (k - j)²) / 2, a transform is a convolution, which may be padded to a convenient length:
//!
//! ```text
//! padded = line × chirp, followed by zeros
//! transform padded
//! filtered = conjugate(padded × spectrum)
//! transform filtered                           between two conjugations, this is the inverse transform
//! line = conjugate(filtered) × chirp           in natural order
//! ```

use super::Fourier;
use super::butterflies::{DigitReversal, transform};
use super::complex::{Complex, LineBuffer};
use crate::hlo::InstId;
use crate::kernel::Builder;

/// The constant tables, which are operands of the `dft`.
#[derive(Clone, Copy)]
pub struct Bluestein {
    pub chirp: InstId,
    /// The scaled transform of the chirp's conjugate.
    pub spectrum: InstId,
    /// The roots of unity for `padded_length`.
    pub roots: InstId,
    pub padded_length: i64,
}

impl Fourier<'_> {
    /// Transforms `line` in place. `reversal` is for the padded length.
    pub(super) fn convolve(&mut self, b: &mut Builder, line: LineBuffer, tables: Bluestein, reversal: DigitReversal) {
        let Bluestein { chirp, spectrum, roots, padded_length } = tables;
        let (points, inverse) = (self.points, self.is_inverse());
        let padded = LineBuffer::new(b, self.prim, padded_length, self.lanes);
        let filtered = LineBuffer::new(b, self.prim, padded_length, self.lanes);
        let zero = b.float(self.prim, 0.0);
        b.repeat(points, |b, position| {
            let (value, factor) = (line.load(b, &position), self.table_entry(b, chirp, &position));
            let product = value.times(b, factor);
            padded.store(b, &position, product);
        });
        let zero = Complex { re: zero, im: zero };
        b.for_range(&points.into(), &padded_length.into(), |b, position| padded.store(b, &position, zero));
        transform(b, padded, padded_length, inverse, |b, power| self.table_entry(b, roots, power));
        b.repeat(padded_length, |b, frequency| {
            let slot = reversal.slot(b, &frequency);
            let (value, factor) = (padded.load(b, &slot), self.table_entry(b, spectrum, &frequency));
            let product = value.times(b, factor).conjugate(b);
            filtered.store(b, &frequency, product);
        });
        transform(b, filtered, padded_length, inverse, |b, power| self.table_entry(b, roots, power));
        b.repeat(points, |b, frequency| {
            let slot = reversal.slot(b, &frequency);
            let (value, factor) = (filtered.load(b, &slot).conjugate(b), self.table_entry(b, chirp, &frequency));
            let product = value.times(b, factor);
            line.store(b, &frequency, product);
        });
    }
}
