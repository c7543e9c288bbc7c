//! The forward analysis: what is known of each array, which comes down to where masks leave a constant.

use super::dims::{Link, links, to_operand, to_result};
use super::needed::{self, Needed};
use crate::array::{Array, ElementType, Scalar};
use crate::artifact::{Dimension, Function, Size};
use crate::hlo::indexing::other_dims;
use crate::hlo::{
    BinaryOp, Computation, Contraction, Direction, FusionKind, Inst, InstId, Limit, Limits, Module, Op, Operand,
    Operands, TernaryOp, limits_by_dim, ops,
};

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Known {
    Nothing,
    /// Every element is this scalar.
    Constant(Array),
    /// Every element is this integer, which depends on the dimensions.
    Uniform(Size),
    /// No element is more than this integer.
    AtMost(Size),
    /// Index vectors along the last dimension, with what is known of each component.
    Components(Vec<Known>),
    /// Each element is its coordinate less the limit's size, as an iota's is. So it is negative just within the limit.
    Position(Limit),
    /// Every element that is not within all of the limits is this scalar.
    Masked(Vec<Limit>, Array),
}

impl Known {
    fn size(&self) -> Option<Size> {
        match self {
            Self::Constant(scalar) => Some(i64::try_from(scalar.get(0).as_int()?).ok()?.into()),
            Self::Uniform(size) => Some(size.clone()),
            _ => None,
        }
    }

    /// A bound on the elements, and whether they all have that value.
    pub fn at_most(&self) -> Option<(Size, bool)> {
        if let Self::AtMost(most) = self { Some((most.clone(), false)) } else { Some((self.size()?, true)) }
    }

    /// The limits outside which every element is zero, or false.
    pub fn nonzero_within(&self) -> &[Limit] {
        match self {
            Self::Masked(limits, fill) if fill.bytes().iter().all(|&byte| byte == 0) => limits,
            _ => &[],
        }
    }
}

/// For each array of each instruction. Parameters without `arguments` are unknown.
pub fn of_computation(
    module: &Module,
    computation: &Computation,
    arguments: &[Vec<Known>],
    dimensions: &[Dimension],
) -> Vec<Vec<Known>> {
    let mut known: Vec<Vec<Known>> = Vec::with_capacity(computation.insts.len());
    for (id, inst) in computation.iter() {
        let given = || inst.operands.iter().map(|operand| known[operand.index()].clone());
        let own = match &inst.op {
            Op::Parameter(number) if *number < arguments.len() => arguments[*number].clone(),
            Op::Tuple => given().flatten().collect(),
            Op::GetTupleElement(_) => {
                known[inst.operands[0].index()][needed::element_range(computation, inst)].to_vec()
            }
            Op::Fusion(spec) if spec.kind != FusionKind::BlockLoop => {
                let body = &module[spec.body];
                of_computation(module, body, &Vec::from_iter(given()), dimensions).swap_remove(body.root.index())
            }
            Op::Constant(_) | Op::Reduce { .. } | ops!(Elementwise | View | Indexing)
                if inst.shape.as_array().is_some() =>
            {
                vec![of_array(computation, id, &known, dimensions).unwrap_or(Known::Nothing)]
            }
            _ => vec![Known::Nothing; inst.shape.arrays().len()],
        };
        known.push(own);
    }
    known
}

