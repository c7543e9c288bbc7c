//! Operations as the file gives them, with the pretty and generic forms made alike.

use super::locations::Locations;
use super::syntax::{self, Pair, Rule};
use crate::hlo::{Diagnostic, SourceLine, Span};
use crate::import::raw::DEPTH_LIMIT;
use crate::import::syntax::{fault, integer, next, quote, take};
use rustc_hash::FxHashMap;

/// A name and a value. A value that a pretty form gives by position has no name.
pub type Attribute<'t> = (&'t str, &'t str);

#[derive(Clone, Default)]
pub struct Operation<'t> {
    /// With its dialect.
    pub name: &'t str,
    /// Each name, and how many results it stands for.
    pub results: Vec<(&'t str, usize)>,
    /// As written: `%x` or `%x#1`.
    pub operands: Vec<&'t str>,
    pub attributes: Vec<Attribute<'t>>,
    pub regions: Vec<Region<'t>>,
    /// Empty where a pretty form leaves them out.
    pub operand_types: Vec<&'t str>,
    pub result_types: Vec<&'t str>,
    /// For a function, those of each result.
    pub result_attributes: Vec<Vec<Attribute<'t>>>,
    pub location: Option<&'t str>,
}

#[derive(Clone, Default)]
pub struct Region<'t> {
    pub arguments: Vec<Argument<'t>>,
    pub operations: Vec<Operation<'t>>,
}

#[derive(Clone, Default)]
pub struct Argument<'t> {
    pub name: &'t str,
    pub ty: &'t str,
    pub attributes: Vec<Attribute<'t>>,
    pub location: Option<&'t str>,
}

/// The text, and what it defines outside its operations.
#[derive(Default)]
pub struct File<'t> {
    /// Empty for bytecode.
    text: &'t str,
    aliases: FxHashMap<&'t str, &'t str>,
    pub locations: Locations<'t>,
    /// The blobs behind `dense_resource<name>`.
    pub resources: FxHashMap<&'t str, Resource<'t>>,
    /// Says so, if bytecode is of a later StableHLO than we know.
    pub newer_help: Option<String>,
}

