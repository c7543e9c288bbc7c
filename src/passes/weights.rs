//! What the passes on weights have in common. A weight is a large constant, whether it was bound or came in the module.
//!
//! An artifact stores each weight in one form, whichever of its programs read it. So `fold-weights` and `prepack` see
//! all the modules together, and each may add only an [`Allowance`] to the size of the weights.

use crate::array::{Array, ArrayShape, ElementType};
use crate::hlo::{Inst, InstId, Module, Op, arithmetic_cost};
use rustc_hash::FxHashSet;
use std::ops::Index;

/// Work on smaller constants is done by `simplify`, and a copy of one is no larger than a kernel's code.
const MOST_SMALL_ELEMENTS: usize = 1024;
/// A module that unpacks its own weights takes at most so many from each stored element.
const MOST_PER_WORD: i64 = 16;
/// Together these leave room for the code, in an artifact that is at most 10% larger than its weights.
const FOLDING_PERCENT: usize = 2;
const PACKING_PERCENT: usize = 5;
/// About the size of the code that every artifact has.
const LEAST_ALLOWED_BYTES: usize = 32 << 10;

pub fn is_weight(op: &Op) -> bool {
    matches!(op, Op::Constant(array) if is_weight_array(array))
}

pub fn is_weight_array(array: &Array) -> bool {
    array.element_count() > MOST_SMALL_ELEMENTS
}

/// How many elements of a weight `prepack` puts in one `u32`.
pub fn per_word(ty: ElementType) -> i64 {
    if ty.bits() <= 4 && ty != ElementType::Pred { (32 / ty.bits()).into() } else { 1 }
}

/// What a weight takes in an artifact, but for padding.
pub fn stored_bytes(shape: &ArrayShape) -> usize {
    if per_word(shape.ty) > 1 { (shape.byte_size() * shape.ty.bits() as usize).div_ceil(8) } else { shape.byte_size() }
}

/// Whether an instruction converts to a type that takes more space.
pub fn widens(insts: &impl Index<InstId, Output = Inst>, id: InstId) -> bool {
    let bytes = |id: InstId| stored_bytes(insts[id].shape.array());
    insts[id].op == Op::Convert && bytes(id) > bytes(insts[id].operands[0])
}

/// Whether a value is a weight, perhaps reshaped or widened. A kernel reads that as quickly as it would a stored copy.
pub fn is_plain_weight(insts: &impl Index<InstId, Output = Inst>, mut id: InstId) -> bool {
    while insts[id].op == Op::Reshape || widens(insts, id) {
        id = insts[id].operands[0];
    }
    is_weight(&insts[id].op)
}

/// Whether a value is a weight, perhaps rearranged and dequantised: made from constants alone in a few cheap steps,
/// one of which widens a weight.
pub fn is_decoded_weight(insts: &impl Index<InstId, Output = Inst>, id: InstId) -> bool {
    const MOST_STEPS: usize = 32;
    let (mut pending, mut is_widened) = (vec![id], false);
    for _ in 0..MOST_STEPS {
        let Some(next) = pending.pop() else { return is_widened || is_plain_weight(insts, id) };
        let Inst { op, operands, shape, .. } = &insts[next];
        let is_step = match op {
            Op::Constant(_) | Op::Iota { .. } | Op::Reshape | Op::Transpose { .. } | Op::Broadcast { .. } => true,
            Op::Slice(_) | Op::Convert | Op::BitcastConvert => true,
            op => op.is_elementwise() && arithmetic_cost(op, shape.array().ty) <= 2,
        };
        if !is_step {
            return false;
        }
        if is_weight(op) {
            let (stored, made) = (shape.array(), insts[id].shape.array());
            let is_unpacked = stored.element_count() < made.element_count();
            is_widened |= (stored.ty.bits() < made.ty.bits() || is_unpacked)
                && MOST_PER_WORD * stored.element_count() >= made.element_count();
        }
        pending.extend(operands);
    }
    false
}

/// The bytes that a pass may still spend on padding and on second copies.
pub struct Allowance(usize);

impl Allowance {
    pub fn for_folding(modules: &[Module]) -> Self {
        Self::new(modules, FOLDING_PERCENT)
    }

    pub fn for_packing(modules: &[Module]) -> Self {
        Self::new(modules, PACKING_PERCENT)
    }

    fn new(modules: &[Module], percent: usize) -> Self {
        let computations = modules.iter().flat_map(|module| &module.computations);
        let constants: FxHashSet<&Array> = (computations.flat_map(|computation| &computation.insts))
            .filter_map(|inst| if let Op::Constant(array) = &inst.op { Some(array) } else { None })
            .collect();
        let bytes: usize = constants.iter().map(|array| stored_bytes(array.shape())).sum();
        Self((bytes / 100 * percent).max(LEAST_ALLOWED_BYTES))
    }

    /// Spends `bytes`, if so many are left.
    pub fn take(&mut self, bytes: usize) -> bool {
        self.0.checked_sub(bytes).map(|left| self.0 = left).is_some()
    }
}
