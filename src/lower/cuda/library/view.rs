//! Finds the values of a fusion that are only its operands or its output, seen through other strides.

use crate::array::{ElementType, row_major_strides};
use crate::artifact::Matrix;
use crate::hlo::indexing::pick;
use crate::hlo::progression::{Progressions, follow};
use crate::hlo::{InstId, Op, Progression};
use crate::lower::Fusion;

/// Where the elements of an array lie in a buffer, counted in elements.
#[derive(Clone)]
pub struct View {
    /// Of the first, on each trip of the loop round the fusion.
    offset: Progression,
    /// The size and the stride of each dimension.
    axes: Vec<(i64, i64)>,
}

impl View {
    pub fn dense(dims: &[i64]) -> Self {
        Self { offset: Progression::constant(0), axes: dims.iter().copied().zip(row_major_strides(dims)).collect() }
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

    /// Unless one of the new dimensions would have no single stride.
    pub fn reshaped(&self, dims: &[i64]) -> Option<Self> {
        let mut runs: Vec<(i64, i64)> = Vec::new();
        for &(size, stride) in self.axes.iter().filter(|(size, _)| *size > 1) {
            match runs.last_mut() {
                Some(outer) if outer.1 == size * stride => *outer = (outer.0 * size, stride),
                _ => runs.push((size, stride)),
            }
        }
        let mut axes: Vec<(i64, i64)> = dims.iter().map(|&size| (size, 0)).collect();
        for axis in axes.iter_mut().rev().filter(|(size, _)| *size > 1) {
            let (length, stride) = runs.pop().filter(|(length, _)| length % axis.0 == 0)?;
            axis.1 = stride;
            runs.extend((length > axis.0).then_some((length / axis.0, stride * axis.0)));
        }
        Some(Self { axes, ..*self })
    }

    fn sliced(&self, starts: &[Progression], dims: &[i64]) -> Self {
        let mut part = self.clone();
        for ((axis, start), &size) in part.axes.iter_mut().zip(starts).zip(dims) {
            part.offset.start += start.start * axis.1;
            part.offset.step += start.step * axis.1;
            axis.0 = size;
        }
        part
    }

    /// For a view of batches, rows and columns, if either of the last two runs along memory.
    pub fn matrix(&self, ty: ElementType) -> Option<Matrix> {
        let [(_, batch_stride), rows, columns] = self.axes[..] else { unreachable!("a batch of matrices") };
        [(false, rows, columns), (true, columns, rows)].into_iter().find_map(|(transposed, along, across)| {
            let leading = if across.0 == 1 { along.0 } else { across.1 };
            let Progression { start: offset, step: trip_stride } = self.offset;
            let matrix = Matrix { ty, transposed, leading, batch_stride, offset, trip_stride };
            ((along.0 == 1 || along.1 == 1) && leading >= along.0).then_some(matrix)
        })
    }
}

pub struct Views<'a> {
    fusion: Fusion<'a>,
    integers: Progressions,
    trips: u64,
}

impl<'a> Views<'a> {
    pub fn of(fusion: Fusion<'a>) -> Self {
        let counters = fusion.kind.counters();
        let trips = counters.map_or(1, |counters| counters.trips);
        let operand = |number: usize| vec![counters.and_then(|counters| counters.operands[number])];
        Self { fusion, integers: follow(fusion.module, fusion.computation, trips, &operand), trips }
    }

    /// The operand of the fusion that holds a value, and where.
    pub fn read(&self, id: InstId) -> Option<(usize, View)> {
        let (inst, dims) = (&self.fusion.computation[id], &self.fusion.computation[id].shape.as_array()?.dims);
        if let Op::Parameter(number) = inst.op {
            return Some((number, View::dense(dims)));
        }
        let (number, whole) = self.read(*inst.operands.first()?)?;
        let view = match &inst.op {
            Op::Reshape => whole.reshaped(dims)?,
            Op::Transpose { permutation } => whole.transposed(permutation),
            Op::Broadcast { dims: places } => {
                let mut axes: Vec<(i64, i64)> = dims.iter().map(|&size| (size, 0)).collect();
                places
                    .iter()
                    .zip(&whole.axes)
                    .filter(|(_, axis)| axis.0 > 1)
                    .for_each(|(&dim, &axis)| axes[dim] = axis);
                View { axes, ..whole }
            }
            Op::Slice(slice) if self.fusion.flags.xla_gpu_enable_dynamic_slice_fusion => {
                let mut part =
                    whole.sliced(&Vec::from_iter(slice.iter().map(|dim| Progression::constant(dim.start))), dims);
                part.axes.iter_mut().zip(slice).for_each(|(axis, dim)| axis.1 *= dim.stride);
                part
            }
            Op::DynamicSlice => self.part(&whole, &inst.operands[1..], dims)?,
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
                    (operands[1], self.part(&view, &operands[2..], &computation.array(operands[1]).dims)?)
                }
                _ => return None,
            };
        }
        Some(view)
    }

    /// The library takes its addresses from the host, so the starts must be known there, and be clamped on all trips
    /// or on none.
    fn part(&self, whole: &View, starts: &[InstId], dims: &[i64]) -> Option<View> {
        let start = |((id, &(size, _)), part): ((&InstId, &(i64, i64)), &i64)| {
            let most = size - part;
            let start = if most == 0 { Progression::constant(0) } else { self.integers[id.index()][0]? };
            let is_within = start.ends(self.trips).iter().all(|end| (0..=most.into()).contains(end));
            if start.step == 0 {
                Some(Progression::constant(start.start.clamp(0, most)))
            } else {
                is_within.then_some(start)
            }
        };
        let starts: Vec<Progression> = starts.iter().zip(&whole.axes).zip(dims).map(start).collect::<Option<_>>()?;
        self.fusion.flags.xla_gpu_enable_dynamic_slice_fusion.then(|| whole.sliced(&starts, dims))
    }
}
