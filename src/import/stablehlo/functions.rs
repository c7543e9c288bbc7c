//! The module, its functions and their regions, and the names of values within them.

use super::attributes::{Attributes, number};
use super::constants::Constant;
use super::shardy::{annotated, frontend_attributes, meshes_attribute, placements};
use super::site::Site;
use super::syntax::symbol;
use super::tree::{Attribute, File, Operation, Region};
use super::types::{Type, one_or_tuple};
use super::{Fault, Read};
use crate::array::Shape;
use crate::hlo::listing::AliasPaths;
use crate::hlo::{ComputationId, Diagnostic, Diagnostics, Op, Origin, Span, result_names_attribute};
use crate::import::findings::Findings;
use crate::import::raw::{Action, Declared, EntryLayout, Layout, RawComputation, RawInst, RawModule};
use crate::import::syntax::{integer, quote};
use crate::import::{ElidedConstants, hoisted};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

pub struct Reader<'r, 't> {
    pub file: &'r File<'t>,
    pub findings: Findings,
    pub functions: FxHashMap<String, ComputationId>,
    pub meshes: BTreeMap<String, &'t str>,
    computations: Vec<RawComputation>,
}

#[derive(Clone)]
pub struct SsaValue {
    /// Its instruction's position in the scope.
    pub at: usize,
    pub ty: Type,
    pub constant: Option<Constant>,
}

/// The computation being read.
#[derive(Default)]
pub struct Scope<'t> {
    insts: Vec<RawInst>,
    pub names: FxHashMap<&'t str, Vec<SsaValue>>,
    /// What the region takes from around it. Its own names hide these.
    pub captured: FxHashMap<&'t str, Vec<SsaValue>>,
    /// Of the instructions that are added next.
    pub origin: Origin,
    pub opcode: &'t str,
}

impl<'t> Scope<'t> {
    pub fn push(&mut self, action: Action, operands: &[usize], shape: Option<Shape>) -> usize {
        let declared = shape.map(|shape| Declared { shape, layout: Layout::default() });
        let (origin, opcode) = (self.origin.clone(), self.opcode.into());
        self.insts.push(RawInst { origin, opcode, action, operands: operands.to_vec(), declared });
        self.insts.len() - 1
    }

    pub fn add(&mut self, op: Op, operands: &[usize], shape: impl Into<Shape>) -> usize {
        self.push(Action::Op(op), operands, Some(shape.into()))
    }

    pub fn constant(&mut self, Constant { shape, elements }: &Constant) -> usize {
        let given = self.push(Action::Constant(vec![elements.clone()]), &[], Some(elements.shape().clone().into()));
        if elements.shape() == shape {
            given
        } else {
            self.add(Op::Broadcast { dims: Vec::new() }, &[given], shape.clone())
        }
    }

    pub fn tuple(&mut self, elements: &[usize]) -> usize {
        self.push(Action::Op(Op::Tuple), elements, None)
    }

    pub fn one_or_tuple(&mut self, values: &[usize]) -> usize {
        if let &[one] = values { one } else { self.tuple(values) }
    }

    /// The first elements of a tuple, which have these types.
    pub fn elements(&mut self, tuple: usize, types: &[Type]) -> Vec<usize> {
        let element =
            |(position, ty): (usize, &Type)| self.add(Op::GetTupleElement(position), &[tuple], ty.shape.clone());
        types.iter().enumerate().map(element).collect()
    }

    pub fn named(&self, name: &str) -> Option<&Vec<SsaValue>> {
        self.names.get(name).or_else(|| self.captured.get(name))
    }

    fn find(&self, operand: &str) -> Result<SsaValue, String> {
        let (name, position) = operand.split_once('#').unwrap_or((operand, "0"));
        let values = self.named(name).ok_or_else(|| format!("{} is not defined before this use", quote(name)))?;
        let found = values.get(integer::<usize>(position)?).cloned();
        found.ok_or_else(|| format!("{} stands for only {} results", quote(name), values.len()))
    }

