//! A module as its file gives it: unchecked, with layouts, and with operations that the IR does not have.

use crate::array::{Array, Shape};
use crate::hlo::listing::AliasPaths;
use crate::hlo::{
    Builder, Channel, ComputationId, ConvSpec, Direction, FrontendAttributes, GatherSpec, InstId, Op, Origin, Span,
};
use std::rc::Rc;

/// How deeply tuples and unnamed instructions may nest, so that walking them cannot exhaust the stack.
pub const DEPTH_LIMIT: usize = 64;

pub const UNBOUNDED: &str = "a dimension of unbounded size cannot be compiled ahead of time";
pub const UNBOUNDED_HELP: &str = "export the model for fixed sizes, or give the dimension a bound, as in f32[<=128]";

pub struct RawModule {
    pub name: String,
    /// Operations name their callees by position here.
    pub computations: Vec<RawComputation>,
    pub entry: ComputationId,
    /// If the file states it apart from the entry's instructions, whose layouts it then overrides.
    pub entry_layout: Option<EntryLayout>,
    /// Whether the text says that XLA has compiled it, so that its layouts are those which its callers use.
    pub is_scheduled: bool,
    pub aliases: Vec<AliasPaths>,
    pub aliases_span: Option<Span>,
    /// Paths to parameters, or into their tuples, whose arrays any result may overwrite.
    pub donors: Vec<Vec<i64>>,
    pub replica_count: i64,
    pub partition_count: i64,
    pub frontend_attributes: FrontendAttributes,
    pub random_constant_count: usize,
    pub placements: Placements,
}

/// Where the caller holds each of the entry's parameters and results. Only StableHLO's reader gives them.
#[derive(Default)]
pub struct Placements {
    pub parameters: Vec<Placement>,
    pub results: Vec<Placement>,
}

pub struct Placement {
    /// The text of its `sdy.sharding`.
    pub sharding: Option<String>,
    /// Its `mhlo.memory_kind`.
    pub memory_kind: Option<String>,
}

/// The shapes and layouts with which a module is called.
#[derive(Default)]
pub struct EntryLayout {
    pub parameters: Vec<Declared>,
    pub result: Option<Declared>,
}

impl RawModule {
    pub fn new(name: String, computations: Vec<RawComputation>, entry: ComputationId) -> Self {
        Self {
            name,
            computations,
            entry,
            entry_layout: None,
            is_scheduled: false,
            aliases: Vec::new(),
            aliases_span: None,
            donors: Vec::new(),
            replica_count: 1,
            partition_count: 1,
            frontend_attributes: FrontendAttributes::new(),
            random_constant_count: 0,
            placements: Placements::default(),
        }
    }
}

#[derive(Default)]
pub struct RawComputation {
    pub name: String,
    /// Each follows its operands and its control predecessors.
    pub insts: Vec<RawInst>,
    pub root: usize,
}

impl RawComputation {
    /// For a reader that adds them in the order of their numbers.
    pub fn parameters(&self) -> impl Iterator<Item = &RawInst> {
        self.insts.iter().filter(|inst| matches!(inst.action, Action::Op(Op::Parameter(_))))
    }
}

pub struct RawInst {
    pub origin: Origin,
    pub opcode: String,
    pub action: Action,
    pub operands: Vec<usize>,
    /// Text may leave out a shape that follows from the operands.
    pub declared: Option<Declared>,
}

#[derive(Clone)]
pub enum Action {
    Op(Op),
    /// The arrays of a constant, depth first.
    Constant(Vec<Array>),
    Bitcast,
    Identity,
    /// A custom call whose function sees memory in these layouts, and writes it in that of the result.
    LaidOutCall {
        op: Op,
        operand_layouts: Vec<Layout>,
    },
    /// A `shuffle` in its one mode.
    Rotate {
        dims: Vec<usize>,
        shifts: Vec<i64>,
    },
    /// A comparison in which the zeros are equal, and the NaNs are equal and greatest.
    WeakCompare(Direction),
    /// Begins an asynchronous operation, whose result stands at `position` of the tuple that this gives.
    Start {
        op: Op,
        position: usize,
    },
    /// Takes the result from `position` of such a tuple.
    Done {
        position: usize,
    },
    /// Ends an all-reduce, whose start gives either such a tuple or the bare result.
    AllReduceDone,
    /// Begins a receive. Its tuple only carries the token to the done, where the data arrives.
    RecvStart(Channel),
    RecvDone(Channel),
    /// An operation of another language, which takes several of the IR's.
    Expand(Expansion),
    /// The same, where each element of the result depends only on the operands' elements at its index.
    Elementwise(Expansion),
    Dynamic(Dynamic),
}

