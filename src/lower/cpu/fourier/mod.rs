//! The skeleton for [`Op::Dft`]: the Fourier transform of each of many lines that fit the cache.
//!
//! It is chosen for every fusion of kind `Fourier`; `expand` has already cut longer transforms into such stages. Each
//! lane holds a line of its own, so the butterflies need no shuffles.
//!
//! ```text
//! tabulate the digit reversal                 once in each task
//! for each group of lines, one in each lane   divided among tasks
//!   copy them to the workspace, as complex    `lines`
//!   transform them in place                   `butterflies`, or `bluestein` if the length has a large prime factor
//!   copy them to the output, in order         `lines`
//! ```
//!
//! Where the output's rows are far apart, a *run* of several groups is stored at once.
//!
//! A real signal of even length is *paired*: each two neighbours are taken as one complex number, which halves the
//! transform. One more pass converts between the spectrum of the pairs and that of the signal.

mod bluestein;
mod butterflies;
mod complex;
mod lines;

use super::tasks::Share;
use super::vectors::overlapping_start;
use crate::hlo::indexing::pick;
use crate::hlo::{FftKind, InstId, Op};
use crate::index::{Expr, delinearize};
use crate::kernel::{Binary, Builder, Prim, Value};
use crate::lower::element::Elements;
use crate::lower::extent::Extent;
use crate::lower::math::memory_prim;
use crate::lower::{Fusion, Lowered, ceil_div};
use bluestein::Bluestein;
use butterflies::{DigitReversal, transform};
use complex::{Complex, IMAGINARY, LineBuffer, PlusMinus, REAL};
use lines::{Group, Run, groups_in_run};

/// The cycles for each point and each doubling of the length. A guess, which only sets the number of tasks.
const BUTTERFLY_CYCLES: i64 = 2;
/// The cycles to copy a point to the workspace and back. Likewise a guess.
const COPY_CYCLES: i64 = 16;

/// The kernel of a `dft`, as it is being built.
struct Fourier<'a> {
    e: Elements<'a>,
    kind: FftKind,
    /// The type of a real or an imaginary part.
    prim: Prim,
    operand: InstId,
    /// [parts, batch, count, line, rest].
    operand_dims: &'a [i64],
    /// [parts, batch, line, count, rest].
    result_dims: &'a [i64],
    /// The length of the signal.
    length: i64,
    /// The table of the roots of unity for `length`.
    roots: InstId,
    /// The length of the complex transform: `length`, or half of it if the signal is paired.
    points: i64,
    bluestein: Option<Bluestein>,
    /// The lines in a group.
    lanes: i64,
}

pub fn fourier(fusion: Fusion) -> Lowered {
    let (computation, root) = (fusion.computation, &fusion.computation[fusion.computation.root]);
    let (&Op::Dft(kind), &[operand, roots, ref tables @ ..]) = (&root.op, &root.operands[..]) else {
        unreachable!("the root is a dft")
    };
    let table_length = |table: InstId| computation.array(table).dims[1];
    let bluestein = match *tables {
        [chirp, spectrum, roots] => Some(Bluestein { chirp, spectrum, roots, padded_length: table_length(spectrum) }),
        _ => None,
    };
    let (shape, length) = (computation.array(operand), table_length(roots));
    let points = kind.points(length);
    let butterfly_length = bluestein.map_or(points, |tables| tables.padded_length);

    // The lanes run along whichever of the dimensions that number the lines fills most of them, the later on a tie.
    let &[_, batch, count, _, rest] = &shape.dims[..] else { unreachable!("five dimensions") };
    let (line_dims, register) =
        ([batch, count, rest], i64::from(fusion.machine.vector_bytes) / shape.ty.bytes() as i64);
    let axis = (0..line_dims.len()).max_by_key(|&axis| line_dims[axis].min(register)).expect("three axes");
    let lanes = register.min(line_dims[axis]);
    let run_groups = groups_in_run(&fusion.machine, root.shape.array(), axis);
    let (mut run_dims, width) = (line_dims, run_groups * lanes);
    run_dims[axis] = ceil_div(line_dims[axis], width);
    let runs: i64 = run_dims.iter().product();
    let run_cycles =
        run_groups * butterfly_length * (BUTTERFLY_CYCLES * i64::from(butterfly_length.ilog2()) + COPY_CYCLES);

    let (e, mut b) = Elements::start(fusion);
    let (prim, operand_dims, result_dims) = (memory_prim(shape.ty), &shape.dims[..], &root.shape.array().dims[..]);
    let mut fourier =
        Fourier { e, kind, prim, operand, operand_dims, result_dims, length, roots, points, bluestein, lanes };
    let own_runs = Share::declare(&mut b, (runs * run_cycles) as f64, &runs.into());
    let needed = pick(&Extent::of_each(result_dims, &fusion.limits.outputs), &[1, 3, 4]);
    let reversal = DigitReversal::tabulate(&mut b, butterfly_length);
    own_runs.for_each(&mut b, |b, number| {
        // The last run may overlap the one before, and then stores the same bits again.
        let mut first = delinearize(&number, &run_dims);
        first[axis] = overlapping_start(b, &first[axis], width, line_dims[axis]);
        let is_needed = (0..line_dims.len()).fold(b.boolean(true), |so_far, at| {
            let needs = needed[at].may_need(&fourier.e, b, &first[at], if at == axis { width } else { 1 });
            b.and(needs, so_far)
        });
        b.when(is_needed, |b| fourier.transform_run(b, &Group { first, axis, place: None }, run_groups, reversal));
    });
    fourier.e.finish(b)
}

