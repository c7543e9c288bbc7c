//! The relocations of position-independent code in the small code model, as the two ELF ABIs define them.

use anyhow::{Context, Result, bail, ensure};
use object::{Architecture, elf};

/// The ways to reach a symbol.
pub struct Target {
    pub address: u64,
    /// Nearby code that is, or jumps to, the symbol.
    pub branch: u64,
    /// A nearby word that holds `address`.
    pub slot: u64,
}

/// Holds the stub of either architecture.
pub const STUB_BYTES: usize = 16;

/// Code that jumps to `address`, which follows it.
pub fn stub(architecture: Architecture, address: u64) -> [u8; STUB_BYTES] {
    let code = if architecture == Architecture::Aarch64 {
        // ldr x16, .+8; br x16
        [0x50, 0x00, 0x00, 0x58, 0x00, 0x02, 0x1f, 0xd6]
    } else {
        // jmp *2(%rip); ud2
        [0xff, 0x25, 0x02, 0x00, 0x00, 0x00, 0x0f, 0x0b]
    };
    (u128::from(address) << 64 | u128::from(u64::from_le_bytes(code))).to_le_bytes()
}

/// What a relocation writes.
enum Patch {
    Doubleword(u64),
    /// These bits of a word.
    Word {
        mask: u32,
        bits: u32,
    },
}

/// A two's complement field at the bottom of a word.
fn signed(value: u64, width: u32) -> Result<u32> {
    ensure!(matches!(value as i64 >> (width - 1), 0 | -1), "a relocation is out of range");
    Ok(value as u32 & (u32::MAX >> (32 - width)))
}

/// Patches the start of `bytes`, which is at the address `place`.
pub fn apply(
    architecture: Architecture,
    kind: elf::RelocationType,
    bytes: &mut [u8],
    place: u64,
    target: &Target,
    addend: i64,
) -> Result<()> {
    let [address, branch, slot] = [target.address, target.branch, target.slot].map(|a| a.wrapping_add_signed(addend));
    let relative = |to: u64| anyhow::Ok(Patch::Word { mask: u32::MAX, bits: signed(to.wrapping_sub(place), 32)? });
    let page = |to: u64| {
        let pages = signed((to >> 12).wrapping_sub(place >> 12), 21)?;
        anyhow::Ok(Patch::Word { mask: 0x60ff_ffe0, bits: (pages & 3) << 29 | (pages >> 2) << 5 })
    };
    let within_page = |to: u64, scale: u32| Patch::Word { mask: 0xfff << 10, bits: (to as u32 & 0xfff) >> scale << 10 };

    use Architecture::{Aarch64, X86_64};
    let patch = match (architecture, kind) {
        (X86_64, elf::R_X86_64_64) | (Aarch64, elf::R_AARCH64_ABS64) => Patch::Doubleword(address),
        (X86_64, elf::R_X86_64_PC32) | (Aarch64, elf::R_AARCH64_PREL32) => relative(address)?,
        (X86_64, elf::R_X86_64_PLT32) => relative(branch)?,
        (X86_64, elf::R_X86_64_GOTPCREL | elf::R_X86_64_GOTPCRELX | elf::R_X86_64_REX_GOTPCRELX) => relative(slot)?,
        (Aarch64, elf::R_AARCH64_CALL26 | elf::R_AARCH64_JUMP26) => {
            Patch::Word { mask: 0x03ff_ffff, bits: signed(branch.wrapping_sub(place), 28)? >> 2 }
        }
        (Aarch64, elf::R_AARCH64_ADR_PREL_PG_HI21) => page(address)?,
        (Aarch64, elf::R_AARCH64_ADR_GOT_PAGE) => page(slot)?,
        (Aarch64, elf::R_AARCH64_LD64_GOT_LO12_NC) => within_page(slot, 3),
        (Aarch64, elf::R_AARCH64_ADD_ABS_LO12_NC | elf::R_AARCH64_LDST8_ABS_LO12_NC) => within_page(address, 0),
        (Aarch64, elf::R_AARCH64_LDST16_ABS_LO12_NC) => within_page(address, 1),
        (Aarch64, elf::R_AARCH64_LDST32_ABS_LO12_NC) => within_page(address, 2),
        (Aarch64, elf::R_AARCH64_LDST64_ABS_LO12_NC) => within_page(address, 3),
        (Aarch64, elf::R_AARCH64_LDST128_ABS_LO12_NC) => within_page(address, 4),
        _ => bail!("the relocation type {} is not supported", kind.0),
    };
    const OUTSIDE: &str = "a relocation lies outside it";
    match patch {
        Patch::Doubleword(value) => *bytes.first_chunk_mut().context(OUTSIDE)? = value.to_le_bytes(),
        Patch::Word { mask, bits } => {
            let word = bytes.first_chunk_mut().context(OUTSIDE)?;
            *word = (u32::from_le_bytes(*word) & !mask | bits).to_le_bytes();
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn patched(kind: elf::RelocationType, instruction: u32, place: u64, address: u64) -> Result<u32> {
        let (mut bytes, target) = (instruction.to_le_bytes(), Target { address, branch: address, slot: 0 });
        apply(Architecture::Aarch64, kind, &mut bytes, place, &target, 0)?;
        Ok(u32::from_le_bytes(bytes))
    }

    /// Other machines never load AArch64 code, so these results are GNU ld's.
    #[test]
    fn aarch64_instructions_are_patched_as_a_linker_does() {
        let cases = [
            (elf::R_AARCH64_ADR_PREL_PG_HI21, 0x9000_0003, 0x1234_5670, 0xb0e9_1a23),
            (elf::R_AARCH64_ADD_ABS_LO12_NC, 0x9100_0063, 0x1234_5670, 0x9119_c063),
            (elf::R_AARCH64_LDST128_ABS_LO12_NC, 0x3dc0_0061, 0x1234_5670, 0x3dc1_9c61),
            (elf::R_AARCH64_LDST32_ABS_LO12_NC, 0xb940_0062, 0x1234_5670, 0xb946_7062),
            (elf::R_AARCH64_CALL26, 0x9400_0000, 0x3f00_0010, 0x97c0_0000),
            (elf::R_AARCH64_JUMP26, 0x1400_0000, 0x4123_4568, 0x1448_d155),
        ];
        for ((kind, instruction, address, expected), place) in cases.into_iter().zip((0x4000_0000..).step_by(4)) {
            assert_eq!(patched(kind, instruction, place, address).unwrap(), expected, "{kind:?}");
        }
    }

    #[test]
    fn a_branch_out_of_range_is_refused() {
        assert!(patched(elf::R_AARCH64_CALL26, 0x9400_0000, 0, (1 << 27) - 4).is_ok());
        assert!(patched(elf::R_AARCH64_CALL26, 0x9400_0000, 0, 1 << 27).is_err());
    }
}
