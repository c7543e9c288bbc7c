//! Turns an opcode and its attributes, from any kind of file, into an action.

use super::raw::{Action, Layout};
use crate::array::Shape;
use crate::hlo::value::{Attribute, AttributeValue, Kind, choose};
use crate::hlo::{CollectiveKind, CompareOrder, ComputationId, Op};

/// The attributes of one instruction, by their names in HLO text.
pub trait Attributes {
    fn take(&mut self, name: &'static str, kind: Kind) -> Result<Option<AttributeValue>, String>;
    fn operand_layouts(&mut self) -> Result<Option<Vec<Layout>>, String>;
}

pub enum Fault {
    UnknownOpcode,
    Missing(&'static str),
    Invalid(&'static str, String),
}

impl Fault {
    pub fn describe(&self) -> String {
        match self {
            Self::UnknownOpcode => "unknown opcode".into(),
            Self::Missing(name) => format!("the attribute `{name}` is missing"),
            Self::Invalid(name, why) => format!("in `{name}`: {why}"),
        }
    }
}

fn read<T: Attribute>(attributes: &mut impl Attributes, name: &'static str) -> Result<Option<T>, Fault> {
    let value = attributes.take(name, T::KIND);
    value.and_then(|value| value.map(T::from_value).transpose()).map_err(|why| Fault::Invalid(name, why))
}

/// The position among `names` of an attribute's value.
fn read_choice(attributes: &mut impl Attributes, name: &'static str, names: &[&str]) -> Result<Option<usize>, Fault> {
    let invalid = |why| Fault::Invalid(name, why);
    match attributes.take(name, Kind::Word).map_err(invalid)? {
        Some(AttributeValue::Word(word)) => choose(&word, names.iter().copied()).map(Some).map_err(invalid),
        _ => Ok(None),
    }
}

fn require<T: Attribute>(attributes: &mut impl Attributes, name: &'static str) -> Result<T, Fault> {
    read(attributes, name)?.ok_or(Fault::Missing(name))
}

/// Constants and the numbers of parameters are the reader's to supply.
pub fn decode(opcode: &str, attributes: &mut impl Attributes, declared: Option<&Shape>) -> Result<Action, Fault> {
    Ok(match opcode {
        "bitcast" => Action::Bitcast,
        "domain" | "async-update" => Action::Identity,
        // Its own form gives the bare result. The form that wraps any operation begins with a tuple of the operands.
        "all-reduce-start" if !matches!(declared, Some(Shape::Tuple(parts)) if matches!(parts[..], [Shape::Tuple(_), ..])) => {
            Action::Op(operation("all-reduce", attributes, declared)?)
        }
        "all-reduce-done" => Action::AllReduceDone,
        "copy-start" => Action::Start { op: Op::Copy, position: 0 },
        "copy-done" => Action::Done { position: 0 },
        "send" => Action::Start { op: operation("send", attributes, None)?, position: 2 },
        "send-done" => operation("send", attributes, None).map(|_| Action::Done { position: 2 })?,
        "recv" | "recv-done" => match operation("recv", attributes, None)? {
            Op::Recv(channel) if opcode == "recv" => Action::RecvStart(channel),
            Op::Recv(channel) => Action::RecvDone(channel),
            _ => unreachable!("`recv` is a receive"),
        },
        "async-start" => Action::Start { op: Op::Call(require(attributes, "calls")?), position: 1 },
        "async-done" => Action::Done { position: 1 },
        "shuffle" => {
            read_choice(attributes, "mode", &["rotate"])?.ok_or(Fault::Missing("mode"))?;
            Action::Rotate { dims: require(attributes, "dimensions")?, shifts: require(attributes, "shifts")? }
        }
        _ => match opcode.rsplit_once('-').filter(|(wrapped, _)| Op::blank(wrapped).is_some()) {
            Some((wrapped, "start")) => Action::Start { op: operation(wrapped, attributes, None)?, position: 1 },
            Some((_, "update")) => Action::Identity,
            Some((_, "done")) => Action::Done { position: 1 },
            _ => synchronous(operation(opcode, attributes, declared)?, attributes)?,
        },
    })
}

/// Reads the attributes that can call for more than one operation.
fn synchronous(op: Op, attributes: &mut impl Attributes) -> Result<Action, Fault> {
    Ok(match op {
        Op::Compare { direction, .. } => match read_choice(attributes, "order", &["PARTIAL", "TOTAL", "WEAK"])? {
            None | Some(0) => Action::Op(op),
            Some(1) => Action::Op(Op::Compare { direction, order: CompareOrder::Total }),
            Some(_) => Action::WeakCompare(direction),
        },
        Op::CustomCall(ref spec) if spec.sees_layouts() => {
            match attributes.operand_layouts().map_err(|why| Fault::Invalid("operand_layout_constraints", why))? {
                Some(operand_layouts) => Action::LaidOutCall { op, operand_layouts },
                None => Action::Op(op),
            }
        }
        _ => Action::Op(op),
    })
}

fn operation(opcode: &str, attributes: &mut impl Attributes, declared: Option<&Shape>) -> Result<Op, Fault> {
    let mut op = Op::blank(opcode).ok_or(Fault::UnknownOpcode)?;
    for mut slot in op.slots() {
        let invalid = |why| Fault::Invalid(slot.name, why);
        match attributes.take(slot.name, slot.field.kind()).map_err(invalid)? {
            Some(value) => slot.field.set(value).map_err(invalid)?,
            None if slot.required => return Err(Fault::Missing(slot.name)),
            None => {}
        }
    }
    // Other spellings of attributes, and those that the IR has no place for.
    match &mut op {
        Op::Collective(spec)
            if matches!(spec.kind, CollectiveKind::Broadcast | CollectiveKind::Reduce)
                && read(attributes, "has_dynamic_root")? == Some(true) =>
        {
            return Err(Fault::Invalid(
                "has_dynamic_root",
                "a root that is chosen at run time is not supported".into(),
            ));
        }
        Op::Conditional(branches) if branches.is_empty() => {
            for name in ["true_computation", "false_computation"] {
                branches.push(require(attributes, name)?);
            }
        }
        Op::CustomCall(spec) if spec.callees.is_empty() => {
            spec.callees.extend(read::<ComputationId>(attributes, "to_apply")?);
        }
        Op::DynamicSlice => {
            let sizes = read::<Vec<i64>>(attributes, "dynamic_slice_sizes")?;
            if let (Some(sizes), Some(Shape::Array(result))) = (sizes, declared)
                && sizes != result.dims
            {
                return Err(Fault::Invalid("dynamic_slice_sizes", format!("the sizes are not those of {result}")));
            }
        }
        _ => {}
    }
    Ok(op)
}
