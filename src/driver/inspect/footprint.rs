//! What a model takes of a microcontroller's memories.

use crate::artifact::{Artifact, System, TargetManifest};
use object::read::elf::{ElfFile32, SectionHeader};
use object::{LittleEndian, Object, ObjectSection, elf};

pub struct Footprint {
    pub flash_bytes: u64,
    /// With the scratch.
    pub ram_bytes: u64,
}

impl Footprint {
    /// `None` unless it is for bare metal.
    pub fn of(artifact: &Artifact) -> Option<Self> {
        let manifest = &artifact.manifest;
        let TargetManifest::Cpu(cpu) = &manifest.target else { return None };
        cpu.triple().ok().filter(|triple| triple.system == System::Bare)?;
        let object = ElfFile32::<LittleEndian>::parse(artifact.file(&format!("{}.o", manifest.name)).ok()?).ok()?;
        let mut footprint = Self { flash_bytes: 0, ram_bytes: manifest.scratch_bytes + cpu.scratch_bytes_per_thread };
        for section in object.sections() {
            let header = section.elf_section_header();
            let has = |flag| header.sh_flags(LittleEndian).contains(flag);
            // Flash holds the first values of variables too.
            if has(elf::SHF_ALLOC) && header.sh_type(LittleEndian) != elf::SHT_NOBITS {
                footprint.flash_bytes += section.size();
            }
            if has(elf::SHF_WRITE) {
                footprint.ram_bytes += section.size();
            }
        }
        Some(footprint)
    }
}
