//! Fourier transforms in stages, one for each factor of the length. A stage is a dot with a small DFT matrix; or, on
//! the CPU, a kernel of butterflies, whose factor may be as long as the cache allows.
//! Large prime factors go through Bluestein's convolution, and real transforms skip the mirrored half of the spectrum.
//!
//! Complex numbers are planes: a real array whose first dimension holds the real and the imaginary parts.
//! A stage splits the leading digit off the last dimension, transforms it and puts it in front. So the stages take
//! [planes, batch, count, length] to [planes, batch, length, count] in natural order, and the next dimension is ready
//! for its turn. The only transposition of single elements is in reading the last stage's operand, as a dot does well.

mod kernel;
#[cfg(test)]
mod tests;

use crate::array::{Array, ArrayShape, ElementType, Scalar, row_major_strides};
use crate::hlo::formula::{Formula, Term};
use crate::hlo::{BinaryOp, Builder, FftKind, InstId, Op};
use crate::interpreter::{root_of_unity, roots_of_unity};
use std::f64::consts::TAU;

/// A stage costs one pass over memory, and work in proportion to its radix. Factors are merged up to this radix.
const BEST_RADIX: i64 = 16;
/// A real stage does a quarter of a complex one's work.
const BEST_REAL_RADIX: i64 = 32;
/// For a larger prime, Bluestein's three transforms are cheaper than its matrix.
const LARGEST_RADIX: i64 = 128;
/// The longest lines that the kernel takes, and the fewest that make good use of its lanes.
const LONGEST_LINE: i64 = 4096;
const FEWEST_LINES: i64 = 4;
/// A table with more roots of unity is computed when the program runs.
const LARGEST_TABLE: i64 = 1 << 16;

pub fn fft(
    b: &mut Builder,
    kind: FftKind,
    lengths: &[i64],
    operand: InstId,
    result: &ArrayShape,
    has_kernel: bool,
) -> InstId {
    if result.element_count() == 0 {
        return b.full(result, 0.0);
    }
    let formula = Formula::new(b);
    let x = formula.term(operand);
    let dims = x.dims();
    let batch: i64 = dims[..dims.len() - lengths.len()].iter().product();
    let (&last, others) = lengths.split_last().expect("at least one length");
    let inner: i64 = others.iter().product();
    let x = x.reshape(&[1, batch, inner, dims[dims.len() - 1]]);
    let planes = if x.ty.is_complex() { Term::concatenate(&[x.real(), x.imag()], 0) } else { x };

    let inverse = matches!(kind, FftKind::Inverse | FftKind::RealInverse);
    let dft = Dft { inverse, has_kernel };
    let along_others = |planes| others.iter().rev().fold(planes, |planes, &n| dft.complex(lines(planes, n)));
    let planes = match kind {
        FftKind::Forward | FftKind::Inverse => along_others(dft.complex(planes)),
        FftKind::RealForward => along_others(dft.of_real(planes)),
        // The last dimension goes last: only then is each of its lines half of a real signal's spectrum.
        FftKind::RealInverse => {
            let halves = lines(along_others(planes.transpose(&[0, 1, 3, 2])), last / 2 + 1);
            dft.to_real(halves, last).reshape(&[1, batch, last, inner]).transpose(&[0, 1, 3, 2])
        }
    };
    let planes = if inverse { planes * (1.0 / (inner * last) as f64) } else { planes };
    let part = |at| planes.slice(0, at, at + 1).reshape(&result.dims);
    if result.ty.is_complex() { part(0).binary(BinaryOp::Complex, part(1)).id } else { part(0).id }
}

/// Views the planes as [planes, batch, count, length].
fn lines(planes: Term, length: i64) -> Term {
    let dims = planes.dims();
    planes.reshape(&[dims[0], dims[1], dims[2..].iter().product::<i64>() / length, length])
}

/// What a stage's matrix takes and gives. A real signal has a mirrored spectrum, so only half of it is kept.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Complex,
    FromReal,
    ToReal,
}

