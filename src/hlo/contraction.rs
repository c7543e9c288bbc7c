//! Dots and convolutions, seen alike as batched matrix products.

use super::indexing::{GuardedIndex, assemble_index, other_dims, pick};
use super::*;
use crate::array::{ArrayShape, ElementType};
use crate::index::Expr;
use std::ops::{Index, IndexMut};

/// With fewer, a plain loop for each element is as quick as any tiles. A guess.
const LEAST_MULTIPLY_ADDS: i64 = 16384;

/// `result[batch, m, n] = Σ lhs[batch, m, k] × rhs[batch, k, n]`, where each of the four is a list of coordinates.
/// M counts the rows, N the columns, and K the depth.
///
/// A convolution's batch is its groups, its rows are its output's images and pixels, and its columns its output features.
#[derive(Clone, Debug)]
pub struct Contraction<'a> {
    pub batch: Vec<i64>,
    /// The sizes of the dimensions that only one operand has: the left one's make up M, and the right one's N.
    pub free: Operands<Vec<i64>>,
    /// The sizes of the dimensions that make up K.
    pub depth: Vec<i64>,
    pub operands: Operands<InstId>,
    pub result: &'a ArrayShape,
    pub shapes: Operands<&'a ArrayShape>,
    /// The dimensions of each operand that the depth's coordinates stand for.
    contracted: Operands<Vec<usize>>,
    form: Form<'a>,
}

/// A dot or a convolution, and the instruction that it is.
#[derive(Clone, Debug)]
pub struct Dot<'a> {
    pub id: InstId,
    pub contraction: Contraction<'a>,
}

impl<'a> Dot<'a> {
    pub fn of(computation: &'a Computation, id: InstId) -> Option<Self> {
        Some(Self { id, contraction: Contraction::of(computation, id)? })
    }

    pub fn first_in(computation: &'a Computation) -> Option<Self> {
        computation.ids().find_map(|id| Self::of(computation, id))
    }

    /// In a fusion of tiles, that is the one which is tiled.
    pub fn last_in(computation: &'a Computation) -> Option<Self> {
        computation.ids().rev().find_map(|id| Self::of(computation, id))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Operand {
    Lhs,
    Rhs,
}

impl Operand {
    pub const BOTH: [Self; 2] = [Self::Lhs, Self::Rhs];

    pub fn other(self) -> Self {
        if self == Self::Lhs { Self::Rhs } else { Self::Lhs }
    }
}

/// Something for each operand of a contraction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Operands<T> {
    pub lhs: T,
    pub rhs: T,
}

impl<T> Operands<T> {
    pub fn from_fn(mut make: impl FnMut(Operand) -> T) -> Self {
        Self { lhs: make(Operand::Lhs), rhs: make(Operand::Rhs) }
    }

    pub fn map<U>(self, mut change: impl FnMut(T) -> U) -> Operands<U> {
        Operands { lhs: change(self.lhs), rhs: change(self.rhs) }
    }
}

impl<T> Index<Operand> for Operands<T> {
    type Output = T;

    fn index(&self, operand: Operand) -> &T {
        if operand == Operand::Lhs { &self.lhs } else { &self.rhs }
    }
}

impl<T> IndexMut<Operand> for Operands<T> {
    fn index_mut(&mut self, operand: Operand) -> &mut T {
        if operand == Operand::Lhs { &mut self.lhs } else { &mut self.rhs }
    }
}

/// `batch` products of an M×K matrix and a K×N one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GemmSizes {
    pub batch: i64,
    pub m: i64,
    pub n: i64,
    pub k: i64,
}

impl GemmSizes {
    pub fn multiply_adds(self) -> i64 {
        [self.m, self.n, self.k].into_iter().fold(self.batch, i64::saturating_mul)
    }

