use super::layout::Layout;
use crate::array::{Array, ArrayShape, ElementType, Scalar};
use crate::hlo::{MatrixDims, Module, Op, Reason};
use crate::import::parse_text;
use crate::options::Flags;
use crate::passes::rewrite::rewrite_computation;
use crate::passes::tests::CPU;
use crate::passes::{optimize, optimize_all};

fn optimized(mut module: Module) -> Module {
    optimize(&mut module, &CPU, &Flags::default(), None, &|_| {}).unwrap();
    module
}

/// Each parameter after the first becomes the constant that `make` gives for its shape.
fn with_weights(text: &str, make: impl Fn(&ArrayShape) -> Array) -> Module {
    let mut module = parse_text(text).unwrap();
    let entry = module.entry;
    rewrite_computation(&mut module, entry, |b, inst, _| {
        matches!(inst.op, Op::Parameter(1..)).then(|| b.constant(make(inst.shape.array())))
    });
    module
}

fn has_panels(module: &Module) -> bool {
    let mut insts = module.computations.iter().flat_map(|computation| &computation.insts);
    insts.any(|inst| matches!(&inst.op, Op::Fusion(spec) if spec.kind.panels().is_some()))
}

fn counting(dims: &[i64]) -> Array {
    let shape = ArrayShape::new(ElementType::F32, dims);
    Array::from_values(shape.clone(), (1..=shape.element_count().into()).map(Scalar::Int))
}

#[test]
fn panels_hold_a_few_columns_at_each_step_of_the_depth() {
    let layout = Layout::new(&[3, 2], &MatrixDims { batch: Vec::new(), free: vec![0], contracted: vec![1] }, 2);
    let values: Vec<f64> = layout.pack(&counting(&[3, 2])).values().map(Scalar::to_f64).collect();
    assert_eq!(values, [1.0, 3.0, 2.0, 4.0, 5.0, 0.0, 6.0, 0.0]);
}

#[test]
fn constant_matrices_and_filters_are_stored_once_and_in_panels() {
    for (input, weights, operation) in [
        ("40,300", &[300, 210][..], "dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}"),
        ("128,1000", &[1000, 1000], "dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}"),
        ("2,300", &[640, 300], "dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={1}"),
        ("40,300", &[7, 30, 300], "dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={2}"),
        ("1,14,14,32", &[3, 3, 32, 64], "convolution(x, w), window={size=3x3}, dim_labels=b01f_01io->b01f"),
    ] {
        let weights = counting(weights);
        let parameters = format!("x = f32[{input}] parameter(0) w = {} parameter(1)", weights.shape());
        let text = format!("ENTRY main {{ {parameters} ROOT y = {operation} }}");
        let module = optimized(with_weights(&text, |_| weights.clone()));
        let constants = module.entry().insts.iter().filter(|inst| matches!(inst.op, Op::Constant(_)));
        assert_eq!(constants.count(), 1, "{operation}");
        assert!(has_panels(&module), "{operation}");
    }
}

#[test]
fn a_loops_matrix_is_packed_before_it() {
    let module = optimized(parse_text(include_str!("../../../testdata/hlo/exact/recurrence.hlo")).unwrap());
    let packings = module.entry().insts.iter().filter(|inst| inst.origin.stored_because == [Reason::PackedBeforeLoop]);
    assert_eq!(packings.count(), 1);
    assert!(has_panels(&module));
}

#[test]
fn a_layout_does_not_depend_on_how_its_operand_is_reshaped() {
    let layout = |dims: &[i64], free: &[usize], contracted: &[usize]| {
        Layout::new(dims, &MatrixDims { batch: Vec::new(), free: free.to_vec(), contracted: contracted.to_vec() }, 8)
    };
    assert_eq!(layout(&[1, 6, 4, 1, 5], &[2, 3, 4], &[0, 1]), layout(&[6, 20], &[1], &[0]));
    assert_eq!(layout(&[2, 3, 20], &[2], &[0, 1]), layout(&[6, 20], &[1], &[0]));
    assert_ne!(layout(&[2, 3, 20], &[2], &[1, 0]), layout(&[6, 20], &[1], &[0]));
}

#[test]
fn equal_constants_of_several_modules_get_the_same_panels() {
    let module = |rows: i64| {
        let text = format!(
            "ENTRY main {{ x = f32[{rows},300] parameter(0) w = f32[300,768] parameter(1)
               ROOT y = dot(x, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}} }}"
        );
        with_weights(&text, |shape| counting(&shape.dims))
    };
    let stored = |module: &Module| {
        let constants = module.entry().insts.iter().filter(|inst| matches!(inst.op, Op::Constant(_)));
        Vec::from_iter(constants.map(|inst| inst.op.clone()))
    };
    let mut modules = [1, 120].map(module);
    let [vector, matrix] = modules.clone().map(|module| stored(&optimized(module)));
    assert!(vector != matrix, "alone, each has a form of its own");
    optimize_all(&mut modules, &CPU, &Flags::default(), None, None, &|_, _| {}).unwrap();
    assert!(modules.iter().all(|module| has_panels(module) && stored(module) == matrix));
}

#[test]
fn weights_of_few_bits_are_in_panels_for_any_number_of_rows() {
    for (ty, rows) in [ElementType::S4, ElementType::S2].into_iter().flat_map(|ty| (1..=28).map(move |it| (ty, it))) {
        let text = format!(
            "ENTRY main {{ x = f32[{rows},256] parameter(0)  w = {ty}[384,8,32] parameter(1)  s = f32[384,8] parameter(2)
               wide = f32[384,8,32] convert(w)  scales = f32[384,8,32] broadcast(s), dimensions={{0,1}}
               groups = multiply(wide, scales)  matrix = f32[384,256] reshape(groups)
               ROOT y = dot(x, matrix), lhs_contracting_dims={{1}}, rhs_contracting_dims={{1}} }}"
        );
        let module = with_weights(&text, |shape| {
            Array::from_values(shape.clone(), (0..shape.element_count()).map(|it| Scalar::Int((it % 3 - 1).into())))
        });
        assert!(has_panels(&optimized(module)), "{ty}, {rows} rows");
    }
}