pub enum Resource<'t> {
    /// A quoted string, which begins with the blob's alignment.
    Hexadecimal(&'t str),
    Bytes(&'t [u8]),
}

impl<'t> File<'t> {
    /// `None` for a text that is not part of the file.
    pub fn span(&self, part: &str) -> Option<Span> {
        let start = part.as_ptr().addr().checked_sub(self.text.as_ptr().addr())?;
        (start + part.len() <= self.text.len()).then_some(Span { start, end: start + part.len() })
    }

    pub fn fault(&self, part: &str, message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(self.span(part), message)
    }

    /// Where there is no text to show, makes a fault name the operation that it is in, unless it does already.
    pub fn within(&self, operation: &Operation<'t>, fault: Diagnostic) -> Diagnostic {
        if fault.span.is_some() || fault.message.starts_with(&format!("{} `", operation.name)) {
            return fault;
        }
        let place = match operation.attribute("sym_name") {
            Some(name) => format!("the function {}", quote(&syntax::symbol(name))),
            None => format!("{}{}", operation.name, self.line_suffix(operation)),
        };
        Diagnostic { span: self.span(operation.name), message: format!("in {place}: {}", fault.message), ..fault }
    }

    pub fn line_suffix(&self, operation: &Operation<'t>) -> String {
        SourceLine::suffix(operation.location.and_then(|location| self.locations.source_line(location)).as_ref())
    }

    /// What an alias stands for. Any other text stands for itself.
    pub fn resolve(&self, text: &'t str) -> &'t str {
        if text.starts_with(['#', '!']) { self.aliases.get(text).copied().unwrap_or(text) } else { text }
    }

    /// The name in `loc("name")` or `loc("name"(...))`, which is where JAX puts what HLO calls `op_name`.
    pub fn location_name(&self, location: Option<&'t str>) -> Option<String> {
        let inner = syntax::inside(location?);
        let inner = if inner.starts_with('#') { syntax::inside(self.resolve(inner)) } else { inner };
        let (name, rest) = inner.strip_prefix('"')?.split_once('"')?;
        (!rest.starts_with(':')).then(|| String::from_utf8_lossy(&syntax::unquote(name)).into_owned())
    }
}

pub fn read(text: &str) -> Result<(File<'_>, Vec<Operation<'_>>), Diagnostic> {
    let mut file = File { text, ..File::default() };
    let mut operations = Vec::new();
    for pair in syntax::parse_file(text)? {
        match pair.as_rule() {
            Rule::operation => operations.push(operation(pair, 0)?),
            Rule::alias => {
                let (alias, value) = syntax::field(pair);
                file.aliases.insert(alias, value);
                file.locations.define(alias, value);
            }
            Rule::resource => {
                let (name, blob) = syntax::field(pair);
                file.resources.insert(name, Resource::Hexadecimal(blob));
            }
            _ => {}
        }
    }
    Ok((file, operations))
}

fn dictionary(pair: Pair<'_>) -> impl Iterator<Item = Attribute<'_>> {
    pair.into_inner().map(syntax::field)
}

fn argument(pair: Pair<'_>) -> Argument<'_> {
    let mut parts = pair.into_inner();
    Argument {
        name: next(&mut parts).as_str(),
        ty: next(&mut parts).as_str(),
        attributes: take(&mut parts, Rule::dictionary).into_iter().flat_map(dictionary).collect(),
        location: parts.next().map(|location| location.as_str()),
    }
}

fn region<'t>(pair: Pair<'t>, arguments: Vec<Argument<'t>>, depth: usize) -> Result<Region<'t>, Diagnostic> {
    if depth >= DEPTH_LIMIT {
        return Err(fault(&pair, format!("regions are nested more than {DEPTH_LIMIT} deep")));
    }
    let mut region = Region { arguments, operations: Vec::new() };
    for part in pair.into_inner() {
        match part.as_rule() {
            Rule::argument => region.arguments.push(argument(part)),
            Rule::operation => region.operations.push(operation(part, depth + 1)?),
            _ => {}
        }
    }
    Ok(region)
}

/// Turns pairs into all their first members, and then all their second.
fn unzipped<T: Clone>(pairs: &[T]) -> Vec<T> {
    (0..2).flat_map(|side| pairs.iter().skip(side).step_by(2).cloned()).collect()
}

fn operation(pair: Pair<'_>, depth: usize) -> Result<Operation<'_>, Diagnostic> {
    let mut read = Operation::default();
    let mut parts = pair.into_inner();
    while let Some(result) = take(&mut parts, Rule::result) {
        let mut words = result.clone().into_inner().map(|word| word.as_str());
        let (name, count) = (words.next().expect("a name"), words.next().map_or(Ok(1), integer::<u32>));
        read.results.push((name, count.map_err(|why| fault(&result, why))? as usize));
    }
    take(&mut parts, Rule::equals);
    let form = next(&mut parts);
    read.location = parts.next().map(|location| location.as_str());

    let (kind, mut parts) = (form.as_rule(), form.into_inner());
    read.name = next(&mut parts).as_str().trim_matches('"');
    let (mut arguments, mut applied) = (Vec::new(), None);
    for part in parts {
        match part.as_rule() {
            Rule::operand => read.operands.push(part.as_str()),
            Rule::argument => arguments.push(argument(part)),
            Rule::dictionary => read.attributes.extend(dictionary(part)),
            Rule::entry => read.attributes.push(syntax::field(part)),
            Rule::value => read.attributes.push(("", part.as_str())),
            Rule::symbol => read.attributes.push(("sym_name", part.as_str())),
            Rule::visibility => read.attributes.push(("sym_visibility", part.as_str())),
            Rule::name => applied = Some(part.as_str()),
            Rule::carried => {
                let mut sides = part.into_inner();
                arguments.push(Argument { name: next(&mut sides).as_str(), ..Argument::default() });
                read.operands.push(sides.next_back().expect("an operand").as_str());
            }
            Rule::outcomes => {
                for outcome in part.into_inner().filter(|outcome| outcome.as_rule() != Rule::close_paren) {
                    let mut parts = outcome.clone().into_inner();
                    read.result_types.push(parts.next().unwrap_or(outcome).as_str());
                    read.result_attributes.push(parts.flat_map(dictionary).collect());
                }
            }
            Rule::signature => {
                let mut sides = part.into_inner().map(syntax::types);
                let mut first = sides.next().expect("types");
                // Without an arrow, the list ends in the results' types, which the operands may share.
                let count: usize = read.results.iter().map(|(_, count)| count).sum();
                (read.operand_types, read.result_types) = match sides.next() {
                    Some(results) => (first, results),
                    None if count == 0 => (first, Vec::new()),
                    None => (Vec::new(), first.split_off(first.len().saturating_sub(count))),
                };
            }
            Rule::region => {
                let arguments = match kind {
                    Rule::loop_ => {
                        let typed = arguments.iter().zip(&read.result_types);
                        typed.map(|(argument, ty)| Argument { ty, ..argument.clone() }).collect()
                    }
                    Rule::reduce => unzipped(&arguments),
                    _ => std::mem::take(&mut arguments),
                };
                read.regions.push(region(part, arguments, depth)?);
            }
            _ => {}
        }
    }
    if kind == Rule::reduce {
        read.operands = unzipped(&read.operands);
        let scalar = read.operand_types.last().copied().unwrap_or_default();
        read.regions.extend(applied.map(|name| applying(name, scalar)));
    }
    Ok(read)
}

/// The region that `applies NAME` is short for.
fn applying<'t>(name: &'t str, ty: &'t str) -> Region<'t> {
    let (operands, results) = (vec!["%lhs", "%rhs"], vec![("%combined", 1)]);
    Region {
        arguments: operands.iter().map(|&name| Argument { name, ty, ..Argument::default() }).collect(),
        operations: vec![
            Operation { name, results, operands, result_types: vec![ty], ..Operation::default() },
            Operation { name: "return", operands: vec!["%combined"], ..Operation::default() },
        ],
    }
}

impl<'t> Operation<'t> {
    /// The name without a dialect, for the operations of `builtin` and `func`, which may leave theirs out.
    pub fn is(&self, name: &str) -> bool {
        self.name.rsplit('.').next() == Some(name)
    }

    pub fn attribute(&self, name: &str) -> Option<&'t str> {
        self.attributes.iter().find(|attribute| attribute.0 == name).map(|attribute| attribute.1)
    }
}

/// The operations of the module, which the file may leave implicit.
pub fn members<'o, 't>(top: &'o mut Vec<Operation<'t>>) -> &'o mut Vec<Operation<'t>> {
    match &top[..] {
        [module] if module.is("module") && module.regions.len() == 1 => &mut top[0].regions[0].operations,
        _ => top,
    }
}

/// Moves what a function's generic form has in attributes to where the pretty form has it.
pub fn spread_signature<'t>(file: &File<'t>, function: &mut Operation<'t>) -> Result<(), Diagnostic> {
    let dictionaries = |text| syntax::list(text)?.into_iter().map(syntax::fields).collect::<Result<Vec<_>, _>>();
    for (name, written) in std::mem::take(&mut function.attributes) {
        let (text, fault) = (file.resolve(written), |why: String| file.fault(written, why));
        match name {
            "function_type" => function.result_types = syntax::last_types(text).map_err(fault)?,
            "res_attrs" => function.result_attributes = dictionaries(text).map_err(fault)?,
            "arg_attrs" => {
                let arguments = function.regions.iter_mut().flat_map(|body| &mut body.arguments);
                arguments.zip(dictionaries(text).map_err(fault)?).for_each(|(given, listed)| given.attributes = listed);
            }
            _ => function.attributes.push((name, written)),
        }
    }
    Ok(())
}

impl<'t> Region<'t> {
    /// Adds the name of each value that is used here, at any depth.
    pub fn collect_uses(&self, names: &mut Vec<&'t str>) {
        for operation in &self.operations {
            names.extend(
                operation.operands.iter().map(|operand| operand.split_once('#').map_or(*operand, |used| used.0)),
            );
            operation.regions.iter().for_each(|region| region.collect_uses(names));
        }
    }
}
