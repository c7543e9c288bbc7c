//! Splits the file into its sections, and those into tables whose entries are still encoded.

use super::Decoded;
use super::cursor::Cursor;
use std::fmt;

pub const MAGIC: &[u8] = b"ML\xefR";

/// The version of the container that brought each change.
pub mod since {
    pub const DIALECT_VERSIONS: u64 = 1;
    pub const REGIONS_IN_SECTIONS: u64 = 2;
    pub const USE_LIST_ORDERS: u64 = 3;
    pub const OPTIONAL_ARGUMENT_LOCATIONS: u64 = 4;
    pub const COUNT_OF_OPERATION_NAMES: u64 = 4;
    pub const PROPERTIES: u64 = 5;
}

const LATEST_VERSION: u64 = 6;

#[derive(Clone, Copy)]
enum Section {
    Strings = 0,
    Dialects = 1,
    Entries = 2,
    EntrySizes = 3,
    Operations = 4,
    Resources = 5,
    ResourceSizes = 6,
    Properties = 8,
}

pub struct Header<'t> {
    version: u64,
    pub producer: String,
    sections: Cursor<'t>,
}

impl<'t> Header<'t> {
    pub fn read(file: &'t [u8]) -> Decoded<Self> {
        let mut cursor = Cursor::new(file);
        if cursor.take(MAGIC.len() as u64)?.rest() != MAGIC {
            return Err("it does not begin as bytecode does".into());
        }
        let version = cursor.number()?;
        Ok(Self { version, producer: String::from_utf8_lossy(cursor.null_terminated()?).into(), sections: cursor })
    }
}

#[derive(Clone, Copy)]
pub struct OperationName<'t> {
    pub dialect: &'t [u8],
    pub name: &'t [u8],
}

impl fmt::Display for OperationName<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.dialect.escape_ascii(), self.name.escape_ascii())
    }
}

/// An attribute or a type.
#[derive(Clone, Copy)]
pub struct Entry<'t> {
    pub dialect: &'t [u8],
    /// Otherwise it is in MLIR's text.
    pub is_encoded: bool,
    pub contents: Cursor<'t>,
}

#[derive(Default)]
pub struct Tables<'t> {
    pub version: u64,
    pub strings: Vec<&'t [u8]>,
    pub operation_names: Vec<OperationName<'t>>,
    pub attributes: Vec<Entry<'t>>,
    pub types: Vec<Entry<'t>>,
    /// The dialects' blobs. `None` for one that the file leaves out.
    pub resources: Vec<Option<&'t [u8]>>,
    pub properties: Vec<Cursor<'t>>,
    pub operations: Cursor<'t>,
    dialects: Vec<&'t [u8]>,
}

impl<'t> Tables<'t> {
    pub fn read(header: &Header<'t>) -> Decoded<Self> {
        let Header { version, sections: mut cursor, .. } = *header;
        if version > LATEST_VERSION {
            return Err(format!("its format has version {version}, and only those up to {LATEST_VERSION} are known"));
        }
        let mut sections = [None; Section::Properties as usize + 1];
        while !cursor.is_empty() {
            let start = cursor;
            let (number, contents) = cursor.section()?;
            match sections.get_mut(usize::from(number)) {
                Some(slot @ None) => *slot = Some(contents),
                _ => return Err(start.damaged(format!("section {number} is unknown or repeated"))),
            }
        }
        let optional = |section: Section| sections[section as usize];
        let required = |section: Section| {
            optional(section).ok_or_else(|| cursor.damaged(format!("section {} is missing", section as u8)))
        };

        let mut tables = Self { version, operations: required(Section::Operations)?, ..Self::default() };
        tables.read_strings(required(Section::Strings)?)?;
        tables.read_dialects(required(Section::Dialects)?)?;
        tables.read_entries(required(Section::EntrySizes)?, required(Section::Entries)?)?;
        if let Some(sizes) = optional(Section::ResourceSizes) {
            tables.read_resources(sizes, required(Section::Resources)?)?;
        }
        if let Some(mut properties) = optional(Section::Properties) {
            tables.properties = properties.list(Cursor::blob)?;
        }
        Ok(tables)
    }

    pub fn string(&self, cursor: &mut Cursor) -> Decoded<&'t [u8]> {
        cursor.entry(&self.strings, "string").copied()
    }

    /// The lengths come first, in reverse order. They include a terminating zero.
    fn read_strings(&mut self, mut cursor: Cursor<'t>) -> Decoded<()> {
        for length in cursor.list(Cursor::number)?.into_iter().rev() {
            let string = cursor.take(length)?.rest().strip_suffix(b"\0");
            self.strings.push(string.ok_or_else(|| cursor.damaged("a string has no end"))?);
        }
        cursor.finish("the table of strings")
    }

    fn read_dialects(&mut self, mut cursor: Cursor<'t>) -> Decoded<()> {
        self.dialects = cursor.list(|cursor| {
            let (name, has_version) = cursor.flagged_if(self.version >= since::DIALECT_VERSIONS, false)?;
            if has_version {
                cursor.section()?;
            }
            cursor.look_up(&self.strings, name, "string").copied()
        })?;
        if self.version >= since::COUNT_OF_OPERATION_NAMES {
            cursor.number()?;
        }
        while !cursor.is_empty() {
            let dialect = *cursor.entry(&self.dialects, "dialect")?;
            for _ in 0..cursor.number()? {
                let (name, _is_registered) = cursor.flagged_if(self.version >= since::PROPERTIES, true)?;
                let name = cursor.look_up(&self.strings, name, "string")?;
                self.operation_names.push(OperationName { dialect, name });
            }
        }
        Ok(())
    }

    /// The attributes come first, and then the types, in runs of one dialect.
    fn read_entries(&mut self, mut sizes: Cursor<'t>, mut contents: Cursor<'t>) -> Decoded<()> {
        let (attribute_count, type_count) = (sizes.number()?, sizes.number()?);
        while !sizes.is_empty() {
            let dialect = *sizes.entry(&self.dialects, "dialect")?;
            for _ in 0..sizes.number()? {
                let (size, is_encoded) = sizes.flagged()?;
                self.attributes.push(Entry { dialect, is_encoded, contents: contents.take(size)? });
            }
        }
        if attribute_count.checked_add(type_count) != Some(self.attributes.len() as u64) {
            return Err(sizes.damaged("the attributes and types are miscounted"));
        }
        self.types = self.attributes.split_off(attribute_count as usize);
        Ok(())
    }

    /// Groups that belong to tools come first, and then those of dialects.
    fn read_resources(&mut self, mut sizes: Cursor<'t>, mut contents: Cursor<'t>) -> Decoded<()> {
        const BLOB: u8 = 0;
        let mut group = |sizes: &mut Cursor<'t>| {
            let _owner = sizes.number()?;
            sizes.list(|sizes| {
                let (_key, size, kind) = (sizes.number()?, sizes.number()?, sizes.byte()?);
                let mut resource = contents.take(size)?;
                if kind != BLOB || resource.is_empty() {
                    return Ok(None);
                }
                let (alignment, length) = (resource.number()?, resource.number()?);
                resource.align(alignment)?;
                Ok(Some(resource.take(length)?.rest()))
            })
        };
        sizes.list(&mut group)?;
        while !sizes.is_empty() {
            self.resources.extend(group(&mut sizes)?);
        }
        Ok(())
    }
}
