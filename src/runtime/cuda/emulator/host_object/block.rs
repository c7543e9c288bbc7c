//! Runs the threads of one block, one at a time.
//!
//! A warp runs until it meets a barrier, and only then does the next start. So whichever warp goes first gets as
//! far ahead of the others as a GPU allows, and with both orders a missing barrier shows in the results.

use super::abi::{self, Instruction, Registers, ThreadEntry};
use super::copies::Copies;
use super::denormals::Flushing;
use super::warp::{self, WARP};
use crate::error::MachineLacks;
use anyhow::{Result, bail, ensure};
use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};
use std::ffi::c_void;
use std::fmt;

/// As much local memory as a GPU lets a thread have.
const STACK_BYTES: usize = 512 << 10;

#[derive(Clone, Copy)]
pub struct Block {
    pub entry: ThreadEntry,
    pub arguments: *const u64,
    pub number: u32,
    pub threads: usize,
    /// Whether the last thread goes first.
    pub backwards: bool,
}

/// Where a thread is when it hands control back.
#[derive(Clone, Copy, PartialEq)]
enum ThreadState {
    Waiting { site: u32, instruction: Instruction },
    Returned { status: i32 },
}

impl fmt::Display for ThreadState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::Waiting { site, instruction } = self else { return f.write_str("has finished") };
        let name = match instruction {
            Instruction::Barrier => "barrier",
            Instruction::Shuffle => "shuffle",
            Instruction::LoadMatrices | Instruction::LoadTransposedMatrices => "ldmatrix",
            _ => "mma",
        };
        write!(f, "waits at {name} {site}")
    }
}

#[derive(Clone, Copy)]
enum Order {
    Start(Block),
    Continue,
}

/// A thread's state, and the registers of the instruction at which it waits.
type Stop = (ThreadState, *mut Registers);

/// A coroutine that runs the thread of one number, in block after block.
struct Thread(Coroutine<Order, Stop, ()>);

/// What a running thread keeps beside its kernel's frame.
struct Context<'a> {
    yielder: &'a Yielder<Order, Stop>,
    copies: Copies,
}

unsafe extern "C" fn execute(context: *const c_void, site: u32, instruction: Instruction, registers: *mut Registers) {
    // SAFETY: kernels pass on the context that `Thread::new` gave them, and registers. Both are on this coroutine's
    // stack.
    let (context, &[first, second, third, ..]) = unsafe { (&mut *context.cast::<Context>().cast_mut(), &*registers) };
    // SAFETY: the kernel has checked the bounds of both addresses, and copies end with their thread.
    let mut copy = |bytes| unsafe { context.copies.start(first, second, bytes, third as usize) };
    match instruction {
        Instruction::Copy4 => copy(4),
        Instruction::Copy8 => copy(8),
        Instruction::Copy16 => copy(16),
        Instruction::CommitCopies => context.copies.commit(),
        Instruction::AwaitCopies => context.copies.complete(first),
        _ => {
            let order = context.yielder.suspend((ThreadState::Waiting { site, instruction }, registers));
            assert!(matches!(order, Order::Continue), "threads that are left waiting are discarded");
        }
    }
}

impl Thread {
    fn new(number: u32) -> Result<Self> {
        let stack = DefaultStack::new(STACK_BYTES)
            .map_err(|error| MachineLacks(format!("cannot allocate a stack for an emulated thread: {error}")))?;
        Ok(Self(Coroutine::with_stack(stack, move |yielder, mut order| {
            while let Order::Start(block) = order {
                let mut context = Context { yielder, copies: Copies::default() };
                let address = (&raw mut context).cast_const().cast();
                // SAFETY: the promise made to `Threads::run`, and `execute` gets the context that it expects.
                let status = unsafe { (block.entry)(block.arguments, block.number, number, execute, address) };
                drop(context);
                order = yielder.suspend((ThreadState::Returned { status }, std::ptr::null_mut()));
            }
        })))
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        // SAFETY: at worst, a kernel that faulted leaks its list of copies. Unwinding would have to pass its frame.
        unsafe { self.0.force_reset() };
    }
}

impl Block {
    /// The `step`th of `count` things in this block's order.
    fn turn(&self, step: usize, count: usize) -> usize {
        if self.backwards { count - 1 - step } else { step }
    }