/// An unscaled transform in one direction.
#[derive(Clone, Copy)]
struct Dft {
    inverse: bool,
    has_kernel: bool,
}

impl Dft {
    /// The greatest radix that the kernel should get, in a transform of `n`. Few lines are cut into many.
    fn longest_line(self, planes: Term, n: i64) -> Option<i64> {
        let lines = planes.dims()[1..].iter().product::<i64>() / planes.dims()[3];
        let longest = if lines < FEWEST_LINES && n > 64 { 2 * n.isqrt() } else { n };
        self.has_kernel.then_some(longest.clamp(BEST_RADIX, LONGEST_LINE))
    }

    fn real_radix(self, planes: Term, n: i64) -> i64 {
        let longest = self.longest_line(planes, n).unwrap_or(0);
        (2..=longest).rfind(|radix| n % radix == 0).unwrap_or_else(|| real_radix(n))
    }

    fn complex(self, planes: Term) -> Term {
        let [.., count, n] = planes.sizes::<4>();
        lines(self.complex_stages(planes, n, 1), count)
    }

    /// The first stage gives the lowest digit of the frequency. Half of its values mirror the others, so the later
    /// stages skip them.
    fn of_real(self, signal: Term) -> Term {
        let [_, batch, count, n] = signal.sizes();
        let radix = self.real_radix(signal, n);
        let kept = radix / 2 + 1;
        let planes = self.stage(Stage::FromReal, signal, radix, n, 1);
        if radix == n {
            return lines(planes, count);
        }
        let planes = self.complex_stages(planes, n / radix, 1).reshape(&[2, batch, n / radix, kept, count]);
        // An even radix has one digit that either half could give. Equal halves keep vectors within one of them.
        let mirrored = conjugate(planes.slice(3, 1, kept).reverse(&[2, 3]));
        let whole = Term::concatenate(&[planes.slice(3, 0, radix - radix / 2), mirrored], 3);
        lines(whole, count).slice(2, 0, n / 2 + 1)
    }

    /// The last stage takes the lowest digit of the frequency. Half of its values mirror the others, so the earlier
    /// stages skip them.
    fn to_real(self, half: Term, n: i64) -> Term {
        let frequency = half.positions(3);
        let is_own_mirror = frequency.eq(0) | (frequency * 2).eq(n as u64);
        let half = half.unless(is_own_mirror & half.positions(0).eq(1), 0.0);
        let radix = self.real_radix(half, n);
        if radix == n {
            return self.stage(Stage::ToReal, half, n, n, n);
        }
        let whole = Term::concatenate(&[half, conjugate(half.slice(3, 1, n - n / 2).reverse(&[3]))], 3);
        let planes = self.complex_stages(halve_lowest_digit(whole, radix), n, radix);
        self.stage(Stage::ToReal, planes, radix, radix, radix)
    }

    /// Transforms every digit of `length` but the lowest, of radix `halved`, of which only half is there.
    fn complex_stages(self, mut planes: Term, mut length: i64, halved: i64) -> Term {
        for radix in radices(length / halved, self.longest_line(planes, length / halved).unwrap_or(BEST_RADIX)) {
            planes = self.stage(Stage::Complex, planes, radix, length, halved);
            length /= radix;
        }
        planes
    }

    /// Takes [planes, batch, count, radix * rest] to [planes, batch, radix * count, rest].
    /// `length` is what is left to transform.
    fn stage(self, stage: Stage, planes: Term, radix: i64, length: i64, halved: i64) -> Term {
        let [parts, batch, count, size] = planes.sizes();
        let taken = if stage == Stage::ToReal { size } else { radix };
        let digits = planes.reshape(&[parts, batch, count, taken, size / taken]);
        let mut sums = if self.has_kernel && (2..=LONGEST_LINE).contains(&radix) {
            self.kernel(stage, digits, radix)
        } else if radix > LARGEST_RADIX {
            self.bluestein(digits)
        } else {
            let matrix = planes.build(|b| b.constant(self.matrix(stage, radix, planes.ty)));
            matrix.dot(digits, &[], &[2, 3], &[0, 3]).transpose(&[0, 2, 1, 3, 4])
        };
        let [parts, _, given, _, rest] = sums.sizes();
        if length > radix && radix > 1 {
            let twiddles = self.twiddles(planes, given, length / radix, length);
            sums = multiply(sums, halve_lowest_digit(twiddles, halved).reshape(&[2, 1, given, 1, rest]));
        }
        sums.reshape(&[parts, batch, given * count, rest])
    }

