use super::*;
use crate::array::{Array, ArrayShape, ElementType::F32, Scalar, Tolerance};
use crate::hlo::{BinaryOp, Builder, Contraction, ConvDims, ConvSpec, InstId, PadDim, Precision, WindowDim, verify};
use crate::runtime::HostIo;
use crate::{import, interpreter};
use fastrand::Rng;

fn random_window(rng: &mut Rng, largest: i64) -> WindowDim {
    let mut step = || if rng.bool() { 1 } else { rng.i64(1..largest) };
    let (stride, window_dilation) = (step(), step());
    let (size, base_dilation) = (rng.i64(1..2 * largest), rng.i64(1..largest));
    let [pad_low, pad_high] = [(); 2].map(|()| rng.i64(-3..=size * window_dilation));
    WindowDim { size, stride, pad_low, pad_high, base_dilation, window_dilation, reversed: rng.bool() }
}

/// Small whole numbers, with a few infinities if `is_unbounded`.
fn random_array(b: &mut Builder, rng: &mut Rng, dims: &[i64], is_unbounded: bool) -> InstId {
    let shape = ArrayShape::new(F32, dims);
    let value = |_| Scalar::Float(if is_unbounded && rng.u8(..40) == 0 { f64::INFINITY } else { rng.i8(1..9).into() });
    b.constant(Array::from_values(shape.clone(), (0..shape.element_count()).map(value)))
}

/// `build` gives a value as it was and in phases, or nothing if its random choices do not suit.
fn check_random(count: usize, build: impl Fn(&mut Builder, &mut Rng) -> Option<[InstId; 2]>) {
    let check = |seed: u64| {
        let mut module = Module::new("test");
        let mut b = Builder::new(&mut module);
        let both = build(&mut b, &mut Rng::with_seed(seed))?;
        let root = b.tuple(&both);
        let entry = b.finish("main", root);
        module.entry = module.add(entry);
        verify(&module).unwrap();
        let results = interpreter::run(&module, &[], &mut HostIo::default()).unwrap();
        let mismatch = Tolerance { rtol: 0.0, atol: 0.0 }.mismatch(&results[1], &results[0]);
        mismatch.inspect(|mismatch| panic!("seed {seed}: {mismatch}"));
        Some(())
    };
    assert_eq!((0..20 * count as u64).filter_map(check).take(count).count(), count);
}

#[test]
fn any_convolution_keeps_its_value_and_its_infinities() {
    check_random(400, |b, rng| {
        let rank = rng.usize(1..=3);
        let window: Vec<WindowDim> = (0..rank).map(|_| random_window(rng, [70, 9, 4][rank - 1])).collect();
        let [feature_groups, batch_groups] = [[1, 1], [2, 1], [1, 2]][rng.usize(..3)];
        let [input, kernel, output] = [(); 3].map(|()| {
            let mut places = Vec::from_iter(0..rank + 2);
            rng.shuffle(&mut places);
            ConvDims { batch: places[0], feature: places[1], spatial: places[2..].to_vec() }
        });
        let (mut input_dims, mut kernel_dims) = (vec![0; rank + 2], vec![0; rank + 2]);
        (input_dims[input.batch], input_dims[input.feature]) = (2 * batch_groups, 2 * feature_groups);
        (kernel_dims[kernel.batch], kernel_dims[kernel.feature]) = (rng.i64(1..3) * feature_groups * batch_groups, 2);
        for (axis, dim) in window.iter().enumerate() {
            input_dims[input.spatial[axis]] = rng.i64(1..=[40, 5, 3][rank - 1]);
            kernel_dims[kernel.spatial[axis]] = dim.size;
        }
        let operands = [random_array(b, rng, &input_dims, true), random_array(b, rng, &kernel_dims, false)];
        let spec =
            ConvSpec { window, input, kernel, output, feature_groups, batch_groups, precision: Precision::Default };
        let whole = b.try_apply(Op::Convolution(Box::new(spec.clone())), &operands, None).ok()?;
        let result = b.array(whole).clone();
        let suits = (1..3000).contains(&result.element_count());
        suits.then(|| [whole, convolution::in_phases(b, &spec, operands[0], operands[1], &result)])
    });
}