    pub fn define(&mut self, file: &File, name: &'t str, values: Vec<SsaValue>) -> Result<(), Diagnostic> {
        match self.names.insert(name, values) {
            Some(_) => Err(file.fault(name, format!("{} is defined twice", quote(name)))),
            None => Ok(()),
        }
    }
}

impl<'t> File<'t> {
    pub fn origin(&self, name: &'t str, location: Option<&'t str>) -> Origin {
        let (span, op_name) = (self.span(name), self.location_name(location));
        let source_line = location.and_then(|location| self.locations.source_line(location));
        Origin { name: name.trim_start_matches('%').into(), span, op_name, source_line, ..Origin::default() }
    }

    /// Gives a fault that has no place the place of `part`.
    fn place(&self, part: &str, fault: Fault) -> Diagnostic {
        match fault {
            Fault::Here(why) => self.fault(part, why),
            Fault::Placed(diagnostic) => diagnostic,
        }
    }
}

pub fn read_module<'t>(
    file: &File<'t>,
    top: &[Operation<'t>],
    elided: ElidedConstants,
) -> Result<RawModule, Diagnostics> {
    let (header, members) = match top {
        [module] if module.is("module") && module.regions.len() == 1 => {
            (Some(module), &module.regions[0].operations[..])
        }
        _ => (None, top),
    };
    let (functions, meshes, computations) = Default::default();
    let mut reader = Reader { file, findings: Findings::new(elided), functions, meshes, computations };
    let mut definitions = Vec::new();
    for member in members {
        let title = member.attribute("sym_name");
        match title.map(symbol) {
            Some(name) if member.is("func") => {
                if reader.functions.insert(name.clone(), ComputationId(definitions.len() as u32)).is_some() {
                    let message = format!("the function {} is defined twice", quote(&name));
                    return Err(file.fault(title.unwrap_or_default(), message).into());
                }
                reader.computations.push(RawComputation { name, ..RawComputation::default() });
                definitions.push(member);
            }
            Some(name) if member.is("mesh") => {
                reader.meshes.extend(member.attribute("mesh").or(member.attribute("")).map(|mesh| (name, mesh)));
            }
            _ => {
                return Err(file
                    .fault(member.name, format!("expected a function, but found {}", quote(member.name)))
                    .into());
            }
        }
    }
    let entry = reader.functions.get("main").copied().map_or_else(|| only_public(&definitions), Ok)?;
    for (position, definition) in definitions.iter().enumerate() {
        if let Err(fault) = reader.read_function(definition, position) {
            reader.findings.faults.push(file.within(definition, file.place(definition.name, fault)));
        }
    }

    let Reader { computations, mut findings, meshes, .. } = reader;
    let mut module = RawModule::new(computations[entry.index()].name.clone(), computations, entry);
    module.frontend_attributes = header.map(|header| frontend_attributes(&header.attributes)).unwrap_or_default();
    module.frontend_attributes.extend(meshes_attribute(&meshes));
    let main = definitions[entry.index()];
    let described = read_header(file, header, &mut module).and_then(|()| read_arguments(file, main, &mut module));
    module.entry_layout = entry_layout(file, main);
    module.placements = placements(file, main);
    module.frontend_attributes.extend(result_names(file, main).and_then(|names| result_names_attribute(&names)));
    findings.faults.extend(described.err().map(|fault| file.place(main.name, fault)));
    findings.conclude(module)
}

fn only_public(functions: &[&Operation]) -> Result<ComputationId, Diagnostic> {
    let is_public = |&at: &usize| functions[at].attribute("sym_visibility").is_none_or(|word| symbol(word) == "public");
    match (0..functions.len()).filter(is_public).collect::<Vec<_>>()[..] {
        [only] => Ok(ComputationId(only as u32)),
        _ => Err(Diagnostic::new(None, "the module must have a function `main`, or exactly one public function")),
    }
}

fn read_header<'t>(file: &File<'t>, header: Option<&Operation<'t>>, module: &mut RawModule) -> Read<()> {
    let mut attributes = Attributes::new(file, header.map_or(&[], |header| &header.attributes));
    if let Some(name) = attributes.take("sym_name") {
        module.name = symbol(name);
    }
    let positive = |file: &File, text: &str| match number::<i32>(file, text)? {
        count @ 1.. => Ok(i64::from(count)),
        _ => Err("the count must be positive".into()),
    };
    module.replica_count = attributes.optional("mhlo.num_replicas", positive)?.unwrap_or(1);
    module.partition_count = attributes.optional("mhlo.num_partitions", positive)?.unwrap_or(1);
    Ok(())
}

