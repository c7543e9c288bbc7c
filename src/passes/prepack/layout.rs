//! The layout of a packed operand, and the three ways to and from it: when compiling, in a kernel, and as a view.

use crate::array::{Array, ArrayShape, row_major_strides};
use crate::hlo::indexing::pick;
use crate::hlo::{Builder, FusionKind, InstId, MatrixDims, Op, Origin, PadDim, Reason};

/// An operand of sizes `dims` as panels: for each batch and each `width` of its columns, one step of the depth after another.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    dims: Vec<i64>,
    matrix: MatrixDims,
    pub width: i64,
}

impl Layout {
    /// Drops dimensions of one element and merges neighbours, so that a weight's layout is the same however it is reshaped.
    pub fn new(dims: &[i64], matrix: &MatrixDims, width: i64) -> Self {
        let groups = [&matrix.batch, &matrix.free, &matrix.contracted]
            .map(|group| Vec::from_iter(group.iter().copied().filter(|&dim| dims[dim] > 1)));
        let (mut merged, mut renamed, mut previous) = (Vec::new(), vec![None; dims.len()], None);
        for dim in (0..dims.len()).filter(|&dim| dims[dim] > 1) {
            let mut neighbours = groups.iter().flat_map(|group| group.windows(2));
            let follows = neighbours.any(|pair| Some(pair[0]) == previous && pair[1] == dim);
            if let Some(size) = merged.last_mut().filter(|_| follows) {
                *size *= dims[dim];
            } else {
                renamed[dim] = Some(merged.len());
                merged.push(dims[dim]);
            }
            previous = Some(dim);
        }
        let [batch, free, contracted] = groups.map(|group| group.iter().filter_map(|&dim| renamed[dim]).collect());
        Self { dims: merged, matrix: MatrixDims { batch, free, contracted }, width }
    }

    fn size(&self, group: &[usize]) -> i64 {
        pick(&self.dims, group).iter().product()
    }

    pub fn packed_dims(&self) -> [i64; 4] {
        [
            self.size(&self.matrix.batch),
            (self.size(&self.matrix.free) + self.width - 1) / self.width,
            self.size(&self.matrix.contracted),
            self.width,
        ]
    }

    /// A fusion that does at run time what [`Self::pack`] does.
    pub fn packing_kernel(&self, b: &mut Builder, source: InstId) -> InstId {
        let [batches, count, depth, width] = self.packed_dims();
        let fused = b.computation("packing", &[b[source].shape.clone()], |b, parameters| {
            let (operand, columns) = (b.reshape(parameters[0], &self.dims), self.size(&self.matrix.free));
            let ordered =
                b.transpose(operand, &[&self.matrix.batch[..], &self.matrix.contracted, &self.matrix.free].concat());
            let (matrices, zero) = (b.reshape(ordered, &[batches, depth, columns]), b.float(b.ty(operand), 0.0));
            let padded = b.pad_in_dim(matrices, zero, 2, PadDim { high: count * width - columns, ..PadDim::default() });
            let rows = b.reshape(padded, &[batches, depth, count, width]);
            b.transpose(rows, &[0, 2, 1, 3])
        });
        let origin = Origin { stored_because: vec![Reason::PackedBeforeLoop], ..Origin::clone(&b.origin) };
        let outer = std::mem::replace(&mut b.origin, origin.into());
        let shape = ArrayShape::new(b.ty(source), self.packed_dims());
        let panels = b.push(Op::fusion(FusionKind::Loop, fused), &[source], shape);
        b.origin = outer;
        panels
    }

    /// The operand, from its panels.
    pub fn view(&self, b: &mut Builder, panels: InstId) -> InstId {
        let [batches, count, depth, width] = self.packed_dims();
        let rows = b.transpose(panels, &[0, 2, 1, 3]);
        let padded = b.reshape(rows, &[batches, depth, count * width]);
        let matrices = b.slice_in_dim(padded, 2, 0, self.size(&self.matrix.free));
        let order = [&self.matrix.batch[..], &self.matrix.contracted, &self.matrix.free].concat();
        let ordered = b.reshape(matrices, &pick(&self.dims, &order));
        let mut inverse: Vec<usize> = (0..order.len()).collect();
        inverse.sort_by_key(|&position| order[position]);
        b.transpose(ordered, &inverse)
    }

    /// Where each index of a group of dimensions lies in the operand, in row-major order.
    fn offsets(&self, group: &[usize]) -> Vec<usize> {
        let strides = row_major_strides(&self.dims);
        group.iter().fold(vec![0], |outer, &dim| {
            let along = |start: usize| {
                (0..self.dims[dim]).map(|index| index * strides[dim]).map(move |step| start + step as usize)
            };
            outer.into_iter().flat_map(along).collect()
        })
    }

    /// The last panel is padded with clear bits.
    pub fn pack(&self, array: &Array) -> Array {
        let mut packed = Array::zeroed(ArrayShape::new(array.shape().ty, self.packed_dims()));
        match array.shape().ty.bytes() {
            1 => self.copy::<1>(array.bytes(), packed.bytes_mut()),
            2 => self.copy::<2>(array.bytes(), packed.bytes_mut()),
            4 => self.copy::<4>(array.bytes(), packed.bytes_mut()),
            8 => self.copy::<8>(array.bytes(), packed.bytes_mut()),
            _ => unreachable!("complex arrays are split before fusion"),
        }
        packed
    }

    fn copy<const BYTES: usize>(&self, from: &[u8], to: &mut [u8]) {
        let (from, width) = (from.as_chunks::<BYTES>().0, self.width as usize);
        let mut rows = to.as_chunks_mut::<BYTES>().0.chunks_exact_mut(width);
        let [batches, steps, columns] =
            [&self.matrix.batch, &self.matrix.contracted, &self.matrix.free].map(|group| self.offsets(group));
        for batch in batches {
            for panel in columns.chunks(width) {
                let is_run = panel.windows(2).all(|pair| pair[1] == pair[0] + 1);
                for (step, row) in steps.iter().zip(&mut rows) {
                    let from = &from[batch + step..];
                    if is_run {
                        row[..panel.len()].copy_from_slice(&from[panel[0]..][..panel.len()]);
                    } else {
                        row.iter_mut().zip(panel).for_each(|(element, &column)| *element = from[column]);
                    }
                }
            }
        }
    }
}
