//! Reads the section of operations, regions and blocks.

use super::cursor::Cursor;
use super::entries::Entries;
use super::locations::Locations;
use super::sections::{Tables, since};
use super::values::Value;
use super::{Decoded, properties};
use crate::hlo::SourceLine;
use crate::import::raw::DEPTH_LIMIT;
use crate::import::stablehlo::texts::Texts;
use crate::import::stablehlo::tree::{Argument, Attribute, File, Operation, Region, Resource};
use crate::import::syntax::quote;

/// The bits that say which parts an operation has.
mod has {
    pub const ATTRIBUTES: u8 = 0x01;
    pub const RESULTS: u8 = 0x02;
    pub const OPERANDS: u8 = 0x04;
    pub const SUCCESSORS: u8 = 0x08;
    pub const REGIONS: u8 = 0x10;
    pub const USE_LIST_ORDERS: u8 = 0x20;
    pub const PROPERTIES: u8 = 0x40;
}

/// Stands between Shardy's operations, which have MLIR's own types, and VHLO's. Here both have the same text.
const CAST: &str = "builtin.unrealized_conversion_cast";

#[derive(Clone, Copy)]
struct Operand<'t> {
    name: &'t str,
    ty: &'t str,
}

/// The values of one region. They are numbered after all those of the region around it, even its later ones.
#[derive(Default)]
struct Frame<'t> {
    first: u64,
    count: u64,
    defined: Vec<Operand<'t>>,
}

struct Reader<'a, 't> {
    entries: Entries<'a, 't>,
    locations: Locations<'t>,
    file: File<'t>,
    /// The regions whose values are in sight, outermost first.
    frames: Vec<Frame<'t>>,
    /// How many names the function has given to values.
    names: usize,
    depth: usize,
}

pub fn read<'t>(tables: &Tables<'t>, texts: &'t Texts) -> Decoded<(File<'t>, Vec<Operation<'t>>)> {
    let (locations, file, frames) = (Locations::default(), File::default(), vec![Frame::default()]);
    let mut reader = Reader { entries: Entries::new(tables, texts), locations, file, frames, names: 0, depth: 0 };
    let mut cursor = tables.operations;
    let top = reader.block(&mut cursor, false)?;
    cursor.finish("the section of operations")?;
    Ok((reader.file, top.operations))
}

/// Skips the orders in which `count` values are used.
fn skip_use_list_orders(cursor: &mut Cursor, count: usize) -> Decoded<()> {
    for _ in 0..if count > 1 { cursor.number()? } else { 1 } {
        if count > 1 {
            cursor.number()?;
        }
        for _ in 0..cursor.flagged()?.0 {
            cursor.number()?;
        }
    }
    Ok(())
}

