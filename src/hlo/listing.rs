//! A module as XLA spells it, ready to be written as text or as a proto.

use super::value::AttributeValue;
use super::*;
use crate::array::{ArrayShape, ElementType, Shape};
use rustc_hash::FxHashMap;

pub struct Listing<'m> {
    pub name: String,
    /// The computations that the entry reaches, callees first. Attributes refer to them by position here.
    pub computations: Vec<ListedComputation<'m>>,
    pub aliases: Vec<AliasPaths>,
}

pub struct ListedComputation<'m> {
    pub name: String,
    pub lines: Vec<Line<'m>>,
    pub root: usize,
    pub computation: &'m Computation,
}

/// One of XLA's instructions. A send or a receive takes two.
pub struct Line<'m> {
    pub name: String,
    pub opcode: &'static str,
    pub shape: Shape,
    pub operands: Vec<usize>,
    pub attributes: Vec<ListedAttribute>,
    pub inst: &'m Inst,
}

impl Line<'_> {
    pub fn sharding(&self) -> Option<&GspmdSharding> {
        self.inst.origin.sharding.as_ref().filter(|sharding| sharding.suits(&self.shape))
    }
}

#[derive(Clone)]
pub struct ListedAttribute {
    pub name: &'static str,
    pub value: AttributeValue,
    /// Whether text may leave it out. A proto's defaults are not the same.
    pub is_default: bool,
}

/// An [`Alias`] as XLA gives it: by tuple positions within the result and within a parameter.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AliasPaths {
    pub result: Vec<i64>,
    pub parameter: i64,
    pub within_parameter: Vec<i64>,
}

/// The tuple positions that lead to each array, depth first.
pub fn array_paths(shape: &Shape) -> Vec<Vec<i64>> {
    match shape {
        Shape::Array(_) => vec![Vec::new()],
        Shape::Token => Vec::new(),
        Shape::Tuple(elements) => (0..)
            .zip(elements)
            .flat_map(|(position, element)| {
                array_paths(element).into_iter().map(move |path| [vec![position], path].concat())
            })
            .collect(),
    }
}

/// The same over all parameters, each path beginning with the parameter's number.
pub fn parameter_paths(computation: &Computation) -> Vec<Vec<i64>> {
    array_paths(&Shape::Tuple(computation.parameter_shapes().cloned().collect()))
}

impl<'m> Listing<'m> {
    pub fn of(module: &'m Module) -> Self {
        let order = module.post_order();
        let positions: FxHashMap<ComputationId, ComputationId> =
            order.iter().copied().zip((0..).map(ComputationId)).collect();
        let (mut computation_names, mut names) = (Names::default(), Names::default());
        let list = |&id: &ComputationId| {
            let name = computation_names.unique(&module[id].name, "computation");
            list_computation(name, &module[id], &positions, &mut names)
        };
        let computations = order.iter().map(list).collect();
        let (results, parameters) = (array_paths(module.entry().result_shape()), parameter_paths(module.entry()));
        let aliases = module.aliases.iter().map(|alias| AliasPaths {
            result: results[alias.result].clone(),
            parameter: parameters[alias.parameter][0],
            within_parameter: parameters[alias.parameter][1..].to_vec(),
        });
        Self { name: Names::default().unique(&module.name, "module"), computations, aliases: aliases.collect() }
    }
}

fn list_computation<'m>(
    name: String,
    computation: &'m Computation,
    positions: &FxHashMap<ComputationId, ComputationId>,
    names: &mut Names,
) -> ListedComputation<'m> {
    let mut lines: Vec<Line> = Vec::with_capacity(computation.insts.len());
    let mut line_of: Vec<usize> = Vec::with_capacity(computation.insts.len());
    for inst in &computation.insts {
        let mut op = inst.op.clone();
        op.callees_mut().into_iter().for_each(|callee| *callee = positions[callee]);
        let mut line = Line {
            name: names.unique(&inst.origin.name, op.name()),
            opcode: op.name(),
            shape: inst.shape.clone(),
            operands: inst.operands.iter().map(|operand| line_of[operand.index()]).collect(),
            attributes: attributes(op, inst, computation),
            inst,
        };
        // The half that does the work keeps the name, as it does on import.
        let transfer = match (&inst.op, &inst.shape) {
            (Op::Send(_), _) => {
                let done = names.unique(&format!("{}.done", line.name), "");
                Some((std::mem::replace(&mut line.name, done), &computation[inst.operands[0]].shape, "send-done"))
            }
            (Op::Recv(_), Shape::Tuple(elements)) => {
                Some((names.unique(&format!("{}.start", line.name), ""), &elements[0], "recv-done"))
            }
            _ => None,
        };
        if let Some((name, data, opcode)) = transfer {
            let shape = Shape::Tuple(vec![data.clone(), ArrayShape::scalar(ElementType::U32).into(), Shape::Token]);
            let operands = std::mem::replace(&mut line.operands, vec![lines.len()]);
            lines.push(Line { name, shape, operands, attributes: line.attributes.clone(), ..line });
            line.opcode = opcode;
        }
        line_of.push(lines.len());
        lines.push(line);
    }
    ListedComputation { name, lines, root: line_of[computation.root.index()], computation }
}

/// The operation's attributes, and those that XLA wants although the IR has no need of them.
fn attributes(mut op: Op, inst: &Inst, computation: &Computation) -> Vec<ListedAttribute> {
    let given = |name, value| ListedAttribute { name, value, is_default: false };
    let mut attributes = Vec::new();
    match &op {
        Op::Conditional(branches) if computation.array(inst.operands[0]).ty == ElementType::Pred => {
            return vec![
                given("true_computation", AttributeValue::Callee(branches[0])),
                given("false_computation", AttributeValue::Callee(branches[1])),
            ];
        }
        Op::Broadcast { dims } if dims.is_empty() => {
            return vec![given("dimensions", AttributeValue::Ints(Vec::new()))];
        }
        Op::DynamicSlice => {
            attributes.push(given("dynamic_slice_sizes", AttributeValue::Ints(inst.shape.array().dims.clone())))
        }
        Op::Size(size) => return vec![given("backend_config", AttributeValue::Bytes(size.to_string().into()))],
        Op::Fusion(_) => attributes.push(given("kind", AttributeValue::Word("kLoop".into()))),
        _ => {}
    }
    attributes.extend(op.attributes());
    attributes
}

impl Op {
    /// The values of its [slots](Op::slots).
    pub fn attributes(&mut self) -> Vec<ListedAttribute> {
        let Some(mut blank) = Op::blank(self.name()) else { return Vec::new() };
        let listed = self.slots().into_iter().zip(blank.slots()).filter_map(|(slot, default)| {
            let value = slot.field.get();
            let is_default = !slot.required && value == default.field.get();
            Some(ListedAttribute { name: slot.name, value: value?, is_default })
        });
        listed.collect()
    }
}

/// The names given so far, each with the last suffix that was tried for it.
#[derive(Default)]
struct Names(FxHashMap<String, u32>);

impl Names {
    fn unique(&mut self, wanted: &str, if_empty: &str) -> String {
        let wanted = if wanted.is_empty() { if_empty } else { wanted };
        let mut stem = wanted.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.' && c != '-', "_");
        if !stem.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') {
            stem.insert(0, '_');
        }
        let mut name = stem.clone();
        while self.0.contains_key(&name) {
            let suffix = self.0.entry(stem.clone()).or_default();
            *suffix += 1;
            name = format!("{stem}.{suffix}");
        }
        self.0.insert(name.clone(), 0);
        name
    }
}
