//! Walks the parse tree, and resolves the names of instructions and computations.

use super::attributes::{TextAttributes, Written};
use super::metadata::{read_call_stacks, read_metadata};
use super::shape::{entry_layout, take_shape};
use super::sharding::parse_sharding;
use super::syntax::{Pair, Pairs, Rule, fault, integer, name, next, quote, span, take};
use super::{literal, values};
use crate::array::{Array, ArrayShape};
use crate::hlo::{ComputationId, Diagnostic, Diagnostics, Op, Origin, Span, infer};
use crate::import::ElidedConstants;
use crate::import::decode::{Fault, decode};
use crate::import::findings::{Findings, reserve};
use crate::import::metadata::CallStacks;
use crate::import::raw::{Action, DEPTH_LIMIT, Declared, RawComputation, RawInst, RawModule};
use rustc_hash::FxHashMap;

pub fn read_module(mut pairs: Pairs, elided: ElidedConstants) -> Result<RawModule, Diagnostics> {
    let header = take(&mut pairs, Rule::header);
    let call_stacks = read_call_stacks(pairs.clone().filter(|pair| pair.as_rule() == Rule::frame_table));
    let definitions: Vec<Pair> = pairs.filter(|pair| pair.as_rule() == Rule::computation).collect();
    let mut reader = Reader { findings: Findings::new(elided), call_stacks, ..Reader::default() };
    let mut entry = None;
    for (definition, id) in definitions.iter().zip((0..).map(ComputationId)) {
        let mut parts = definition.clone().into_inner();
        if let Some(keyword) = take(&mut parts, Rule::entry)
            && entry.replace(id).is_some()
        {
            reader.findings.faults.push(fault(&keyword, "a module can have only one ENTRY"));
        }
        let title = next(&mut parts);
        if reader.names.insert(name(&title), id).is_some() {
            reader
                .findings
                .faults
                .push(fault(&title, format!("the computation {} is defined twice", quote(name(&title)))));
        }
        reader.computations.push(RawComputation { name: name(&title).into(), ..RawComputation::default() });
    }
    let entry = entry.unwrap_or(ComputationId(definitions.len() as u32 - 1));
    for (position, definition) in definitions.into_iter().enumerate() {
        let body = definition.into_inner().find(|part| part.as_rule() == Rule::body).expect("a body");
        reader.read_body(body, position, 0);
    }

    let Reader { computations, mut findings, .. } = reader;
    let mut module = RawModule::new(computations[entry.index()].name.clone(), computations, entry);
    findings.faults.extend(header.and_then(|header| read_header(header, &mut module).err()));
    findings.conclude(module)
}

fn name_and_value(attribute: Pair) -> (Pair, Pair) {
    let mut parts = attribute.into_inner();
    (next(&mut parts), parts.next_back().expect("a value"))
}

/// The header's other attributes concern sharding.
fn read_header(header: Pair, module: &mut RawModule) -> Result<(), Diagnostic> {
    let mut parts = header.into_inner();
    take(&mut parts, Rule::header_word);
    module.name = name(&next(&mut parts)).into();
    for (key, value) in parts.map(name_and_value) {
        let count = || match integer::<i32>(value.as_str()) {
            Ok(count @ 1..) => Ok(count.into()),
            _ => Err(fault(&value, format!("{} must be a positive number", key.as_str()))),
        };
        match key.as_str() {
            "replica_count" => module.replica_count = count()?,
            "num_partitions" => module.partition_count = count()?,
            "frontend_attributes" => {
                module.frontend_attributes =
                    values::frontend_attributes(value.as_str()).map_err(|why| fault(&value, why))?;
            }
            "entry_computation_layout" => module.entry_layout = entry_layout(value.as_str()),
            "is_scheduled" => module.is_scheduled = value.as_str() == "true",
            "buffer_donor" => module.donors = values::donors(value.as_str()).map_err(|why| fault(&value, why))?,
            "input_output_alias" => {
                module.aliases = values::aliases(value.as_str()).map_err(|why| fault(&value, why))?;
                module.aliases_span = Some(span(&value));
            }
            _ => {}
        }
    }
    Ok(())
}

#[derive(Default)]
struct Reader<'t> {
    computations: Vec<RawComputation>,
    names: FxHashMap<&'t str, ComputationId>,
    call_stacks: CallStacks,
    findings: Findings,
}

