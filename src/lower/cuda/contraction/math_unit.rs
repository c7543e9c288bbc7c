//! Chooses between tensor cores and FMAs for a contraction, and the type of its factors.

use crate::array::ElementType;
use crate::hlo::{Computation, InstId, Op};
use crate::kernel::TensorType;
use crate::lower::product::{Product, Side};

/// The K of one `mma`, in bytes: m16n8k8 for TF32, m16n8k16 for f16 and bf16, and m16n8k32 for s8.
pub const MMA_K_BYTES: i64 = 32;

/// The hardware that multiplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MathUnit {
    TensorCores(TensorType),
    /// Each thread's own multiply-adds, in the type of the accumulators.
    Fma(ElementType),
}

impl MathUnit {
    /// The quickest `mma` whose type holds both operands exactly; or else TF32, where that is allowed; or else FMAs.
    pub fn of(product: &Product) -> Self {
        let (computation, machine) = (product.fusion.computation, product.fusion.machine);
        let types =
            [Side::M, Side::N].map(|side| computation.array(before_widening(computation, product.operand(side))).ty);
        let holds_both = |ty| types.iter().all(|&factor| holds(ty, factor));
        let mut dots = machine.dots_for(product.contraction());
        match dots.find(|dot| dot.rounds_to_tf32 || holds_both(dot.factors.lhs)).map(|dot| dot.factors.lhs) {
            None => Self::Fma(product.accumulator()),
            Some(ElementType::S8) => Self::TensorCores(TensorType::S8),
            Some(ElementType::Bf16) => Self::TensorCores(TensorType::Bf16),
            Some(ElementType::F16) => Self::TensorCores(TensorType::F16),
            Some(ElementType::F32) => Self::TensorCores(TensorType::Tf32),
            Some(ty) => unreachable!("no `mma` takes {ty}"),
        }
    }

    /// The type of the factors in shared memory.
    pub fn factor_type(self) -> ElementType {
        match self {
            Self::TensorCores(TensorType::F16) => ElementType::F16,
            Self::TensorCores(TensorType::Bf16) => ElementType::Bf16,
            Self::TensorCores(TensorType::Tf32) => ElementType::F32,
            Self::TensorCores(TensorType::S8) => ElementType::S8,
            Self::Fma(ty) => ty,
        }
    }

    /// How many times an accumulator is added to, and so rounded, over `k` elements of K.
    pub fn additions(self, k: i64) -> i64 {
        if let Self::TensorCores(_) = self { k * self.factor_bytes() / MMA_K_BYTES } else { k }
    }

    pub fn factor_bytes(self) -> i64 {
        self.factor_type().bytes() as i64
    }
}

/// A value before any conversions that only widen it.
pub fn before_widening(computation: &Computation, id: InstId) -> InstId {
    let inst = &computation[id];
    let widens = inst.op == Op::Convert && holds(inst.shape.array().ty, computation.array(inst.operands[0]).ty);
    if widens { before_widening(computation, inst.operands[0]) } else { id }
}

/// Whether `wide` can represent every value of `narrow` exactly.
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
