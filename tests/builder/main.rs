//! The public builder, used as a caller would.

#![cfg(feature = "compiler")]

mod operations;

use xla_aot::ElementType::{F32, S32};
use xla_aot::attributes::{Conv, Padding, Window};
use xla_aot::{Array, Builder, CompileOptions, Computation, Executable, LoadOptions, Module, Shape, Value};

fn vector(size: i64) -> Shape {
    Shape::array(F32, &[size])
}

fn evaluated(value: Value) -> String {
    let results = value.builder().build(value).unwrap().evaluate(&[]).unwrap();
    results.iter().map(Array::to_string).collect::<Vec<_>>().join("; ")
}

#[test]
fn the_first_bad_call_is_named_with_its_place() {
    let b = Builder::new("m");
    let (x, y) = (b.parameter("x", &vector(2)), b.parameter("y", &vector(3)));
    assert!(b.status().is_ok());
    let (sum, line) = (x.sin() + y, line!());
    let later = sum.reshape(&[7]).transpose(&[4]);
    let message = b.build(later).unwrap_err().to_string();
    assert!(message.starts_with(&format!("`+` at {}:{line}:", file!())), "{message}");
    assert!(message.ends_with("f32[2] and f32[3] cannot be broadcast to one shape"), "{message}");
    assert_eq!(x.shape().unwrap_err().to_string(), message);
}

#[track_caller]
fn refuses(expected: &str, body: impl for<'b> FnOnce(&'b Builder, Value<'b>) -> Value<'b>) {
    let b = Builder::new("m");
    let root = body(&b, b.parameter("x", &Shape::array(F32, &[2, 3])));
    let message = b.build(root).unwrap_err().to_string();
    assert!(message.contains(expected), "{message}");
    assert!(!message.contains("src/"), "the place must be the caller's: {message}");
}

#[test]
fn misuse_is_an_error_and_no_panic() {
    refuses("needs a broadcast dimension", |b, x| x + b.iota(F32, &[3], 0));
    refuses("no dimension 2 to broadcast to", |b, x| x + b.iota(F32, &[3], 0).along(&[2]));
    refuses("2.5 is not a value of s32", |_, x| 2.5 * x.convert(S32));
    refuses("-1 is not a value of u8", |_, x| x.convert(xla_aot::ElementType::U8).max(-1));
    refuses("must be an array", |b, x| b.tuple(&[x]).conj());
    refuses("negative size", |_, x| x.reshape(&[-2, -3]));
    refuses("too large", |_, x| x.broadcast(&[i64::MAX, 4]));
    refuses("no dimension 2", |_, x| x.slice_in_dim(2, 0..1, 1));
    refuses("no dimensions 1..3", |_, x| x.collapse(1..3));
    refuses("must have 0 entries", |_, x| x.conv(x, &Conv::new(Window::new().strides(&[1]))));
    refuses("not a sharding", |b, x| b.with_sharding("{devices}", || -x));
    refuses("does not suit f32[2,3]", |_, x| x.set_sharding("{devices=[2]<=[2]}"));
    refuses("out of cheese", |b, _| b.report_error("out of cheese"));
    refuses("`!` at", |b, x| b.call(&b.computation("inner", &[x.shape().unwrap()], |_, given| !given[0]), &[x]));
    refuses("another builder", |b, _| b.tuple(&[Builder::new("other").scalar(1)]));
    refuses("differ in size", |b, x| {
        b.alias(0, 0);
        x.sum(&[0])
    });
    refuses("there are only 1", |b, x| {
        b.donate(1);
        x
    });
}

#[test]
fn scalars_and_dimensions_are_broadcast() {
    let b = Builder::new("m");
    let (column, row) = (b.iota(S32, &[2, 1], 0), b.iota(S32, &[3], 0));
    assert_eq!(evaluated(10 * column + row.along(&[1])), "s32[2,3] {{0, 1, 2}, {10, 11, 12}}");
    assert_eq!(evaluated(row - column.along(&[1])), "s32[2,3] {{0, 1, 2}, {-1, 0, 1}}");
    assert_eq!(evaluated(1 - row * b.scalar(2)), "s32[3] {1, -1, -3}");
    let chosen = b.scalar(false).select(b.tuple(&[row, column]), b.tuple(&[-row, -column]));
    assert_eq!(evaluated(chosen), "s32[3] {0, -1, -2}; s32[2,1] {{0}, {-1}}");
}

#[test]
fn scopes_aliases_and_donors_reach_the_printed_module() {
    let b = Builder::new("step");
    let (x, y) = (b.parameter("x", &vector(4)), b.with_name("unused", || b.parameter("y", &vector(2))));
    let inner = b.with_name("layer", || {
        b.with_sharding("{devices=[2]<=[2]}", || {
            b.with_frontend_attribute("stage", "1", || b.with_name("act", || x.tanh()))
        })
    });
    assert_eq!(inner.sharding().unwrap().as_deref(), Some("{devices=[2]<=[2]}"));
    b.alias(1, 0);
    b.donate(1);
    b.set_device_counts(1, 2);
    let module = b.build(b.tuple(&[-y, inner.abs()])).unwrap();
    let text = module.to_string();
    for part in [
        r#"tanh(%x), sharding={devices=[2]<=[2]}, frontend_attributes={stage="1"}, metadata={op_name="layer/act"}"#,
        "abs(%tanh)\n",
        r#"parameter(1), metadata={op_name="y"}"#,
        "{1}: (0, {}, may-alias), {0}: (1, {}, may-alias)",
        "num_partitions=2",
    ] {
        assert!(text.contains(part), "{part} is not in {text}");
    }
    assert_eq!(Module::parse(text.as_str()).unwrap().to_string(), text);
    assert_eq!(module.parameter_shapes(), [vector(4), vector(2)]);
    assert_eq!(module.result_shape().tuple_elements().unwrap(), [vector(2), vector(4)]);
}

