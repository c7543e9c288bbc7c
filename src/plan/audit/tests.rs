//! Damages finished plans, and sees that the audit notices. The planner's claim stays as it was.

use super::{Claim, audit};
use crate::artifact::{Slice, Space, Step};
use crate::driver::{Event, compile};
use crate::hlo::Module;
use crate::import::parse_text;
use crate::options::{CompileOptions, EmitKind, Flags, Target};
use crate::plan::{LoweredFusions, Program, plan_unaudited};
use std::slice::from_ref;
use std::sync::OnceLock;

/// The example at the top of `plan/mod.rs`.
const PRODUCTS: &str = "ENTRY main {
  p0 = f32[16,16] parameter(0)  p1 = f32[16,16] parameter(1)  p2 = f32[2,16] parameter(2)  i = s32[] parameter(3)
  a = dot(p0, p1), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  b = dot(a, p1), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  c = dynamic-update-slice(b, p2, i, i)
  d = dot(c, p1), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  ROOT e = dot(d, p1), lhs_contracting_dims={1}, rhs_contracting_dims={0}
}";

/// The body swaps two arrays, so it ends in copies. `LIMIT` stands for the instruction that gives the trip count.
const LOOP: &str = "
more { s = (s32[], s32[], f32[16,16], f32[16,16], f32[16,16]) parameter(0)
  i = get-tuple-element(s), index=0  n = LIMIT  ROOT r = compare(i, n), direction=LT }
step { s = (s32[], s32[], f32[16,16], f32[16,16], f32[16,16]) parameter(0)
  i = get-tuple-element(s), index=0  n = get-tuple-element(s), index=1
  x = get-tuple-element(s), index=2  y = get-tuple-element(s), index=3  w = get-tuple-element(s), index=4
  one = s32[] constant(1)  j = add(i, one)
  z = dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  ROOT r = tuple(j, n, y, z, w) }
ENTRY main { x = f32[16,16] parameter(0)  y = f32[16,16] parameter(1)  n = s32[] parameter(2)
  w = dot(x, y), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  zero = s32[] constant(0)  s = tuple(zero, n, x, y, w)
  l = while(s), condition=more, body=step
  ROOT r = get-tuple-element(l), index=2 }";

const BRANCHES: &str = "
square { x = f32[16,16] parameter(0)  ROOT r = dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0} }
keep { ROOT x = f32[16,16] parameter(0) }
ENTRY main { i = s32[] parameter(0)  j = s32[] parameter(1)  x = f32[16,16] parameter(2)  y = f32[16,16] parameter(3)
  w = dot(x, y), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  c = conditional(i, x, y), branch_computations={square, keep}
  ROOT r = dot(c, w), lhs_contracting_dims={1}, rhs_contracting_dims={0} }";

const HOST_CALLS: &str = r#"ENTRY main { x = f32[16] parameter(0)  t = token[] after-all()
  fed = (f32[16], token[]) infeed(t)  y = get-tuple-element(fed), index=0  u = get-tuple-element(fed), index=1
  k = f32[2] constant({1, 2})  l = f32[2] constant({3, 4})
  z = f32[16] custom-call(x, y, k, l), custom_call_target="mix"
  o = token[] outfeed(z, u), outfeed_shape=f32[16]
  ROOT r = add(z, y) }"#;

const EXCHANGE: &str = "HloModule m, replica_count=2
ENTRY main { x = f32[16,16] parameter(0)  y = f32[16,16] parameter(1)
  a = dot(x, y), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  b = f32[16,16] collective-permute(a), source_target_pairs={{0,1},{1,0}}
  ROOT c = dot(b, y), lhs_contracting_dims={1}, rhs_contracting_dims={0} }";

const DONATION: &str = "HloModule m, input_output_alias={ {}: (0, {}, may-alias) }
ENTRY main { x = f32[16,16] parameter(0)  y = f32[16,16] parameter(1)
  ROOT a = dot(x, y), lhs_contracting_dims={1}, rhs_contracting_dims={0} }";

struct Planned {
    module: Module,
    lowered: LoweredFusions,
    program: Program,
    claim: Claim,
}

