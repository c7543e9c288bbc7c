//! Gives out the rows of the register file.
//!
//! PTX has a register for nearly every value. Those that live within one straight run of instructions share rows, which
//! keeps the file within the processor's caches.

use crate::kernel::Special;
use crate::registers::Register;
use crate::syntax::Statement;
use rustc_hash::FxHashMap;
use std::collections::hash_map::Entry;

pub struct Rows {
    pub count: u32,
    free: Vec<u32>,
    pub constants: FxHashMap<u32, u32>,
    pub specials: Vec<(u32, Special)>,
}

impl Default for Rows {
    fn default() -> Self {
        let constants = FxHashMap::from_iter([(0, Register::ZERO.low)]);
        Self { count: Register::RESERVED_ROWS, free: Vec::new(), constants, specials: Vec::new() }
    }
}

impl Rows {
    pub fn fresh(&mut self) -> u32 {
        self.count += 1;
        self.count - 1
    }

    pub fn recycled(&mut self) -> u32 {
        self.free.pop().unwrap_or_else(|| self.fresh())
    }

    pub fn free(&mut self, row: u32) {
        self.free.push(row);
    }

    pub fn constant(&mut self, bits: u64) -> Register {
        let [low, high] = [bits as u32, (bits >> 32) as u32].map(|word| {
            let row = self.constants.get(&word).copied().unwrap_or_else(|| self.fresh());
            self.constants.insert(word, row);
            row
        });
        Register { low, high }
    }

    pub fn special(&mut self, special: Special) -> Register {
        let known = self.specials.iter().find(|(_, other)| *other == special).map(|&(row, _)| row);
        let low = known.unwrap_or_else(|| {
            let row = self.fresh();
            self.specials.push((row, special));
            row
        });
        Register { low, ..Register::ZERO }
    }
}

/// The number of the last statement to mention each name, among the names that are mentioned first by an unguarded
/// instruction, once, and never again after the next label. If that first mention writes, the value dies at the last.
pub fn last_mentions<'t>(statements: &[Statement<'t>]) -> FxHashMap<&'t str, usize> {
    let mut spans = FxHashMap::<&str, (usize, Option<usize>)>::default();
    let mut label = 0;
    for (number, statement) in statements.iter().enumerate() {
        match statement {
            Statement::Label(_) => label = number,
            Statement::Instruction(instruction) => {
                // A `wgmma` has its registers until a later wait.
                let is_prompt = !instruction.opcode.starts_with("wgmma");
                let mut mention = |name| match spans.entry(name) {
                    entry if !is_prompt => _ = entry.insert_entry((number, None)),
                    Entry::Vacant(entry) => _ = entry.insert((number, instruction.guard.is_none().then_some(number))),
                    Entry::Occupied(mut entry) => {
                        let (first, last) = entry.get_mut();
                        *last = last.and((label < *first && *first < number).then_some(number));
                    }
                };
                instruction.guard.iter().chain(&instruction.operands).for_each(|it| it.for_each_name(&mut mention));
            }
            _ => {}
        }
    }
    spans.into_iter().filter_map(|(name, (_, last))| Some((name, last?))).collect()
}
