//! The host program: which kernels run, in what order, on which memory.
//!
//! For the CPU it is compiled into the object. For CUDA it is kept in the manifest, and the runtime follows it.
//! A CUDA object has it as tables too.
//!
//! On a GPU, `Launch`, `Matmul`, `Copy`, `Repeat`, `Seed` and `DeviceNumber` are only queued. The other steps make the
//! host wait for the GPU: a `While` on each trip, and an exchange at its end. Three or more queued launches in a row
//! are recorded as a CUDA graph the second time that they are reached. A `Repeat` of up to 2048 launches is one graph;
//! a longer one replays its body.

mod host_call;

pub use host_call::*;

use super::{Exchange, Matmul, Slice};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    /// Runs the kernel of that number, with a pointer to each slice as its arguments.
    Launch {
        kernel: usize,
        args: Vec<Slice>,
    },
    /// Calls cuBLASLt. CUDA only.
    Matmul(Box<Matmul>),
    /// The slices are disjoint, or at the same address (a donated parameter), and then nothing is done.
    Copy {
        from: Slice,
        to: Slice,
    },
    Repeat {
        count: u64,
        body: Vec<Step>,
    },
    /// Runs `condition`, then `body` and all again for as long as the byte at `predicate` is not zero.
    While {
        condition: Vec<Step>,
        predicate: Slice,
        body: Vec<Step>,
    },
    /// Runs the branch that the s32 at `selector` numbers, or the last if there is no such branch.
    Branch {
        selector: Slice,
        branches: Vec<Vec<Step>>,
    },
    /// Writes the call's seed for `rng`, a u64.
    Seed {
        to: Slice,
    },
    /// Writes the number of the device that is running, a u32.
    DeviceNumber {
        to: Slice,
    },
    /// Until the end with the same id, which is in the same list of steps, nothing writes what the exchange sends or
    /// touches what it receives.
    StartExchange(Box<Exchange>),
    EndExchange {
        id: u64,
    },
    /// Fills the slices with arrays from the host: a host `recv` on `channel`, or with none an `infeed`.
    Receive {
        channel: Option<i64>,
        arrays: Vec<Transfer>,
    },
    /// Hands arrays to the host: a host `send` on `channel`, or with none an `outfeed`.
    Send {
        channel: Option<i64>,
        arrays: Vec<Transfer>,
    },
    /// Calls the user's own function. CPU only.
    CustomCall(Box<CustomCall>),
    /// Calls the hook for a Python callback, or a handler of XLA's FFI.
    HostCall(Box<HostCall>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Transfer {
    #[serde(flatten)]
    pub shape: crate::array::ArrayShape,
    pub slice: Slice,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CustomCall {
    pub symbol: String,
    /// Whether the function takes an `XlaCustomCallStatus *` last.
    pub returns_status: bool,
    /// Bytes that the function takes, with their length, before the status.
    pub opaque: Option<Vec<u8>>,
    pub operands: Vec<Argument>,
    pub result: Argument,
}

/// As XLA passes it to a custom call: an array's address, or for a tuple the address of a table of its elements.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Argument {
    Array(Slice),
    Tuple(Vec<Argument>),
}

impl Step {
    /// The lists of steps directly within it.
    pub fn nested(&self) -> Vec<&[Step]> {
        match self {
            Self::Repeat { body, .. } => vec![body],
            Self::While { condition, body, .. } => vec![condition, body],
            Self::Branch { branches, .. } => branches.iter().map(Vec::as_slice).collect(),
            _ => Vec::new(),
        }
    }

    /// These steps and all within them.
    pub fn all(steps: &[Step]) -> Vec<&Step> {
        steps.iter().flat_map(|step| [step].into_iter().chain(step.nested().into_iter().flat_map(Self::all))).collect()
    }

    /// The slices that the step itself touches, and the lists of steps within it in the order that they first run.
    #[cfg(feature = "compiler")]
    pub fn parts_mut(&mut self) -> (Vec<&mut Slice>, Vec<&mut Vec<Step>>) {
        let slices = match self {
            Self::Repeat { body, .. } => return (Vec::new(), vec![body]),
            Self::While { condition, predicate, body } => return (vec![predicate], vec![condition, body]),
            Self::Branch { selector, branches } => return (vec![selector], branches.iter_mut().collect()),
            Self::Launch { args, .. } => args.iter_mut().collect(),
            Self::Matmul(call) => call.slices.iter_mut().collect(),
            Self::Copy { from, to } => vec![from, to],
            Self::Seed { to } | Self::DeviceNumber { to } => vec![to],
            Self::StartExchange(exchange) => {
                let Exchange { sent, operands, received, table, .. } = &mut **exchange;
                sent.iter_mut().chain(operands).chain(received).chain([table]).collect()
            }
            Self::EndExchange { .. } => Vec::new(),
            Self::Receive { arrays, .. } | Self::Send { arrays, .. } => {
                arrays.iter_mut().map(|array| &mut array.slice).collect()
            }
            Self::HostCall(call) => {
                let arrays = call.operands.iter_mut().chain(&mut call.results).flatten();
                arrays.map(|array| &mut array.slice).chain(&mut call.sizes).collect()
            }
            Self::CustomCall(call) => {
                let (mut slices, mut pending) =
                    (Vec::new(), call.operands.iter_mut().chain([&mut call.result]).collect::<Vec<_>>());
                while let Some(argument) = pending.pop() {
                    match argument {
                        Argument::Array(slice) => slices.push(slice),
                        Argument::Tuple(elements) => pending.extend(elements),
                    }
                }
                slices
            }
        };
        (slices, Vec::new())
    }
}
