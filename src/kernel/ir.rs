//! The data of a kernel.

use super::{HopperNode, HopperStatement};
use crate::artifact::TensorMap;
use crate::machine::DotOpcode;

/// A machine type. Integers have no sign; the operations on them do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Prim {
    /// Only in registers.
    I1,
    I8,
    I16,
    I32,
    I64,
    /// Only for casts, on machines that have them.
    F16,
    F32,
    F64,
}

impl Prim {
    pub fn integer(bits: u32) -> Self {
        match bits {
            1 => Self::I1,
            2..=8 => Self::I8,
            9..=16 => Self::I16,
            17..=32 => Self::I32,
            _ => Self::I64,
        }
    }

    pub fn bits(self) -> u32 {
        match self {
            Self::I1 => 1,
            Self::I8 => 8,
            Self::I16 | Self::F16 => 16,
            Self::I32 | Self::F32 => 32,
            Self::I64 | Self::F64 => 64,
        }
    }

    pub fn bytes(self) -> u32 {
        self.bits().div_ceil(8)
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::F32 | Self::F64)
    }
}

/// One lane is a scalar. Any count is allowed: LLVM splits or widens vectors to fit the machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    pub prim: Prim,
    pub lanes: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Value(pub u32);

impl Value {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BufferId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unary {
    /// This and the next eight are for floats.
    Neg,
    Abs,
    Sqrt,
    Floor,
    Ceil,
    RoundToEven,
    /// GPU: two to the power of an f32, within 2 ulp.
    RoughExp2,
    /// GPU: one over a scalar f32, within 1 ulp. Unlike a division, it has no branch.
    RoughReciprocal,
    /// GPU: the nearest TF32 to a scalar f32, with ties to even, on machines that have it.
    RoundToTf32,
    /// Defined for zero.
    LeadingZeros,
    Popcount,
    /// CPU: the same scalar integer, of which LLVM knows nothing.
    Opaque,
}

/// Integer division by zero or with overflow, and shifts by the width or more, are undefined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// Of floats, or signed.
    Div,
    UDiv,
    /// Signed, and not for floats.
    Rem,
    URem,
    /// This and `Max` are signed. For floats, NaN wins and -0 is below +0.
    Min,
    Max,
    UMin,
    UMax,
    And,
    Or,
    Xor,
    Shl,
    LShr,
    /// The bits that it drops are zero.
    ExactLShr,
    AShr,
}

/// The plain orders are signed for integers. For floats, all are false on NaN, but for `Ne` and the `U` orders.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Predicate {
    Eq,
    Ne,
    Lt,
    Le,
    ULt,
    ULe,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cast {
    /// Between any two types, taking integers as signed. A float that does not fit an integer is undefined.
    Signed,
    Unsigned,
    /// Between types of the same total size.
    Bits,
}

/// Which of a launch's parallel instances this is. Each is an `I64`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Coordinate {
    /// A task on the CPU, a block on the GPU.
    Task,
    /// The thread within a GPU block.
    Thread,
}

/// How a value is computed. Operands have the result's lanes unless it says otherwise.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Node {
    /// The same bits in every lane.
    Constant(u64),
    /// Each lane's bits.
    Constants(Vec<u64>),
    Coordinate(Coordinate),
    /// Set by the loop or branch that lists it.
    Bound,
    Unary(Unary, Value),
    Binary(Binary, Value, Value),
    /// `a × b + c`, rounded once.
    Fma(Value, Value, Value),
    /// CPU: `c` plus the products of the factors in the words of `a` and `b`. All are whole registers.
    Dot(DotOpcode, Value, Value, Value),
    /// Arm: a whole register, of which LLVM knows nothing, with a scalar in its first lane.
    FirstLane(Value),
    Compare(Predicate, Value, Value),
    Select(Value, Value, Value),
    Cast(Cast, Value),
    /// A scalar in every lane.
    Splat(Value),
    /// One scalar for each lane.
    Vector(Vec<Value>),
    Lane(Value, u32),
    /// Picks lanes from two vectors of one type, numbered through both.
    Shuffle(Value, Value, Vec<u32>),
    /// CPU: picks a lane of the first, a whole register of `F32`, by the low bits of each `I32` lane of the second.
    Permute(Value, Value),
    /// The entry of a table of constants at a scalar index.
    Table(Vec<i64>, Value),
    /// A scalar function of libm or libdevice, by its C name.
    Library(String, Vec<Value>),
    /// Consecutive elements from a scalar offset. Lanes that the mask excludes are not read, and are zero.
    Load {
        buffer: BufferId,
        offset: Value,
        mask: Option<Value>,
    },
    /// GPU: the `I32` of the thread in this warp whose number is this one's xor the constant. The whole warp takes part.
    WarpExchange(Value, u32),
    /// GPU: `ldmatrix`. A warp's threads name the 16-byte rows of four 8 × 8 matrices in shared memory, and each gets
    /// a word of every matrix.
    LoadMatrices {
        buffer: BufferId,
        offset: Value,
        transposed: bool,
    },
    /// GPU: `mma`. A warp adds the product of 16 rows and 8 columns, each 32 bytes deep, to 16 × 8 sums. A thread gives
    /// four words of the rows, two of the columns and four sums.
    MatrixProduct(TensorType, [Value; 3]),
    /// GPU: an `I32` with two f32 rounded to bf16, the first in its low half.
    Bf16Pair(Value, Value),
    Hopper(Box<HopperNode>),
}

/// What tensor cores multiply. The sums are f32, or s32 for `S8`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TensorType {
    F16,
    Bf16,
    /// An f32 whose low 13 bits are ignored.
    Tf32,
    S8,
}