impl<'t> Reader<'_, 't> {
    fn define(&mut self, value: Operand<'t>) {
        self.frames.last_mut().expect("a region").defined.push(value);
    }

    fn new_name(&mut self) -> Decoded<&'t str> {
        self.names += 1;
        self.entries.texts.keep(format!("%{}", self.names - 1))
    }

    fn operand(&self, cursor: &mut Cursor) -> Decoded<Operand<'t>> {
        let number = cursor.number()?;
        let frame = self.frames.iter().rfind(|frame| frame.first <= number).expect("a region that counts from 0");
        let found = usize::try_from(number - frame.first).ok().and_then(|position| frame.defined.get(position));
        found.copied().ok_or_else(|| cursor.damaged(format!("value {number} is not defined before its use")))
    }

    fn region(&mut self, cursor: &mut Cursor<'t>, is_function: bool) -> Decoded<Option<Region<'t>>> {
        match cursor.number()? {
            0 => return Ok(None),
            1 => {}
            count => return Err(format!("a region has {count} blocks, but StableHLO allows only one")),
        }
        let first = self.frames.last().map_or(0, |outer| outer.first.saturating_add(outer.count));
        self.frames.push(Frame { first, count: cursor.number()?, defined: Vec::new() });
        let region = self.block(cursor, is_function)?;
        match self.frames.pop() {
            Some(frame) if frame.count == frame.defined.len() as u64 => Ok(Some(region)),
            _ => Err(cursor.damaged("the values of a region are miscounted")),
        }
    }

    fn regions(&mut self, cursor: &mut Cursor<'t>, is_function: bool) -> Decoded<Vec<Region<'t>>> {
        if self.depth >= DEPTH_LIMIT {
            return Err(format!("regions are nested more than {DEPTH_LIMIT} deep"));
        }
        let (count, is_isolated) = cursor.flagged()?;
        let outer = is_isolated.then(|| std::mem::take(&mut self.frames));
        let is_section = is_isolated && self.entries.tables.version >= since::REGIONS_IN_SECTIONS;
        let mut section = is_section.then(|| cursor.section()).transpose()?.map(|(_, contents)| contents);
        let cursor = section.as_mut().unwrap_or(cursor);
        self.depth += 1;
        let regions =
            (0..count).filter_map(|_| self.region(cursor, is_function).transpose()).collect::<Decoded<_>>()?;
        self.depth -= 1;
        if let Some(outer) = outer {
            self.frames = outer;
        }
        section.map_or(Ok(()), |section| section.finish("a region")).map(|()| regions)
    }

    fn block(&mut self, cursor: &mut Cursor<'t>, is_function: bool) -> Decoded<Region<'t>> {
        let (count, has_arguments) = cursor.flagged()?;
        let (mut region, version) = (Region::default(), self.entries.tables.version);
        if is_function {
            self.names = 0;
        }
        if has_arguments {
            for position in 0..cursor.number()? {
                let (ty, has_location) = cursor.flagged_if(version >= since::OPTIONAL_ARGUMENT_LOCATIONS, true)?;
                let ty = self.entries.ty(ty, cursor)?.text;
                let location = has_location.then(|| self.locations.text(&mut self.entries, cursor.number()?));
                let location = location.transpose()?;
                // A parameter without a location is known to users by this name, as it is in text.
                let name =
                    if is_function { self.entries.texts.keep(format!("%arg{position}")) } else { self.new_name() }?;
                self.define(Operand { name, ty });
                region.arguments.push(Argument { name, ty, attributes: Vec::new(), location });
            }
            if version >= since::USE_LIST_ORDERS && cursor.byte()? != 0 {
                skip_use_list_orders(cursor, region.arguments.len())?;
            }
        }
        for _ in 0..count {
            region.operations.extend(self.operation(cursor, is_function)?);
        }
        Ok(region)
    }

    /// `None` for a cast, whose results are its operands.
    fn operation(&mut self, cursor: &mut Cursor<'t>, is_in_function: bool) -> Decoded<Option<Operation<'t>>> {
        let (tables, texts) = (self.entries.tables, self.entries.texts);
        let stored_name = texts.keep(cursor.entry(&tables.operation_names, "operation name")?.to_string())?;
        let (parts, location) = (cursor.byte()?, cursor.number()?);
        let has = |part: u8| parts & part != 0;
        let dictionary = has(has::ATTRIBUTES).then(|| cursor.number()).transpose()?;
        let properties = has(has::PROPERTIES).then(|| cursor.entry(&tables.properties, "list of properties"));
        let properties = properties.transpose()?.copied();

        let line = self.locations.line(&mut self.entries, location)?;
        let within = |why: String| format!("in {}{}: {why}", quote(stored_name), SourceLine::suffix(line.as_ref()));
        let mut operation = Operation {
            name: match stored_name.strip_prefix("vhlo.").and_then(|name| name.rsplit_once("_v")) {
                Some(_) if properties::names(stored_name).is_none() => stored_name,
                Some((name @ ("func" | "call"), _)) => texts.keep(format!("func.{name}"))?,
                Some(("return", _)) if is_in_function => "func.return",
                Some((name, _)) => texts.keep(format!("stablehlo.{name}"))?,
                None => stored_name,
            },
            attributes: self.attributes(stored_name, dictionary, properties).map_err(within)?,
            location: Some(self.locations.text(&mut self.entries, location)?),
            ..Operation::default()
        };
        if has(has::RESULTS) {
            operation.result_types = cursor.list(|cursor| Ok(self.entries.next_type(cursor)?.text)).map_err(within)?;
        }
        let operands = if has(has::OPERANDS) { cursor.list(|cursor| self.operand(cursor))? } else { Vec::new() };
        texts.charge(operands.iter().map(|operand| operand.ty.len()).sum())?;
        (operation.operands, operation.operand_types) = operands.iter().map(|used| (used.name, used.ty)).unzip();
        if has(has::SUCCESSORS) {
            return Err(within("StableHLO has no jumps between blocks".into()));
        }
        if has(has::USE_LIST_ORDERS) {
            skip_use_list_orders(cursor, operation.result_types.len())?;
        }
        if has(has::REGIONS) {
            operation.regions = self.regions(cursor, operation.name == "func.func")?;
        }

        if operation.name == CAST && operation.operand_types == operation.result_types {
            operands.into_iter().for_each(|operand| self.define(operand));
            return Ok(None);
        }
        if let count @ 1.. = operation.result_types.len() {
            let name = self.new_name()?;
            operation.results.push((name, count));
            for (position, &ty) in operation.result_types.iter().enumerate() {
                self.define(Operand {
                    name: if count == 1 { name } else { texts.keep(format!("{name}#{position}"))? },
                    ty,
                });
            }
        }
        Ok(Some(operation))
    }

    /// Containers before version 5 have an operation's own attributes in its dictionary, among any others.
    fn attributes(
        &mut self,
        operation: &str,
        dictionary: Option<u64>,
        properties: Option<Cursor>,
    ) -> Decoded<Vec<Attribute<'t>>> {
        let own = properties::names(operation);
        let mut stored: Vec<(&'t str, u64)> = match (own, properties) {
            (Some(names), Some(properties)) => properties::read(names, properties)?,
            // Without their names they cannot be read, and so the operation is refused if it is reached.
            (None, Some(_)) => return Ok(vec![("properties", "unit")]),
            (_, None) => Vec::new(),
        };
        if let Some(dictionary) = dictionary {
            let Value::Dictionary(pairs) = self.entries.value(dictionary)? else {
                return Err("it is damaged: the attributes are not a dictionary".into());
            };
            for (name, index) in pairs {
                let name = str::from_utf8(self.entries.string(name)?);
                stored.push((name.map_err(|_| "it is damaged: the name of an attribute is not UTF-8")?, index));
            }
        }

        let vhlo = operation.strip_prefix("vhlo.").and_then(|name| name.rsplit_once("_v")).map(|(name, _)| name);
        let (mut attributes, mut others) = (Vec::new(), Vec::new());
        for (name, index) in stored {
            let is_own = own.is_some_and(|own| own.contains(&name));
            let text = match name {
                "value" if is_own => self.constant(index).map(Some),
                _ if is_own && vhlo.is_some() => self.entries.property(name, index),
                _ => self.entries.text(index).map(Some),
            };
            let text = text.map_err(|why| format!("in {}: {why}", quote(name)))?;
            if is_own { &mut attributes } else { &mut others }.extend(text.map(|text| (name, text)));
        }
        if let Some(name) = vhlo {
            self.entries.restore_structures(name, &mut attributes)?;
        }
        Ok([attributes, others].concat())
    }

    /// Makes the elements a resource, so that they stay as they are in the file.
    fn constant(&mut self, index: u64) -> Decoded<&'t str> {
        let Value::Dense(dense) = self.entries.value(index)? else { return self.entries.text(index) };
        let name = self.entries.texts.keep(format!("constant_{index}"))?;
        self.file.resources.extend(dense.bytes.map(|bytes| (name, Resource::Bytes(bytes))));
        self.entries.texts.keep(format!("dense_resource<{name}> : {}", dense.ty.text))
    }
}