    /// M for the left operand, and N for the right.
    pub fn free(self, operand: Operand) -> i64 {
        Operands { lhs: self.m, rhs: self.n }[operand]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tiles {
    Matrices,
    /// A matrix times a vector, where a loop for each result would read the matrix across its memory.
    MatrixVector,
    /// A convolution that [slides](Contraction::suits_sliding) over its input in place.
    Sliding,
}

/// The dimensions of an operand that is just a batch of matrices.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct MatrixDims {
    pub batch: Vec<usize>,
    pub free: Vec<usize>,
    pub contracted: Vec<usize>,
}

#[derive(Clone, Copy, Debug)]
enum Form<'a> {
    Dot(&'a DotSpec),
    Convolution(&'a ConvSpec),
}

impl<'a> Contraction<'a> {
    pub fn of(computation: &'a Computation, id: InstId) -> Option<Self> {
        let form = match &computation[id].op {
            Op::Dot(spec) => Form::Dot(spec),
            Op::Convolution(spec) => Form::Convolution(spec),
            ops!(Plumbing | Elementwise | View | Indexing | Reduction | Root) => return None,
            ops!(Fusion | ControlFlow | HostCall | Removed) => return None,
        };
        let operands = Operands::from_fn(|side| computation[id].operands[side as usize]);
        let (shapes, result) = (operands.map(|operand| computation.array(operand)), computation.array(id));
        let (batch, free, mut pairs): (_, _, Vec<(usize, usize)>) = match form {
            Form::Dot(spec) => (
                pick(&shapes.lhs.dims, &spec.lhs_batch),
                Operands {
                    lhs: pick(&shapes.lhs.dims, &spec.lhs_free(shapes.lhs.rank())),
                    rhs: pick(&shapes.rhs.dims, &spec.rhs_free(shapes.rhs.rank())),
                },
                spec.lhs_contracting.iter().copied().zip(spec.rhs_contracting.iter().copied()).collect(),
            ),
            Form::Convolution(spec) => {
                let groups = spec.feature_groups * spec.batch_groups;
                let spatial = spec.input.spatial.iter().copied().zip(spec.kernel.spatial.iter().copied());
                (
                    vec![groups],
                    Operands {
                        lhs: pick(&result.dims, &pixel_dims(spec)),
                        rhs: vec![result.dims[spec.output.feature] / groups],
                    },
                    spatial.chain([(spec.input.feature, spec.kernel.feature)]).collect(),
                )
            }
        };
        // The left operand's minor dimension goes last, and those of one element first.
        pairs.sort_by_key(|&(lhs, rhs)| (shapes.rhs.dims[rhs] > 1, lhs));
        let (lhs, rhs): (Vec<usize>, Vec<usize>) = pairs.into_iter().unzip();
        Some(Self {
            batch,
            free,
            depth: pick(&shapes.rhs.dims, &rhs),
            operands,
            result,
            shapes,
            contracted: Operands { lhs, rhs },
            form,
        })
    }

    /// If a dot's operand is a concatenation along its first free dimension: the dot for each part, and where along that
    /// dimension the part starts.
    pub fn parts(&self, computation: &'a Computation, side: Operand) -> Option<Vec<(Self, i64)>> {
        let whole = &computation[self.operands[side]];
        let Op::Concatenate { dim } = whole.op else { return None };
        if self.is_convolution() || self.matrix_dims(side)?.free.first() != Some(&dim) {
            return None;
        }
        let mut end = 0;
        let part = |&operand: &InstId| {
            let (mut part, shape, start) = (self.clone(), computation.array(operand), end);
            (part.operands[side], part.shapes[side], part.free[side][0]) = (operand, shape, shape.dims[dim]);
            end += shape.dims[dim];
            (part, start)
        };
        Some(whole.operands.iter().map(part).collect())
    }

    /// The dimensions of an operand that the depth's coordinates stand for.
    pub fn contracted(&self, side: Operand) -> &[usize] {
        &self.contracted[side]
    }

    pub fn convolution(&self) -> Option<&'a ConvSpec> {
        if let Form::Convolution(spec) = self.form { Some(spec) } else { None }
    }

    pub fn is_convolution(&self) -> bool {
        self.convolution().is_some()
    }

    /// Whether it is a convolution whose last two contracted dimensions are one run of its input's memory: a row of the
    /// window, and all the features of each pixel.
    pub fn has_contiguous_window_rows(&self) -> bool {
        let (Form::Convolution(spec), rank) = (self.form, self.shapes.lhs.rank()) else { return false };
        let is_dense = |(window, &dim): (&WindowDim, &usize)| {
            dim + 2 == rank && window.window_dilation == 1 && window.base_dilation == 1
        };
        spec.feature_groups == 1
            && spec.input.feature + 1 == rank
            && spec.window.iter().zip(&spec.input.spatial).any(is_dense)
            && self.contracted.lhs.ends_with(&[rank - 2, rank - 1])
    }

    pub fn precision(&self) -> Precision {
        match self.form {
            Form::Dot(spec) => spec.precision,
            Form::Convolution(spec) => spec.precision,
        }
    }

    pub fn sizes(&self) -> GemmSizes {
        let [batch, m, n, k] =
            [&self.batch, &self.free.lhs, &self.free.rhs, &self.depth].map(|dims| dims.iter().product());
        GemmSizes { batch, m, n, k }
    }

    /// Whether the last dimension of an operand that has several elements is a contracted one.
    pub fn contracts_minor_dim(&self, side: Operand) -> bool {
        self.shapes[side]
            .dims
            .iter()
            .rposition(|&size| size > 1)
            .is_some_and(|dim| self.contracted[side].contains(&dim))
    }

    /// `None` for a convolution's input, which is no batch of matrices, and for its filter if it has groups.
    pub fn matrix_dims(&self, side: Operand) -> Option<MatrixDims> {
        let batch = match self.form {
            Form::Dot(spec) => Operands { lhs: &spec.lhs_batch, rhs: &spec.rhs_batch }[side].clone(),
            Form::Convolution(_) if side == Operand::Rhs && self.batch == [1] => Vec::new(),
            Form::Convolution(_) => return None,
        };
        let contracted = self.contracted[side].clone();
        let free = other_dims(self.shapes[side].rank(), &[&batch[..], &contracted].concat());
        Some(MatrixDims { batch, free, contracted })
    }

    /// The operand that gives the result its last dimension of several elements.
    pub fn minor_operand(&self) -> Operand {
        let minor = self.result.dims.iter().rposition(|&size| size > 1);
        let is_rhs = match self.form {
            Form::Dot(_) => self.sizes().n > 1,
            Form::Convolution(spec) => minor == Some(spec.output.feature),
        };
        if is_rhs { Operand::Rhs } else { Operand::Lhs }
    }

    /// The type in which products are formed and summed. Integers wrap, so a wider one changes nothing.
    pub fn accumulator(&self) -> ElementType {
        let is_wide = [self.shapes.lhs, self.shapes.rhs, self.result].iter().any(|shape| shape.ty.bits() == 64);
        match (self.result.ty.is_float(), is_wide) {
            (true, true) => ElementType::F64,
            (true, false) => ElementType::F32,
            (false, true) => ElementType::S64,
            (false, false) => ElementType::S32,
        }
    }

    /// The element of an operand at a row or column. Where it does not exist, it counts as zero.
    pub fn operand_index(&self, side: Operand, batch: &[Expr], free: &[Expr], depth: &[Expr]) -> GuardedIndex {
        let (rank, contracted) = (self.shapes[side].rank(), &self.contracted[side]);
        let spec = match self.form {
            Form::Convolution(spec) => spec,
            Form::Dot(spec) => {
                let batch_dims = Operands { lhs: &spec.lhs_batch, rhs: &spec.rhs_batch }[side];
                let free_dims = other_dims(rank, &[&batch_dims[..], contracted].concat());
                return GuardedIndex::unguarded(assemble_index(
                    rank,
                    [(batch_dims, batch), (&free_dims, free), (contracted, depth)],
                ));
            }
        };
        let (group, dims) = (&batch[0], &self.shapes[side].dims);
        let mut index = assemble_index(rank, [(contracted, depth)]);
        let mut read = GuardedIndex::default();
        if side == Operand::Rhs {
            index[spec.kernel.batch] = group * self.free.rhs[0] + &free[0];
            for (window, &dim) in spec.window.iter().zip(&spec.kernel.spatial) {
                index[dim] = window.tap(&index[dim]);
            }
        } else {
            let pixel = assemble_index(rank, [(pixel_dims(spec), free)]);
            index[spec.input.batch] = pixel[spec.output.batch].clone();
            let grouped = if spec.batch_groups > 1 { spec.input.batch } else { spec.input.feature };
            index[grouped] = group * (dims[grouped] / self.batch[0]) + &index[grouped];
            for ((window, &dim), &output_dim) in spec.window.iter().zip(&spec.input.spatial).zip(&spec.output.spatial) {
                index[dim] = read.window_coordinate(window, &pixel[output_dim], &index[dim], dims[dim]);
            }
        }
        GuardedIndex { index, ..read }
    }

    pub fn result_index(&self, batch: &[Expr], row: &[Expr], column: &[Expr]) -> Vec<Expr> {
        let Form::Convolution(spec) = self.form else { return [batch, row, column].concat() };
        let mut index = assemble_index(self.result.rank(), [(pixel_dims(spec), row)]);
        index[spec.output.feature] = &batch[0] * self.free.rhs[0] + &column[0];
        index
    }

    /// The batch, and the row and column, of an element of the result.
    pub fn split_result_index(&self, index: &[Expr]) -> (Vec<Expr>, Operands<Vec<Expr>>) {
        let Form::Convolution(spec) = self.form else {
            let (batch, free) = index.split_at(self.batch.len());
            let (row, column) = free.split_at(self.free.lhs.len());
            return (batch.to_vec(), Operands { lhs: row.to_vec(), rhs: column.to_vec() });
        };
        let (feature, per_group) = (&index[spec.output.feature], self.free.rhs[0]);
        (
            vec![feature.floor_div(per_group)],
            Operands { lhs: pick(index, &pixel_dims(spec)), rhs: vec![feature.modulo(per_group)] },
        )
    }

    /// Whether it is a convolution with its features last, whose results each read so few channels that packing would
    /// not pay. A vector of `lanes` features must lie within a group, or have whole groups that are as wide as their inputs.
    pub fn suits_sliding(&self, lanes: i64) -> bool {
        // Guesses. The last keeps the sums short enough for one accumulator.
        const FEW_CHANNELS: i64 = 8;
        const MOST_GROUP_CHANNELS: i64 = 32;
        const WIDEST_WINDOW: i64 = 8;
        const FEWEST_PIXELS: i64 = 4;
        const MOST_TERMS: i64 = 1024;
        let (Form::Convolution(spec), sizes) = (self.form, self.sizes()) else { return false };
        let last = self.result.rank() - 1;
        let Some(axis) = spec.output.spatial.iter().position(|&dim| dim + 1 == last) else { return false };
        let channels = self.shapes.rhs.dims[spec.kernel.feature];
        let suits_channels = match spec.feature_groups {
            1 => channels < FEW_CHANNELS && spec.window[axis].size > 1,
            _ if sizes.n % lanes == 0 => channels <= MOST_GROUP_CHANNELS,
            _ => channels == sizes.n && lanes % channels == 0 && spec.input.feature == last,
        };
        suits_channels
            && [spec.output.feature, spec.kernel.batch] == [last; 2]
            && spec.batch_groups == 1
            && spec.window[axis].base_dilation == 1
            && spec.window[axis].size <= WIDEST_WINDOW
            && self.result.dims[last - 1] >= FEWEST_PIXELS
            && 2 * self.result.dims[last] >= lanes
            && sizes.k <= MOST_TERMS
            && sizes.multiply_adds() >= LEAST_MULTIPLY_ADDS
            && self.accumulator() == ElementType::F32
    }

    /// The kind of tiles that would pay on any machine. With none, each element is a loop of its own, wherever it is used.
    pub fn tiles(&self) -> Option<Tiles> {
        self.tiles_given(|_| false)
    }

    /// The same, where `is_prepacked` tells which operands will lie in panels, whatever their order is now.
    pub fn tiles_given(&self, is_prepacked: impl Fn(InstId) -> bool) -> Option<Tiles> {
        // Guesses at the sizes below which packing costs more than tiles save.
        const LEAST_SIDE: i64 = 4;
        const LEAST_VECTOR: i64 = 16;
        let sizes @ GemmSizes { batch, m, n, k } = self.sizes();
        if k < LEAST_SIDE || sizes.multiply_adds() < LEAST_MULTIPLY_ADDS {
            return None;
        }
        if m.min(n) >= LEAST_SIDE {
            return Some(Tiles::Matrices);
        }
        if self.is_convolution() {
            return (batch == 1).then_some(Tiles::Matrices);
        }
        let matrix = if n > m { Operand::Rhs } else { Operand::Lhs };
        let is_across_memory = is_prepacked(self.operands[matrix]) || !self.contracts_minor_dim(matrix);
        (m.max(n) >= LEAST_VECTOR && is_across_memory).then_some(Tiles::MatrixVector)
    }
}

/// The dimensions of a convolution's result other than its features.
fn pixel_dims(spec: &ConvSpec) -> Vec<usize> {
    other_dims(spec.window.len() + 2, &[spec.output.feature])
}