    fn kernel(self, stage: Stage, digits: Term, radix: i64) -> Term {
        let kind = match stage {
            Stage::Complex if self.inverse => FftKind::Inverse,
            Stage::Complex => FftKind::Forward,
            Stage::FromReal => FftKind::RealForward,
            Stage::ToReal => FftKind::RealInverse,
        };
        let tables = kernel::tables(kind, radix, self.inverse).into_iter().map(|table| {
            tabulate(digits.ty, [2, table.len() as i64], |[part, at]| {
                if part == 0 { table[at as usize].re } else { table[at as usize].im }
            })
        });
        digits.build(|b| {
            let operands: Vec<InstId> = [digits.id].into_iter().chain(tables.map(|table| b.constant(table))).collect();
            b.apply(Op::Dft(kind), &operands)
        })
    }

    /// [planes given, digits given, planes taken, digits taken].
    fn matrix(self, stage: Stage, radix: i64, ty: ElementType) -> Array {
        let dims = match stage {
            Stage::Complex => [2, radix, 2, radix],
            Stage::FromReal => [2, radix / 2 + 1, 1, radix],
            Stage::ToReal => [1, radix, 2, radix / 2 + 1],
        };
        let roots = roots_of_unity(radix as usize, self.inverse);
        tabulate(ty, dims, |[given_part, k, taken_part, j]| {
            let stands_for_two = stage == Stage::ToReal && j > 0 && 2 * j < radix;
            let root = roots[(j * k % radix) as usize] * if stands_for_two { 2.0 } else { 1.0 };
            [[root.re, -root.im], [root.im, root.re]][given_part as usize][taken_part as usize]
        })
    }

    /// The transform of [2, batch, count, n, rest] along n, as [2, batch, n, count, rest].
    /// Since jk = (j^2 + k^2 - (k - j)^2) / 2, it is a convolution, which may be padded to any length.
    fn bluestein(self, digits: Term) -> Term {
        let [_, batch, count, n, rest] = digits.sizes();
        let padded = |odd: u64| ((2 * n as u64 - 1).div_ceil(odd).next_power_of_two() * odd) as i64;
        let size = padded(1).min(padded(3)).min(padded(5));
        let chirp = self.roots(digits, [1, n], [1, 1], 2 * n);
        let wrapped =
            Term::concatenate(&[chirp.resize(&[2, 1, 1, size - n + 1]), chirp.slice(3, 1, n).reverse(&[3])], 3);
        let signals = batch * count * rest;
        let signal = multiply(digits.transpose(&[0, 1, 2, 4, 3]).reshape(&[2, signals, 1, n]), chirp);
        let [signal, kernel] = [signal.resize(&[2, signals, 1, size]), conjugate(wrapped)].map(|x| self.complex(x));
        let product = lines(multiply(signal, kernel * (1.0 / size as f64)), size);
        let sums = lines(Self { inverse: !self.inverse, ..self }.complex(product), size).slice(3, 0, n);
        multiply(sums, chirp).reshape(&[2, batch, count, rest, n]).transpose(&[0, 1, 4, 2, 3])
    }

    /// A large table is the product of two small ones, for the high and the low digit of its columns.
    fn twiddles(self, like: Term, rows: i64, columns: i64, period: i64) -> Term {
        let is_large = rows * columns > LARGEST_TABLE;
        let Some(high) = (2..=columns.isqrt()).rfind(|high| is_large && columns % high == 0) else {
            return self.roots(like, [rows, columns], [0, 1], period);
        };
        let low = columns / high;
        let coarse = self.roots(like, [rows, high], [0, 1], period / low).reshape(&[2, 1, rows, high, 1]);
        let fine = self.roots(like, [rows, low], [0, 1], period).reshape(&[2, 1, rows, 1, low]);
        multiply(fine, coarse).reshape(&[2, 1, rows, columns])
    }

