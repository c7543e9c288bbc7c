//! The Schur form by Francis's QR iteration: double shifts for a real matrix, and single shifts for a complex one.
//!
//! Shifts and deflation follow LAPACK's rules, which decide the order of the eigenvalues.

use super::householder::{Reflector, hessenberg};
use super::matrix::{Matrix, Number};
use num_complex::Complex64;

/// Elements this small count as zero.
pub const NEGLIGIBLE: f64 = f64::MIN_POSITIVE / f64::EPSILON;

const STALLED_SWEEPS: usize = 25;

/// The matrix is Z T Z^H.
pub struct Schur<T> {
    pub t: Matrix<T>,
    pub z: Matrix<T>,
}

impl<T: Number> Schur<T> {
    /// `None` if the iteration does not converge.
    pub fn of(mut a: Matrix<T>) -> Option<Self> {
        let n = a.rows;
        let mut z = Matrix::identity(n, n);
        hessenberg(&mut a).iter().for_each(|reflector| reflector.mix_columns(&mut z));
        let mut form = Self { t: Matrix::from_fn(n, n, |i, j| if i > j + 1 { T::ZERO } else { a[(i, j)] }), z };
        let (mut end, mut sweeps) = (n, 0);
        while end > 0 {
            let last = end - 1;
            // Once the iteration has stalled, an element need only be small beside the whole matrix.
            let largest = || form.t.elements.iter().fold(0.0, |most, x| x.l1_norm().max(most));
            let negligible =
                if sweeps < STALLED_SWEEPS { NEGLIGIBLE } else { NEGLIGIBLE.max(f64::EPSILON * largest()) };
            let first = (1..end).rev().find(|&k| form.splits_at(k, negligible)).unwrap_or(0);
            if first > 0 {
                form.t[(first, first - 1)] = T::ZERO;
            }
            if first == last {
                (end, sweeps) = (first, 0);
            } else if first + 1 == last && !T::IS_COMPLEX {
                form.standardise(first);
                (end, sweeps) = (first, 0);
            } else if sweeps == 30 * n.max(10) {
                return None;
            } else {
                sweeps += 1;
                form.sweep(first, last, form.shift(first, last, sweeps));
            }
        }
        Some(form)
    }

    /// Ahues and Tisseur's test of whether the subdiagonal element in row k is negligible.
    fn splits_at(&self, k: usize, negligible: f64) -> bool {
        let size = |i, j| self.t[(i, j)].l1_norm();
        let (below, above, gap) = (size(k, k - 1), size(k - 1, k), (self.t[(k - 1, k - 1)] - self.t[(k, k)]).l1_norm());
        let mut nearby = size(k - 1, k - 1) + size(k, k);
        if nearby == 0.0 {
            nearby = [k - 1, k + 1].iter().filter(|i| (1..self.t.rows).contains(i)).map(|&i| size(i, i - 1)).sum();
        }
        let scale = below.max(above) + size(k, k).max(gap);
        let product = |x: f64, y: f64| x.min(y) * (x.max(y) / scale);
        let harmless = product(below, above) <= NEGLIGIBLE.max(f64::EPSILON * product(size(k, k), gap));
        below <= negligible || (below <= f64::EPSILON * nearby && harmless)
    }

    /// The eigenvalue of the last 2x2 block that is nearer its last element. Every tenth shift breaks cycles.
    fn shift(&self, first: usize, last: usize, sweeps: usize) -> Complex64 {
        let at = |i, j| self.t[(i, j)].to_complex();
        if sweeps.is_multiple_of(10) {
            let (corner, [outer, inner]) =
                if sweeps.is_multiple_of(20) { (last, [last, last - 1]) } else { (first, [first + 1, first + 2]) };
            let below = |i: usize| at(i, i - 1).norm();
            return match T::IS_COMPLEX {
                true => at(corner, corner) + 0.75 * below(outer),
                false => at(corner, corner) + Complex64::new(0.75, 0.4375f64.sqrt()) * (below(outer) + below(inner)),
            };
        }
        let block = [at(last - 1, last - 1), at(last - 1, last), at(last, last - 1), at(last, last)];
        let scale: f64 = block.iter().map(|x| x.l1_norm()).sum();
        let [a, b, c, d] = block.map(|x| x / scale);
        let half_gap = (d - a) / 2.0;
        let root = (half_gap * half_gap + b * c).sqrt();
        let is_nearer = (root * half_gap.conj()).re > 0.0 || (half_gap == Complex64::ZERO && !T::IS_COMPLEX);
        ((a + d) / 2.0 + if is_nearer { root } else { -root }) * scale
    }

