//! Which taps of a window meet elements of a dilated input, along one dimension.
//!
//! The pattern repeats: outputs that are a period apart meet the input under the same taps. They are one *phase*, and
//! each phase is an ordinary window over the input without its holes. With a dilation of 2 and 3 taps:
//!
//! ```text
//! input      a . b . c
//! output 0   0 1 2          phase 0: taps 0 and 2, from a
//! output 1     0 1 2        phase 1: tap 1, from b
//! output 2       0 1 2      phase 0, one step on
//! ```

use crate::array::{Array, ArrayShape, ElementType, Scalar};
use crate::hlo::{BinaryOp, Builder, InstId, WindowDim};

pub struct Phases {
    window: WindowDim,
    /// The period, or the number of outputs if that is less.
    pub count: i64,
    /// The outputs of each phase. The last may lie past the end.
    pub steps: i64,
    /// How far through the input each step moves.
    pub stride: i64,
    /// How far apart the taps of a phase lie in the window, and in the input.
    pub tap_spacing: i64,
    pub input_spacing: i64,
}

#[derive(Clone, Copy, Default)]
pub struct Phase {
    /// Zero if the phase meets only holes.
    pub taps: i64,
    pub first_tap: i64,
    /// Where the first tap meets the input in the first step. It may be in the padding.
    pub start: i64,
}

/// Consecutive phases that read the same elements of the input.
#[derive(Clone, Copy)]
pub struct Run {
    /// The last of them. Each one before has its taps `tap_step` later.
    pub last: Phase,
    pub tap_step: i64,
    pub length: i64,
}

impl Phases {
    /// `window` is taken as not reversed, and has at least one output.
    pub fn of(window: WindowDim, outputs: i64) -> Self {
        let WindowDim { stride, base_dilation, window_dilation, .. } = window;
        let [by_stride, by_taps] = [stride, window_dilation].map(|step| extended_gcd(step, base_dilation).0);
        let count = (base_dilation / by_stride).min(outputs);
        Self {
            window,
            count,
            steps: (outputs + count - 1) / count,
            stride: stride / by_stride,
            tap_spacing: base_dilation / by_taps,
            input_spacing: window_dilation / by_taps,
        }
    }

    pub fn phase(&self, number: i64) -> Phase {
        let WindowDim { size, stride, pad_low, base_dilation, window_dilation, .. } = self.window;
        let position = number * stride - pad_low;
        match least_solution(window_dilation, -position, base_dilation) {
            Some(first_tap) if first_tap < size => Phase {
                taps: (size - 1 - first_tap) / self.tap_spacing + 1,
                first_tap,
                start: (position + first_tap * window_dilation) / base_dilation,
            },
            _ => Phase::default(),
        }
    }

    /// All phases in order. Without stride or a dilated window there are at most three runs.
    pub fn runs(&self) -> impl Iterator<Item = Run> {
        let mut next = 0;
        std::iter::from_fn(move || {
            let run = (next < self.count).then(|| self.run_from(next))?;
            next += run.length;
            Some(run)
        })
    }

    fn run_from(&self, number: i64) -> Run {
        let WindowDim { size, stride, pad_low, base_dilation, window_dilation, .. } = self.window;
        let (position, tap_step) = (number * stride - pad_low, stride / window_dilation);
        let length = match least_solution(window_dilation, -position, base_dilation) {
            // No tap of any window would meet the input, until the outputs are in line with it again.
            None => least_solution(stride, -position, window_dilation / self.input_spacing).unwrap_or(i64::MAX),
            // The window moves by whole taps, until an element leaves it or another enters.
            Some(first_tap) if stride % window_dilation == 0 => {
                let spare = size % self.tap_spacing;
                (first_tap - if first_tap >= spare { spare } else { 0 }) / tap_step + 1
            }
            Some(_) => 1,
        };
        let length = length.min(self.count - number);
        Run { last: self.phase(number + length - 1), tap_step, length }
    }
}

/// The dense window with `outputs` places over `inputs` elements, whose first tap starts at `start`.
pub fn window_from(start: i64, inputs: i64, outputs: i64, window: WindowDim) -> WindowDim {
    let span = (outputs - 1) * window.stride + (window.size - 1) * window.window_dilation + 1;
    WindowDim { pad_low: -start, pad_high: start + span - inputs, ..window }
}

/// An s64 array of sizes `dims`, which has `values` along `dim`.
pub fn table(b: &mut Builder, values: impl IntoIterator<Item = i64>, dims: &[i64], dim: usize) -> InstId {
    let values = values.into_iter().map(|value| Scalar::Int(value.into()));
    let values = b.constant(Array::from_values(ArrayShape::new(ElementType::S64, [dims[dim]]), values));
    b.broadcast(values, dims, &[dim])
}

/// Adds to each element of `starts` its position along `dim`, times `step`.
pub fn stepped(b: &mut Builder, starts: InstId, dim: usize, step: i64) -> InstId {
    let positions = b.iota(ElementType::S64, &b.dims(starts), dim);
    let offsets = b.integer_steps(positions, &[(BinaryOp::Multiply, step)]);
    b.binary(BinaryOp::Add, starts, offsets)
}

/// The least `x ≥ 0` with `factor × x ≡ target (mod modulus)`.
fn least_solution(factor: i64, target: i64, modulus: i64) -> Option<i64> {
    let (divisor, inverse) = extended_gcd(factor, modulus);
    let solution = (i128::from(target / divisor) * i128::from(inverse)).rem_euclid((modulus / divisor).into());
    (target % divisor == 0).then_some(solution as i64)
}

/// The greatest common divisor, and an `x` with `a × x` equal to it modulo `b`.
fn extended_gcd(a: i64, b: i64) -> (i64, i64) {
    let (mut this, mut next) = ((a, 1), (b, 0));
    while next.0 != 0 {
        let quotient = this.0 / next.0;
        (this, next) = (next, (this.0 - quotient * next.0, this.1 - quotient * next.1));
    }
    this
}
