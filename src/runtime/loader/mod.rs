//! Loads a relocatable ELF object into this process, with no linker.

mod relocation;
mod shared;
mod system;

pub use system::{is_system_symbol, system_symbol};

use crate::error::MachineLacks;
use anyhow::{Context, Result, bail, ensure};
use memmap2::MmapMut;
use object::read::elf::{ElfFile64, ElfSection64, SectionHeader};
use object::{
    Architecture, LittleEndian, Object, ObjectKind, ObjectSection, ObjectSymbol, RelocationFlags, RelocationTarget,
    SectionIndex, SymbolIndex, elf,
};
use relocation::{STUB_BYTES, Target};
use std::collections::HashMap;
use std::ops::Range;

type File<'a> = ElfFile64<'a, LittleEndian>;
type Section<'a, 'f> = ElfSection64<'a, 'f, LittleEndian>;

const HOST: Architecture = if cfg!(target_arch = "aarch64") { Architecture::Aarch64 } else { Architecture::X86_64 };

/// An object in memory, where no page is both writable and executable. Dropping it runs its destructors.
pub struct Image {
    memory: MmapMut,
    functions: HashMap<String, usize>,
    destructors: Vec<usize>,
}

/// Where everything lies in the mapping. Each part has pages of its own.
struct Layout {
    /// For each undefined symbol, code that jumps to it, since it may be too far away for a branch.
    stubs: Range<usize>,
    /// The address of each symbol, by its index.
    addresses: Range<usize>,
    sections: HashMap<SectionIndex, Range<usize>>,
    bytes: usize,
}

fn has_flag(section: &Section, flag: elf::SectionFlags) -> bool {
    section.elf_section_header().sh_flags(LittleEndian).contains(flag)
}

impl Layout {
    fn new(file: &File) -> Result<Self> {
        // SAFETY: `sysconf` has no preconditions.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let mut bytes = 0usize;
        let mut reserve = |length: usize| {
            let start = bytes;
            let end = start.checked_add(length.max(1)).and_then(|end| end.checked_next_multiple_of(page));
            bytes = end.context("a section is too large")?;
            anyhow::Ok(start..start + length)
        };
        let stubs = reserve(file.symbols().filter(|symbol| symbol.is_undefined()).count() * STUB_BYTES)?;
        let addresses = reserve(file.elf_symbol_table().len() * size_of::<u64>())?;
        let mut loaded: Vec<_> = file.sections().filter(|section| has_flag(section, elf::SHF_ALLOC)).collect();
        // Gigabytes of constants must not come between code and the data that it reaches by 32-bit offsets.
        loaded.sort_by_key(|section| (!has_flag(section, elf::SHF_EXECINSTR), section.size()));
        let mut sections = HashMap::new();
        for section in loaded {
            let name = section.name()?;
            let is_writable_code = has_flag(&section, elf::SHF_WRITE) && has_flag(&section, elf::SHF_EXECINSTR);
            let is_constructors = section.elf_section_header().sh_type(LittleEndian) == elf::SHT_INIT_ARRAY;
            ensure!(
                !is_writable_code && !is_constructors && !has_flag(&section, elf::SHF_TLS),
                "the section {name:?} is of a kind that cannot be loaded"
            );
            ensure!(section.align() <= page as u64, "the section {name:?} is aligned to more than a page");
            section.data()?;
            sections.insert(section.index(), reserve(section.size() as usize)?);
        }
        Ok(Self { stubs, addresses, sections, bytes })
    }
}

impl Image {
    /// `resolve` gives the address of each undefined symbol, usually falling back on [`system_symbol`].
    pub fn load(object: &[u8], resolve: impl FnMut(&str) -> Result<usize>) -> Result<Self> {
        Self::load_in(None, object, resolve)
    }

    /// As [`Self::load`]. The images in one scope share their weak variables, as if they were linked together.
    pub fn load_in(
        scope: Option<usize>,
        object: &[u8],
        mut resolve: impl FnMut(&str) -> Result<usize>,
    ) -> Result<Self> {
        let file = File::parse(object).context("it is not a 64-bit little-endian ELF file")?;
        ensure!(file.kind() == ObjectKind::Relocatable, "it is not a relocatable object");
        if file.architecture() != HOST {
            bail!(MachineLacks(format!("it is for {:?}, but this machine is {HOST:?}", file.architecture())));
        }
        let layout = Layout::new(&file)?;
        let memory = MmapMut::map_anon(layout.bytes)
            .map_err(|error| MachineLacks(format!("cannot map {} bytes: {error}", layout.bytes)))?;
        let mut image = Self { memory, functions: HashMap::new(), destructors: Vec::new() };
        let targets = image.place_symbols(&file, &layout, scope, &mut resolve)?;

        let mut destructors = Vec::new();
        for section in file.sections() {
            let Some(range) = layout.sections.get(&section.index()) else { continue };
            let name = section.name()?;
            image.fill(&section, range.clone(), &targets).with_context(|| format!("in the section {name:?}"))?;
            if section.elf_section_header().sh_type(LittleEndian) == elf::SHT_FINI_ARRAY {
                destructors.extend(image.memory[range.clone()].as_chunks().0.iter().map(|&a| usize::from_le_bytes(a)));
            }
            let protection = match (has_flag(&section, elf::SHF_EXECINSTR), has_flag(&section, elf::SHF_WRITE)) {
                (true, _) => libc::PROT_READ | libc::PROT_EXEC,
                (false, true) if !name.starts_with(".data.rel.ro") => libc::PROT_READ | libc::PROT_WRITE,
                (false, _) => libc::PROT_READ,
            };
            image.protect(range, protection)?;
        }
        image.protect(&layout.stubs, libc::PROT_READ | libc::PROT_EXEC)?;
        image.protect(&layout.addresses, libc::PROT_READ)?;
        let is_function = |&address: &usize| {
            file.symbols().any(|symbol| {
                symbol.kind() == object::SymbolKind::Text
                    && targets.get(&symbol.index()).is_some_and(|target| target.address == address as u64)
            })
        };
        ensure!(destructors.iter().all(is_function), "a destructor is not one of its functions");
        image.destructors = destructors;
        Ok(image)
    }

