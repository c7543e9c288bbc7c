//! Every operation on every type, at edge values, against the interpreter.

use super::*;
use crate::array::{Shape, TypeClass};
use crate::hlo::{BinaryOp, CompareOrder, Direction, Op, TernaryOp, UnaryOp, infer};

on_each_machine!(match_the_interpreter);
on_each_machine!(match_the_interpreter_beside_a_constant);
on_each_machine!(round_bf16_squares_and_quotients);

/// Each operation with its count of operands.
fn operations() -> Vec<(Op, usize)> {
    let mut all = vec![(Op::Ternary(TernaryOp::Clamp), 3), (Op::Ternary(TernaryOp::Fma), 3)];
    // Those on complex numbers are gone before lowering.
    all.extend(
        UnaryOp::ALL.iter().filter(|op| !matches!(op, UnaryOp::Real | UnaryOp::Imag)).map(|&op| (Op::Unary(op), 1)),
    );
    all.extend(BinaryOp::ALL.iter().filter(|&&op| op != BinaryOp::Complex).map(|&op| (Op::Binary(op), 2)));
    all.extend(Direction::ALL.iter().map(|&direction| (Op::Compare { direction, order: CompareOrder::Partial }, 2)));
    all.push((Op::Compare { direction: Direction::Lt, order: CompareOrder::Total }, 2));
    for (exponent_bits, mantissa_bits) in [(1, 0), (3, 1), (5, 10), (8, 7), (12, 60)] {
        all.push((Op::ReducePrecision { exponent_bits, mantissa_bits }, 1));
    }
    all
}

fn is_defined(op: &Op, ty: ElementType, count: usize) -> bool {
    let shape = Shape::from(ArrayShape::scalar(ty));
    infer::result_shape(&Module::new("empty"), op, &vec![&shape; count], None).is_ok()
}

/// How many values from the interpreter's a result may be.
fn tolerance(op: &Op, ty: ElementType) -> u128 {
    let is_approximate = ty.is_float() && accuracy::FUNCTIONS.iter().any(|function| function.op == *op);
    match (is_approximate, ty.bits()) {
        (false, _) => 0,
        (true, 32..) => 4,
        (true, _) => 1,
    }
}

/// The first wrong element of each of the module's results.
fn faults(machine: Machine, module: &Module, arguments: &[Array]) -> Vec<String> {
    let entry = module.entry();
    let results = machine.run(module, arguments).into_iter().zip(interpret(module, arguments));
    let first_fault = |(&id, (actual, expected)): (&InstId, (Array, Array))| {
        let (op, ty) = (&entry[id].op, expected.shape().ty);
        let is_double = arguments[0].shape().ty == ElementType::F64;
        // libm reads some denormals and flushes others, and a GPU keeps those of f64.
        let may_read_denormals = *op == Op::Binary(BinaryOp::Remainder)
            || (is_double && (machine == Machine::EmulatedGpu || tolerance(op, ty) > 0));
        let is_wrong = |&position: &usize| {
            let has_denormal = |array: &Array| is_denormal(array.shape().ty, array.get(position).to_f64());
            let reads_denormal =
                may_read_denormals && arguments.iter().take(entry[id].operands.len()).any(has_denormal);
            // They may give one too, as may an operation that only picks an operand.
            let keeps_denormal = has_denormal(&actual) && expected.get(position).to_f64() == 0.0;
            distance(ty, actual.bits(position), expected.bits(position)) > tolerance(op, ty)
                && !reads_denormal
                && !keeps_denormal
        };
        let position = (0..expected.element_count()).find(is_wrong)?;
        let inputs: Vec<_> = arguments.iter().map(|array| (array.shape().ty, array.get(position))).collect();
        Some(format!("{op:?} of {inputs:?} is {ty} {:?}, not {:?}", actual.get(position), expected.get(position)))
    };
    entry.outputs().iter().zip(results).filter_map(first_fault).collect()
}

