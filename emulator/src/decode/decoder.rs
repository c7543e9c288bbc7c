//! Hands out one instruction's modifiers and operands, and takes its steps. Whatever is left over is an error.

use super::Builder;
use super::names::Symbol;
use crate::block::Block;
use crate::kernel::{Action, Flow, Guard, Operation};
use crate::registers::{LANES, Mask, Register, Registers, per_lane};
use crate::syntax::{Instruction, Literal, Operand};
use crate::types::{Space, Type};
use crate::warp::Warp;
use anyhow::{Context, Result, bail, ensure};

pub struct Decoder<'d, 't> {
    pub(super) builder: &'d mut Builder<'t>,
    /// Without its modifiers.
    pub opcode: &'t str,
    /// The offset of the instruction in the text.
    pub position: usize,
    pub(super) guard: Option<Guard>,
    modifiers: Vec<&'t str>,
    operands: &'d [Operand<'t>],
    temporaries: Vec<u32>,
}

/// An operand in brackets.
#[derive(Clone, Copy)]
pub struct Address {
    pub space: Space,
    base: Register,
    offset: u64,
    /// The bits that the sum keeps.
    width: u64,
    /// The address, if it is that of a variable.
    pub fixed: Option<u64>,
}

impl Address {
    #[inline(always)]
    pub fn get(&self, registers: &Registers) -> [u64; LANES] {
        let bases = registers.get::<u64>(self.base);
        per_lane(|lane| bases[lane].wrapping_add(self.offset) & self.width)
    }
}

impl<'d, 't> Decoder<'d, 't> {
    pub(super) fn new(builder: &'d mut Builder<'t>, instruction: &'d Instruction<'t>) -> Result<Self> {
        let mut parts = instruction.opcode.split('.');
        let (opcode, modifiers) = (parts.next().unwrap_or_default(), parts.collect());
        let (position, operands) = (instruction.position, &instruction.operands[..]);
        let mut decoder = Self { builder, opcode, position, guard: None, modifiers, operands, temporaries: Vec::new() };
        if let Some(guard) = &instruction.guard {
            let (Operand::Name(name) | Operand::Not(name)) = guard else { bail!("a guard must be a predicate") };
            let predicate = decoder.read(&Operand::Name(name), Type::PRED)?;
            decoder.guard = Some(Guard { predicate, is_negated: matches!(guard, Operand::Not(_)) });
        }
        Ok(decoder)
    }

    pub(super) fn finish(self) -> Result<()> {
        self.temporaries.into_iter().for_each(|row| self.builder.rows.free(row));
        if let Some(modifier) = self.modifiers.first() {
            bail!("the modifier .{modifier} is unknown, or does not go with the others");
        }
        ensure!(self.operands.is_empty(), "there are too many operands");
        Ok(())
    }

    /// Takes the first modifier that `parse` accepts.
    pub fn modifier<T>(&mut self, parse: impl Fn(&'t str) -> Option<T>) -> Option<T> {
        let (at, value) = self.modifiers.iter().enumerate().find_map(|(at, name)| Some((at, parse(name)?)))?;
        self.modifiers.remove(at);
        Some(value)
    }

    /// Takes the first modifier that is one of `names`.
    pub fn one_of(&mut self, names: &[&str]) -> Option<&'t str> {
        self.modifier(|name| names.contains(&name).then_some(name))
    }

    pub fn flag(&mut self, name: &str) -> bool {
        self.one_of(&[name]).is_some()
    }