/// The computation being read.
#[derive(Default)]
struct Scope<'t> {
    insts: Vec<RawInst>,
    names: FxHashMap<&'t str, usize>,
    depth: usize,
}

impl Scope<'_> {
    fn push(&mut self, inst: RawInst) -> usize {
        self.insts.push(inst);
        self.insts.len() - 1
    }

    fn find(&self, name: &str) -> Result<usize, String> {
        let found = self.names.get(name.trim_start_matches('%')).copied();
        found.ok_or_else(|| format!("{} is not defined before this use", quote(name)))
    }
}

fn deeper(depth: usize, pair: &Pair) -> Result<usize, Diagnostic> {
    if depth < DEPTH_LIMIT {
        Ok(depth + 1)
    } else {
        Err(fault(pair, format!("instructions are nested more than {DEPTH_LIMIT} deep")))
    }
}

impl<'t> Reader<'t> {
    fn read_body(&mut self, body: Pair<'t>, position: usize, depth: usize) {
        let mut scope = Scope { depth, ..Scope::default() };
        let mut root = None;
        for instruction in body.into_inner().filter(|part| part.as_rule() == Rule::instruction) {
            let mut parts = instruction.into_inner();
            let (keyword, title) = (take(&mut parts, Rule::root), next(&mut parts));
            take(&mut parts, Rule::equals);
            let origin = Origin { name: name(&title).into(), span: Some(span(&title)), ..Origin::default() };
            let inst = self.read_operation(origin, parts, &mut scope).unwrap_or_else(|fault| {
                self.findings.faults.push(fault);
                // Keeps the name defined, so that its uses are not reported as well.
                let (origin, opcode) = Default::default();
                RawInst { origin, opcode, action: Action::Identity, operands: Vec::new(), declared: None }
            });
            let inst = scope.push(inst);
            if scope.names.insert(name(&title), inst).is_some() {
                self.findings.faults.push(fault(&title, format!("{} is defined twice", quote(name(&title)))));
            }
            if let Some(keyword) = keyword
                && root.replace(inst).is_some()
            {
                self.findings.faults.push(fault(&keyword, "a computation can have only one ROOT"));
            }
        }
        let computation = &mut self.computations[position];
        computation.root = root.unwrap_or(scope.insts.len() - 1);
        computation.insts = scope.insts;
    }

    /// Reads what follows an instruction's `=`.
    fn read_operation(
        &mut self,
        mut origin: Origin,
        mut parts: Pairs<'t>,
        scope: &mut Scope<'t>,
    ) -> Result<RawInst, Diagnostic> {
        let declared = take_shape(&mut parts)?;
        let head = next(&mut parts);
        let list = take(&mut parts, Rule::operands);
        let end = list.as_ref().unwrap_or(&head).as_span().end();
        origin.span = origin.span.map(|span| Span { end, ..span });
        let opcode = if list.is_some() { head.as_str() } else { "constant" };
        let items = list.into_iter().flat_map(Pair::into_inner).filter(|item| item.as_rule() == Rule::operand);

        let mut operands = Vec::new();
        let own_action = match opcode {
            "constant" => Some(Action::Constant(self.read_constant(head.clone(), declared.as_ref(), &origin)?)),
            "parameter" => {
                let number = integer(&items.map(|item| item.as_str()).collect::<Vec<_>>().join(","));
                Some(Action::Op(Op::Parameter(number.map_err(|why| Diagnostic::about(opcode, &origin, "", why))?)))
            }
            _ => {
                for item in items {
                    operands.push(self.read_operand(item, &origin, scope)?);
                }
                None
            }
        };

        let written = parts.map(|attribute| self.read_attribute(attribute, scope.depth)).collect::<Result<_, _>>()?;
        let mut attributes = TextAttributes { written, computations: &self.names };
        if let Some(Written { value, .. }) = attributes.find("metadata") {
            read_metadata(value.as_str()).map_err(|why| fault(value, why))?.add_to(&mut origin, &self.call_stacks);
        }
        origin.sharding = attributes.find("sharding").and_then(|written| parse_sharding(written.value.as_str()));
        if let Some(Written { value, .. }) = attributes.find("frontend_attributes") {
            origin.frontend_attributes =
                values::frontend_attributes(value.as_str()).map_err(|why| fault(value, why))?;
        }
        // Instructions keep the order of the text, so one that follows its predecessors there runs after them.
        if let Some(Written { value, .. }) = attributes.find("control-predecessors") {
            values::list(value.as_str(), |name| scope.find(name)).map_err(|why| fault(value, why))?;
        }
        let shape = declared.as_ref().map(|declared| &declared.shape);
        let action = match own_action.map_or_else(|| decode(opcode, &mut attributes, shape), Ok) {
            Ok(action) => attributes.check_all_read(opcode).map(|()| action)?,
            Err(Fault::UnknownOpcode) => {
                self.findings.unknown_opcode(opcode, &Origin { span: Some(span(&head)), ..origin.clone() })
            }
            Err(why) => {
                if let Fault::Invalid(name, _) = why {
                    origin.span = attributes.find(name).map(|written| span(&written.value));
                }
                return Err(Diagnostic::about(opcode, &origin, "", why.describe()));
            }
        };
        Ok(RawInst { origin, opcode: opcode.into(), action, operands, declared })
    }

