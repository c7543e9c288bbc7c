//! Joins ELF objects into one, as `ld -r` does, but for x86-64 and AArch64 alike, and with the same bytes on every machine.

use crate::artifact::{Family, Triple};
use anyhow::{Context, Result, bail, ensure};
use object::read::elf::{ElfFile64, ElfSymbol64, SectionHeader};
use object::write::{self, SectionId, SymbolId};
use object::{
    Architecture, BinaryFormat, Endianness, LittleEndian, Object, ObjectSection, ObjectSymbol, RelocationTarget,
    SectionFlags, SectionIndex, SectionKind, SymbolFlags, SymbolIndex, SymbolKind, SymbolScope, elf,
};
use std::collections::{BTreeMap, HashMap};

type File<'a> = ElfFile64<'a, LittleEndian>;

/// Sections whose names start with one of these become one section. Other names are kept.
const FAMILIES: [&str; 5] = [".text", ".rodata", ".data.rel.ro", ".data", ".bss"];

/// Constants of this size go in a large section, which linkers keep from between code and what it reaches by 32 bits.
const LARGE_BYTES: usize = 1 << 20;
const SHF_X86_64_LARGE: elf::SectionFlags = elf::SectionFlags(0x1000_0000);

pub struct Merger<'a> {
    output: write::Object<'a>,
    sections: HashMap<String, SectionId>,
    /// Every symbol that is shared between objects, whether it is defined yet or not.
    shared: BTreeMap<String, SymbolId>,
}

impl<'a> Merger<'a> {
    pub fn new(triple: Triple) -> Self {
        let architecture = if triple.family == Family::X86_64 { Architecture::X86_64 } else { Architecture::Aarch64 };
        let mut output = write::Object::new(BinaryFormat::Elf, architecture, Endianness::Little);
        // Without this, linkers make the stack executable.
        output.add_section(Vec::new(), b".note.GNU-stack".to_vec(), SectionKind::Other);
        Self { output, sections: HashMap::new(), shared: BTreeMap::new() }
    }

    /// Adds what an object needs at run time: its allocated sections, with their symbols and relocations.
    pub fn add_object(&mut self, bytes: &[u8]) -> Result<()> {
        let file = File::parse(bytes)?;
        let places = self.add_sections(&file)?;
        let mut symbols: HashMap<SymbolIndex, (SymbolId, u64)> = HashMap::new();
        for symbol in file.symbols() {
            let place = symbol.section_index().and_then(|index| places.get(&index));
            let id_and_offset = match place {
                Some(&(section, start)) if symbol.kind() == SymbolKind::Section => {
                    (self.output.section_symbol(section), start)
                }
                Some(&(section, start)) => (self.define(&symbol, section, start)?, 0),
                None if symbol.is_undefined() => (self.shared_symbol(symbol.name()?), 0),
                None => continue,
            };
            symbols.insert(symbol.index(), id_and_offset);
        }
        for input in file.sections() {
            let Some(&(section, start)) = places.get(&input.index()) else { continue };
            for (offset, entry) in input.relocations() {
                let RelocationTarget::Symbol(index) = entry.target() else { bail!("a relocation has no symbol") };
                let &(symbol, shift) = symbols.get(&index).context("a relocation refers to a dropped section")?;
                let (offset, addend) = (start + offset, entry.addend() + shift as i64);
                self.output
                    .add_relocation(section, write::Relocation { offset, symbol, addend, flags: entry.flags() })?;
            }
        }
        Ok(())
    }

    /// Adds the object if it defines a symbol that is needed so far, as a linker takes a member of an archive.
    pub fn add_if_needed(&mut self, bytes: &[u8]) -> Result<()> {
        let file = File::parse(bytes)?;
        let mut defined = file.symbols().filter(|symbol| symbol.is_global() && !symbol.is_undefined());
        let is_needed = defined.any(|symbol| self.undefined().any(|name| symbol.name() == Ok(name)));
        if is_needed { self.add_object(bytes) } else { Ok(()) }
    }