impl Planned {
    fn of(text: &str) -> Self {
        Self::with(text, &CompileOptions { target: Some(Target::Cpu), ..CompileOptions::default() })
    }

    fn with(text: &str, options: &CompileOptions) -> Self {
        let planned = OnceLock::new();
        let keep = |event: Event| {
            if let Event::Planned(_, module, lowered) = event {
                let (program, mut claims) = plan_unaudited(from_ref(module), from_ref(lowered), &options.flags, None);
                let claim = claims.remove(0);
                planned.get_or_init(|| Self { module: module.clone(), lowered: lowered.clone(), program, claim });
            }
        };
        compile(parse_text(text).unwrap(), options, "model", &keep).unwrap();
        planned.into_inner().unwrap()
    }

    /// What the audit says of the damaged program, if it objects.
    fn fault(&self, damage: impl FnOnce(&mut Program)) -> Option<String> {
        let mut program = self.program.clone();
        damage(&mut program);
        audit(&self.module, &self.lowered, &program, &program.routines[0], &self.claim)
            .err()
            .map(|fault| format!("{fault:#}"))
    }

    #[track_caller]
    fn rejects(&self, cause: &str, damage: impl FnOnce(&mut Program)) {
        let fault =
            self.fault(damage).unwrap_or_else(|| panic!("not noticed in {:#?}", self.program.routines[0].steps));
        assert!(fault.starts_with("internal error: ") && fault.contains(cause), "{fault}");
    }
}

fn cuda(flags: Flags) -> CompileOptions {
    CompileOptions { target: Some(Target::Cuda), emit: vec![EmitKind::Ptx], flags, ..CompileOptions::default() }
}

fn while_loop() -> Planned {
    Planned::of(&LOOP.replace("LIMIT", "get-tuple-element(s), index=1"))
}

fn counted_loop() -> Planned {
    Planned::of(&LOOP.replace("LIMIT", "s32[] constant(100)"))
}

fn library_calls() -> Planned {
    let flags = Flags { xla_gpu_enable_triton_gemm: false, ..Flags::default() };
    let planned = Planned::with(&PRODUCTS.replace("16", "64"), &cuda(flags));
    assert!(planned.program.routines[0].steps.iter().any(|step| matches!(step, Step::Matmul(_))));
    planned
}

/// On CUDA a large scatter is several launches, whose temporaries are live at different times.
fn several_launches() -> Planned {
    let text = "sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = add(a, b) }
    ENTRY main { x = f32[50000] parameter(0)  i = s32[100000,1] parameter(1)  u = f32[100000] parameter(2)
      ROOT s = scatter(x, i, u), update_window_dims={}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0},
        index_vector_dim=1, to_apply=sum }";
    let planned = Planned::with(text, &cuda(Flags::default()));
    assert!(planned.lowered.values().any(|lowered| lowered.temporaries.len() > 1));
    planned
}

/// On CUDA a long sum is split over two launches. Both are given the output, which aliases the addend.
fn split_product() -> Planned {
    let text = "HloModule m, input_output_alias={ {}: (2, {}, may-alias) }
    ENTRY main { x = f32[64,8192] parameter(0)  y = f32[8192,64] parameter(1)  z = f32[64,64] parameter(2)
      p = dot(x, y), lhs_contracting_dims={1}, rhs_contracting_dims={0}  ROOT s = add(p, z) }";
    let planned = Planned::with(text, &cuda(Flags::default()));
    assert!(planned.lowered.values().any(|lowered| lowered.launches.len() == 2 && !lowered.may_share.is_empty()));
    planned
}

fn every_kind_of_plan() -> Vec<Planned> {
    let simple = [PRODUCTS, BRANCHES, HOST_CALLS, EXCHANGE, DONATION].map(Planned::of);
    simple
        .into_iter()
        .chain([while_loop(), counted_loop(), library_calls(), several_launches(), split_product()])
        .collect()
}

/// Visits each list of steps, the outer ones first.
fn for_each_list(steps: &mut Vec<Step>, visit: &mut impl FnMut(&mut Vec<Step>)) {
    visit(steps);
    steps.iter_mut().flat_map(|step| step.parts_mut().1).for_each(|nested| for_each_list(nested, visit));
}

