//! The plans for the modules in testdata/hlo/fused, whose HLO golden/fused.test.toml pins.

use super::{in_repository, read_module};
use crate::artifact::Step;
use crate::driver::program;
use crate::machine::{Machine, VectorUnit};
use crate::plan::Program;

const AVX2: Machine = Machine::for_cpu(VectorUnit::AVX2);

fn planned(name: &str) -> Program {
    program(
        vec![read_module(&in_repository(&format!("testdata/hlo/fused/{name}.hlo")))],
        AVX2,
        &Default::default(),
        None,
        &|_| {},
    )
    .unwrap()
}

#[test]
fn an_update_of_donated_arrays_is_one_launch_and_needs_no_scratch() {
    let program = planned("momentum");
    assert_eq!(program.routines[0].steps.iter().filter(|step| matches!(step, Step::Launch { .. })).count(), 1);
    assert_eq!(program.routines[0].scratch_bytes, 0);
}

#[test]
fn a_scan_copies_nothing_in_its_loop() {
    let steps = &planned("scan").routines[0].steps;
    let body =
        steps.iter().find_map(|step| if let Step::Repeat { count: 50, body } = step { Some(body) } else { None });
    assert!(body.expect("a counted loop").iter().all(|step| matches!(step, Step::Launch { .. })), "{steps:#?}");
}

#[test]
fn a_loop_of_scalars_is_one_function_with_its_state_in_registers() {
    let text = "more { s = (s32[], f32[]) parameter(0)  i = get-tuple-element(s), index=0  n = s32[] constant(1000)
            ROOT r = compare(i, n), direction=LT }
        step { s = (s32[], f32[]) parameter(0)  i = get-tuple-element(s), index=0  x = get-tuple-element(s), index=1
            one = s32[] constant(1)  j = add(i, one)  f = f32[] convert(i)  y = add(x, f)  ROOT r = tuple(j, y) }
        ENTRY main { x = f32[] parameter(0)  zero = s32[] constant(0)  first = tuple(zero, x)
            ROOT last = while(first), condition=more, body=step }";
    let module = crate::import::parse_text(text).unwrap();
    super::differential::compare(&module, &Default::default()).unwrap();
    let options = crate::options::CompileOptions { emit: vec![crate::options::EmitKind::LlvmIr], ..Default::default() };
    let artifact = crate::driver::compile(module, &options, "m", &|_| {}).unwrap();
    let ir = String::from_utf8_lossy(artifact.file("m.ll").unwrap());
    let looped = ir.split("\ndefine ").find(|function| function.starts_with("hidden i32 @xla_aot.loop.0")).unwrap();
    let looped = looped.split_once("\n}").unwrap().0;
    assert!(looped.contains("phi float") && !looped.contains("alloca") && !looped.contains("call void @k"), "{looped}");
}

#[test]
fn the_differences_of_all_pairs_are_not_stored_however_many_kernels_read_them() {
    let mut text = String::from(
        "add { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = add(a, b) }
        ENTRY main { c0 = f32[2048] parameter(0)  zero = f32[] constant(0)
            rows = f32[2048,2048] broadcast(c0), dimensions={0}  columns = f32[2048,2048] broadcast(c0), dimensions={1}
            pairs = subtract(rows, columns)",
    );
    for step in 0..8 {
        let (next, dim) = (step + 1, step % 2);
        text += &format!(
            " b{step} = f32[2048,2048] broadcast(c{step}), dimensions={{{dim}}}  m{step} = multiply(pairs, b{step})
            c{next} = reduce(m{step}, zero), dimensions={{{dim}}}, to_apply=add"
        );
    }
    let module = crate::import::parse_text(&(text + " }")).unwrap();
    let scratch_bytes =
        program(vec![module], AVX2, &Default::default(), None, &|_| {}).unwrap().routines[0].scratch_bytes;
    assert!(scratch_bytes < 2 << 20, "{scratch_bytes}");
}
