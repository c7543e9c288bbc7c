//! Why each buffer of the arena exists, for `inspect`.

use crate::hlo::{Inst, Op, Reason};
use std::fmt;

/// A buffer that holds several arrays in turn has the purpose of the first.
#[derive(Clone, Copy, Debug)]
pub enum Purpose {
    /// With the reason that fusion gave, if it gave one.
    KernelOutput(Option<Reason>),
    KernelTemporary,
    LoopState,
    LoopPredicate,
    BranchResult,
    HostResult,
    ExchangeResult,
    ExchangeTable,
    Swap,
}

impl Purpose {
    /// That of an array which an instruction writes, by its position in the result.
    pub fn of_result(inst: &Inst, position: usize) -> Self {
        match inst.op {
            Op::Fusion(_) => Self::KernelOutput(inst.origin.stored_because.get(position).copied()),
            Op::While { .. } => Self::LoopState,
            Op::Conditional(_) => Self::BranchResult,
            Op::Exchange(_) => Self::ExchangeResult,
            _ => Self::HostResult,
        }
    }
}

/// Completes "The array is stored because ...", as [`Reason`] does.
impl fmt::Display for Purpose {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::KernelOutput(Some(reason)) => return reason.fmt(f),
            Self::KernelOutput(None) => "a kernel writes it",
            Self::KernelTemporary => "a kernel needs it while it runs",
            Self::LoopState => "it is a loop's state",
            Self::LoopPredicate => "it says whether a loop goes on",
            Self::BranchResult => "it is a result of a conditional",
            Self::HostResult => "a custom call, a transfer or the runtime writes it",
            Self::ExchangeResult => "it is received from other devices",
            Self::ExchangeTable => "it lists the addresses of an exchange's arrays",
            Self::Swap => "it saves an array while results trade places",
        })
    }
}
