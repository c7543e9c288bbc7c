//! Schedules a dot as a call of cuBLASLt.
//!
//! The library reads and writes strided matrices where they lie. Whatever else was fused with the dot becomes a kernel
//! before or after the call, with a temporary in between.

mod stage;
mod view;

use crate::array::{ArrayShape, ElementType};
use crate::artifact::{Compute, Gemm, Matrix};
use crate::hlo::indexing::pick;
use crate::hlo::{Contraction, Dot, GemmSizes, InstId, MatrixDims, Operand, Operands};
use crate::lower::{Argument, Fusion, LibraryCall, Lowered};
use view::{View, Views};

/// How a fusion's dot is handed to the library.
pub struct Library<'a> {
    fusion: Fusion<'a>,
    dot: InstId,
    gemm: Gemm,
    /// Where the library finds each operand.
    factors: Operands<Factor>,
    /// Whether it writes the fusion's output itself.
    writes_output: bool,
}

enum Factor {
    /// In the fusion's operand of that number.
    InPlace(usize),
    /// In a temporary, with its dimensions in this order.
    Staged(Vec<usize>),
}

impl<'a> Library<'a> {
    /// Unless the library cannot compute it.
    pub fn of(fusion: Fusion<'a>) -> Option<Self> {
        let Dot { id: dot, contraction } =
            Some(fusion.contraction()).filter(|dot| !dot.contraction.is_convolution())?;
        // Integers are only taken in some layouts, which copies can give them.
        [false, true].into_iter().find_map(|stages_all| Self::arranged(fusion, dot, &contraction, stages_all))
    }

    fn arranged(fusion: Fusion<'a>, dot: InstId, contraction: &Contraction, stages_all: bool) -> Option<Self> {
        let (compute, factor_type, sum_type) = types(fusion, contraction)?;
        let (sizes, views) = (contraction.sizes(), Views::of(fusion));
        let GemmSizes { batch: batches, m: rows, n: columns, k: depth } = sizes;
        // Column-major, a row-major product is its transpose: A is the right operand, and B the left.
        let factor = |side: Operand| {
            let MatrixDims { batch, free, contracted } = contraction.matrix_dims(side)?;
            let (operand, order) = (contraction.operands[side], [batch, free, contracted].concat());
            let shape = fusion.computation.array(operand);
            let as_matrix = |view: View| {
                let view = view.transposed(&order).reshaped(&[batches, sizes.free(side), depth])?;
                view.transposed(if side == Operand::Lhs { &[0, 2, 1] } else { &[0, 1, 2] }).matrix(factor_type)
            };
            let in_place = views.read(operand).filter(|_| shape.ty == factor_type);
            let in_place = in_place.and_then(|(number, view)| Some((Factor::InPlace(number), as_matrix(view)?)));
            let staged = |order: Vec<usize>| {
                let matrix = as_matrix(View::dense(&pick(&shape.dims, &order)).untransposed(&order))?;
                Some((Factor::Staged(order), matrix))
            };
            let unmoved = in_place.or_else(|| staged((0..shape.rank()).collect()));
            unmoved.filter(|_| !stages_all).or_else(|| staged(order.clone()))
        };
        let ((lhs, b), (rhs, a)) = (factor(Operand::Lhs)?, factor(Operand::Rhs)?);
        let as_result = |view: View| -> Option<Matrix> {
            let matrix = view.reshaped(&[batches, rows, columns])?.transposed(&[0, 2, 1]).matrix(sum_type);
            matrix.filter(|matrix| !matrix.transposed)
        };
        let written = views.written(dot).filter(|_| !stages_all && contraction.result.ty == sum_type);
        let written = written.and_then(as_result);
        let d = written.or_else(|| as_result(View::dense(&contraction.result.dims)))?;
        let [batches, m, n, k] = [batches, columns, rows, depth].map(|size| i32::try_from(size).ok());
        let gemm = Gemm { batches: batches?, m: m?, n: n?, k: k?, compute, a, b, d };
        gemm.is_supported().then_some(Self {
            fusion,
            dot,
            gemm,
            factors: Operands { lhs, rhs },
            writes_output: written.is_some(),
        })
    }

    pub fn lower(&self) -> Lowered {
        let (fusion, dot) = (self.fusion, &self.fusion.computation[self.dot]);
        let mut lowered = Lowered { updated: fusion.updated_count(), ..Lowered::default() };
        let temporary = |lowered: &mut Lowered, shape: ArrayShape| {
            lowered.temporaries.push(shape.byte_size() as u64);
            Argument::Temporary(lowered.temporaries.len() - 1)
        };
        let [lhs, rhs] = Operand::BOTH.map(|side| match &self.factors[side] {
            Factor::InPlace(number) => Argument::Operand(*number),
            Factor::Staged(order) => {
                let (operand, ty) = (dot.operands[side as usize], self.gemm.a.ty);
                let staged = temporary(&mut lowered, fusion.computation.array(operand).with_type(ty));
                stage::prologue(fusion, operand, order, ty).add_to(&mut lowered, &[staged]);
                staged
            }
        });
        let (position, mut result) = (lowered.launches.len(), Argument::Output(0));
        if !self.writes_output {
            let sums = dot.shape.array().with_type(self.gemm.d.ty);
            result = temporary(&mut lowered, sums.clone());
            let count = fusion.computation.result_shape().arrays().len();
            stage::epilogue(fusion, self.dot, sums, result)
                .add_to(&mut lowered, &Vec::from_iter((0..count).map(Argument::Output)));
        }
        Lowered { library: Some(LibraryCall { position, gemm: self.gemm, arguments: [rhs, lhs, result] }), ..lowered }
    }
}

/// How the library sums, and the types that it reads and writes.
fn types(fusion: Fusion, contraction: &Contraction) -> Option<(Compute, ElementType, ElementType)> {
    use ElementType::{Bf16, F16, F32, F64, S8, S32};
    let Operands { lhs, rhs } = contraction.shapes.map(|shape| shape.ty);
    let may_round = fusion.machine.may_round_to_tf32(contraction.precision());
    Some(match contraction.accumulator() {
        F32 if lhs == rhs && matches!(lhs, F16 | Bf16) => {
            (Compute::F32, lhs, if contraction.result.ty == lhs { lhs } else { F32 })
        }
        F32 if may_round => (Compute::Tf32, F32, F32),
        F32 => (Compute::F32, F32, F32),
        F64 => (Compute::F64, F64, F64),
        S32 if [lhs, rhs] == [S8, S8] => (Compute::S32, S8, S32),
        _ => return None,
    })
}
