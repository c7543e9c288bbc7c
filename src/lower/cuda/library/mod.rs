//! The skeleton that hands a dot to cuBLASLt.
//!
//! It is chosen for a dot whose types the library has, when `--xla_gpu_enable_triton_gemm=false` or when a tuner finds
//! it quickest. The library picks its own thread layout. It reads and writes strided matrices in place, so slices and
//! transposes are usually free. Anything else that was fused with the dot becomes a loop kernel, with a temporary:
//!
//! ```text
//! prologue    for each operand that is not a usable view:  compute it into a temporary
//! cuBLASLt    D = A × B, into the output or a temporary
//! epilogue    if D is in a temporary:  compute the outputs from it
//! ```
//!
//! cuBLASLt is column-major, so it computes the transpose of our row-major product: its A is the right operand, its B
//! is the left, and its M is our N.

mod view;

use super::subfusion;
use crate::array::{ArrayShape, ElementType};
use crate::artifact::{Compute, Gemm, Matrix};
use crate::hlo::indexing::pick;
use crate::hlo::{Contraction, Dot, InstId, MatrixDims, Operand, Operands};
use crate::lower::{Argument, Fusion, LibraryCall, Lowered};
use view::{View, Views};

/// The permutation that transposes each matrix of a batch.
const TRANSPOSE_MATRICES: [usize; 3] = [0, 2, 1];

/// How a fusion's dot is handed to cuBLASLt.
pub struct CublasGemm<'a> {
    fusion: Fusion<'a>,
    dot: InstId,
    gemm: Gemm,
    sources: Operands<Source>,
    /// Whether the library writes the fusion's output itself, so that there is no epilogue.
    writes_output: bool,
}

/// Where the library finds an operand.
enum Source {
    /// In the fusion's operand of that number.
    InPlace(usize),
    /// In a temporary that a prologue fills, with its dimensions in this order.
    Copied(Vec<usize>),
}

/// Which matrices go through temporaries.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Copies {
    /// Only those that are not usable views.
    Fewest,
    /// All, with K innermost in both operands. The library takes integers only in that layout, and aligned.
    All,
}

impl<'a> CublasGemm<'a> {
    /// `None` if the library cannot compute it.
    pub fn of(fusion: Fusion<'a>) -> Option<Self> {
        let Dot { id: dot, contraction } =
            Some(fusion.contraction()).filter(|dot| !dot.contraction.is_convolution())?;
        [Copies::Fewest, Copies::All]
            .into_iter()
            .find_map(|copies| Self::with_copies(fusion, dot, &contraction, copies))
    }

    fn with_copies(fusion: Fusion<'a>, dot: InstId, contraction: &Contraction, copies: Copies) -> Option<Self> {
        let types = Types::of(fusion, contraction)?;
        let (sizes, views) = (contraction.sizes(), Views::of(fusion));
        let locate = |side: Operand| -> Option<(Source, Matrix)> {
            let MatrixDims { batch, free, contracted } = contraction.matrix_dims(side)?;
            let (operand, k_major_order) = (contraction.operands[side], [batch, free, contracted].concat());
            let shape = fusion.computation.array(operand);
            let as_matrix = |view: View| {
                let view = view.transposed(&k_major_order).reshaped(&[sizes.batch, sizes.free(side), sizes.k])?;
                let view = if side == Operand::Lhs { view.transposed(&TRANSPOSE_MATRICES) } else { view };
                view.matrix(types.operands)
            };
            let in_place = || {
                let (number, view) = views.read(operand).filter(|_| shape.ty == types.operands)?;
                Some((Source::InPlace(number), as_matrix(view)?))
            };
            let copied = |order: Vec<usize>| {
                let matrix = as_matrix(View::dense(&pick(&shape.dims, &order)).untransposed(&order))?;
                Some((Source::Copied(order), matrix))
            };
            let untransposed = match copies {
                Copies::Fewest => in_place().or_else(|| copied((0..shape.rank()).collect())),
                Copies::All => None,
            };
            untransposed.or_else(|| copied(k_major_order.clone()))
        };
        let ((lhs, b), (rhs, a)) = (locate(Operand::Lhs)?, locate(Operand::Rhs)?);
        let as_result = |view: View| -> Option<Matrix> {
            let view = view.reshaped(&[sizes.batch, sizes.m, sizes.n])?.transposed(&TRANSPOSE_MATRICES);
            view.matrix(types.result).filter(|matrix| !matrix.transposed)
        };
        let may_write_output = copies == Copies::Fewest && contraction.result.ty == types.result;
        let in_output = views.written(dot).filter(|_| may_write_output).and_then(as_result);
        let d = in_output.or_else(|| as_result(View::dense(&contraction.result.dims)))?;
        let narrow = |size: i64| i32::try_from(size).ok();
        let (batches, m, n, k) = (narrow(sizes.batch)?, narrow(sizes.n)?, narrow(sizes.m)?, narrow(sizes.k)?);
        let gemm = Gemm { batches, m, n, k, compute: types.compute, a, b, d };
        let sources = Operands { lhs, rhs };
        gemm.is_supported().then_some(Self { fusion, dot, gemm, sources, writes_output: in_output.is_some() })
    }