#[test]
fn any_reduce_window_keeps_its_value() {
    check_random(200, |b, rng| {
        let rank = rng.usize(1..=2);
        let mut window: Vec<WindowDim> = (0..rank).map(|_| random_window(rng, [40, 9][rank - 1])).collect();
        let dims: Vec<i64> = (0..rank).map(|_| rng.i64(1..8)).collect();
        let (mut input, mut init) = (random_array(b, rng, &dims, false), b.float(F32, 3.0));
        // Halving makes the order of the terms matter.
        let mut combiner = b.computation("halve_and_add", &vec![b[init].shape.clone(); 2], |b, sides| {
            let half = b.float(F32, 0.5);
            let halved = b.binary(BinaryOp::Multiply, sides[0], half);
            b.binary(BinaryOp::Add, halved, sides[1])
        });
        if rng.u8(..4) == 0 {
            (window[0].base_dilation, window[0].window_dilation) = (1, 1);
        }
        if rng.bool() {
            let holes = |dim: &mut WindowDim| {
                let interior = std::mem::replace(&mut dim.base_dilation, 1) - 1;
                PadDim { low: rng.i64(-1..4), high: rng.i64(-1..4), interior }
            };
            (init, combiner) = (b.float(F32, 0.0), b.combiner(BinaryOp::Add, F32));
            input = b.try_apply(Op::Pad(window.iter_mut().map(holes).collect()), &[input, init], None).ok()?;
        }
        window.iter_mut().for_each(|dim| dim.reversed = false);
        let whole = b.try_apply(Op::ReduceWindow { window: window.clone(), combiner }, &[input, init], None).ok()?;
        let result = Some(b[whole].shape.clone()).filter(|shape| (1..3000).contains(&shape.array().element_count()))?;
        Some([whole, reduce_window::in_phases(b, &window, combiner, &[input, init], &result)?])
    });
}

/// The number of convolutions and windows that are left of `entry`, and of their terms.
fn work_after_the_pass(entry: &str) -> (usize, i64) {
    let add = "add { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = f32[] add(a, b) }";
    let mut module = import::parse_text(&format!("{add} ENTRY main {{ {entry} }}")).unwrap();
    split_phases(&mut module);
    verify(&module).unwrap();
    let entry = module.entry();
    let terms = entry.iter().filter_map(|(id, inst)| match &inst.op {
        Op::ReduceWindow { window, .. } => {
            Some(window.iter().fold(inst.shape.array().element_count(), |terms, dim| terms * dim.size))
        }
        _ => Some(Contraction::of(entry, id)?.sizes().multiply_adds()),
    });
    terms.fold((0, 0), |(count, sum), terms| (count + 1, sum + terms))
}

#[test]
fn a_convolutions_work_follows_the_terms_that_meet_its_input() {
    // Each input meets each tap once, or for one output in `stride`. A filter's gradient has few outputs.
    for (input, kernel, window, real_terms) in [
        ("3000", "2048", "size=2048 pad=2047_2047 lhs_dilate=1024", 3000 * 2048),
        ("3000", "2500", "size=2500 pad=1100_2000 lhs_dilate=1024 rhs_reversal=1", 3000 * 2500),
        ("3000", "3", "size=3 pad=-7_2 lhs_dilate=1000000", 3000 * 3),
        ("3000", "9", "size=9 pad=512_512 lhs_dilate=64 rhs_dilate=64", 3000 * 9),
        ("3000", "90", "size=90 pad=623_623 lhs_dilate=64 rhs_dilate=7", 3000 * 90),
        ("44100", "3201", "size=3201 stride=147 pad=1600_1600 lhs_dilate=160", 44100 * 3201 / 147),
        ("3000", "192000", "size=192000 pad=10_80 lhs_dilate=64", 3000 * 28),
        ("40,40", "47,47", "size=47x47 pad=20_20x20_20 lhs_dilate=32x32", 40 * 40 * 47 * 47),
        ("9,9,9", "9,9,9", "size=9x9x9 pad=6_6x6_6x6_6 lhs_dilate=5x5x5", 9i64.pow(6)),
    ] {
        let spatial = &"012"[..input.split(',').count()];
        let (count, terms) = work_after_the_pass(&format!(
            "x = f32[1,{input},4] parameter(0)  w = f32[{kernel},4,2] parameter(1)
            ROOT y = convolution(x, w), window={{{window}}}, dim_labels=b{spatial}f_{spatial}io->b{spatial}f"
        ));
        assert!(count <= 3usize.pow(spatial.len() as u32), "{window}: {count} convolutions");
        assert!(terms <= real_terms * 8 * 3 / 2, "{window}: {terms} terms");
    }
}

#[test]
fn an_average_pools_gradient_skips_the_zeros_round_and_between_its_elements() {
    let (_, terms) = work_after_the_pass(
        "g = f32[1,1,8] parameter(0)  zero = f32[] constant(0)
        spread = pad(g, zero), padding=63_63x63_63x0_0
        ROOT r = f32[64,64,8] reduce-window(spread, zero), window={size=64x64x1}, to_apply=add",
    );
    assert_eq!(terms, 8);
    let (_, terms) = work_after_the_pass(
        "g = f32[4,4,8] parameter(0)  zero = f32[] constant(0)
        spread = pad(g, zero), padding=63_63_63x63_63_63x0_0_0
        ROOT r = f32[256,256,8] reduce-window(spread, zero), window={size=64x64x1}, to_apply=add",
    );
    assert_eq!(terms, 4 * 4 * 8);
}