fn for_each_slice(program: &mut Program, mut visit: impl FnMut(&mut Slice)) {
    for_each_list(&mut program.routines[0].steps, &mut |steps| {
        steps.iter_mut().flat_map(|step| step.parts_mut().0).for_each(&mut visit)
    });
}

fn position(steps: &[Step], is_wanted: fn(&Step) -> bool) -> usize {
    steps.iter().position(is_wanted).unwrap_or_else(|| panic!("no such step in {steps:#?}"))
}

/// The last list within the entry's loop or conditional: a body, or the last branch.
fn last_nested(program: &mut Program) -> &mut Vec<Step> {
    program.routines[0].steps.iter_mut().find_map(|step| step.parts_mut().1.pop()).unwrap()
}

fn scratch(offset: u64) -> Slice {
    Slice { space: Space::Scratch, offset, bytes: 1024 }
}

#[test]
fn the_documented_example_is_planned_as_it_says() {
    let Planned { program, .. } = Planned::of(PRODUCTS);
    let output = |step: &Step| if let Step::Launch { args, .. } = step { args.last().copied() } else { None };
    let result = Slice { space: Space::Result(0), ..scratch(0) };
    let outputs: Vec<_> = program.routines[0].steps.iter().map(output).collect();
    assert_eq!(outputs, [scratch(0), scratch(1024), scratch(1024), scratch(0), result].map(Some));
    assert_eq!(program.routines[0].scratch_bytes, 2048);
}

#[test]
fn no_step_can_be_left_out() {
    for planned in every_kind_of_plan() {
        assert_eq!(planned.fault(|_| {}), None);
        for number in 0..Step::all(&planned.program.routines[0].steps).len() {
            planned.rejects("", |program| {
                let mut numbers = 0..;
                for_each_list(&mut program.routines[0].steps, &mut |steps| {
                    steps.retain(|_| numbers.next() != Some(number))
                });
            });
        }
    }
}

/// Each slice of each step in turn moves to memory that nothing else uses.
#[test]
fn no_slice_of_any_step_can_be_moved() {
    for planned in every_kind_of_plan() {
        let mut slices = Vec::new();
        for_each_slice(&mut planned.program.clone(), |slice| slices.push(*slice));
        let is_table = |slice: Slice| {
            planned.program.routines[0]
                .steps
                .iter()
                .any(|step| matches!(step, Step::StartExchange(start) if start.table == slice))
        };
        // An exchange's table may be anywhere, as no other step uses it.
        for number in (0..slices.len()).filter(|&number| !is_table(slices[number])) {
            planned.rejects("", |program| {
                let (mut numbers, spare) = (0.., program.routines[0].scratch_bytes);
                program.routines[0].scratch_bytes += slices[number].bytes;
                for_each_slice(program, |slice| {
                    if numbers.next() == Some(number) {
                        *slice = Slice { bytes: slice.bytes, ..scratch(spare) };
                    }
                });
            });
        }
    }
}

#[test]
fn swapped_arguments_and_a_wrong_kernel_are_noticed() {
    for planned in [Planned::of(PRODUCTS), library_calls()] {
        planned.rejects("holds another array", |program| {
            let mut slices = program.routines[0].steps[0].parts_mut().0.into_iter();
            std::mem::swap(slices.next().unwrap(), slices.next().unwrap());
        });
    }
    Planned::of(PRODUCTS).rejects("is not its kernel", |program| program.kernels.reverse());
}

#[test]
fn buffers_that_overlap_or_leave_the_arena_are_noticed() {
    let planned = Planned::of(PRODUCTS);
    for offset in [0, 960] {
        planned.rejects("writes over operand", |program| {
            for_each_slice(program, |slice| *slice = if *slice == scratch(1024) { scratch(offset) } else { *slice });
        });
    }
    planned.rejects("out of bounds", |program| program.routines[0].scratch_bytes -= 64);
    planned.rejects("read-only", |program| {
        let parameter = Slice { space: Space::Parameter(0), ..scratch(0) };
        for_each_slice(program, |slice| *slice = if *slice == scratch(1024) { parameter } else { *slice });
    });
}

