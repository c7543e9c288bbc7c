//! Which units multiply a contraction's factors, and in what type.

use crate::array::ElementType;
use crate::hlo::{Computation, InstId, Op};
use crate::kernel::TensorType;
use crate::lower::product::{Product, Side};

/// The bytes of depth that one `mma` takes.
pub const TENSOR_DEPTH_BYTES: i64 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cores {
    Tensor(TensorType),
    /// Each thread's own multiply-adds, in the type of the sums.
    Scalar(ElementType),
}

impl Cores {
    /// The quickest that hold both factors exactly; or else TF32, where that is allowed.
    pub fn of(product: &Product) -> Self {
        let (computation, machine, sums) = (product.fusion.computation, product.fusion.machine, product.accumulator());
        let types = [Side::M, Side::N].map(|side| computation.array(narrowest(computation, product.operand(side))).ty);
        let are_within = |ty| types.iter().all(|&factor| holds(ty, factor));
        let mut dots = machine.dots_for(product.contraction());
        match dots.find(|dot| dot.rounds_to_tf32 || are_within(dot.factors.lhs)).map(|dot| dot.factors.lhs) {
            None => Self::Scalar(sums),
            Some(ElementType::S8) => Self::Tensor(TensorType::S8),
            Some(ElementType::Bf16) => Self::Tensor(TensorType::Bf16),
            Some(ElementType::F16) => Self::Tensor(TensorType::F16),
            Some(ElementType::F32) => Self::Tensor(TensorType::Tf32),
            Some(ty) => unreachable!("no `mma` takes {ty}"),
        }
    }

    /// The type of the factors in shared memory.
    pub fn factor_type(self) -> ElementType {
        match self {
            Self::Tensor(TensorType::F16) => ElementType::F16,
            Self::Tensor(TensorType::Bf16) => ElementType::Bf16,
            Self::Tensor(TensorType::Tf32) => ElementType::F32,
            Self::Tensor(TensorType::S8) => ElementType::S8,
            Self::Scalar(ty) => ty,
        }
    }

    /// How often a sum is added to, over so much depth.
    pub fn additions(self, depth: i64) -> i64 {
        if let Self::Tensor(_) = self { depth * self.factor_bytes() / TENSOR_DEPTH_BYTES } else { depth }
    }

    pub fn factor_bytes(self) -> i64 {
        self.factor_type().bytes() as i64
    }
}

/// A value before any conversions that only widen it.
pub fn narrowest(computation: &Computation, id: InstId) -> InstId {
    let inst = &computation[id];
    let widens = inst.op == Op::Convert && holds(inst.shape.array().ty, computation.array(inst.operands[0]).ty);
    if widens { narrowest(computation, inst.operands[0]) } else { id }
}

/// Whether every value of `narrow` is one of `wide`.
fn holds(wide: ElementType, narrow: ElementType) -> bool {
    let range = |ty: ElementType| if ty == ElementType::Pred { (0, 1) } else { ty.integer_range() };
    match (wide.float_format(), narrow.float_format()) {
        _ if wide == narrow => true,
        // The least f8e8m0fnu is a denormal of f32, which conversions may flush.
        _ if narrow == ElementType::F8E8M0Fnu || wide.bits() <= narrow.bits() && wide.is_float() => false,
        (Some(_), Some(_)) => wide.bits() >= 16 && narrow.bits() < wide.bits(),
        (Some(format), None) => wide.bits() >= 16 && narrow.bits() <= format.mantissa_bits + 1,
        (None, Some(_)) => false,
        (None, None) => range(wide).0 <= range(narrow).0 && range(narrow).1 <= range(wide).1,
    }
}
