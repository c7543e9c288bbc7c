//! Index maps: which element of its operand an element of an operation's result comes from.

use super::*;
use crate::index::{self, Expr};

/// An element of an operand, which exists only if each guard's expression is in `0..` its size.
#[derive(Clone, Debug, Default)]
pub struct GuardedIndex {
    pub index: Vec<Expr>,
    pub guards: Vec<(Expr, i64)>,
}

impl GuardedIndex {
    pub fn unguarded(index: Vec<Expr>) -> Self {
        Self { index, guards: Vec::new() }
    }

    /// The coordinate at `position` along an array of `size` whose elements lie `spacing` apart.
    pub fn spaced_coordinate(&mut self, position: Expr, spacing: i64, size: i64) -> Expr {
        let coordinate = position.floor_div(spacing);
        let guards = [(coordinate.clone(), size), (position.modulo(spacing), 1)];
        self.guards.extend(guards.into_iter().filter(|(expr, size)| !expr.is_within(*size)));
        coordinate
    }

    /// The coordinate, along an array of `size`, of element `offset` of window number `number`.
    pub fn window_coordinate(&mut self, window: &WindowDim, number: &Expr, offset: &Expr, size: i64) -> Expr {
        let position = number * window.stride + offset * window.window_dilation - window.pad_low;
        let is_dense = window.pad_low <= 0 && window.pad_high <= 0 && window.base_dilation == 1;
        if is_dense { position } else { self.spaced_coordinate(position, window.base_dilation, size) }
    }
}

/// The index read from the first operand by a [view](OpClass::View). `None` for other operations.
pub fn rearranged_index(inst: &Inst, operand_dims: &[i64], index: &[Expr]) -> Option<Vec<Expr>> {
    Some(match &inst.op {
        Op::Broadcast { dims } => pick(index, dims),
        Op::Reshape => index::reshape(index, &inst.shape.array().dims, operand_dims),
        Op::Transpose { permutation } => assemble_index(permutation.len(), [(permutation, index)]),
        Op::Slice(slice) => index.iter().zip(slice).map(|(at, dim)| at * dim.stride + dim.start).collect(),
        Op::Reverse { dims } => {
            let mirror = |(dim, at): (usize, &Expr)| {
                if dims.contains(&dim) { at * -1 + (operand_dims[dim] - 1) } else { at.clone() }
            };
            index.iter().enumerate().map(mirror).collect()
        }
        ops!(Plumbing | Elementwise | Indexing | Reduction | Contraction | Root) => return None,
        ops!(Fusion | ControlFlow | HostCall | Removed) => return None,
    })
}

/// Whether `index` depends on any coordinate of `other`.
pub fn mentions(index: &[Expr], other: &Expr) -> bool {
    let (mut ids, mut is_found) = (Vec::new(), false);
    other.visit_vars(&mut |var| ids.push(var.id));
    index.iter().for_each(|at| at.visit_vars(&mut |var| is_found |= ids.contains(&var.id)));
    is_found
}

pub fn padded_index(padding: &[PadDim], operand_dims: &[i64], index: &[Expr]) -> GuardedIndex {
    let mut read = GuardedIndex::default();
    for ((at, pad), &size) in index.iter().zip(padding).zip(operand_dims) {
        let coordinate = read.spaced_coordinate(at - pad.low, pad.interior + 1, size);
        read.index.push(coordinate);
    }
    read
}

/// The element at `offsets` within the window at `index`.
pub fn window_index(window: &[WindowDim], operand_dims: &[i64], index: &[Expr], offsets: &[Expr]) -> GuardedIndex {
    let mut read = GuardedIndex::default();
    for (dim, window) in window.iter().enumerate() {
        let coordinate = read.window_coordinate(window, &index[dim], &offsets[dim], operand_dims[dim]);
        read.index.push(coordinate);
    }
    read
}