#[test]
fn temporaries_that_are_live_together_must_not_overlap() {
    several_launches().rejects("fusion `s`", |program| {
        for_each_slice(program, |slice| slice.offset = 0);
    });
}

#[test]
fn a_loop_must_put_back_its_state_in_a_safe_order() {
    for planned in [while_loop(), counted_loop()] {
        planned
            .rejects("the results", |program| assert!(matches!(last_nested(program).pop(), Some(Step::Copy { .. }))));
        planned.rejects("the results", |program| {
            let [.., Step::Copy { .. }, Step::Copy { .. }] = last_nested(program)[..] else { panic!("no two copies") };
            last_nested(program).last_chunk_mut::<2>().unwrap().reverse();
        });
    }
    counted_loop().rejects("trip count", |program| {
        let looped = position(&program.routines[0].steps, |step| matches!(step, Step::Repeat { .. }));
        let Step::Repeat { count, .. } = &mut program.routines[0].steps[looped] else { unreachable!() };
        *count += 1;
    });
}

/// The first trip would be right, and only the second would read the wrong array.
#[test]
fn a_loop_must_not_overwrite_its_invariant_state() {
    let planned = while_loop();
    let [_, _, x, _, w] = planned.claim.callees[1].parameters[..] else { panic!("{:?}", planned.claim) };
    planned.rejects("holds another array", |program| last_nested(program).push(Step::Copy { from: x, to: w }));
}

#[test]
fn a_branch_must_not_overwrite_what_is_read_after_it() {
    let planned = Planned::of(BRANCHES);
    let Some(Step::Launch { args, .. }) = planned.program.routines[0].steps.first() else { panic!("no product first") };
    let (from, to) = (planned.claim.callees[1].parameters[0], args[2]);
    planned.rejects("fusion `r`: operand 1", |program| last_nested(program).push(Step::Copy { from, to }));
    planned.rejects("another step", |program| {
        let branching = position(&program.routines[0].steps, |step| matches!(step, Step::Branch { .. }));
        program.routines[0].steps.swap(0, branching);
    });
}

#[test]
fn a_donated_parameter_is_lost_once_its_result_is_written() {
    Planned::of(DONATION).rejects("writes over operand 0", |program| {
        // Right if the caller passes two buffers, and wrong if it passes one.
        let Step::Launch { kernel, .. } =
            program.routines[0].steps[position(&program.routines[0].steps, |step| matches!(step, Step::Launch { .. }))]
        else {
            unreachable!()
        };
        let spaces = [Space::Parameter(0), Space::Parameter(1), Space::Result(0)];
        program.routines[0].steps =
            vec![Step::Launch { kernel, args: spaces.map(|space| Slice { space, ..scratch(0) }).into() }];
    });
}

#[test]
fn a_constant_must_have_its_bytes() {
    Planned::of(HOST_CALLS).rejects("custom-call `z`", |program| *program.constants.last_mut().unwrap() ^= 1);
}

#[test]
fn nothing_may_touch_an_exchange_in_flight() {
    let planned = Planned::of(EXCHANGE);
    let end = position(&planned.program.routines[0].steps, |step| matches!(step, Step::EndExchange { .. }));
    let Step::StartExchange(start) = &planned.program.routines[0].steps[end - 1] else {
        panic!("no start before the end")
    };
    let from = Slice { space: Space::Parameter(0), ..scratch(0) };
    for (to, cause) in [(start.sent[0], "what it sends"), (start.received[0], "what it receives")] {
        planned.rejects(cause, |program| program.routines[0].steps.insert(end, Step::Copy { from, to }));
    }
    planned.rejects("fusion `c`: operand 0", |program| program.routines[0].steps.swap(end, end + 1));
}

#[test]
fn a_false_claim_is_not_believed() {
    let mut planned = Planned::of(HOST_CALLS);
    let order = planned.claim.order.clone();
    planned.claim.order.reverse();
    planned.rejects("reorders side effects", |_| {});
    planned.claim.order = order[1..].into();
    planned.rejects("leaves out", |program| drop(program.routines[0].steps.remove(0)));
}
