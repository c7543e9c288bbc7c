//! A decoded kernel: a list of steps, with its calls inlined.

use crate::Region;
use crate::block::Block;
use crate::registers::{Mask, Register};
use crate::warp::Warp;
use anyhow::Result;
use std::ops::Range;

pub struct Kernel {
    /// The last is an unguarded exit.
    pub steps: Vec<Step>,
    pub rows: u32,
    /// The rows that hold one word in every lane, for good.
    pub constants: Vec<(u32, u32)>,
    pub specials: Vec<(u32, Special)>,
    /// Where each lies in the parameter space.
    pub parameters: Vec<Range<usize>>,
    /// The module's variables that the kernel names.
    pub variables: Vec<Region>,
    /// Of each thread.
    pub local_bytes: u32,
    /// The address at which dynamic shared memory starts, after the static.
    pub dynamic_shared: u32,
    /// Whether it has `wgmma` or TMA's copies.
    pub uses_async_proxy: bool,
}

/// A special register whose value differs among launches or threads. The number is that of an axis.
#[derive(Clone, Copy, PartialEq)]
pub enum Special {
    Thread(usize),
    BlockSize(usize),
    Block(usize),
    GridSize(usize),
    Lane,
    Warp,
    /// `%lanemask_*`: whether it has the lanes below a lane, that lane, and those above it.
    LaneMask([bool; 3]),
    DynamicSharedBytes,
}

pub struct Step {
    pub action: Action,
    pub guard: Option<Guard>,
    /// The offset of its instruction in the text.
    pub position: usize,
    /// Of lanes that have diverged, those at the lowest rank go first, so that they catch up with the others.
    pub rank: u32,
}

#[derive(Clone, Copy)]
pub struct Guard {
    pub predicate: Register,
    pub is_negated: bool,
}

pub enum Action {
    Run(Operation),
    Branch(usize),
    Switch { index: Register, targets: Vec<usize> },
    Exit,
}

/// What the lanes do after an operation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    Next,
    /// They go on, but only after the other threads have had a turn, for which they may be polling.
    Yield,
    /// The operation did nothing. It is tried again after others have run, or with more lanes.
    Blocked,
}

type Function = dyn Fn(&mut Warp, &mut Block, Mask) -> Result<Flow> + Send + Sync;

/// Executes an instruction for some lanes of a warp, at least one.
pub struct Operation(pub Box<Function>);

impl Operation {
    /// `function` gets vector instructions by being inlined here, for which a long one needs `#[inline(always)]`.
    pub fn new(function: impl Fn(&mut Warp, &mut Block, Mask) -> Result<Flow> + Send + Sync + 'static) -> Self {
        #[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma,bmi1,bmi2,lzcnt"))]
        #[inline(never)]
        unsafe fn vectorized(
            function: &impl Fn(&mut Warp, &mut Block, Mask) -> Result<Flow>,
            warp: &mut Warp,
            block: &mut Block,
            mask: Mask,
        ) -> Result<Flow> {
            function(warp, block, mask)
        }
        // SAFETY: only a module's kernels have operations, and `Module::parse` has checked the processor.
        Self(Box::new(move |warp, block, mask| unsafe { vectorized(&function, warp, block, mask) }))
    }
}

pub fn has_vector_instructions() -> bool {
    cfg_select! {
        target_arch = "x86_64" => {
            use std::arch::is_x86_feature_detected as has;
            has!("avx2") && has!("fma") && has!("bmi1") && has!("bmi2") && has!("lzcnt")
        }
        _ => true,
    }
}

/// Ranks the steps in reverse postorder, where a join comes after its arms wherever the text has put them.
pub fn rank(steps: &mut [Step]) {
    let mut is_seen = vec![false; steps.len()];
    let mut rank = steps.len() as u32;
    let mut stack = vec![(0, false)];
    while let Some((at, is_done)) = stack.pop() {
        if is_done {
            rank -= 1;
            steps[at].rank = rank;
        } else if !std::mem::replace(&mut is_seen[at], true) {
            stack.push((at, true));
            let Step { action, guard, .. } = &steps[at];
            let targets = match action {
                Action::Branch(target) => std::slice::from_ref(target),
                Action::Switch { targets, .. } => targets,
                Action::Run(_) | Action::Exit => &[],
            };
            let next = (guard.is_some() || matches!(action, Action::Run(_))).then_some(at + 1);
            let first = stack.len();
            stack.extend(targets.iter().copied().chain(next).map(|successor| (successor, false)));
            // The last in the text is visited first and so ranked last. It is the likeliest to leave a loop.
            stack[first..].sort_unstable();
        }
    }
}