impl Node {
    pub fn operands(&self) -> Vec<Value> {
        match self {
            Self::Constant(_) | Self::Constants(_) | Self::Coordinate(_) | Self::Bound => Vec::new(),
            Self::Unary(_, a)
            | Self::Cast(_, a)
            | Self::Splat(a)
            | Self::FirstLane(a)
            | Self::Lane(a, _)
            | Self::WarpExchange(a, _) => {
                vec![*a]
            }
            Self::Binary(_, a, b)
            | Self::Compare(_, a, b)
            | Self::Shuffle(a, b, _)
            | Self::Permute(a, b)
            | Self::Bf16Pair(a, b) => {
                vec![*a, *b]
            }
            Self::LoadMatrices { offset, .. } | Self::Table(_, offset) => vec![*offset],
            Self::MatrixProduct(_, operands) => operands.to_vec(),
            Self::Hopper(node) => node.operands(),
            Self::Fma(a, b, c) | Self::Dot(_, a, b, c) | Self::Select(a, b, c) => vec![*a, *b, *c],
            Self::Vector(values) | Self::Library(_, values) => values.clone(),
            Self::Load { offset, mask, .. } => [*offset].into_iter().chain(*mask).collect(),
        }
    }
}

/// Statements, and the values that they hand to the enclosing loop or branch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Block {
    pub statements: Vec<Statement>,
    pub yields: Vec<Value>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Statement {
    /// Computes a value here. Constants need no statement.
    Let(Value),
    Store {
        buffer: BufferId,
        offset: Value,
        value: Value,
    },
    /// A hint, so the offset may be out of bounds.
    Prefetch {
        buffer: BufferId,
        offset: Value,
    },
    Loop(Box<Loop>),
    If {
        condition: Value,
        /// Whether the condition seldom holds, so that costs and the choice of registers pass over `then`.
        is_rare: bool,
        then: Block,
        otherwise: Block,
        results: Vec<Value>,
    },
    /// Runs one task of another kernel, or on a GPU one thread of that task.
    Call(Box<Call>),
    /// GPU: waits for every thread of the block, and makes their stores visible.
    Barrier,
    AsyncCopy(AsyncCopy),
    Hopper(Box<HopperStatement>),
}

/// GPU: a thread's copies to shared memory, which run while it goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AsyncCopy {
    /// Of 4, 8 or 16 bytes, aligned to as many. Unless the source `exists`, it reads nothing and writes zeros.
    Start { from: (BufferId, Value), to: (BufferId, Value), bytes: u32, exists: Value },
    /// Makes a group of the copies since the last.
    Commit,
    /// Waits for all groups but the latest `left`.
    Await { left: u32 },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    /// Its place in the kernel's `callees`.
    pub callee: usize,
    pub arguments: Vec<BufferId>,
    /// GPU: the arguments to take instead, those of the last condition that holds.
    pub alternatives: Vec<(Value, Vec<BufferId>)>,
    pub task: Value,
    /// GPU: if the callee has barriers, all its threads must be called together, in the first warps of the block.
    pub thread: Option<Value>,
    pub workspace: BufferId,
}

/// Runs `body` for each `counter` in `start..end`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Loop {
    pub counter: Value,
    pub start: Value,
    pub end: Value,
    /// Whether `start` is known to be below `end`.
    pub always_runs: bool,
    /// An estimate, for costs.
    pub trips: u64,
    pub initial: Vec<Value>,
    /// Within the body: `initial`, and then what the last trip yielded.
    pub carried: Vec<Value>,
    pub body: Block,
    /// A condition from the body, without which the loop ends early, after that trip.
    pub goes_on: Option<Value>,
    /// After the loop: the final state.
    pub results: Vec<Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Storage {
    Argument(usize),
    /// At this byte offset in the workspace of a CPU's thread or the shared memory of a GPU's block. It is a multiple
    /// of 64, or in a view of 16.
    Workspace(u64),
    /// One value, with the buffer's length as its lanes, which is only loaded and stored whole. It ends up in registers.
    Variable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Buffer {
    pub storage: Storage,
    pub prim: Prim,
    pub len: i64,
}

/// What a kernel does with an argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    pub written: bool,
    /// Whether a written argument may be the same memory as another. Otherwise they never overlap.
    pub may_alias: bool,
}

/// One way to divide a CPU kernel's work into tasks. All of a kernel's divisions give the same bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Division {
    /// A call takes the last division that asks for no more threads than it has.
    pub threads: u64,
    pub tasks: u64,
}

impl Division {
    /// Where the numbers of the tasks start, for the division at that place. `support/launch.c` numbers them alike.
    pub fn first_task(place: usize) -> i64 {
        (place as i64) << 48
    }
}

/// Equal kernels are compiled once.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Kernel {
    pub arguments: Vec<Access>,
    /// GPU: views of the arguments for TMA, which are passed after them.
    pub tensor_maps: Vec<TensorMap>,
    pub buffers: Vec<Buffer>,
    pub values: Vec<(Node, Type)>,
    pub body: Block,
    pub callees: Vec<Kernel>,
    /// Independent instances: CPU tasks or GPU blocks.
    pub tasks: u64,
    /// CPU: what replaces `tasks` in a call with more threads. A kernel of one task has none.
    pub finer_divisions: Vec<Division>,
    /// Threads in a GPU block; 1 on the CPU.
    pub threads: u32,
    /// A multiple of 64.
    pub workspace_bytes: u64,
    /// Whether its work differs much from one launch to the next, so that their times cannot be compared.
    pub work_varies: bool,
}

impl Kernel {
    /// Its own values and those of its callees.
    pub fn value_count(&self) -> usize {
        self.values.len() + self.callees.iter().map(Self::value_count).sum::<usize>()
    }
}