impl Fourier<'_> {
    fn is_inverse(&self) -> bool {
        matches!(self.kind, FftKind::Inverse | FftKind::RealInverse)
    }

    fn is_paired(&self) -> bool {
        self.points < self.length
    }

    /// It has one slot to spare, for the Nyquist frequency of a paired signal.
    fn new_line(&self, b: &mut Builder) -> LineBuffer {
        LineBuffer::new(b, self.prim, self.points + 1, self.lanes)
    }

    fn transform_run(&mut self, b: &mut Builder, first: &Group, groups: i64, reversal: DigitReversal) {
        if groups == 1 {
            return self.transform_group(b, first, reversal);
        }
        let vectors = self.result_dims[0] * self.result_dims[2] * groups;
        let run = Run { buffer: b.local(self.prim, vectors * self.lanes), groups };
        b.repeat(groups, |b, number| {
            let line = first.line(&(&number * self.lanes)).to_vec();
            self.transform_group(b, &Group { first: line, axis: first.axis, place: Some((run, number)) }, reversal);
        });
        self.write_run(b, first, run);
    }

    fn transform_group(&mut self, b: &mut Builder, group: &Group, reversal: DigitReversal) {
        let line = self.new_line(b);
        self.load_input(b, group, line);
        match self.bluestein {
            Some(tables) => self.convolve(b, line, tables, reversal),
            None => {
                // The roots for half the length are every other one in the table.
                let (step, inverse) = (self.length / self.points, self.is_inverse());
                transform(b, line, self.points, inverse, |b, power| self.table_entry(b, self.roots, &(power * step)));
            }
        }
        self.store_output(b, group, line, reversal);
    }

    /// Fills `line` with the input of the complex transform.
    fn load_input(&mut self, b: &mut Builder, group: &Group, line: LineBuffer) {
        let (points, zero) = (self.points, b.float(self.prim, 0.0));
        match self.kind {
            FftKind::Forward | FftKind::Inverse => self.read(b, group, line, |part, at| line.offset(part, at)),
            FftKind::RealForward if self.is_paired() => self.read(b, group, line, |_, at| line.real_offset(at)),
            FftKind::RealForward => {
                self.read(b, group, line, |part, at| line.offset(part, at));
                b.repeat(points, |b, slot| line.store_imaginary(b, &slot, zero));
            }
            FftKind::RealInverse if self.is_paired() => self.load_spectrum_of_pairs(b, group, line, zero),
            FftKind::RealInverse => {
                // The upper half of a real signal's spectrum is the conjugate of the lower half, mirrored.
                self.read(b, group, line, |part, at| line.offset(part, at));
                line.store_imaginary(b, &0.into(), zero);
                b.repeat(points / 2, |b, step| {
                    let mirrored = line.load(b, &(&step + 1)).conjugate(b);
                    line.store(b, &(Expr::from(points - 1) - step), mirrored);
                });
            }
        }
    }

    /// Reads the lower half of a real signal's spectrum, and fills `line` with the spectrum of its pairs.
    fn load_spectrum_of_pairs(&mut self, b: &mut Builder, group: &Group, line: LineBuffer, zero: Value) {
        let (points, spectrum) = (self.points, self.new_line(b));
        self.read(b, group, spectrum, |part, at| spectrum.offset(part, at));
        // These two frequencies are real, whatever the operand holds.
        spectrum.store_imaginary(b, &0.into(), zero);
        spectrum.store_imaginary(b, &points.into(), zero);
        b.repeat(points, |b, frequency| {
            let (value, mirror) = (spectrum.load(b, &frequency), spectrum.load(b, &(Expr::from(points) - &frequency)));
            let combined = self.combine_with_mirror(b, value, mirror, &frequency).plus;
            line.store(b, &frequency, combined);
        });
    }

    /// Stores the outputs, from the result of the complex transform in `line`.
    fn store_output(&mut self, b: &mut Builder, group: &Group, line: LineBuffer, reversal: DigitReversal) {
        let (points, is_in_order) = (self.points, self.bluestein.is_some());
        let slot = |b: &mut Builder, frequency: &Expr| {
            if is_in_order { frequency.modulo(points) } else { reversal.slot(b, frequency) }
        };
        match self.kind {
            FftKind::RealForward if self.is_paired() => {
                // From the spectrum of the pairs to the lower half of the signal's, two frequencies at a time.
                let spectrum = self.new_line(b);
                b.repeat(points / 2 + 1, |b, frequency| {
                    let mirror_frequency = Expr::from(points) - &frequency;
                    let (own_slot, mirror_slot) = (slot(b, &frequency), slot(b, &mirror_frequency));
                    let (value, mirror) = (line.load(b, &own_slot), line.load(b, &mirror_slot));
                    let PlusMinus { plus, minus } = self.combine_with_mirror(b, value, mirror, &frequency);
                    let (plus, minus) = (plus.map(|part| b.mul(part, 0.5)), minus.map(|part| b.mul(part, 0.5)));
                    let mirrored = plus.conjugate(b);
                    spectrum.store(b, &mirror_frequency, mirrored);
                    spectrum.store(b, &frequency, minus);
                });
                self.write(b, group, spectrum, |_, part, at| spectrum.offset(part, at));
            }
            FftKind::RealInverse if self.is_paired() => {
                self.write(b, group, line, |b, _, at| line.offset(at.modulo(2), &slot(b, &at.floor_div(2))));
            }
            FftKind::Forward | FftKind::Inverse | FftKind::RealForward | FftKind::RealInverse => {
                self.write(b, group, line, |b, part, at| line.offset(part, &slot(b, at)));
            }
        }
    }

    /// The step between the spectrum of a real signal and that of its pairs, in either direction.
    ///
    /// It is `(x + y*) ± i w (x - y*)`, where `x` is the `value` at a frequency, `y` is the `mirror` value at `points`
    /// minus that frequency, `*` is the conjugate, and `w` is the frequency's twiddle factor.
    fn combine_with_mirror(&mut self, b: &mut Builder, value: Complex, mirror: Complex, frequency: &Expr) -> PlusMinus {
        let (conjugate, twiddle) = (mirror.conjugate(b), self.table_entry(b, self.roots, frequency));
        let sum = value.each_part(b, Binary::Add, conjugate);
        let twiddled = value.each_part(b, Binary::Sub, conjugate).times(b, twiddle);
        sum.plus_minus_i_times(b, twiddled)
    }

    /// An entry of a table of complex numbers, which is an operand with a plane for each part.
    fn table_entry(&mut self, b: &mut Builder, table: InstId, position: &Expr) -> Complex {
        let mut part = |part: i64| self.e.value(b, table, &[part.into(), position.clone()]);
        Complex { re: part(REAL), im: part(IMAGINARY) }
    }
}