    /// Planes of sizes `dims`, for a batch of one, that hold a root of unity of order `period`, raised to the product of the positions
    /// along two of those dimensions. They are rounded from double precision.
    fn roots(self, like: Term, dims: [i64; 2], factors: [usize; 2], period: i64) -> Term {
        if dims[0] * dims[1] <= LARGEST_TABLE {
            let table = tabulate(like.ty, [2, 1, dims[0], dims[1]], |[part, _, index @ ..]| {
                let power = index[factors[0]] * index[factors[1]] % period;
                let root = root_of_unity(power as usize, period as usize, self.inverse);
                if part == 0 { root.re } else { root.im }
            });
            return like.build(|b| b.constant(table));
        }
        let [j, k] = factors.map(|dim| like.build(|b| b.iota(ElementType::S64, &[1, 1, dims[0], dims[1]], dim + 2)));
        let turn = if self.inverse { TAU } else { -TAU };
        let angle = (j * k % period as u64).convert(ElementType::F64) * (turn / period as f64);
        Term::concatenate(&[angle.cos(), angle.sin()], 0).convert(like.ty)
    }
}

/// Keeps the positions of the last dimension whose lowest digit is at most half of `radix`.
fn halve_lowest_digit(planes: Term, radix: i64) -> Term {
    let ([parts, batch, count, length], kept) = (planes.sizes(), radix / 2 + 1);
    let digits = planes.reshape(&[parts, batch, count, length / radix, radix]);
    lines(digits.slice(4, 0, kept), length / radix * kept)
}

fn conjugate(planes: Term) -> Term {
    planes.unless(planes.positions(0).eq(1), -planes)
}

fn multiply<'f>(planes: Term<'f>, factor: Term<'f>) -> Term<'f> {
    let (cosine, sine) = (factor.slice(0, 0, 1), factor.slice(0, 1, 2));
    planes * cosine + planes.reverse(&[0]) * sine.unless(planes.positions(0).eq(0), -sine)
}

fn tabulate<const RANK: usize>(ty: ElementType, dims: [i64; RANK], value: impl Fn([i64; RANK]) -> f64) -> Array {
    let (shape, strides) = (ArrayShape::new(ty, dims), row_major_strides(&dims));
    let indices = (0..shape.element_count()).map(|at| std::array::from_fn(|dim| at / strides[dim] % dims[dim]));
    Array::from_values(shape, indices.map(|index| Scalar::Float(value(index))))
}

/// The radix of a real stage that is a dot. It is 1 if every factor of `n` is too large.
fn real_radix(n: i64) -> i64 {
    let is_factor = |radix: &i64| n % radix == 0;
    if n <= LARGEST_RADIX {
        return n;
    }
    (2..=BEST_REAL_RADIX).rfind(is_factor).or_else(|| (2..=LARGEST_RADIX).find(is_factor)).unwrap_or(1)
}

/// The prime factors of `n`, merged evenly into as few radices as will do. They ascend, so that the runs of
/// neighbouring elements stay long.
fn radices(mut n: i64, greatest: i64) -> Vec<i64> {
    let mut primes = Vec::new();
    let mut divisor = 2;
    while n > 1 {
        if divisor * divisor > n {
            divisor = n;
        }
        if n % divisor == 0 {
            primes.push(divisor);
            n /= divisor;
        } else {
            divisor += 1;
        }
    }
    let merged_into = |count: usize| {
        let mut radices = vec![1; count];
        for &prime in primes.iter().rev() {
            let least = radices.iter_mut().min().filter(|least| **least == 1 || **least * prime <= greatest)?;
            *least *= prime;
        }
        radices.sort_unstable();
        Some(radices)
    };
    (0..=primes.len()).find_map(merged_into).expect("each prime can be a radix")
}
