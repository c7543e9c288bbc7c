//! The attributes written on one instruction.

use super::shape::take_shape;
use super::syntax::{self, Pair, Rule, fault, quote};
use super::values;
use crate::hlo::value::{AttributeValue, Kind};
use crate::hlo::{ComputationId, Diagnostic};
use crate::import::decode::Attributes;
use crate::import::raw::Layout;
use rustc_hash::FxHashMap;

/// Attributes that place, schedule, describe or tune an instruction, and leave its result as it is.
const IGNORED: &[&str] = &[
    "async_execution_thread",
    "backend_config",
    "constrain_layout",
    "cross_program_prefetch_index",
    "operand_layout_constraints",
    "origin",
    "output_to_operand_aliasing",
    "parameter_replication",
    "result_accuracy",
    "statistics",
];

fn is_ignored(opcode: &str, name: &str) -> bool {
    let of_opcode: &[&str] = match opcode.trim_end_matches("-start") {
        "all-reduce" | "reduce-scatter" => &["mode"],
        "async-update" | "async-done" => &["calls"],
        "call" => &["is_composite"],
        "convolution" => &["algorithm", "convolution_kind"],
        "custom-call" => &[
            "batch_group_count",
            "dim_labels",
            "feature_group_count",
            "literal",
            "operand_precision",
            "padding_type",
            "schedule",
            "window",
        ],
        "domain" => &["domain"],
        "fusion" => &["kind"],
        "infeed" => &["infeed_config"],
        "map" => &["dimensions"],
        "outfeed" => &["outfeed_config", "outfeed_shape"],
        "reshape" => &["inferred_dimension"],
        "scan" => &["is_associative"],
        "topk" => &["is_stable"],
        _ => &[],
    };
    IGNORED.contains(&name) || of_opcode.contains(&name)
}

pub struct Written<'t> {
    pub name: Pair<'t>,
    pub value: Pair<'t>,
    /// The computation that is written in place as the value.
    pub nested: Option<ComputationId>,
    pub is_read: bool,
}

pub struct TextAttributes<'t, 'r> {
    pub written: Vec<Written<'t>>,
    pub computations: &'r FxHashMap<&'t str, ComputationId>,
}

impl<'t> TextAttributes<'t, '_> {
    pub fn find(&mut self, name: &str) -> Option<&Written<'t>> {
        let written = self.written.iter_mut().find(|written| written.name.as_str() == name)?;
        written.is_read = true;
        Some(written)
    }

    /// Refuses an attribute that was not read, since it might have changed the result.
    pub fn check_all_read(&self, opcode: &str) -> Result<(), Diagnostic> {
        for Written { name, .. } in self.written.iter().filter(|written| !written.is_read) {
            if self.written.iter().any(|other| other.is_read && other.name.as_str() == name.as_str()) {
                return Err(fault(name, format!("the attribute {} is given twice", quote(name.as_str()))));
            }
            if !is_ignored(opcode, name.as_str()) {
                return Err(fault(name, format!("unsupported attribute {} on {opcode}", quote(name.as_str()))));
            }
        }
        Ok(())
    }
}

impl Attributes for TextAttributes<'_, '_> {
    fn take(&mut self, name: &'static str, kind: Kind) -> Result<Option<AttributeValue>, String> {
        let computations = self.computations;
        let callee = |name: &str| {
            let found = computations.get(name.trim_start_matches('%')).copied();
            found.ok_or_else(|| format!("there is no computation {}", quote(name)))
        };
        let read = |written: &Written| match written.nested {
            Some(nested) => Ok(AttributeValue::Callee(nested)),
            None => values::value(written.value.as_str(), kind, callee),
        };
        self.find(name).map(read).transpose()
    }

    fn operand_layouts(&mut self) -> Result<Option<Vec<Layout>>, String> {
        let read = |written: &Written| {
            let mut shapes = syntax::parse(Rule::shapes, written.value.as_str())?;
            std::iter::from_fn(|| take_shape(&mut shapes).transpose()).map(|declared| Ok(declared?.layout)).collect()
        };
        self.find("operand_layout_constraints").map(read).transpose().map_err(|fault: Diagnostic| fault.message)
    }
}
