//! Fourier transforms of lines that fit the cache. Each lane has a line of its own, so the butterflies need no shuffles.
//!
//! A real signal of even length is transformed as a complex one of half that length.

mod butterflies;

use super::{for_overlapping_runs, for_overlapping_vectors, share, task_count};
use crate::array::ElementType;
use crate::hlo::{FftKind, InstId, Op};
use crate::index::{Expr, delinearize, linearize};
use crate::kernel::{Binary, BufferId, Builder, Prim, Value};
use crate::lower::element::Elements;
use crate::lower::math::memory_prim;
use crate::lower::{Fusion, Lowered};
use butterflies::{Complex, conjugate, each_part, multiply, place_of, plus_and_minus_i_times, transform};

/// Complex vectors in the workspace.
#[derive(Clone, Copy)]
struct Line {
    buffer: BufferId,
    lanes: i64,
}

impl Line {
    fn offset(self, part: impl Into<Expr>, place: &Expr) -> Expr {
        (place * 2 + part) * self.lanes + Expr::lane(self.lanes as u32)
    }

    fn load(self, b: &mut Builder, place: &Expr) -> Complex {
        [0, 1].map(|part| b.load(self.buffer, &self.offset(part, place)))
    }

    fn store(self, b: &mut Builder, place: &Expr, value: Complex) {
        value.into_iter().zip(0..).for_each(|(value, part)| b.store(self.buffer, &self.offset(part, place), value));
    }
}

struct Fourier<'a> {
    e: Elements<'a>,
    kind: FftKind,
    ty: ElementType,
    planes: InstId,
    roots: InstId,
    /// Bluestein's tables, for a length that has a large prime factor.
    convolution: Option<[InstId; 3]>,
    /// The length that the butterflies transform.
    size: i64,
    length: i64,
    /// The operand's sizes and the result's.
    dims: [&'a [i64]; 2],
    lanes: i64,
    /// Whether reading, and writing, turn squares in registers, because each line is contiguous.
    in_squares: [bool; 2],
}

pub fn fourier(fusion: Fusion) -> Lowered {
    let (computation, root) = (fusion.computation, &fusion.computation[fusion.computation.root]);
    let (Op::Dft(kind), &[planes, roots, ..]) = (&root.op, &root.operands[..]) else {
        unreachable!("the root is a dft")
    };
    let (operand, length) = (computation.array(planes), computation.array(roots).dims[1]);
    let convolution: Option<[InstId; 3]> = root.operands[2..].try_into().ok();
    let size = convolution.map_or(kind.points(length), |[_, spectrum, _]| computation.array(spectrum).dims[1]);
    let lines = [1, 2, 4].map(|dim| operand.dims[dim]);
    let register = i64::from(fusion.machine.vector_bytes) / operand.ty.bytes() as i64;
    let axis = (0..3).max_by_key(|&axis| lines[axis].min(register)).expect("three axes");
    let lanes = register.min(lines[axis]);
    let mut groups = lines;
    groups[axis] = (lines[axis] + lanes - 1) / lanes;
    let count: i64 = groups.iter().product();
    let tasks = task_count(&fusion.machine, (count * size * (2 * i64::from(size.ilog2()) + 16)) as f64).min(count);

    let (e, mut b) = Elements::start(fusion);
    let in_squares = [lines[2], lines[1] * lines[2]].map(|stride| stride == 1 && lanes.count_ones() == 1);
    let dims = [&operand.dims[..], &root.shape.array().dims];
    let mut fourier =
        Fourier { e, kind: *kind, ty: operand.ty, planes, roots, convolution, size, length, dims, lanes, in_squares };
    let (first, last) = share(&b.tasks(tasks), tasks, count);
    let places = b.local(Prim::I32, size + 1);
    for_overlapping_vectors(&mut b, size + 1, |b, frequency| {
        let place = b.narrow_index_value(&place_of(&frequency, size));
        b.store(places, &frequency, place);
    });
    b.for_range(&first, &last, |b, group| {
        // The last group may overlap the one before, and then stores the same bits again.
        let mut first_line = delinearize(&group, &groups);
        first_line[axis] = b.index_min(&(&first_line[axis] * lanes), lines[axis] - lanes);
        let line_at = |lane: Expr| {
            let mut line = first_line.clone();
            line[axis] = &line[axis] + lane;
            line
        };
        fourier.transform_group(b, places, &line_at);
    });
    fourier.e.finish(b)
}