#[test]
fn shardings_divide_the_module_among_devices() {
    let b = Builder::new("m");
    let x = b.parameter("x", &Shape::array(F32, &[2, 4])).set_sharding("{devices=[1,2]<=[2]}");
    let artifact = b.build(x.dot(b.iota(F32, &[4], 0))).unwrap().compile(&CompileOptions::cpu()).unwrap();

    let folder = tempfile::tempdir().unwrap();
    artifact.write(folder.path()).unwrap();
    let manifest = std::fs::read(folder.path().join("manifest.json")).unwrap();
    let devices = &serde_json::from_slice::<serde_json::Value>(&manifest).unwrap()["devices"];
    assert_eq!(devices["tilings"]["parameters"][0]["tiles"], serde_json::json!([1, 2]));
    assert_eq!(devices["exchanges"][0]["operation"], "all-reduce");

    let x = Array::new(&[2, 4], &[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0]).unwrap();
    let results = Executable::load(&artifact, &LoadOptions::default()).unwrap().run(&[x]).unwrap();
    assert_eq!(results[0].to_string(), "f32[2] {20, 44}");
}

#[test]
fn a_value_is_constant_unless_it_depends_on_the_run() {
    let b = Builder::new("m");
    let (x, known) = (b.parameter("x", &vector(2)), b.iota(F32, &[4], 0).sum(&[0]));
    let noise = b.computation("noise", &[], |b, _| b.rng_uniform(b.scalar(0.0f32), b.scalar(1.0f32), &vector(1)));
    let varying = [x + known, b.call(&noise, &[]), b.replica_id()];
    assert_eq!(varying.map(|value| value.is_constant().unwrap()), [false; 3]);
    assert_eq!(known.constant_subgraph().unwrap().evaluate(&[]).unwrap(), [Array::scalar(6.0f32)]);
    assert!(varying[0].constant_subgraph().unwrap_err().to_string().contains("depends on a parameter"));
}

#[test]
fn a_module_that_was_read_can_be_called() {
    let text = "add { a = s32[] parameter(0) b = s32[] parameter(1) c = add(a, b) }
        ENTRY main { x = s32[3] parameter(0) z = s32[] constant(0) y = reduce(x, z), dimensions={0}, to_apply=add }";
    let (b, total) = (Builder::new("m"), Computation::from(&Module::parse(text).unwrap()));
    let x = b.iota(S32, &[3], 0);
    assert_eq!(evaluated(x.sum(&[0]) + b.call(&total, &[x]) * b.call(&total, &[x + 1])), "s32[] 21");
}

/// Each must give what the static convolution does on an array of the size at run time.
#[test]
fn dynamic_convolutions_pad_for_the_size_at_run_time() {
    const BOUND: i64 = 8;
    let b = Builder::new("m");
    let line = |size: i64| (b.iota(F32, &[1, 1, size], 2) + 1.0).pow(2.0);
    let bounded = |bound: i64, size: i64| line(bound).set_dimension_size(2, b.scalar(size as i32));
    let (kernel, same) = (line(3), Window::new().strides(&[2]).padding(Padding::Same));
    for size in [5, 6] {
        // With a stride of 2 and a kernel of 3, an odd size has one zero in front, and an even size none.
        let (steps, before) = (3, size % 2);
        let forward = Conv::new(same.clone());
        assert_eq!(
            evaluated(bounded(BOUND, size).conv(kernel, &forward)),
            evaluated(line(size).conv(kernel, &forward))
        );

        let backward =
            |low, high| Conv::new(Window::new().base_dilations(&[2]).padding(Padding::Explicit(vec![(low, high)])));
        let sizes = b.constant(&Array::new(&[3], &[1, 1, size as i32]).unwrap());
        assert_eq!(
            evaluated(bounded(BOUND / 2, steps).dynamic_conv_input_grad(
                kernel,
                sizes,
                &backward(2, 1),
                &Padding::Same
            )),
            evaluated(line(steps).conv(kernel, &backward(2 - before, 1)))
        );

        let weights = |low| Conv::new(Window::new().window_dilations(&[2]).padding(Padding::Explicit(vec![(low, 1)])));
        assert_eq!(
            evaluated(bounded(BOUND, size).dynamic_conv_kernel_grad(
                bounded(BOUND / 2, steps),
                &weights(0),
                &Padding::Same
            )),
            evaluated(line(size).conv(line(steps), &weights(before)))
        );
    }
}
