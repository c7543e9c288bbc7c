//! Finds the values of a fusion that are strided views of an operand or of the output. cuBLASLt can read or write those
//! in place, with no kernel to copy them.

use crate::array::{ElementType, row_major_strides};
use crate::artifact::Matrix;
use crate::hlo::indexing::pick;
use crate::hlo::progression::{Progressions, follow};
use crate::hlo::{InstId, Op, Progression};
use crate::lower::Fusion;

/// Where the elements of an array lie in a buffer, counted in elements.
#[derive(Clone)]
pub struct View {
    /// The offset of the first element, as a function of the iteration of the loop that calls the fusion.
    offset: Progression,
    axes: Vec<Axis>,
}

#[derive(Clone, Copy)]
struct Axis {
    size: i64,
    stride: i64,
}

/// Axes of these sizes with a stride of zero, as in a broadcast.
fn broadcast_axes(dims: &[i64]) -> Vec<Axis> {
    dims.iter().map(|&size| Axis { size, stride: 0 }).collect()
}

impl View {
    /// A whole buffer, in row-major order.
    pub fn dense(dims: &[i64]) -> Self {
        let axes = dims.iter().zip(row_major_strides(dims)).map(|(&size, stride)| Axis { size, stride }).collect();
        Self { offset: Progression::constant(0), axes }
    }

    pub fn transposed(&self, permutation: &[usize]) -> Self {
        Self { axes: pick(&self.axes, permutation), ..*self }
    }

    /// The array whose transpose this is.
    pub fn untransposed(&self, permutation: &[usize]) -> Self {
        let mut axes = self.axes.clone();
        permutation.iter().zip(&self.axes).for_each(|(&dim, &axis)| axes[dim] = axis);
        Self { axes, ..*self }
    }

    /// `None` if one of the new dimensions would have no single stride.
    pub fn reshaped(&self, dims: &[i64]) -> Option<Self> {
        // Merges the neighbouring axes that act as one, and then splits those into the new ones, the innermost first.
        let mut merged: Vec<Axis> = Vec::new();
        for &axis in self.axes.iter().filter(|axis| axis.size > 1) {
            match merged.last_mut() {
                Some(outer) if outer.stride == axis.size * axis.stride => {
                    *outer = Axis { size: outer.size * axis.size, stride: axis.stride };
                }
                _ => merged.push(axis),
            }
        }
        let mut axes = broadcast_axes(dims);
        for axis in axes.iter_mut().rev().filter(|axis| axis.size > 1) {
            let Axis { size, stride } = merged.pop().filter(|source| source.size % axis.size == 0)?;
            axis.stride = stride;
            merged.extend((size > axis.size).then_some(Axis { size: size / axis.size, stride: stride * axis.size }));
        }
        Some(Self { axes, ..*self })
    }

    fn sliced(&self, starts: &[Progression], dims: &[i64]) -> Self {
        let mut sliced = self.clone();
        for ((axis, start), &size) in sliced.axes.iter_mut().zip(starts).zip(dims) {
            sliced.offset.start += start.start * axis.stride;
            sliced.offset.step += start.step * axis.stride;
            axis.size = size;
        }
        sliced
    }

    /// A view of [batch, row, column] as cuBLASLt describes it. `None` unless rows or columns have a stride of 1.
    pub fn matrix(&self, ty: ElementType) -> Option<Matrix> {
        let [Axis { stride: batch_stride, .. }, rows, columns] = self.axes[..] else {
            unreachable!("a batch of matrices")
        };
        [(false, rows, columns), (true, columns, rows)].into_iter().find_map(|(transposed, inner, outer)| {
            let leading = if outer.size == 1 { inner.size } else { outer.stride };
            let Progression { start: offset, step: trip_stride } = self.offset;
            let matrix = Matrix { ty, transposed, leading, batch_stride, offset, trip_stride };
            ((inner.size == 1 || inner.stride == 1) && leading >= inner.size).then_some(matrix)
        })
    }
}