    /// The address of a global function, valid for as long as the image.
    pub fn function(&self, name: &str) -> Result<usize> {
        self.functions.get(name).copied().with_context(|| format!("the object does not define the function {name}"))
    }

    /// Unloads it without running its destructors.
    #[cfg(any(fuzzing, test))]
    pub fn discard(mut self) {
        self.destructors.clear();
    }

    fn address(&self, offset: usize) -> u64 {
        (self.memory.as_ptr() as usize + offset) as u64
    }

    fn place_symbols(
        &mut self,
        file: &File,
        layout: &Layout,
        scope: Option<usize>,
        resolve: &mut dyn FnMut(&str) -> Result<usize>,
    ) -> Result<HashMap<SymbolIndex, Target>> {
        let mut targets = HashMap::new();
        let mut stub = layout.stubs.start;
        for symbol in file.symbols() {
            let name = symbol.name()?;
            let (address, branch) = if symbol.is_undefined() {
                let address = resolve(name)? as u64;
                self.memory[stub..][..STUB_BYTES].copy_from_slice(&relocation::stub(HOST, address));
                stub += STUB_BYTES;
                (address, self.address(stub - STUB_BYTES))
            } else if let Some((index, range)) = symbol.section_index().and_then(|i| layout.sections.get_key_value(&i))
            {
                ensure!(symbol.address() <= range.len() as u64, "the symbol {name:?} lies outside its section");
                let section = file.section_by_index(*index)?;
                let address = match scope.filter(|_| symbol.is_weak() && section.kind().is_bss()) {
                    Some(scope) => shared::address_of(scope, name, symbol.size() as usize)?,
                    None => self.address(range.start + symbol.address() as usize),
                };
                if symbol.is_global() && has_flag(&section, elf::SHF_EXECINSTR) {
                    self.functions.insert(name.to_owned(), address as usize);
                }
                (address, address)
            } else {
                continue;
            };
            let slot = layout.addresses.start + symbol.index().0 * size_of::<u64>();
            self.memory[slot..][..size_of::<u64>()].copy_from_slice(&address.to_le_bytes());
            targets.insert(symbol.index(), Target { address, branch, slot: self.address(slot) });
        }
        Ok(targets)
    }

    fn fill(&mut self, section: &Section, range: Range<usize>, targets: &HashMap<SymbolIndex, Target>) -> Result<()> {
        let (start, data) = (self.address(range.start), section.data()?);
        let bytes = &mut self.memory[range];
        bytes[..data.len()].copy_from_slice(data);
        for (offset, entry) in section.relocations() {
            let (RelocationTarget::Symbol(symbol), RelocationFlags::Elf { r_type }) = (entry.target(), entry.flags())
            else {
                bail!("a relocation has no symbol");
            };
            let target = targets.get(&symbol).context("a relocation refers to a symbol that is not loaded")?;
            let place = bytes.get_mut(offset as usize..).context("a relocation lies outside it")?;
            relocation::apply(HOST, r_type, place, start + offset, target, entry.addend())?;
        }
        Ok(())
    }

    /// On AArch64, Linux also brings the instruction cache up to date as pages become executable.
    fn protect(&mut self, range: &Range<usize>, protection: libc::c_int) -> Result<()> {
        // SAFETY: the range starts a page of this mapping, and shares no page with another range.
        if unsafe { libc::mprotect(self.memory.as_mut_ptr().add(range.start).cast(), range.len(), protection) } != 0 {
            bail!(MachineLacks(format!("cannot protect its memory: {}", std::io::Error::last_os_error())));
        }
        Ok(())
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        for &destructor in self.destructors.iter().rev() {
            // SAFETY: it is a function of the object, which lists it as a destructor and is still mapped.
            unsafe { std::mem::transmute::<usize, extern "C" fn()>(destructor)() };
        }
    }
}
