//! Calls that carry their arrays' types and sizes: Python callbacks, and handlers of XLA's FFI.

use super::{Step, Transfer};
use crate::array::{ArrayShape, ElementType};
use crate::artifact::{Location, Slice};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostCall {
    pub callee: Callee,
    /// Each array is dense at its real size, whatever its bounds. `None` is a token, which only a handler is given.
    pub operands: Vec<Option<Transfer>>,
    pub results: Vec<Option<Transfer>>,
    /// If any array is dynamic: the size of each dimension of each operand, and then of each result, as s64.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sizes: Option<Slice>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Callee {
    Callback(Callback),
    /// CPU only.
    Handler(Handler),
}

/// A place where the front end's program calls back into Python.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Callback {
    /// JAX's number for the Python function. Several places may call the same.
    pub index: u64,
    pub kind: CallbackKind,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub location: Option<Location>,
}

/// The JAX primitive that made a callback.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallbackKind {
    PureCallback,
    IoCallback,
    DebugCallback,
    DebugPrint,
    /// The module does not say which.
    Callback,
}

/// A function with the signature `XLA_FFI_Handler`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Handler {
    pub symbol: String,
    pub attributes: Dictionary,
    /// For each result that is updated in place, the operand that it starts as.
    pub aliases: BTreeMap<usize, usize>,
}

/// In the order of the names' bytes, which a handler relies on.
pub type Dictionary = BTreeMap<String, Attribute>;

/// Numbers are kept as their bytes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Attribute {
    Scalar(ElementType, Vec<u8>),
    Array(ElementType, Vec<u8>),
    String(Vec<u8>),
    Dictionary(Dictionary),
}

/// A callback, as the manifest and the header list it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hook {
    #[serde(flatten)]
    pub callback: Callback,
    pub operands: Vec<ArrayShape>,
    pub results: Vec<ArrayShape>,
}

impl HostCall {
    /// The operands and then the results, without tokens.
    pub fn arrays(&self) -> impl Iterator<Item = &Transfer> {
        self.operands.iter().chain(&self.results).flatten()
    }
}

impl CallbackKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::PureCallback => "pure_callback",
            Self::IoCallback => "io_callback",
            Self::DebugCallback => "debug_callback",
            Self::DebugPrint => "debug_print",
            Self::Callback => "callback",
        }
    }

    /// Those that a module can name.
    pub const NAMED: [Self; 4] = [Self::PureCallback, Self::IoCallback, Self::DebugCallback, Self::DebugPrint];

    /// Whether a callback of this kind that has no results may be a `jax.debug.print`, which older JAX makes a
    /// `debug_callback`.
    pub fn may_print(self) -> bool {
        matches!(self, Self::DebugPrint | Self::DebugCallback | Self::Callback)
    }
}

impl fmt::Display for Callback {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.location {
            Some(Location { file, line }) => write!(f, "the {} at {}:{line}", self.kind.name(), file.escape_debug()),
            None => write!(f, "the {} with index {}", self.kind.name(), self.index),
        }
    }
}

impl Callback {
    /// Why a call ends that reaches it with no hook.
    pub fn unserved(&self) -> String {
        let cause = match self.kind {
            CallbackKind::PureCallback => "; if that is a check, such as Equinox's error_if, the check has failed",
            _ => "",
        };
        format!("the model reached {self}, which calls Python, and no hook serves it{cause}")
    }
}

impl Hook {
    /// The distinct callbacks of a host program, by index.
    pub fn all(steps: &[Step]) -> Vec<Self> {
        let shapes = |arrays: &[Option<Transfer>]| arrays.iter().flatten().map(|array| array.shape.clone()).collect();
        let mut hooks = BTreeMap::new();
        for step in Step::all(steps) {
            if let Step::HostCall(call) = step
                && let Callee::Callback(callback) = &call.callee
            {
                let (operands, results) = (shapes(&call.operands), shapes(&call.results));
                let hook = Self { callback: callback.clone(), operands, results };
                hooks.insert((callback.index, hook.to_string()), hook);
            }
        }
        hooks.into_values().collect()
    }
}

impl fmt::Display for Hook {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let list = |shapes: &[ArrayShape]| Vec::from_iter(shapes.iter().map(ToString::to_string)).join(", ");
        let Callback { index, kind, location } = &self.callback;
        let place = location.as_ref().map_or_else(String::new, |location| format!(" at {location}"));
        write!(f, "index {index}: {}{place}, ({}) -> ({})", kind.name(), list(&self.operands), list(&self.results))
    }
}

/// `XLA_FFI_DataType`. XLA packs the types below 8 bits, and we do not, so they have none.
pub fn ffi_type(ty: ElementType) -> Option<u64> {
    // In the order of their numbers, from 1.
    const NAMES: &str = "pred s8 s16 s32 s64 u8 u16 u32 u64 f16 f32 f64 - - c64 bf16 - c128 f8e5m2 f8e4m3fn - - \
        f8e4m3b11fnuz f8e5m2fnuz f8e4m3fnuz - - f8e4m3 f8e3m4 - - - f8e8m0fnu";
    NAMES.split(' ').zip(1..).find(|&(name, _)| name == ty.name()).map(|(_, number)| number)
}