    /// Makes a bulge at the top of the block, and chases it off the bottom.
    fn sweep(&mut self, first: usize, last: usize, shift: Complex64) {
        let at = |i, j| self.t[(first + i, first + j)];
        let head = at(0, 0) - T::from_complex(shift);
        let mut bulge = vec![head, at(1, 0)];
        if !T::IS_COMPLEX {
            // The first column of (T - shift)(T - conj(shift)), scaled.
            let scale = head.abs() + shift.im.abs() + at(1, 0).abs();
            let below = at(1, 0) / scale;
            let top = below * at(0, 1) + head * (head / scale) + T::real(shift.im * (shift.im / scale));
            bulge = vec![top, below * (head + at(1, 1) - T::real(shift.re)), below * at(2, 1)];
        }
        let length = bulge.len();
        for k in first..last {
            let rows = k..(k + length).min(last + 1);
            let column = if k == first { bulge.clone() } else { rows.clone().map(|i| self.t[(i, k - 1)]).collect() };
            let (reflector, beta) = Reflector::onto_axis(k, column);
            if k > first {
                rows.for_each(|i| self.t[(i, k - 1)] = if i == k { beta } else { T::ZERO });
            }
            self.reflect(&reflector);
        }
    }

    fn reflect(&mut self, reflector: &Reflector<T>) {
        reflector.mix_rows(&mut self.t, reflector.first..self.z.rows);
        reflector.mix_columns(&mut self.t);
        reflector.mix_columns(&mut self.z);
    }

    /// Makes the real 2x2 block at k triangular, or if its eigenvalues are complex, its diagonal elements equal.
    fn standardise(&mut self, k: usize) {
        let block = |form: &Self| [(0, 0), (0, 1), (1, 0), (1, 1)].map(|(i, j)| form.t[(k + i, k + j)].re());
        let [a, b, c, d] = block(self);
        let half_gap = (a - d) / 2.0;
        let scale = half_gap.abs().max(b.abs()).max(c.abs());
        let discriminant = (half_gap / scale).powi(2) + (b / scale) * (c / scale);
        let eigenvalues = if b == 0.0 {
            self.rotate(k, 0.0, 1.0);
            [d, a]
        } else if discriminant >= 4.0 * f64::EPSILON {
            let step = half_gap + (scale * discriminant.sqrt()).copysign(half_gap);
            self.rotate(k, step, c);
            [d + step, d - b / step * c]
        } else {
            if half_gap != 0.0 {
                let sum = b + c;
                self.rotate(k, sum.hypot(a - d) + sum.abs(), (d - a) * sum.signum());
            }
            let ([_, b, c, _], mean) = (block(self), (a + d) / 2.0);
            if c == 0.0 || (b != 0.0 && b.signum() != c.signum()) {
                (self.t[(k, k)], self.t[(k + 1, k + 1)]) = (T::real(mean), T::real(mean));
                return;
            }
            self.rotate(k, b.abs().sqrt(), c.abs().sqrt());
            let spread = (b.abs().sqrt() * c.abs().sqrt()).copysign(c);
            [mean + spread, mean - spread]
        };
        [self.t[(k, k)], self.t[(k + 1, k + 1)]] = eigenvalues.map(T::real);
        self.t[(k + 1, k)] = T::ZERO;
    }

    /// Turns axis k to the direction (x, y) in the plane of k and k + 1.
    fn rotate(&mut self, k: usize, x: f64, y: f64) {
        // Either may be denormal.
        let [x, y] = [x, y].map(|part| part / x.abs().max(y.abs()));
        let (cosine, sine) = (x / x.hypot(y), y / x.hypot(y));
        let mix = |a: &mut Matrix<T>, p, q| (a[p], a[q]) = (a[p] * cosine + a[q] * sine, a[q] * cosine - a[p] * sine);
        let n = self.t.rows;
        (0..n).for_each(|j| mix(&mut self.t, (k, j), (k + 1, j)));
        (0..n).for_each(|i| mix(&mut self.t, (i, k), (i, k + 1)));
        (0..n).for_each(|i| mix(&mut self.z, (i, k), (i, k + 1)));
    }
}