fn match_the_interpreter(machine: Machine) {
    let on_type = |ty: ElementType| {
        let edges = edge_values(ty);
        let pairs = || edges.iter().flat_map(|&x| edges.iter().map(move |&y| (x, y)));
        let mut rng = fastrand::Rng::with_seed(1);
        let mut arguments = vec![
            array_of(ty, pairs().map(|pair| pair.0)),
            array_of(ty, pairs().map(|pair| pair.1)),
            array_of(ty, pairs().map(|_| edges[rng.usize(..edges.len())])),
        ];
        let random_type = ElementType::integer(TypeClass::Unsigned, ty.bits()).filter(|_| ty.is_float());
        arguments.extend(random_type.map(|random| array_of(random, pairs().map(|_| rng.u64(..) >> (64 - ty.bits())))));
        let module = module_of(&arguments, |b, x| {
            let defined = operations().into_iter().filter(|(op, count)| is_defined(op, ty, *count));
            let mut results: Vec<InstId> = defined.map(|(op, count)| b.apply(op, &x[..count])).collect();
            if let Some(&random) = x.get(3) {
                for to in [ElementType::S8, ElementType::S32, ElementType::Bf16, ElementType::F8E4M3Fn] {
                    results.push(b.push(Op::StochasticConvert, &[x[0], random], b.array(x[0]).with_type(to)));
                }
            }
            results
        });
        faults(machine, &module, &arguments)
    };
    assert_no_faults(&real_types().flat_map(on_type).collect::<Vec<_>>());
}

/// These operations have short forms for a constant operand.
fn match_the_interpreter_beside_a_constant(machine: Machine) {
    let on_type = |ty: ElementType| {
        let (ops, constants) = if ty.is_float() {
            ([BinaryOp::Maximum, BinaryOp::Minimum], [0.0, -0.0, 2.0, f64::NAN].map(Scalar::Float))
        } else {
            ([BinaryOp::Divide, BinaryOp::Remainder], [0, -1, 3, 4].map(Scalar::Int))
        };
        let arguments = [array_of(ty, edge_values(ty))];
        let module = module_of(&arguments, |b, x| {
            let mut results = Vec::new();
            for constant in constants {
                let constant = b.constant(Array::scalar(ty, constant));
                results.extend(
                    ops.into_iter().flat_map(|op| [b.binary(op, x[0], constant), b.binary(op, constant, x[0])]),
                );
            }
            results
        });
        faults(machine, &module, &arguments)
    };
    let types = [ElementType::F32, ElementType::Bf16, ElementType::S4, ElementType::S32, ElementType::U8];
    assert_no_faults(&types.into_iter().flat_map(on_type).collect::<Vec<_>>());
}

/// These round in short ways. Every pair of mantissas is tried, with the divisor the same in all lanes and not.
fn round_bf16_squares_and_quotients(machine: Machine) {
    let ty = ElementType::Bf16;
    let ends = [0x0100, 0x4000, 0x7e80, 0x7f00, 0x0160, 0x4060, 0x01a8, 0x40a8];
    let numbers = array_of(ty, (0x3f80..0x4000).chain(edge_values(ty)).chain(ends));
    let dims = [numbers.element_count() as i64; 2];
    let arguments = [numbers];
    let module = module_of(&arguments, |b, x| {
        let [rows, columns] = [0, 1].map(|dim| b.broadcast(x[0], &dims, &[dim]));
        let pairs =
            [(BinaryOp::Divide, columns, rows), (BinaryOp::Divide, rows, columns), (BinaryOp::Multiply, x[0], x[0])];
        pairs.map(|(op, lhs, rhs)| b.binary(op, lhs, rhs)).to_vec()
    });
    for (actual, expected) in machine.run(&module, &arguments).iter().zip(interpret(&module, &arguments)) {
        let is_wrong = |&position: &usize| distance(ty, actual.bits(position), expected.bits(position)) > 0;
        assert_eq!((0..expected.element_count()).find(is_wrong), None);
    }
}
