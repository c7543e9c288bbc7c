//! One operation while it is translated.

use super::Read;
use super::attributes::Attributes;
use super::constants::split_type;
use super::functions::{Reader, Scope, SsaValue};
use super::tree::Region;
use super::types::{Type, one_or_tuple};
use crate::array::{ArrayShape, UNKNOWN_SIZE};
use crate::hlo::{Builder, InstId, Op};
use crate::import::raw::{Action, Dynamic, Expansion};
use std::rc::Rc;

pub struct Site<'s, 'r, 't> {
    pub reader: &'s mut Reader<'r, 't>,
    pub scope: &'s mut Scope<'t>,
    pub regions: &'r [Region<'t>],
    pub attributes: Attributes<'r, 't>,
    pub operands: Vec<SsaValue>,
    pub results: Vec<Type>,
}

/// The instruction for each result, or `None` from a family that the operation is not of.
pub type Translated = Read<Option<Vec<usize>>>;

impl Site<'_, '_, '_> {
    pub fn read(mut self, name: &str) -> Read<Vec<SsaValue>> {
        let types = self.results.clone();
        let translated = match name.split_once('.').unwrap_or(("func", name)) {
            ("stablehlo" | "chlo" | "sdy" | "arith", "constant") => return self.constant(name),
            ("stablehlo", name) => self.with_real_numbers(name, |site| site.stablehlo(name))?,
            ("chlo", name) => self.chlo(name)?,
            ("sdy", name) => self.shardy(name)?,
            ("func", "call") => Some(self.call("callee|")?),
            _ => None,
        };
        let positions = match translated {
            Some(positions) => self.attributes.check_all_read(name).map(|()| positions)?,
            None => {
                let stand_in = self.reader.findings.unknown_opcode(name, &self.scope.origin);
                vec![self.scope.push(stand_in, &[], None); types.len()]
            }
        };
        if positions.len() != types.len() {
            return Err(format!("expected {} results, but found {}", positions.len(), types.len()).into());
        }
        Ok(positions.into_iter().zip(types).map(|(at, ty)| SsaValue { at, ty, constant: None }).collect())
    }

    fn constant(&mut self, name: &str) -> Read<Vec<SsaValue>> {
        let (shape, file) = (self.result()?, self.reader.file);
        if shape.dims.contains(&UNKNOWN_SIZE) {
            return Err(format!("a constant cannot be {shape}").into());
        }
        let constant = match file.read_constant(split_type(self.attributes.text("value|")?).0, &shape)? {
            Some(constant) => Some(constant),
            None => {
                let random = self.reader.findings.elided_constant(&shape, &self.scope.origin)?;
                random.map(|elements| super::constants::Constant { shape, elements })
            }
        };
        self.attributes.check_all_read(name)?;
        let at = match &constant {
            Some(constant) => self.scope.constant(constant),
            None => self.scope.push(Action::Identity, &[], None),
        };
        Ok(vec![SsaValue { at, ty: self.results[0].clone(), constant }])
    }

    pub fn positions(&self) -> Vec<usize> {
        self.operands.iter().map(|operand| operand.at).collect()
    }

    /// The shape of an operand that must be an array.
    pub fn operand(&self, position: usize) -> Read<ArrayShape> {
        let shape = &self.operands.get(position).ok_or("there are too few operands")?.ty.shape;
        Ok(shape.as_array().ok_or_else(|| format!("operand {position} must be an array, but is {shape}"))?.clone())
    }

    /// The shape of the one result, which must be an array.
    pub fn result(&self) -> Read<ArrayShape> {
        Ok(one_or_tuple(&self.results).as_array().ok_or("the result must be one array")?.clone())
    }

    /// One instruction that takes all the operands, and gives all the results.
    pub fn direct(&mut self, op: Op) -> Vec<usize> {
        self.act(Action::Op(op))
    }

    /// As `direct`, for an operation that takes several instructions and exactly `N` operands.
    pub fn expand<const N: usize>(
        &mut self,
        build: impl Fn(&mut Builder, [InstId; N]) -> Result<InstId, String> + 'static,
    ) -> Vec<usize> {
        self.act(Action::Expand(expansion(build)))
    }

    /// As `expand`, for an elementwise operation.
    pub fn expand_elementwise<const N: usize>(
        &mut self,
        build: impl Fn(&mut Builder, [InstId; N]) -> Result<InstId, String> + 'static,
    ) -> Vec<usize> {
        self.act(Action::Elementwise(expansion(build)))
    }

    /// As `direct`, where the last operand gives the sizes of the last result.
    pub fn shaped(&mut self, op: Op) -> Vec<usize> {
        if !one_or_tuple(&self.results).has_unknown_size() {
            self.operands.pop();
            return self.direct(op);
        }
        let shape_operands = vec![self.operands.len().saturating_sub(1)];
        self.act(Action::Dynamic(Dynamic::Shaped { inner: Box::new(Action::Op(op)), shape_operands }))
    }

    pub fn act(&mut self, action: Action) -> Vec<usize> {
        let value = self.scope.push(action, &self.positions(), Some(one_or_tuple(&self.results)));
        self.unpack(value)
    }

    /// The results, from the one value that holds them all.
    pub fn unpack(&mut self, value: usize) -> Vec<usize> {
        if self.results.len() == 1 { vec![value] } else { self.scope.elements(value, &self.results) }
    }

    /// Gives each operand as a result.
    pub fn identity(&mut self) -> Vec<usize> {
        let all = self.scope.one_or_tuple(&self.positions());
        let checked = self.scope.push(Action::Identity, &[all], Some(one_or_tuple(&self.results)));
        self.unpack(checked)
    }
}

fn expansion<const N: usize>(
    build: impl Fn(&mut Builder, [InstId; N]) -> Result<InstId, String> + 'static,
) -> Expansion {
    Rc::new(move |b, operands, _| {
        let count = operands.len();
        operands.iter().try_for_each(|&operand| b.try_array(operand).map(drop))?;
        build(b, operands.try_into().map_err(|_| format!("expected {N} operands, but found {count}"))?)
    })
}
