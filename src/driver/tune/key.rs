//! How a line of tuning results names the fusion that it is for.
//!
//! Users keep these keys in files. A change to what goes into one needs a new [version](super::results::VERSION).

use crate::hlo::value::AttributeValue;
use crate::hlo::{
    self, Computation, ComputationId, Dot, FusionKind, FusionSpec, Module, Op, Operands, PadDim, Panels, SliceDim,
    WindowDim,
};
use crate::machine::Machine;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

pub struct Key {
    /// A digest of all that the schedules depend on, and of no name.
    pub fusion: String,
    /// Its dot or convolution, with the shapes of the result and the operands.
    pub contraction: String,
    /// What version 1 had for `fusion`: a digest of the printed HLO. If printing changes, it merely stops matching.
    pub printed: String,
}

impl Key {
    /// The module's entry is the fusion's body, and its names are empty.
    pub fn of(module: &Module, fusion: &FusionSpec, machine: &Machine) -> Self {
        let Dot { id, contraction } = named_dot(module.entry(), &fusion.kind);
        let Operands { lhs, rhs } = contraction.shapes;
        let panels = fusion.kind.panels().map(|Panels { operand, width }| (operand as usize, width));
        let may_round = machine.may_round_to_tf32(contraction.precision());

        let mut text = hlo::print(module);
        text.extend(panels.map(|(operand, width)| format!("operand {operand} in panels of {width}\n")));
        text.extend(machine.allows_tf32.then_some("tf32\n"));
        Self {
            fusion: digest(&json!([structure(module, module.entry), panels, may_round]).to_string()),
            contraction: format!("{} {}({lhs}, {rhs})", contraction.result, module.entry()[id].op.name()),
            printed: digest(&text),
        }
    }
}

/// The one that is tiled, or an attention's first.
pub fn named_dot<'a>(body: &'a Computation, kind: &FusionKind) -> Dot<'a> {
    if let FusionKind::Attention(_) = kind { Dot::first_in(body) } else { Dot::last_in(body) }.expect("a contraction")
}

fn digest(text: &str) -> String {
    Sha256::digest(text)[..8].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The instructions in order, each with its opcode, operands, element types, sizes and attributes.
fn structure(module: &Module, id: ComputationId) -> Value {
    let instructions = module[id].insts.iter().map(|inst| {
        let operands = Vec::from_iter(inst.operands.iter().map(|operand| operand.0));
        let arrays = Vec::from_iter(inst.shape.arrays().into_iter().map(|array| (array.ty.name(), &array.dims)));
        json!([inst.op.name(), operands, arrays, attributes(module, inst.op.clone())])
    });
    json!([Value::from_iter(instructions), module[id].root.0])
}

/// Attributes at their defaults are left out, so that giving an operation a new one changes no key.
fn attributes(module: &Module, op: Op) -> Value {
    match op {
        Op::Parameter(number) => json!(number),
        Op::Constant(array) => json!(array.bytes()),
        mut op => {
            let mut given = op.attributes();
            given.retain(|attribute| !attribute.is_default);
            given.sort_by_key(|attribute| attribute.name);
            given.iter().map(|attribute| json!([attribute.name, plain(module, &attribute.value)])).collect()
        }
    }
}

fn plain(module: &Module, attribute: &AttributeValue) -> Value {
    match attribute {
        AttributeValue::Flag(flag) => json!(flag),
        AttributeValue::Int(value) => json!(value),
        AttributeValue::Float(value) => json!(value.to_bits()),
        AttributeValue::Word(word) => json!(word),
        AttributeValue::Bytes(bytes) => json!(bytes),
        AttributeValue::Ints(values) => json!(values),
        AttributeValue::Words(words) => json!(words),
        AttributeValue::Groups(groups) => json!(groups),
        AttributeValue::Window(window) => {
            let plain = |&WindowDim { size, stride, pad_low, pad_high, base_dilation, window_dilation, reversed }| {
                json!([size, stride, pad_low, pad_high, base_dilation, window_dilation, reversed])
            };
            window.iter().map(plain).collect()
        }
        AttributeValue::Padding(dims) => {
            dims.iter().map(|PadDim { low, high, interior }| json!([low, high, interior])).collect()
        }
        AttributeValue::Slice(dims) => {
            dims.iter().map(|SliceDim { start, limit, stride }| json!([start, limit, stride])).collect()
        }
        AttributeValue::Labels(labels) => {
            labels.iter().map(|dims| json!([dims.batch, dims.feature, dims.spatial])).collect()
        }
        AttributeValue::Aliases(aliases) => {
            aliases.iter().map(|alias| json!([alias.result, alias.parameter, alias.within_parameter])).collect()
        }
        AttributeValue::Callee(callee) => structure(module, *callee),
        AttributeValue::Callees(callees) => callees.iter().map(|&callee| structure(module, callee)).collect(),
    }
}