/// StableHLO's operations that take sizes as operands. Shape refinement finds their values.
#[derive(Clone)]
pub enum Dynamic {
    /// The operands at these positions hold the sizes of the last results, and `inner` takes the others.
    Shaped { inner: Box<Action>, shape_operands: Vec<usize> },
    /// Takes the operand, the starts, the limits and the strides.
    Slice,
    /// Takes the operand, the value, and the low, high and interior padding.
    Pad,
    /// Takes the sizes of the slices last.
    Gather(Box<GatherSpec>),
    /// Takes the padding last.
    Convolution(Box<ConvSpec>),
    /// A `reduce-window`, which takes last the window's sizes, strides, base dilations, window dilations and padding.
    ReduceWindow(Op),
    /// An integer from round a combiner, which must not use it. JAX passes the dimensions to every call, even there.
    Outside,
    /// Takes the operand and k.
    TopK,
    /// Takes a condition on the sizes, and the values for `{0}`, `{1}` and so on in this message.
    Assertion(String),
}

/// Checks the operands, and builds from them a result of the declared shape.
pub type Expansion = Rc<dyn Fn(&mut Builder, &[InstId], &Shape) -> Result<InstId, String>>;

impl Action {
    pub fn op_mut(&mut self) -> Option<&mut Op> {
        match self {
            Self::Op(op) | Self::Start { op, .. } | Self::LaidOutCall { op, .. } => Some(op),
            Self::Dynamic(Dynamic::ReduceWindow(op)) => Some(op),
            Self::Dynamic(Dynamic::Shaped { inner, .. }) => inner.op_mut(),
            _ => None,
        }
    }
}

#[derive(Clone)]
pub struct Declared {
    pub shape: Shape,
    pub layout: Layout,
}

impl Declared {
    pub fn element(&self, position: usize) -> Option<Self> {
        let Shape::Tuple(shapes) = &self.shape else { return None };
        Some(Self { shape: shapes.get(position)?.clone(), layout: self.layout.elements.get(position)?.clone() })
    }
}

/// Makes a tuple.
impl FromIterator<Declared> for Declared {
    fn from_iter<I: IntoIterator<Item = Declared>>(elements: I) -> Self {
        let (shapes, elements) = elements.into_iter().map(|Declared { shape, layout }| (shape, layout)).unzip();
        Self { shape: Shape::Tuple(shapes), layout: Layout { elements, ..Layout::default() } }
    }
}

/// How an array lies in memory. The default is row-major.
#[derive(Clone, Default, PartialEq)]
pub struct Layout {
    pub minor_to_major: Vec<usize>,
    /// Set where elements below 8 bits are packed.
    pub element_bits: Option<u32>,
    pub is_tiled: bool,
    /// For a tuple, the layout of each element.
    pub elements: Vec<Layout>,
}

impl Layout {
    pub fn check(&self, rank: usize) -> Result<(), String> {
        let order = &self.minor_to_major;
        if order.is_empty() || (order.len() == rank && (0..rank).all(|dim| order.contains(&dim))) {
            return Ok(());
        }
        Err(format!("a layout must list each of the array's {rank} dimensions once"))
    }

    pub fn is_row_major(&self) -> bool {
        self.minor_to_major.iter().rev().is_sorted() && self.elements.iter().all(Self::is_row_major)
    }

    /// The dimensions from the slowest in memory to the fastest.
    pub fn major_to_minor(&self, rank: usize) -> Vec<usize> {
        if self.minor_to_major.is_empty() {
            (0..rank).collect()
        } else {
            self.minor_to_major.iter().rev().copied().collect()
        }
    }
}