/// From `mhlo.layout_mode`, which is `"{0,1}"` where JAX was given a layout, and else a word or absent.
fn entry_layout<'t>(file: &File<'t>, main: &Operation<'t>) -> Option<EntryLayout> {
    let declared = |types: &[&'t str], attributes: &[Vec<Attribute<'t>>]| {
        let each = file.read_types(types).ok()?.into_iter().enumerate().map(|(at, ty)| {
            let mode = attributes.get(at).and_then(|written| Attributes::new(file, written).take("mhlo.layout_mode"));
            let order = mode.unwrap_or_default().split(['{', ',', ':', '}']).skip(1);
            let minor_to_major = order.map_while(|dim| dim.trim().parse().ok()).collect();
            Declared { shape: ty.shape, layout: Layout { minor_to_major, ..Layout::default() } }
        });
        Some(each.collect::<Vec<_>>())
    };
    let arguments = main.regions.first()?.arguments.iter();
    let (types, attributes): (Vec<_>, Vec<_>) = arguments.map(|given| (given.ty, given.attributes.clone())).unzip();
    let results = declared(&main.result_types, &main.result_attributes)?;
    let parameters = declared(&types, &attributes)?;
    Some(EntryLayout { parameters, result: Some(results.into_iter().collect()) })
}

/// From `jax.result_info`, for each array. A token has none, and the arrays of a tuple are numbered.
fn result_names<'t>(file: &File<'t>, main: &Operation<'t>) -> Option<Vec<Option<String>>> {
    let (mut names, attributes) = (Vec::new(), &main.result_attributes);
    for (at, Type { shape, .. }) in file.read_types(&main.result_types).ok()?.into_iter().enumerate() {
        let written = attributes.get(at).and_then(|written| Attributes::new(file, written).take("jax.result_info"));
        let name = written.map(symbol).filter(|name| !name.is_empty());
        match shape {
            Shape::Array(_) => names.push(name),
            _ => names.extend((0..shape.arrays().len()).map(|position| Some(format!("{}.{position}", name.as_ref()?)))),
        }
    }
    Some(names)
}

/// Reads what the attributes of the entry's arguments say: which are donated, and which are hoisted constants.
fn read_arguments<'t>(file: &File<'t>, main: &Operation<'t>, module: &mut RawModule) -> Read<()> {
    let has_one_result = main.result_types.len() == 1;
    for (parameter, argument) in main.regions.iter().flat_map(|body| &body.arguments).enumerate() {
        let mut attributes = Attributes::new(file, &argument.attributes);
        if let Some(result) = attributes.optional("tf.aliasing_output", number::<i64>)? {
            let result = if has_one_result && result == 0 { Vec::new() } else { vec![result] };
            module.aliases.push(AliasPaths { result, parameter: parameter as i64, within_parameter: Vec::new() });
            module.aliases_span = file.span(main.name);
        }
        // A function's first instructions are its parameters.
        if attributes.flag(hoisted::MARK)?
            && let Some(inst) = module.computations[module.entry.index()].insts.get_mut(parameter)
        {
            hoisted::mark_certain(&mut inst.origin);
        }
        if attributes.flag("jax.buffer_donor")? {
            module.donors.push(vec![parameter as i64]);
        }
    }
    Ok(())
}

impl<'r, 't> Reader<'r, 't> {
    /// Stops at the function's first fault, unless that is an unknown operation.
    fn read_function(&mut self, function: &'r Operation<'t>, position: usize) -> Read<()> {
        let [body] = &function.regions[..] else { return Err("a function must have a body".into()) };
        let mut scope = Scope::default();
        self.take_parameters(body, &mut scope)?;
        let (mut results, types) = (self.read_region(body, &mut scope)?, self.file.read_types(&function.result_types)?);
        let exit = scope.origin.clone();
        for ((result, ty), written) in results.iter_mut().zip(&types).zip(&function.result_attributes) {
            scope.origin = annotated(self.file, exit.clone(), written);
            *result = scope.constrained(*result, &ty.shape);
        }
        scope.origin = exit;
        let root = scope.one_or_tuple(&results);
        scope.push(Action::Identity, &[root], Some(one_or_tuple(&types)));
        let computation = &mut self.computations[position];
        (computation.insts, computation.root) = (scope.insts, root);
        Ok(())
    }