    /// Defines `name` as read-only bytes, in a section of their own.
    pub fn add_constants(&mut self, name: &str, bytes: &'a [u8], alignment: u64) {
        let is_large = bytes.len() >= LARGE_BYTES && self.output.architecture() == Architecture::X86_64;
        let section_name = if is_large { ".lrodata.constants" } else { ".rodata.constants" };
        let section = self.output.add_section(Vec::new(), section_name.into(), SectionKind::ReadOnlyData);
        if is_large {
            let sh_flags = elf::SHF_ALLOC | SHF_X86_64_LARGE;
            self.output.section_mut(section).flags = SectionFlags::Elf { sh_type: elf::SHT_PROGBITS, sh_flags };
        }
        self.output.set_section_data(section, bytes, alignment);
        let id = self.shared_symbol(name);
        self.output.symbol_mut(id).kind = SymbolKind::Data;
        self.output.set_symbol_data(id, section, 0, bytes.len() as u64);
    }

    /// Gives a shared symbol a name that no other has.
    pub fn rename(&mut self, from: &str, to: &str) {
        let id = self.shared.remove(from).expect("a shared symbol");
        self.output.symbol_mut(id).name = to.into();
        self.shared.insert(to.into(), id);
    }

    /// The symbols that are needed and not defined so far.
    pub fn undefined(&self) -> impl Iterator<Item = &str> {
        self.shared.iter().filter(|&(_, &id)| self.output.symbol(id).is_undefined()).map(|(name, _)| name.as_str())
    }

    /// The merged object, in which a definition is global only if it is weak or `is_exported` says so.
    pub fn finish(mut self, is_exported: impl Fn(&str) -> bool) -> Result<Vec<u8>> {
        for (name, &id) in &self.shared {
            let symbol = self.output.symbol_mut(id);
            if !symbol.is_undefined() && !symbol.weak && !is_exported(name) {
                symbol.scope = SymbolScope::Compilation;
            }
        }
        Ok(self.output.write()?)
    }

    /// Where each allocated section of `file` now starts.
    fn add_sections(&mut self, file: &File) -> Result<HashMap<SectionIndex, (SectionId, u64)>> {
        let mut places = HashMap::new();
        for input in file.sections() {
            let header = input.elf_section_header();
            let (sh_type, flags) = (header.sh_type(LittleEndian), header.sh_flags(LittleEndian));
            if !flags.contains(elf::SHF_ALLOC) {
                continue;
            }
            let name = input.name()?;
            let name = FAMILIES.into_iter().find(|family| name.starts_with(family)).unwrap_or(name);
            let is_zeroed = sh_type == elf::SHT_NOBITS;
            let section = *self.sections.entry(name.to_owned()).or_insert_with(|| {
                let kind = if is_zeroed { SectionKind::UninitializedData } else { SectionKind::Data };
                let section = self.output.add_section(Vec::new(), name.into(), kind);
                // Constants of several sizes now share a section, which a linker must not split and deduplicate.
                let sh_flags = elf::SectionFlags(flags.0 & !(elf::SHF_MERGE | elf::SHF_STRINGS).0);
                self.output.section_mut(section).flags = SectionFlags::Elf { sh_type, sh_flags };
                section
            });
            let alignment = input.align().max(1);
            let start = if is_zeroed {
                self.output.append_section_bss(section, input.size(), alignment)
            } else {
                self.output.append_section_data(section, input.data()?, alignment)
            };
            places.insert(input.index(), (section, start));
        }
        Ok(places)
    }

    fn define(&mut self, input: &ElfSymbol64<LittleEndian>, section: SectionId, start: u64) -> Result<SymbolId> {
        let name = input.name()?;
        let id =
            if input.is_local() { self.new_symbol(name, SymbolScope::Compilation) } else { self.shared_symbol(name) };
        let symbol = self.output.symbol_mut(id);
        ensure!(symbol.is_undefined(), "the symbol {name} is defined twice");
        symbol.kind = if input.elf_symbol().st_type() == elf::STT_NOTYPE { SymbolKind::Label } else { input.kind() };
        symbol.weak = input.is_weak();
        self.output.set_symbol_data(id, section, start + input.address(), input.size());
        Ok(id)
    }

    fn shared_symbol(&mut self, name: &str) -> SymbolId {
        if let Some(&id) = self.shared.get(name) {
            return id;
        }
        let id = self.new_symbol(name, SymbolScope::Dynamic);
        self.shared.insert(name.to_owned(), id);
        id
    }

    fn new_symbol(&mut self, name: &str, scope: SymbolScope) -> SymbolId {
        self.output.add_symbol(write::Symbol {
            name: name.into(),
            value: 0,
            size: 0,
            kind: SymbolKind::Unknown,
            scope,
            weak: false,
            section: write::SymbolSection::Undefined,
            flags: SymbolFlags::None,
        })
    }
}