    /// Runs a kernel whose threads never wait for each other, with plain calls.
    ///
    /// # Safety
    /// The arguments are what the kernel asks for, and it has no [`Instruction`].
    pub unsafe fn run_independent(&self) -> Result<()> {
        for step in 0..self.threads {
            let thread = self.turn(step, self.threads);
            // SAFETY: the caller's promise, by which `execute` is never called.
            let status = unsafe { (self.entry)(self.arguments, self.number, thread as u32, execute, std::ptr::null()) };
            if status != abi::FINISHED {
                return Err(stray(thread, status));
            }
        }
        Ok(())
    }
}

fn stray(thread: usize, status: i32) -> anyhow::Error {
    if status == abi::MISALIGNED {
        return anyhow::anyhow!("thread {thread} uses a misaligned address");
    }
    let memory = if status == abi::STRAYED_IN_SHARED { "shared memory".into() } else { format!("argument {status}") };
    anyhow::anyhow!("thread {thread} goes outside the bounds of {memory}")
}

/// The coroutines for kernels that have an [`Instruction`].
#[derive(Default)]
pub struct Threads(Vec<Thread>);

impl Threads {
    /// # Safety
    /// The block's arguments are what its kernel asks for.
    pub unsafe fn run(&mut self, block: Block, flushing: &Flushing) -> Result<()> {
        while self.0.len() < block.threads {
            self.0.push(Thread::new(self.0.len() as u32)?);
        }
        self.run_phases(block, flushing).inspect_err(|_| self.0.clear())
    }

    /// Takes all threads from one barrier to the next, to the end.
    fn run_phases(&mut self, block: Block, flushing: &Flushing) -> Result<()> {
        let warps = block.threads.div_ceil(WARP);
        let mut order = Order::Start(block);
        loop {
            let leader = block.turn(0, warps);
            let state = self.run_warp(&block, leader, order, flushing)?;
            for warp in (1..warps).map(|step| block.turn(step, warps)) {
                let other = self.run_warp(&block, warp, order, flushing)?;
                ensure!(other == state, "threads diverge: warp {leader} {state}, but warp {warp} {other}");
            }
            if let ThreadState::Returned { .. } = state {
                return Ok(());
            }
            order = Order::Continue;
        }
    }

    /// Takes a warp through the instructions that its lanes execute together, to a barrier or the end.
    fn run_warp(&mut self, block: &Block, warp: usize, mut order: Order, flushing: &Flushing) -> Result<ThreadState> {
        let first = warp * WARP;
        let lanes = WARP.min(block.threads - first);
        let threads = &mut self.0[first..first + lanes];
        let mut registers = [std::ptr::null_mut(); WARP];
        loop {
            let mut common = None;
            for step in 0..lanes {
                let lane = block.turn(step, lanes);
                let CoroutineResult::Yield((state, operands)) = threads[lane].0.resume(order) else {
                    unreachable!("a thread that has finished is only ever started again");
                };
                registers[lane] = operands;
                match (state, common) {
                    (ThreadState::Returned { status }, _) if status != abi::FINISHED => {
                        return Err(stray(first + lane, status));
                    }
                    (_, None) => common = Some(state),
                    (_, Some(common)) if common != state => {
                        let (leader, thread) = (first + block.turn(0, lanes), first + lane);
                        bail!("threads diverge: thread {leader} {common}, but thread {thread} {state}");
                    }
                    (_, Some(_)) => {}
                }
            }
            let state = common.expect("a warp has a thread");
            let instruction = match state {
                ThreadState::Waiting { instruction: Instruction::Barrier, .. } | ThreadState::Returned { .. } => {
                    return Ok(state);
                }
                ThreadState::Waiting { instruction, .. } => instruction,
            };
            ensure!(lanes == WARP, "warp {warp} {state}, which needs a whole warp, but has {lanes} threads");
            // SAFETY: each lane's registers are on its own stack, which rests, and it has checked the addresses in
            // them. Tensor cores keep denormals.
            flushing.except(|| unsafe { warp::execute(instruction, &mut registers.map(|operands| &mut *operands)) });
            order = Order::Continue;
        }
    }
}