    pub fn lower(&self) -> Lowered {
        let (fusion, dot) = (self.fusion, &self.fusion.computation[self.dot]);
        let mut lowered = Lowered { updated: fusion.updated_count(), ..Lowered::default() };
        let temporary = |lowered: &mut Lowered, shape: &ArrayShape| {
            lowered.temporaries.push(shape.byte_size() as u64);
            Argument::Temporary(lowered.temporaries.len() - 1)
        };
        let Operands { lhs, rhs } = Operands::from_fn(|side| match &self.sources[side] {
            Source::InPlace(number) => Argument::Operand(*number),
            Source::Copied(order) => {
                let (operand, ty) = (dot.operands[side as usize], self.gemm.a.ty);
                let copy = temporary(&mut lowered, &fusion.computation.array(operand).with_type(ty));
                let prologue = subfusion::prologue(fusion, operand, |b, operand| {
                    let converted = b.convert(operand, ty);
                    b.transpose(converted, order)
                });
                prologue.add_to(&mut lowered, &[copy]);
                copy
            }
        });
        let (position, mut result) = (lowered.launches.len(), Argument::Output(0));
        if !self.writes_output {
            let shape = dot.shape.array().with_type(self.gemm.d.ty);
            result = temporary(&mut lowered, &shape);
            let outputs = Vec::from_iter((0..fusion.computation.result_shape().arrays().len()).map(Argument::Output));
            subfusion::epilogue(fusion, self.dot, shape, result).add_to(&mut lowered, &outputs);
        }
        Lowered { library: Some(LibraryCall { position, gemm: self.gemm, arguments: [rhs, lhs, result] }), ..lowered }
    }
}

/// The types in which the library sums, reads and writes.
struct Types {
    compute: Compute,
    operands: ElementType,
    result: ElementType,
}

impl Types {
    /// `None` if it has none that suit.
    fn of(fusion: Fusion, contraction: &Contraction) -> Option<Self> {
        use ElementType::{Bf16, F16, F32, F64, S8, S32};
        let Operands { lhs, rhs } = contraction.shapes.map(|shape| shape.ty);
        let may_round = fusion.machine.may_round_to_tf32(contraction.precision());
        Some(match contraction.accumulator() {
            F32 if lhs == rhs && matches!(lhs, F16 | Bf16) => {
                let result = if contraction.result.ty == lhs { lhs } else { F32 };
                Self { compute: Compute::F32, operands: lhs, result }
            }
            F32 if may_round => Self { compute: Compute::Tf32, operands: F32, result: F32 },
            F32 => Self { compute: Compute::F32, operands: F32, result: F32 },
            F64 => Self { compute: Compute::F64, operands: F64, result: F64 },
            S32 if lhs == S8 && rhs == S8 => Self { compute: Compute::S32, operands: S8, result: S32 },
            _ => return None,
        })
    }
}