/// The analysis that finds a fusion's views.
pub struct Views<'a> {
    fusion: Fusion<'a>,
    /// The integers that the host knows, as functions of the calling loop's iteration.
    integers: Progressions,
    /// The iterations of that loop, or 1 if there is none.
    trips: u64,
}

impl<'a> Views<'a> {
    pub fn of(fusion: Fusion<'a>) -> Self {
        let counters = fusion.kind.counters();
        let trips = counters.map_or(1, |counters| counters.trips);
        let operand = |number: usize| vec![counters.and_then(|counters| counters.operands[number])];
        Self { fusion, integers: follow(fusion.module, fusion.computation, trips, &operand), trips }
    }

    /// The number of the fusion's operand that holds a value, and the value's view of it.
    pub fn read(&self, id: InstId) -> Option<(usize, View)> {
        let (inst, dims) = (&self.fusion.computation[id], &self.fusion.computation[id].shape.as_array()?.dims);
        if let Op::Parameter(number) = inst.op {
            return Some((number, View::dense(dims)));
        }
        let (number, source) = self.read(*inst.operands.first()?)?;
        let view = match &inst.op {
            Op::Reshape => source.reshaped(dims)?,
            Op::Transpose { permutation } => source.transposed(permutation),
            Op::Broadcast { dims: output_dims } => {
                let mut axes = broadcast_axes(dims);
                output_dims
                    .iter()
                    .zip(&source.axes)
                    .filter(|(_, axis)| axis.size > 1)
                    .for_each(|(&dim, &axis)| axes[dim] = axis);
                View { axes, ..source }
            }
            Op::Slice(slice) if self.fusion.flags.xla_gpu_enable_dynamic_slice_fusion => {
                let mut sliced =
                    source.sliced(&Vec::from_iter(slice.iter().map(|dim| Progression::constant(dim.start))), dims);
                sliced.axes.iter_mut().zip(slice).for_each(|(axis, dim)| axis.stride *= dim.stride);
                sliced
            }
            Op::DynamicSlice => self.dynamic_slice(&source, &inst.operands[1..], dims)?,
            _ => return None,
        };
        Some((number, view))
    }

    /// Where a value lies in the fusion's output, if storing it there is all that is left to do.
    pub fn written(&self, value: InstId) -> Option<View> {
        let computation = self.fusion.computation;
        let (mut id, mut view) = (computation.root, View::dense(&computation.result_shape().as_array()?.dims));
        while id != value {
            let operands = &computation[id].operands;
            (id, view) = match computation[id].op {
                Op::Reshape => (operands[0], view.reshaped(&computation.array(operands[0]).dims)?),
                Op::DynamicUpdateSlice => {
                    (operands[1], self.dynamic_slice(&view, &operands[2..], &computation.array(operands[1]).dims)?)
                }
                _ => return None,
            };
        }
        Some(view)
    }

    /// The view of a dynamic slice. The host computes cuBLASLt's addresses, so it must know the starts. Each must be
    /// constant, or else be in bounds on every iteration, so that it needs no clamping.
    fn dynamic_slice(&self, source: &View, starts: &[InstId], dims: &[i64]) -> Option<View> {
        let start = |((id, axis), slice_size): ((&InstId, &Axis), &i64)| {
            let most = axis.size - slice_size;
            let start = if most == 0 { Progression::constant(0) } else { self.integers[id.index()][0]? };
            let is_within = start.ends(self.trips).iter().all(|end| (0..=most.into()).contains(end));
            if start.step == 0 {
                Some(Progression::constant(start.start.clamp(0, most)))
            } else {
                is_within.then_some(start)
            }
        };
        let starts: Vec<Progression> = starts.iter().zip(&source.axes).zip(dims).map(start).collect::<Option<_>>()?;
        self.fusion.flags.xla_gpu_enable_dynamic_slice_fusion.then(|| source.sliced(&starts, dims))
    }
}
