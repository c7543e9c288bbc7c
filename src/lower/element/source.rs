//! Where the elements of a fusion's operands come from. A skeleton that has them closer than memory passes a source of
//! its own to [`Elements::reading_from`](super::Elements::reading_from).

use super::zero;
use crate::array::ElementType;
use crate::index::Expr;
use crate::kernel::{BufferId, Builder, Value};
use crate::lower::math;
use rustc_hash::FxHashSet;
use std::cell::RefCell;

/// The element of an operand that each lane wants.
pub struct OperandRead<'a> {
    pub buffer: BufferId,
    pub ty: ElementType,
    pub offset: &'a Expr,
    /// The lanes whose offset is in bounds, where that is not all of them.
    pub mask: Option<Value>,
}

impl OperandRead<'_> {
    pub fn load(&self, b: &mut Builder) -> Value {
        let stored = b.load_masked(self.buffer, self.offset, self.mask);
        self.decode(b, stored)
    }

    /// Turns the element from its form in memory into its form in registers.
    pub fn decode(&self, b: &mut Builder, stored: Value) -> Value {
        math::from_memory(b, self.ty, stored)
    }
}

pub trait OperandSource {
    fn read(&self, b: &mut Builder, read: &OperandRead) -> Value;
}

/// Loads each element from the operand's buffer.
pub struct Memory;

impl OperandSource for Memory {
    fn read(&self, b: &mut Builder, read: &OperandRead) -> Value {
        read.load(b)
    }
}

/// Only asks for each cache line to be fetched, once, and gives zeros.
#[derive(Default)]
pub struct Prefetch(RefCell<FxHashSet<(BufferId, Expr)>>);

impl OperandSource for Prefetch {
    fn read(&self, b: &mut Builder, read: &OperandRead) -> Value {
        let per_line = b.machine.cpu().cache_line_bytes / read.ty.bytes() as i64;
        let line = read.offset - read.offset.constant_term().rem_euclid(per_line);
        if self.0.borrow_mut().insert((read.buffer, line)) {
            b.prefetch(read.buffer, read.offset);
        }
        zero(b, read.ty)
    }
}