    /// Makes each of the region's arguments a parameter.
    pub fn take_parameters(&self, region: &Region<'t>, scope: &mut Scope<'t>) -> Read<()> {
        for (number, argument) in region.arguments.iter().enumerate() {
            let ty = self.file.read_type(argument.ty)?;
            (scope.origin, scope.opcode) = (
                annotated(self.file, self.file.origin(argument.name, argument.location), &argument.attributes),
                "argument",
            );
            let at = scope.add(Op::Parameter(number), &[], ty.shape.clone());
            scope.define(self.file, argument.name, vec![SsaValue { at, ty, constant: None }])?;
        }
        Ok(())
    }

    pub fn add_computation(&mut self, name: &str, scope: Scope, root: usize) -> ComputationId {
        self.computations.push(RawComputation { name: name.into(), insts: scope.insts, root });
        ComputationId(self.computations.len() as u32 - 1)
    }

    /// Gives what the region returns.
    pub fn read_region(&mut self, region: &'r Region<'t>, scope: &mut Scope<'t>) -> Read<Vec<usize>> {
        let ending = region.operations.split_last().filter(|(last, _)| last.is("return"));
        let (last, others) = ending.ok_or("a region must end in a return")?;
        for operation in others {
            self.read_operation(operation, scope).map_err(|fault| self.file.within(operation, fault))?;
        }
        (scope.origin, scope.opcode) = (self.file.origin(last.name, None), last.name);
        Ok(self.operands(last, scope)?.iter().map(|value| value.at).collect())
    }

    fn operands(&self, operation: &Operation<'t>, scope: &Scope<'t>) -> Result<Vec<SsaValue>, Diagnostic> {
        let find = |operand: &&str| scope.find(operand).map_err(|why| self.file.fault(operand, why));
        let values = operation.operands.iter().map(find).collect::<Result<Vec<_>, _>>()?;
        for ((value, name), text) in values.iter().zip(&operation.operands).zip(&operation.operand_types) {
            let (shape, written) = (&value.ty.shape, self.file.read_type(text)?.shape);
            if *shape != written {
                return Err(self
                    .file
                    .fault(text, format!("{} is {shape}, but is written here as {written}", quote(name))));
            }
        }
        Ok(values)
    }

    fn read_operation(&mut self, operation: &'r Operation<'t>, scope: &mut Scope<'t>) -> Result<(), Diagnostic> {
        let file = self.file;
        let (operands, results) = (self.operands(operation, scope)?, file.read_types(&operation.result_types)?);
        let title = operation.results.first().map_or(operation.name, |result| result.0);
        let mut origin = annotated(file, file.origin(title, operation.location), &operation.attributes);
        origin.span = file.span(operation.name).map(|name| Span { end: name.end, ..origin.span.unwrap_or(name) });
        (scope.origin, scope.opcode) = (origin, operation.name);

        let named: usize = operation.results.iter().map(|result| result.1).sum();
        let attributes = Attributes::new(file, &operation.attributes);
        let read = match results.len() {
            typed if named != 0 && named != typed => {
                Err(format!("{named} results are named, but {typed} have types").into())
            }
            _ => Site { reader: self, scope, regions: &operation.regions, attributes, operands, results }
                .read(operation.name),
        };
        let values = read.map_err(|fault| match fault {
            Fault::Here(why) => Diagnostic::about(operation.name, &scope.origin, "", why),
            Fault::Placed(diagnostic) => diagnostic,
        });
        let mut values = values?.into_iter();
        for &(name, count) in &operation.results {
            scope.define(file, name, values.by_ref().take(count).collect())?;
        }
        Ok(())
    }
}