/// The operand's index for `index` in the result of a reduction over `dims`, at `reduced` along those.
pub fn reduced_index(dims: &[usize], index: &[Expr], reduced: &[Expr]) -> Vec<Expr> {
    let rank = index.len() + dims.len();
    assemble_index(rank, [(&other_dims(rank, dims)[..], index), (dims, reduced)])
}

impl WindowDim {
    /// Where a convolution's filter has the weight for an offset in the window.
    pub fn tap(&self, offset: &Expr) -> Expr {
        if self.reversed { offset * -1 + (self.size - 1) } else { offset.clone() }
    }
}

impl ConvDims {
    pub fn index(&self, batch: &Expr, pixel: &[Expr], feature: &Expr) -> Vec<Expr> {
        let named = [batch.clone(), feature.clone()];
        assemble_index(pixel.len() + 2, [(&[self.batch, self.feature][..], &named[..]), (&self.spatial[..], pixel)])
    }
}

impl SliceIndexing {
    /// The operand's dimensions that the windows span, in the order of `window_dims`.
    pub fn operand_window_dims(&self, operand_rank: usize) -> Vec<usize> {
        other_dims(operand_rank, &[&self.collapsed_dims[..], &self.operand_batch_dims].concat())
    }

    /// Where in the indices array component `component` of the start lies, for `index` among the slices.
    pub fn start_index(&self, indices_rank: usize, index: &[Expr], component: usize) -> Vec<Expr> {
        let mut position = pick(index, &other_dims(index.len(), &self.window_dims));
        if self.index_vector_dim < indices_rank {
            position.insert(self.index_vector_dim, (component as i64).into());
        }
        position
    }

    /// The operand's index for `index` among the slices, given each component of its start.
    pub fn operand_index(
        &self,
        operand_rank: usize,
        indices_rank: usize,
        index: &[Expr],
        starts: &[Expr],
    ) -> Vec<Expr> {
        let batch = pick(&self.start_index(indices_rank, index, 0), &self.indices_batch_dims);
        let window = pick(index, &self.window_dims);
        let window_dims = self.operand_window_dims(operand_rank);
        let mut position =
            assemble_index(operand_rank, [(&window_dims[..], &window[..]), (&self.operand_batch_dims, &batch)]);
        for (&dim, start) in self.indexed_dims.iter().zip(starts) {
            position[dim] = &position[dim] + start;
        }
        position
    }

    /// The window's size along each of the operand's dimensions, given the sizes of the slices.
    pub fn window_sizes(&self, operand_rank: usize, slices_dims: &[i64]) -> Vec<i64> {
        let mut sizes = vec![1; operand_rank];
        for (dim, &window_dim) in self.operand_window_dims(operand_rank).into_iter().zip(&self.window_dims) {
            sizes[dim] = slices_dims[window_dim];
        }
        sizes
    }
}

/// The dimensions below `rank` that are not in `dims`.
pub fn other_dims(rank: usize, dims: &[usize]) -> Vec<usize> {
    (0..rank).filter(|dim| !dims.contains(dim)).collect()
}

pub fn pick<T: Clone>(items: &[T], dims: &[usize]) -> Vec<T> {
    dims.iter().map(|&dim| items[dim].clone()).collect()
}

/// The permutation that undoes this one.
pub fn inverse(permutation: &[usize]) -> Vec<usize> {
    let mut positions = Vec::from_iter(0..permutation.len());
    positions.sort_by_key(|&position| permutation[position]);
    positions
}

/// An index with each part's coordinates at that part's dimensions, and zeros elsewhere.
pub fn assemble_index<D: AsRef<[usize]>>(
    rank: usize,
    parts: impl IntoIterator<Item = (D, impl AsRef<[Expr]>)>,
) -> Vec<Expr> {
    let mut index = vec![Expr::from(0); rank];
    for (dims, coordinates) in parts {
        for (&dim, coordinate) in dims.as_ref().iter().zip(coordinates.as_ref()) {
            index[dim] = coordinate.clone();
        }
    }
    index
}
