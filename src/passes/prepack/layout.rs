//! The layout of a packed operand, and the three ways to and from it: when compiling, in a kernel, and as a view.

use crate::array::{Array, ArrayShape, ElementType, TypeClass, row_major_strides};
use crate::hlo::indexing::{inverse, pick};
use crate::hlo::{BinaryOp, Builder, FusionKind, InstId, MatrixDims, Op, Origin, PadDim, Reason};
use crate::passes::weights::per_word;

/// An operand of sizes `dims` as panels: for each batch and each `width` of its columns, one step of the depth after another.
///
/// Elements of 4 bits or fewer share a `u32` with those after them along the depth, the first in its low bits.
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

    /// The form of a constant that no tiles read: one column, if that is smaller than the array as it is.
    pub fn dense(shape: &ArrayShape) -> Option<Self> {
        let matrix = MatrixDims { batch: Vec::new(), free: Vec::new(), contracted: vec![0] };
        (per_word(shape.ty) > 1).then(|| Self::new(&[shape.element_count()], &matrix, 1))
    }

    fn size(&self, group: &[usize]) -> i64 {
        pick(&self.dims, group).iter().product()
    }

    /// The batches, the panels of each, the words along the depth, and the width.
    fn packed_dims(&self, ty: ElementType) -> [i64; 4] {
        let [batches, columns, depth] =
            [&self.matrix.batch, &self.matrix.free, &self.matrix.contracted].map(|it| self.size(it));
        [batches, (columns + self.width - 1) / self.width, (depth + per_word(ty) - 1) / per_word(ty), self.width]
    }

    /// For an operand of type `ty`.
    pub fn packed_shape(&self, ty: ElementType) -> ArrayShape {
        ArrayShape::new(if per_word(ty) > 1 { ElementType::U32 } else { ty }, self.packed_dims(ty))
    }

    /// A fusion that does at run time what [`Self::pack`] does, for elements that share no word.
    pub fn packing_kernel(&self, b: &mut Builder, source: InstId) -> InstId {
        let [batches, count, depth, width] = self.packed_dims(b.ty(source));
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
        let shape = self.packed_shape(b.ty(source));
        let panels = b.push(Op::fusion(FusionKind::Loop, fused), &[source], shape);
        b.origin = outer;
        panels
    }

    /// The operand, from its panels.
    pub fn view(&self, b: &mut Builder, panels: InstId, ty: ElementType) -> InstId {
        let [batches, count, _, width] = self.packed_dims(ty);
        let mut rows = b.transpose(panels, &[0, 2, 1, 3]);
        if per_word(ty) > 1 {
            let padded = unpack_words(b, rows, ty);
            rows = b.slice_in_dim(padded, 1, 0, self.size(&self.matrix.contracted));
        }
        let padded = b.reshape(rows, &[batches, self.size(&self.matrix.contracted), count * width]);
        let matrices = b.slice_in_dim(padded, 2, 0, self.size(&self.matrix.free));
        let order = [&self.matrix.batch[..], &self.matrix.contracted, &self.matrix.free].concat();
        let ordered = b.reshape(matrices, &pick(&self.dims, &order));
        b.transpose(ordered, &inverse(&order))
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
        let ty = array.shape().ty;
        let mut packed = Array::zeroed(self.packed_shape(ty));
        match ty.bytes() {
            1 if per_word(ty) > 1 => self.copy_to_words(ty, array.bytes(), packed.bytes_mut()),
            1 => self.copy::<1>(array.bytes(), packed.bytes_mut()),
            2 => self.copy::<2>(array.bytes(), packed.bytes_mut()),
            4 => self.copy::<4>(array.bytes(), packed.bytes_mut()),
            8 => self.copy::<8>(array.bytes(), packed.bytes_mut()),
            _ => unreachable!("complex arrays are split before fusion"),
        }
        packed
    }

    fn copy_to_words(&self, ty: ElementType, from: &[u8], to: &mut [u8]) {
        let (bits, mut words) = (ty.bits(), to.as_chunks_mut::<4>().0.chunks_exact_mut(self.width as usize));
        // A dense layout has as many steps as the array has elements, which are not worth listing.
        let listed = (self.matrix.contracted.len() > 1).then(|| self.offsets(&self.matrix.contracted));
        let stride = self.matrix.contracted.first().map_or(0, |&dim| row_major_strides(&self.dims)[dim] as usize);
        let offset = |step: usize| listed.as_ref().map_or(step * stride, |offsets| offsets[step]);
        let (depth, per_word) = (self.size(&self.matrix.contracted) as usize, per_word(ty) as usize);
        let columns = self.offsets(&self.matrix.free);
        for batch in self.offsets(&self.matrix.batch) {
            for panel in columns.chunks(self.width as usize) {
                for (first, row) in (0..depth).step_by(per_word).zip(&mut words) {
                    for (word, column) in row.iter_mut().zip(panel) {
                        let field = |step| u32::from(from[batch + column + offset(step)]) & ((1 << bits) - 1);
                        let steps = (first..depth.min(first + per_word)).rev();
                        *word = steps.fold(0, |word, step| word << bits | field(step)).to_le_bytes();
                    }
                }
            }
        }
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

/// The elements of an array of words, which lie along its second dimension.
fn unpack_words(b: &mut Builder, words: InstId, ty: ElementType) -> InstId {
    let [batches, depth, count, width] = b.dims(words)[..] else { unreachable!("the rows of panels") };
    let dims = [batches, depth, per_word(ty), count, width];
    let (words, fields) = (b.broadcast(words, &dims, &[0, 1, 3, 4]), b.iota(ElementType::U32, &dims, 2));
    let shifts = b.integer_steps(fields, &[(BinaryOp::Multiply, ty.bits().into())]);
    let shifted = b.binary(BinaryOp::ShiftRightLogical, words, shifts);
    let bits = b.convert(shifted, ElementType::integer(TypeClass::Unsigned, ty.bits()).expect("an unsigned type"));
    let elements = b.bitcast(bits, ty);
    b.reshape(elements, &[batches, depth * per_word(ty), count, width])
}