/// The batch, count and rest of the line in a lane.
type LineAt<'a> = &'a dyn Fn(Expr) -> Vec<Expr>;

impl Fourier<'_> {
    fn transform_group(&mut self, b: &mut Builder, places: BufferId, line_at: LineAt) {
        let (points, lanes, prim) = (self.kind.points(self.length), self.lanes, memory_prim(self.ty));
        let new_line = |b: &mut Builder| Line { buffer: b.local(prim, 2 * (points + 1) * lanes), lanes };
        let is_convolved = self.convolution.is_some();
        let place = |b: &mut Builder, frequency: &Expr| {
            if is_convolved { frequency.modulo(points) } else { looked_up(b, places, frequency, points) }
        };
        let (line, zero, is_halved) = (new_line(b), b.float(prim, 0.0), points < self.length);
        match self.kind {
            FftKind::Forward | FftKind::Inverse => self.read(b, line_at, line, |part, at| line.offset(part, at)),
            FftKind::RealForward if is_halved => self.read(b, line_at, line, |_, at| line.offset(at, &0.into())),
            FftKind::RealForward => {
                self.read(b, line_at, line, |part, at| line.offset(part, at));
                b.repeat(points, |b, at| b.store(line.buffer, &line.offset(1, &at), zero));
            }
            FftKind::RealInverse if is_halved => {
                let half = new_line(b);
                self.read(b, line_at, half, |part, at| half.offset(part, at));
                [0, points].into_iter().for_each(|at| b.store(half.buffer, &half.offset(1, &at.into()), zero));
                b.repeat(points, |b, at| {
                    let pair = [half.load(b, &at), half.load(b, &(Expr::from(points) - &at))];
                    let value = self.join_mirrors(b, pair, &at)[0];
                    line.store(b, &at, value);
                });
            }
            FftKind::RealInverse => {
                self.read(b, line_at, line, |part, at| line.offset(part, at));
                b.store(line.buffer, &line.offset(1, &0.into()), zero);
                b.repeat(points / 2, |b, at| {
                    let value = line.load(b, &(&at + 1));
                    let mirrored = conjugate(b, value);
                    line.store(b, &(Expr::from(points - 1) - at), mirrored);
                });
            }
        }

        let (inverse, step) = (matches!(self.kind, FftKind::Inverse | FftKind::RealInverse), self.length / points);
        match self.convolution {
            Some(tables) => self.convolve(b, line, places, tables, inverse),
            None => transform(b, line, points, inverse, |b, power| self.entry(b, self.roots, &(power * step))),
        }

        match self.kind {
            FftKind::RealForward if is_halved => {
                let half = new_line(b);
                b.repeat(points / 2 + 1, |b, at| {
                    let mirror = Expr::from(points) - &at;
                    let pair = [&at, &mirror].map(|at| place(b, at)).map(|place| line.load(b, &place));
                    let [plus, minus] = self.join_mirrors(b, pair, &at).map(|sum| sum.map(|part| b.mul(part, 0.5)));
                    let mirrored = conjugate(b, plus);
                    half.store(b, &mirror, mirrored);
                    half.store(b, &at, minus);
                });
                self.write(b, line_at, half, |_, part, at| half.offset(part, at));
            }
            FftKind::RealInverse if is_halved => {
                self.write(b, line_at, line, |b, _, at| line.offset(at.modulo(2), &place(b, &at.floor_div(2))));
            }
            FftKind::Forward | FftKind::Inverse | FftKind::RealForward | FftKind::RealInverse => {
                self.write(b, line_at, line, |b, part, at| line.offset(part, &place(b, at)));
            }
        }
    }

    /// Since jk = (j^2 + k^2 - (k - j)^2) / 2, a transform is a convolution, which may be padded to any length.
    /// The way back is the same transform, of the conjugate. Frequencies end in their natural order.
    fn convolve(&mut self, b: &mut Builder, line: Line, places: BufferId, tables: [InstId; 3], inverse: bool) {
        let ([chirp, spectrum, roots], size, points) = (tables, self.size, self.kind.points(self.length));
        let prim = memory_prim(self.ty);
        let [padded, filtered] = [(); 2].map(|()| Line { buffer: b.local(prim, 2 * size * line.lanes), ..line });
        let zero = b.float(prim, 0.0);
        b.repeat(points, |b, at| {
            let (value, factor) = (line.load(b, &at), self.entry(b, chirp, &at));
            let product = multiply(b, value, factor);
            padded.store(b, &at, product);
        });
        b.for_range(&points.into(), &size.into(), |b, at| padded.store(b, &at, [zero; 2]));
        transform(b, padded, size, inverse, |b, power| self.entry(b, roots, power));
        b.repeat(size, |b, at| {
            let place = looked_up(b, places, &at, size);
            let (value, factor) = (padded.load(b, &place), self.entry(b, spectrum, &at));
            let product = multiply(b, value, factor);
            let product = conjugate(b, product);
            filtered.store(b, &at, product);
        });
        transform(b, filtered, size, inverse, |b, power| self.entry(b, roots, power));
        b.repeat(points, |b, at| {
            let place = looked_up(b, places, &at, size);
            let value = filtered.load(b, &place);
            let (value, factor) = (conjugate(b, value), self.entry(b, chirp, &at));
            let product = multiply(b, value, factor);
            line.store(b, &at, product);
        });
    }

    fn entry(&mut self, b: &mut Builder, table: InstId, at: &Expr) -> Complex {
        [0, 1].map(|part| self.e.value(b, table, &[part.into(), at.clone()]))
    }

    /// `(x + y*) ± i w (x - y*)`, which leads from the spectrum of a real signal to that of its pairs, and back.
    fn join_mirrors(&mut self, b: &mut Builder, [x, y]: [Complex; 2], frequency: &Expr) -> [Complex; 2] {
        let (mirrored, root) = (conjugate(b, y), self.entry(b, self.roots, frequency));
        let [sum, difference] = [Binary::Add, Binary::Sub].map(|op| each_part(b, op, x, mirrored));
        let turned = multiply(b, difference, root);
        plus_and_minus_i_times(b, sum, turned)
    }

    /// Copies the lines of the operand to the workspace. `offset` is given the plane and the place in the line.
    fn read(&mut self, b: &mut Builder, line_at: LineAt, to: Line, offset: impl Fn(&Expr, &Expr) -> Expr) {
        let (lanes, planes, e) = (self.lanes, self.planes, &mut self.e);
        let (parts, length) = (self.dims[0][0], self.dims[0][3]);
        let width = if self.in_squares[0] && length >= lanes { lanes } else { 1 };
        for_overlapping_runs(b, length, width, |b, start| {
            // The planes mostly come from different places.
            for part in (0..parts).map(Expr::from) {
                let mut load = |b: &mut Builder, lane: Expr, at: Expr| {
                    let [batch, count, rest] = line_at(lane).try_into().expect("three coordinates");
                    let value = e.value(b, planes, &[part.clone(), batch, count, at, rest]);
                    b.splat(value, lanes as u32)
                };
                let all = Expr::lane(lanes as u32);
                let vectors = match width {
                    1 => vec![load(b, all, start.clone())],
                    _ => (0..lanes).map(|lane| load(b, lane.into(), &start + &all)).collect(),
                };
                for (vector, step) in b.transpose(vectors).into_iter().zip(0..) {
                    b.store(to.buffer, &offset(&part, &(&start + step)), vector);
                }
            }
        });
    }

    fn write(&self, b: &mut Builder, line_at: LineAt, from: Line, offset: impl Fn(&mut Builder, &Expr, &Expr) -> Expr) {
        let (lanes, dims) = (self.lanes, self.dims[1]);
        let width = if self.in_squares[1] && dims[2] >= lanes { lanes } else { 1 };
        b.repeat(dims[0], |b, part| {
            for_overlapping_runs(b, dims[2], width, |b, start| {
                let load = |step: i64| {
                    let offset = offset(b, &part, &(&start + step));
                    b.load(from.buffer, &offset)
                };
                let (vectors, all): (Vec<Value>, _) = ((0..width).map(load).collect(), Expr::lane(lanes as u32));
                for (vector, lane) in b.transpose(vectors).into_iter().zip(0..) {
                    let (lane, at) =
                        if width == 1 { (all.clone(), start.clone()) } else { (lane.into(), &start + &all) };
                    let [batch, count, rest] = line_at(lane).try_into().expect("three coordinates");
                    b.store(self.e.output(0), &linearize(&[part.clone(), batch, at, count, rest], dims), vector);
                }
            });
        });
    }
}

/// Where the butterflies left a frequency.
fn looked_up(b: &mut Builder, places: BufferId, frequency: &Expr, size: i64) -> Expr {
    let place = b.load(places, frequency);
    b.as_index(place, 0, size - 1)
}
