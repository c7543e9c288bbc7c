//! Follows the integer arithmetic that computes shapes. A `pred` is 0 or 1.

use super::domain::Domain;
use super::padded::{Context, Padded};
use crate::array::ElementType;
use crate::artifact::{Function, Size};
use crate::hlo::custom_call::{CustomCallKind, classify};
use crate::hlo::indexing::rearranged_index;
use crate::hlo::{BinaryOp, Direction, Inst, Op, TernaryOp, UnaryOp};
use crate::index::{Expr, delinearize, linearize};
use std::rc::Rc;

/// The padding of a window has two numbers for each of up to 64 dimensions.
const MOST_ELEMENTS: i64 = 128;
/// Longer expressions are taken for a computation on data, as each product could square their length.
const MOST_LENGTH: usize = 2000;

/// The elements of `result`, an instruction just built from `operands`, if they follow from the dimensions.
pub fn elements(cx: &Context, result: &Padded, op: &Op, operands: &[&Padded]) -> Option<Rc<[Size]>> {
    let (domain, shape) = (cx.domain, cx.b.array(result.id));
    let is_integer = shape.ty.is_integer() || shape.ty == ElementType::Pred;
    (is_integer && shape.element_count() <= MOST_ELEMENTS && result.dynamic_dims().is_empty()).then_some(())?;
    let given: Vec<&[Size]> = operands.iter().map(|operand| operand.elements.as_deref()).collect::<Option<_>>()?;
    let inst = Inst { op: op.clone(), ..cx.b[result.id].clone() };
    let element = |position: i64| {
        let index = delinearize(&position.into(), &shape.dims);
        let read = |operand: usize, index: &[Expr]| {
            let offset = linearize(index, &cx.b.dims(operands[operand].id)).as_constant()?;
            given[operand].get(offset as usize).cloned()
        };
        match op {
            Op::Constant(array) => Some(i64::try_from(array.get(position as usize).as_int()?).ok()?.into()),
            Op::Iota { dim } => Some(index[*dim].as_constant()?.into()),
            Op::Concatenate { dim } => {
                let mut index = index;
                for (number, operand) in operands.iter().enumerate() {
                    let length = cx.b.array(operand.id).dims[*dim];
                    if index[*dim].is_within(length) {
                        return read(number, &index);
                    }
                    index[*dim] = &index[*dim] - length;
                }
                None
            }
            Op::CustomCall(spec) if classify(spec) == Ok(CustomCallKind::Annotation) => read(0, &index),
            // One element may be stretched.
            Op::Broadcast { .. } if given[0].len() == 1 => Some(given[0][0].clone()),
            _ if op.is_elementwise() => {
                let at = |elements: &&[Size]| elements[if elements.len() == 1 { 0 } else { position as usize }].clone();
                arithmetic(domain, op, shape.ty == ElementType::Pred, &Vec::from_iter(given.iter().map(at)))
            }
            _ => read(0, &rearranged_index(&inst, &cx.b.dims(operands.first()?.id), &index)?),
        }
    };
    let (least, most) = if shape.ty == ElementType::Pred { (0, 1) } else { shape.ty.integer_range() };
    // What would wrap round, or has saturated, is no size.
    let range = least.max(i128::from(i64::MIN) + 1)..=most.min(i128::from(i64::MAX) - 1);
    let checked = |size: Size| {
        let size = domain.settle(&Some(size).filter(|size| size.length() <= MOST_LENGTH)?);
        [domain.least(&size), domain.most(&size)].iter().all(|&end| range.contains(&end.into())).then_some(size)
    };
    (0..shape.element_count()).map(|position| checked(element(position)?)).collect()
}

