//! What names stand for within one function.

use super::Builder;
use crate::Region;
use crate::kernel::Special;
use crate::memory;
use crate::registers::{LANES, Register};
use crate::syntax::Variable;
use crate::types::{Space, Type};
use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashMap;

#[derive(Clone)]
pub enum Symbol<'t> {
    /// It gets its rows when it is first used.
    Unused(Type),
    Register {
        register: Register,
        bits: u32,
    },
    Variable {
        space: Space,
        address: u64,
    },
    DynamicShared,
    Label(usize),
    Targets(Vec<&'t str>),
}

#[derive(Default)]
pub struct Scope<'t> {
    pub symbols: FxHashMap<&'t str, Symbol<'t>>,
    /// Declarations such as `%r<12>`.
    pub numbered: Vec<(&'t str, u32, Type)>,
}

impl<'t> Scope<'t> {
    fn find(&mut self, name: &'t str) -> Option<&mut Symbol<'t>> {
        if !self.symbols.contains_key(name) {
            let number = |prefix| name.strip_prefix(prefix)?.parse::<u32>().ok();
            let declared =
                self.numbered.iter().find(|&&(prefix, count, _)| number(prefix).is_some_and(|it| it < count));
            self.symbols.insert(name, Symbol::Unused(declared?.2));
        }
        self.symbols.get_mut(name)
    }
}

/// One inlined call, or the kernel itself.
pub struct Frame<'t> {
    pub scopes: Vec<Scope<'t>>,
    pub last_mentions: FxHashMap<&'t str, usize>,
    /// The rows that are free after the statement of each number.
    pub dying: FxHashMap<usize, Vec<u32>>,
    /// Where `ret` goes.
    pub end: Option<usize>,
}

impl<'t> Builder<'t> {
    pub(super) fn frame(&mut self) -> &mut Frame<'t> {
        self.frames.last_mut().expect("a function is being decoded")
    }

    pub(super) fn scope(&mut self) -> &mut Scope<'t> {
        self.frame().scopes.last_mut().expect("a function has the scope of its parameters")
    }

    /// Never gives `Unused`.
    pub(super) fn resolve(&mut self, name: &'t str, is_written: bool) -> Result<Symbol<'t>> {
        let Frame { scopes, last_mentions, dying, .. } = self.frames.last_mut().expect("a function is being decoded");
        let Some(symbol) = scopes.iter_mut().rev().find_map(|scope| scope.find(name)) else {
            ensure!(!is_written, "{name} is not a declared register");
            return self.resolve_outside(name);
        };
        if let Symbol::Unused(ty) = *symbol {
            let death = last_mentions.get(name).filter(|_| is_written);
            let mut row = || match death {
                Some(&death) => {
                    let row = self.rows.recycled();
                    dying.entry(death).or_default().push(row);
                    row
                }
                None => self.rows.fresh(),
            };
            let register = Register { low: row(), high: if ty.bits > 32 { row() } else { Register::ZERO.high } };
            *symbol = Symbol::Register { register, bits: ty.bits };
        }
        if let Symbol::Register { register, .. } = symbol {
            self.mentions.push((self.steps.len(), register.low));
        }
        Ok(symbol.clone())
    }

    /// A special register, or a variable of the module.
    fn resolve_outside(&mut self, name: &'t str) -> Result<Symbol<'t>> {
        if let Some(register) = self.special(name) {
            return Ok(Symbol::Register { register, bits: 32 });
        }
        if !self.outer.contains_key(name) {
            let variable = self.declarations.variables.get(name).with_context(|| format!("{name} is not declared"))?;
            let symbol = self.place(variable)?;
            self.outer.insert(name, symbol);
        }
        Ok(self.outer[name].clone())
    }

    fn special(&mut self, name: &str) -> Option<Register> {
        let (name, axis) = name.split_once('.').unwrap_or((name, ""));
        let special = match (name, ["x", "y", "z"].iter().position(|&known| known == axis)) {
            ("%tid", Some(axis)) => Special::Thread(axis),
            ("%ntid", Some(axis)) => Special::BlockSize(axis),
            // A cluster is one block.
            ("%ctaid" | "%clusterid", Some(axis)) => Special::Block(axis),
            ("%nctaid" | "%nclusterid", Some(axis)) => Special::GridSize(axis),
            ("%cluster_ctaid", Some(_)) | ("%cluster_ctarank", None) => return Some(Register::ZERO),
            ("%cluster_nctaid", Some(_)) | ("%cluster_nctarank", None) => return Some(self.rows.constant(1)),
            ("WARP_SZ", None) => return Some(self.rows.constant(LANES as u64)),
            ("%laneid", None) => Special::Lane,
            ("%warpid", None) => Special::Warp,
            ("%lanemask_lt", None) => Special::LaneMask([true, false, false]),
            ("%lanemask_le", None) => Special::LaneMask([true, true, false]),
            ("%lanemask_eq", None) => Special::LaneMask([false, true, false]),
            ("%lanemask_ge", None) => Special::LaneMask([false, true, true]),
            ("%lanemask_gt", None) => Special::LaneMask([false, false, true]),
            ("%dynamic_smem_size", None) => Special::DynamicSharedBytes,
            _ => return None,
        };
        Some(self.rows.special(special))
    }

    /// Gives a variable its memory. The parameters of calls lie in local memory.
    pub(super) fn place(&mut self, variable: &Variable) -> Result<Symbol<'t>> {
        let Variable { name, space, alignment, bytes, .. } = variable;
        let append = |space, end: &mut u32, limit: u32| {
            let address = u64::from(*end).next_multiple_of((*alignment).into());
            ensure!(address + u64::from(*bytes) <= limit.into(), "{name} does not fit in its state space");
            *end = address as u32 + bytes;
            Ok(Symbol::Variable { space, address })
        };
        match space {
            Space::Shared if *bytes == 0 => {
                self.dynamic_alignment = self.dynamic_alignment.max(*alignment);
                Ok(Symbol::DynamicShared)
            }
            Space::Shared => append(Space::Shared, &mut self.shared_end, memory::SHARED_LIMIT),
            Space::Local | Space::Parameter => append(Space::Local, &mut self.local_bytes, memory::LOCAL_LIMIT),
            // Only the module declares these, so their memory outlives the kernel.
            _ => {
                let (address, is_writable) = (variable.address(), *space == Space::Global);
                self.variables.push(Region {
                    address,
                    host: address,
                    bytes: (*bytes).into(),
                    is_writable,
                    name: name.clone(),
                });
                Ok(Symbol::Variable { space: *space, address: memory::tagged(self.variables.len() - 1, address) })
            }
        }
    }
}