fn of_array(computation: &Computation, id: InstId, known: &[Vec<Known>], dimensions: &[Dimension]) -> Option<Known> {
    let (inst, shape) = (&computation[id], computation.array(id));
    let operands: Vec<&Known> = inst.operands.iter().map(|operand| &known[operand.index()][0]).collect();
    // An integer that might wrap round is not known.
    let fits = |size: Size| {
        let (least, most) =
            (shape.ty.is_integer() && size.length() <= needed::MOST_LENGTH).then(|| shape.ty.integer_range())?;
        (least <= size.least(dimensions).into() && i128::from(size.most(dimensions)) <= most).then_some(size)
    };
    let masked = |limits: Vec<Limit>, fill: &Array| {
        Some(Known::Masked(needed::within(limits, dimensions).filter(|limits| !limits.is_empty())?, fill.clone()))
    };
    let zero = || Array::scalar(shape.ty, Scalar::Int(0));
    match (&inst.op, &operands[..]) {
        (Op::Constant(array), _) if array.element_count() == 1 => {
            Some(Known::Constant(Array::scalar(shape.ty, array.get(0))))
        }
        (Op::Size(size), _) => fits(Size::clone(size)).map(Known::Uniform),
        (Op::Iota { dim }, _) => {
            fits(shape.dims[*dim].into()).map(|_| Known::Position(Limit::along(&shape.dims, *dim, 0.into())))
        }
        (Op::Reshape, [Known::Components(parts)]) if shape.dims.last() != Some(&(parts.len() as i64)) => None,
        (Op::Reshape | Op::KeptRow, [same]) => Some(Known::clone(same)),
        (Op::Concatenate { dim }, parts) if dim + 1 == shape.rank() && shape.dims[*dim] == parts.len() as i64 => {
            let are_single = inst.operands.iter().all(|&part| computation.array(part).dims[*dim] == 1);
            let bound = |part: &&Known| part.at_most().map_or(Known::Nothing, |(most, _)| Known::AtMost(most));
            are_single.then(|| Known::Components(parts.iter().map(bound).collect()))
        }
        (ops!(View) | Op::DynamicSlice, [operand, ..]) => {
            let (links, from) =
                (links(computation, id, 0, known, dimensions), &computation.array(inst.operands[0]).dims);
            let moved = |limit: &Limit| to_result(limit, &links, from, &shape.dims);
            match operand {
                Known::Position(limit) => moved(limit).map(Known::Position),
                Known::Masked(limits, fill) => masked(limits.iter().filter_map(moved).collect(), fill),
                Known::Components(_) => None,
                everywhere => Some(Known::clone(everywhere)),
            }
        }
        (Op::Reduce { dims, .. }, [Known::Masked(limits, fill), Known::Constant(init)])
            if fill.get(0) == init.get(0) =>
        {
            let from = &computation.array(inst.operands[0]).dims;
            let kept = other_dims(from.len(), dims).into_iter().zip(0..).map(Link::same);
            masked(to_operand(limits, &Vec::from_iter(kept), from, &shape.dims), init)
        }
        (Op::Convert, [operand]) => match operand {
            Known::Masked(..) if shape.ty != ElementType::F8E8M0Fnu => {
                masked(operand.nonzero_within().to_vec(), &zero())
            }
            Known::AtMost(_) if shape.ty == ElementType::S64 => Some(Known::clone(operand)),
            _ if computation.array(inst.operands[0]).ty.is_integer() => fits(operand.size()?).map(Known::Uniform),
            _ => None,
        },
        (Op::Compare { direction: Direction::Lt, .. }, [Known::Position(limit), size]) => {
            masked(vec![Limit { size: size.size()? + &limit.size, ..limit.clone() }], &zero())
        }
        (Op::Binary(BinaryOp::And), [a, b]) => masked([a.nonzero_within(), b.nonzero_within()].concat(), &zero()),
        (Op::Ternary(TernaryOp::Select), [condition, _, Known::Constant(fill)]) => {
            masked(condition.nonzero_within().to_vec(), fill)
        }
        (Op::Binary(op), [a, b]) if shape.ty.is_integer() => match (a.size(), b.size()) {
            (Some(a), Some(b)) => fits(arithmetic(*op, a, b, dimensions)?).map(Known::Uniform),
            (a, b) => a.or(b).filter(|_| *op == BinaryOp::Minimum).map(Known::AtMost),
        },
        _ => None,
    }
}

fn arithmetic(op: BinaryOp, a: Size, b: Size, dimensions: &[Dimension]) -> Option<Size> {
    let rounds_down = || a.least(dimensions) >= 0 && b.least(dimensions) > 0;
    let function = match op {
        BinaryOp::Add => return Some(a + b),
        BinaryOp::Subtract => return Some(a - b),
        BinaryOp::Multiply => return Some(a * b),
        BinaryOp::Minimum => Function::Min,
        BinaryOp::Maximum => Function::Max,
        BinaryOp::Divide if rounds_down() => Function::FloorDiv,
        BinaryOp::Remainder if rounds_down() => Function::Mod,
        _ => return None,
    };
    Some(Size::call(function, a, b))
}