    fn read_attribute(&mut self, attribute: Pair<'t>, depth: usize) -> Result<Written<'t>, Diagnostic> {
        let (name, value) = name_and_value(attribute);
        let mut nested = None;
        if value.as_rule() == Rule::body {
            let position = self.computations.len();
            self.computations.push(RawComputation { name: name.as_str().into(), ..RawComputation::default() });
            self.read_body(value.clone(), position, deeper(depth, &name)?);
            nested = Some(ComputationId(position as u32));
        }
        Ok(Written { name, value, nested, is_read: false })
    }

    fn read_operand(&mut self, operand: Pair<'t>, user: &Origin, scope: &mut Scope<'t>) -> Result<usize, Diagnostic> {
        let origin = || Origin { span: Some(span(&operand)), ..user.clone() };
        let mut parts = operand.clone().into_inner();
        if matches!(parts.clone().next_back().map(|last| last.as_rule()), Some(Rule::operands | Rule::constant)) {
            scope.depth = deeper(scope.depth, &operand)?;
            let inst = self.read_operation(origin(), parts, scope);
            scope.depth -= 1;
            return Ok(scope.push(inst?));
        }
        let written = take_shape(&mut parts)?;
        let title = next(&mut parts);
        let mut found = scope.find(title.as_str()).map_err(|why| fault(&title, why))?;
        for number in parts {
            let position = integer(number.as_str()).map_err(|why| fault(&number, why))?;
            found = scope.push(RawInst {
                origin: Origin { name: format!("{}.{position}", name(&title)), ..origin() },
                opcode: "get-tuple-element".into(),
                action: Action::Op(Op::GetTupleElement(position)),
                operands: vec![found],
                declared: scope.insts[found].declared.as_ref().and_then(|tuple| tuple.element(position)),
            });
        }
        if let (Some(Declared { shape: written, .. }), Some(Declared { shape, .. })) =
            (&written, &scope.insts[found].declared)
            && !infer::agree(written, shape)
        {
            return Err(fault(
                &operand,
                format!("{} is {shape}, but is written here as {written}", quote(name(&title))),
            ));
        }
        Ok(found)
    }

    fn read_constant(
        &mut self,
        constant: Pair<'t>,
        declared: Option<&Declared>,
        origin: &Origin,
    ) -> Result<Vec<Array>, Diagnostic> {
        let shape = &declared.ok_or_else(|| fault(&constant, "a constant's shape must be given"))?.shape;
        let text = take(&mut constant.clone().into_inner(), Rule::literal)
            .ok_or_else(|| fault(&constant, "a constant holds a literal, not operands"))?;
        if let Some(array) = shape.as_array().filter(|array| array.rank() > 0 && array.element_count() > 0)
            && let Ok([Some(first)]) = literal::read(text.as_str(), 0, &ArrayShape::scalar(array.ty).into()).as_deref()
        {
            log::warn!(
                "the constant `{}` has one value for {array}; as in XLA, the other elements are zero",
                origin.name
            );
            let mut bytes = reserve(array).map_err(|why| fault(&text, why))?;
            bytes.extend_from_slice(first.bytes());
            bytes.resize(array.byte_size(), 0);
            return Ok(vec![Array::from_bytes(array.clone(), bytes)]);
        }
        let mut arrays = Vec::new();
        for (array, shape) in literal::read(text.as_str(), span(&text).start, shape)?.into_iter().zip(shape.arrays()) {
            arrays.extend(match array {
                Some(array) => Some(array),
                None => self.findings.elided_constant(shape, origin).map_err(|why| fault(&text, why))?,
            });
        }
        Ok(arrays)
    }
}