    pub fn require_one_of(&mut self, names: &[&str]) -> Result<&'t str> {
        self.one_of(names).with_context(|| format!("it needs the modifier .{}", names.join(" or .")))
    }

    pub fn require(&mut self, name: &str) -> Result<()> {
        self.require_one_of(&[name]).map(drop)
    }

    /// Takes the first type.
    pub fn ty(&mut self) -> Result<Type> {
        self.modifier(Type::named).context("a type is missing or unknown")
    }

    /// Takes the first state space.
    pub fn space(&mut self) -> Space {
        self.modifier(Space::named).unwrap_or(Space::Generic)
    }

    pub fn peek(&self) -> Option<&'d Operand<'t>> {
        self.operands.first()
    }

    pub fn operands_left(&self) -> usize {
        self.operands.len()
    }

    pub fn operand(&mut self) -> Result<&'d Operand<'t>> {
        self.operands.split_off_first().context("an operand is missing")
    }

    pub(super) fn name(&mut self) -> Result<&'t str> {
        let Operand::Name(name) = self.operand()? else { bail!("expected a name") };
        Ok(name)
    }

    pub(super) fn names(&mut self) -> Result<Vec<&'t str>> {
        let mut names = Vec::new();
        self.operand()?.for_each_name(&mut |name| names.push(name));
        Ok(names)
    }

    pub fn immediate(&mut self) -> Result<u64> {
        let Operand::Literal(Literal::Integer(value)) = self.operand()? else { bail!("expected an integer") };
        Ok(*value)
    }

    pub fn constant(&mut self, bits: u64) -> Register {
        self.builder.rows.constant(bits)
    }

    /// For a value that passes between the steps of this instruction.
    pub fn temporary(&mut self) -> Register {
        let [low, high] = [(); 2].map(|()| self.builder.rows.recycled());
        self.temporaries.extend([low, high]);
        Register { low, high }
    }

    pub fn use_async_proxy(&mut self) {
        self.builder.uses_async_proxy = true;
    }

    /// The kernel's `.maxnreg`.
    pub fn most_registers(&self) -> Option<u32> {
        self.builder.most_registers
    }

    /// Only loads, stores and conversions may use a register that is wider than their type.
    fn check_size(&self, name: &str, bits: u32, ty: Type) -> Result<()> {
        let may_be_wider = ty != Type::PRED && matches!(self.opcode, "ld" | "ldu" | "st" | "cvt");
        ensure!(bits == ty.bits || may_be_wider && bits > ty.bits, "{name} has {bits} bits, not {}", ty.bits);
        Ok(())
    }

    /// The register that holds the value of an operand. A variable stands for its address.
    pub fn read(&mut self, operand: &Operand<'t>, ty: Type) -> Result<Register> {
        match operand {
            Operand::Literal(literal) => Ok(self.constant(literal.bits(ty)?)),
            Operand::Vector(items) if items.len() == 1 => self.read(&items[0], ty),
            Operand::Not(name) if ty == Type::PRED => {
                let (predicate, inverse) = (self.read(&Operand::Name(name), ty)?, self.temporary());
                self.unary(inverse, predicate, |value: bool| !value);
                Ok(inverse)
            }
            Operand::Name(name) => match self.builder.resolve(name, false)? {
                Symbol::Register { register, bits } => self.check_size(name, bits, ty).map(|()| register),
                _ => self.read(&Operand::Sum(name, 0), ty),
            },
            Operand::Sum(..) => {
                let Address { base, offset, .. } = self.address_of(operand, Space::Generic)?;
                if offset == 0 {
                    return Ok(base);
                }
                let (offset, sum) = (self.constant(offset), self.temporary());
                self.binary(sum, [base, offset], u64::wrapping_add);
                Ok(sum)
            }
            _ => bail!("expected a register or a number"),
        }
    }

    /// The register that an operand names. Its high row is the sink if it has none.
    pub fn write(&mut self, operand: &Operand<'t>, ty: Type) -> Result<Register> {
        match operand {
            Operand::Name("_") => Ok(Register::SINK),
            Operand::Vector(items) if items.len() == 1 => self.write(&items[0], ty),
            Operand::Name(name) => {
                let Symbol::Register { register, bits } = self.builder.resolve(name, true)? else {
                    bail!("{name} is not a register");
                };
                self.check_size(name, bits, ty)?;
                Ok(if bits > 32 { register } else { Register { low: register.low, ..Register::SINK } })
            }
            _ => bail!("expected a register"),
        }
    }

    pub fn source(&mut self, ty: Type) -> Result<Register> {
        let operand = self.operand()?;
        self.read(operand, ty)
    }

    pub fn destination(&mut self, ty: Type) -> Result<Register> {
        let operand = self.operand()?;
        self.write(operand, ty)
    }

    /// `d` or `d|p`.
    pub fn destination_and_predicate(&mut self, ty: Type) -> Result<[Register; 2]> {
        Ok(match self.operand()? {
            Operand::Pair(d, p) => [self.write(&Operand::Name(d), ty)?, self.write(&Operand::Name(p), Type::PRED)?],
            operand => [self.write(operand, ty)?, Register::SINK],
        })
    }

    fn vector(&mut self, count: usize) -> Result<&'d [Operand<'t>]> {
        let items = match self.operand()? {
            Operand::Vector(items) => items,
            operand => std::slice::from_ref(operand),
        };
        ensure!(items.len() == count, "expected a vector of {count}, but found one of {}", items.len());
        Ok(items)
    }

    /// `{a, b, ...}`
    pub fn sources(&mut self, ty: Type, count: usize) -> Result<Vec<Register>> {
        self.vector(count)?.iter().map(|item| self.read(item, ty)).collect()
    }

    pub fn destinations(&mut self, ty: Type, count: usize) -> Result<Vec<Register>> {
        self.vector(count)?.iter().map(|item| self.write(item, ty)).collect()
    }

    /// A vector of words that a `wgmma` holds while it is in flight, when no other instruction may touch them.
    pub fn held(&mut self, count: usize) -> Result<Vec<Register>> {
        let mentions = self.builder.mentions.len();
        let registers = self.destinations(Type::B32, count)?;
        self.builder.mentions.truncate(mentions);
        self.builder.held.extend(registers.iter().map(|register| register.low));
        Ok(registers)
    }

    pub fn address(&mut self, space: Space) -> Result<Address> {
        match self.operand()? {
            Operand::Address(items) if items.len() == 1 => self.address_of(&items[0], space),
            _ => bail!("expected an address"),
        }
    }

    /// `operand` is what stands within the brackets. An address that names a variable is in the variable's space.
    pub fn address_of(&mut self, operand: &Operand<'t>, space: Space) -> Result<Address> {
        let absolute = |space, base, offset, fixed| Address { space, base, offset, width: u64::MAX, fixed };
        let (name, offset) = match *operand {
            Operand::Literal(Literal::Integer(at)) => return Ok(absolute(space, Register::ZERO, at, Some(at))),
            Operand::Name(name) => (name, 0),
            Operand::Sum(name, offset) => (name, offset),
            _ => bail!("expected an address"),
        };
        let address = match self.builder.resolve(name, false)? {
            Symbol::Register { register, bits: bits @ (32 | 64) } => {
                Address { space, base: register, offset, width: u64::MAX >> (64 - bits), fixed: None }
            }
            Symbol::Variable { space, address } => {
                absolute(space, self.constant(address), offset, Some(address.wrapping_add(offset)))
            }
            Symbol::DynamicShared => {
                absolute(Space::Shared, Register { low: self.builder.dynamic_row, ..Register::ZERO }, offset, None)
            }
            _ => bail!("{name} is not an address"),
        };
        let is_call_parameter = (space, address.space) == (Space::Parameter, Space::Local);
        ensure!(space == Space::Generic || space == address.space || is_call_parameter, "{name} is in another space");
        Ok(address)
    }

    pub(super) fn push(&mut self, action: Action) {
        self.builder.push(action, self.guard, self.position);
    }

    /// Adds a step, which runs for the lanes that reach the instruction and pass its guard.
    pub fn emit(&mut self, function: impl Fn(&mut Warp, &mut Block, Mask) -> Result<Flow> + Send + Sync + 'static) {
        self.push(Action::Run(Operation::new(function)));
    }
}