/// The limits outside which each term of a `reduce` is its initial value, which HLO takes to be the identity. If the
/// kernel masks the terms itself, what it has `needed` of each operand is narrowed to them.
pub fn reduced_terms(
    computation: &Computation,
    inst: &Inst,
    known: &[Vec<Known>],
    needed: &mut [Vec<Needed>],
    dimensions: &[Dimension],
) -> Vec<Limit> {
    let (inputs, inits) = inst.operands.split_at(inst.operands.len() / 2);
    let counted =
        inputs.iter().zip(inits).map(|(input, init)| match (&known[input.index()][0], &known[init.index()][0]) {
            (Known::Masked(limits, fill), Known::Constant(init)) if fill.get(0) == init.get(0) => Some(limits.clone()),
            _ => needed::ALL,
        });
    let limits = counted.fold(None, |all, own| needed::unite(&all, &own, dimensions)).unwrap_or_default();
    for input in needed[..inputs.len()].iter_mut().filter(|_| Limits::are_masks_for(computation, inputs)) {
        input[0].iter_mut().for_each(|needed| needed.extend(limits.clone()));
    }
    limits
}

/// The limits on a contraction's depth outside which its terms are zero. If the kernel stops exactly there, `needed` is
/// what the contraction needs of its operands, and is narrowed to them.
pub fn summed_terms(
    computation: &Computation,
    id: InstId,
    known: &[Vec<Known>],
    mut needed: Option<&mut Vec<Vec<Needed>>>,
) -> Vec<Limit> {
    let contraction = Contraction::of(computation, id).expect("a contraction");
    let (depth, shapes) = (&contraction.depth, contraction.shapes);
    let by_dim = Operand::BOTH
        .map(|side| limits_by_dim(known[contraction.operands[side].index()][0].nonzero_within(), &shapes[side].dims));
    let limit = |at: usize| {
        let dims = Operands::from_fn(|side| contraction.contracted(side)[at]);
        let nonzero =
            |side: Operand| by_dim[side as usize][dims[side]].iter().find_map(|limit| limit.prefix(depth[at]));
        // How many steps count, and how far they read in the left operand.
        let (steps, reach) = match &computation[id].op {
            Op::Convolution(spec) if let Some(axis) = spec.input.spatial.iter().position(|&dim| dim == dims.lhs) => {
                let (window, taps) = (&spec.window[axis], nonzero(Operand::Rhs)?);
                (!window.reversed).then_some(())?;
                let last_start =
                    (contraction.result.dims[spec.output.spatial[axis]] - 1) * window.stride - window.pad_low;
                let reach = (taps.clone() - 1) * window.window_dilation + last_start + 1;
                (taps, (window.base_dilation == 1).then_some(reach))
            }
            _ => {
                let steps = Size::call(Function::Max, nonzero(Operand::Lhs)?, nonzero(Operand::Rhs)?);
                // A convolution's groups each have their own features.
                (shapes.lhs.dims[dims.lhs] == depth[at]).then_some(())?;
                (steps.clone(), Some(steps))
            }
        };
        for (operand, side) in needed.iter_mut().flat_map(|needed| needed.iter_mut()).zip(Operand::BOTH) {
            let read = if side == Operand::Lhs { reach.clone() } else { Some(steps.clone()) };
            let limit = read.map(|read| Limit::along(&shapes[side].dims, dims[side], read));
            operand[0].iter_mut().for_each(|needed| needed.extend(limit.clone()));
        }
        Some(Limit::along(depth, at, steps))
    };
    // Integers are taken in groups, which may reach past a limit.
    let is_exact = |&at: &usize| contraction.accumulator().is_float() || at + 1 < depth.len();
    (0..depth.len()).filter(is_exact).filter(|&at| depth[at] > 1).filter_map(limit).collect()
}