fn arithmetic(domain: &Domain, op: &Op, is_pred: bool, operands: &[Size]) -> Option<Size> {
    let not = |a: Size| Size::from(1) - a;
    Some(match (op, operands) {
        (Op::Convert, [a]) if is_pred => differ(domain, a, &0.into()),
        (Op::Convert, [a]) => a.clone(),
        (Op::Unary(UnaryOp::Negate), [a]) => -a,
        (Op::Unary(UnaryOp::Abs), [a]) => domain.max(a, &-a),
        (Op::Unary(UnaryOp::Sign), [a]) => sign(domain, a),
        (Op::Unary(UnaryOp::Not), [a]) if is_pred => not(a.clone()),
        (Op::Binary(BinaryOp::Add), [a, b]) => a + b,
        (Op::Binary(BinaryOp::Subtract), [a, b]) => a - b,
        (Op::Binary(BinaryOp::Multiply), [a, b]) => a * b,
        (Op::Binary(BinaryOp::Maximum), [a, b]) => domain.max(a, b),
        (Op::Binary(BinaryOp::Minimum), [a, b]) => domain.min(a, b),
        (Op::Binary(BinaryOp::And), [a, b]) if is_pred => a * b,
        (Op::Binary(BinaryOp::Or), [a, b]) if is_pred => domain.max(a, b),
        (Op::Binary(BinaryOp::Divide), [a, b]) => divide(domain, a, b)?.0,
        (Op::Binary(BinaryOp::Remainder), [a, b]) => divide(domain, a, b)?.1,
        (Op::Compare { direction, .. }, [a, b]) => match direction {
            Direction::Lt => less(domain, a, b),
            Direction::Gt => less(domain, b, a),
            Direction::Le => not(less(domain, b, a)),
            Direction::Ge => not(less(domain, a, b)),
            Direction::Ne => differ(domain, a, b),
            Direction::Eq => not(differ(domain, a, b)),
        },
        (Op::Ternary(TernaryOp::Select), [condition, a, b]) => {
            let chosen = b + &(condition * &(a - b));
            domain.shorter_forms.borrow().get(&chosen).cloned().unwrap_or(chosen)
        }
        (Op::Ternary(TernaryOp::Clamp), [least, a, most]) => domain.min(&domain.max(a, least), most),
        _ => return None,
    })
}

pub fn less(domain: &Domain, a: &Size, b: &Size) -> Size {
    domain.settle(&domain.min(&domain.max(&(b - a), &0.into()), &1.into()))
}

pub fn differ(domain: &Domain, a: &Size, b: &Size) -> Size {
    domain.settle(&domain.max(&less(domain, a, b), &less(domain, b, a)))
}

fn sign(domain: &Domain, a: &Size) -> Size {
    domain.settle(&(less(domain, &0.into(), a) - less(domain, a, &0.into())))
}

/// The quotient, rounded toward zero as in HLO, and the remainder.
///
/// JAX spells `floordiv` and `mod` as these and a correction. Followed step by step, that would make a size ten times as
/// long at each strided layer of a network. So the forms that the corrections end in are noted, with what they equal.
fn divide(domain: &Domain, a: &Size, b: &Size) -> Option<(Size, Size)> {
    let zero = &Size::from(0);
    (differ(domain, b, zero) == 1.into()).then_some(())?;
    let floor = domain.settle(&Size::call(Function::FloorDiv, a.clone(), b.clone()));
    let modulus = domain.settle(&match floor.as_constant() {
        Some(times) => a - &(b.clone() * times),
        None => Size::call(Function::Mod, a.clone(), b.clone()),
    });
    let signs_differ = differ(domain, &less(domain, a, zero), &less(domain, b, zero));
    let rounds_up = domain.settle(&(signs_differ * differ(domain, &modulus, zero)));
    let (quotient, remainder) = (domain.settle(&(&floor + &rounds_up)), domain.settle(&(&modulus - &(b * &rounds_up))));

    let is_inexact = differ(domain, &remainder, zero);
    let lowers = domain.settle(&(differ(domain, &sign(domain, a), &sign(domain, b)) * &is_inexact));
    let raises =
        domain.settle(&(differ(domain, &less(domain, &remainder, zero), &less(domain, b, zero)) * &is_inexact));
    domain.shorter_forms.borrow_mut().extend([(&quotient - &lowers, floor), (&remainder + &(&raises * b), modulus)]);
    Some((quotient, remainder))
}
