//! On CUDA, small kernels share launches where that is quicker, and give the interpreter's results.

use super::differential::{check, in_emulator};
use super::generator::whole_numbers;
use crate::artifact::{Architecture, Step};
use crate::driver::{program, signature};
use crate::import::parse_text;
use crate::interpreter;
use crate::kernel::Kernel;
use crate::machine::Machine;
use crate::plan::Program;
use crate::runtime::HostIo;
use fastrand::Rng;

const REDUCERS: &str = "
    add { a = s32[] parameter(0)  b = s32[] parameter(1)  ROOT r = add(a, b) }
    max { a = s32[] parameter(0)  b = s32[] parameter(1)  ROOT r = maximum(a, b) }";

/// Checks the module's results.
#[track_caller]
fn planned(header: &str, text: &str) -> Program {
    let text = format!("HloModule m{header}\n{REDUCERS}\n{text}");
    let module = parse_text(&text).unwrap_or_else(|faults| panic!("{faults}\n{text}"));
    let (parameters, mut rng) = (signature(&module).parameters, Rng::with_seed(1));
    let arguments = Vec::from_iter(parameters.iter().map(|parameter| whole_numbers(&parameter.shape, &mut rng)));
    let expected = interpreter::run(&module, &arguments, &mut HostIo::default()).unwrap();
    let back_end = in_emulator();
    check(&module, &arguments, &expected, &back_end).unwrap();
    program(vec![module], Machine::for_gpu(Architecture::DEFAULT, true), &back_end.1, None, &|_| {}).unwrap()
}

/// What the host does, with a letter for each launch or copy.
fn outline(steps: &[Step]) -> String {
    let step = |step: &Step| match step {
        Step::Launch { .. } => "L".into(),
        Step::Copy { .. } => "C".into(),
        _ => format!("({})", Vec::from_iter(step.nested().into_iter().map(outline)).join("|")),
    };
    steps.iter().map(step).collect()
}

#[track_caller]
fn check_outline(text: &str, expected: &str) -> Program {
    let program = planned("", text);
    assert_eq!(outline(&program.routines[0].steps), expected);
    program
}

fn last_kernel(program: &Program) -> &Kernel {
    &program.kernels.last().unwrap().1
}

/// That of a program whose host has no loop left.
#[track_caller]
fn loop_kernel(program: &Program) -> &Kernel {
    assert!(
        program.routines[0].steps.iter().all(|step| step.nested().is_empty()),
        "{}",
        outline(&program.routines[0].steps)
    );
    &program.kernels.iter().find(|(name, _)| name.starts_with("loop_")).expect("a loop's kernel").1
}

/// A loop whose `body` makes `next` of `x`, which are `s32[size]`, and the counter `i`. It goes on while `test` gives
/// `go`.
fn looped(name: &str, size: i64, body: &str, test: &str) -> String {
    let start = format!(
        "s = (s32[], s32[{size}]) parameter(0)  i = get-tuple-element(s), index=0  x = get-tuple-element(s), index=1
        zero = s32[] constant(0)  one = s32[] constant(1)"
    );
    format!(
        "{name}_body {{ {start}\n{body}\nlater = add(i, one)  ROOT r = tuple(later, next) }}
        {name}_test {{ {start}\n{test} }}\n"
    )
}

fn trips(count: i64) -> String {
    format!("count = s32[] constant({count})  ROOT go = compare(i, count), direction=LT")
}

fn run_loop(name: &str) -> String {
    format!(
        "first = tuple(zero, x)  last = while(first), condition={name}_test, body={name}_body
        next = get-tuple-element(last), index=1"
    )
}

fn entry(size: i64, body: &str) -> String {
    format!("ENTRY main {{ x = s32[{size}] parameter(0)  zero = s32[] constant(0)\n{body}\nROOT r = copy(next) }}")
}

/// Each element needs one from the far end, which another warp wrote on the trip before.
fn mixing(size: i64) -> String {
    format!(
        "far = reverse(x), dimensions={{0}}  at = s32[{size}] iota(), iota_dimension=0
        counts = s32[{size}] broadcast(i), dimensions={{}}  moved = xor(far, at)  both = add(moved, moved)
        sum = add(both, x)  next = add(sum, counts)"
    )
}

#[test]
fn a_small_loop_is_one_kernel_with_its_state_in_shared_memory() {
    // Of one warp, of a part of the block, and of several passes of which the last is short.
    for size in [3, 150, 1001] {
        let text = looped("a", size, &mixing(size), &trips(20)) + &entry(size, &run_loop("a"));
        let program = planned("", &text);
        let kernel = loop_kernel(&program);
        assert!(kernel.tasks == 1 && kernel.workspace_bytes >= 8 * size as u64);
    }
}

#[test]
fn a_large_loop_whose_blocks_need_each_other_keeps_its_launches() {
    let size = 9000;
    let neighbours = "later_ones = s32[8999] slice(x), slice={[1:9000]}
        shifted = pad(later_ones, i), padding=0_1  next = add(x, shifted)";
    let first = "head = s32[1] slice(x), slice={[0:1]}  scalar = s32[] reshape(head)
        heads = s32[9000] broadcast(scalar), dimensions={}  next = add(x, heads)";
    for body in [&mixing(size), neighbours, first] {
        let program = planned("", &(looped("a", size, body, &trips(9)) + &entry(size, &run_loop("a"))));
        assert!(program.routines[0].steps.iter().any(|step| matches!(step, Step::Repeat { count: 9, .. })), "{body}");
    }
}

/// A scan over `N` independent elements, which records each state in a row, from the one that `START` gives.
const SCAN: &str = "
    body { s = (s32[], s32[N], s32[N], s32[12,N]) parameter(0)  i = get-tuple-element(s), index=0
        x = get-tuple-element(s), index=1  y = get-tuple-element(s), index=2  rows = get-tuple-element(s), index=3
        zero = s32[] constant(0)  one = s32[] constant(1)  later = add(i, one)  before = subtract(i, one)
        old = s32[1,N] dynamic-slice(rows, before, zero), dynamic_slice_sizes={1,N}  flat = s32[N] reshape(old)
        counts = s32[N] broadcast(i), dimensions={}  a = add(y, counts)  b = add(a, x)  next = xor(b, flat)
        row = s32[1,N] reshape(next)  more = dynamic-update-slice(rows, row, i, zero)
        ROOT r = tuple(later, next, x, more) }
    test { s = (s32[], s32[N], s32[N], s32[12,N]) parameter(0)  i = get-tuple-element(s), index=0
        count = s32[] constant(12)  ROOT go = compare(i, count), direction=LT }
    ENTRY main { x = s32[N] parameter(0)  y = s32[N] parameter(1)  rows = s32[12,N] parameter(2)  start = START
        first = tuple(start, x, y, rows)  ROOT last = while(first), condition=test, body=body }";

#[test]
fn a_loop_over_a_batch_is_one_kernel_of_many_blocks() {
    // The last block is not full. The second size has vectors, and its loop is a `while` whose counter is a result.
    for (size, start) in [("3001", "s32[] constant(0)"), ("16500", "s32[] parameter(3)")] {
        let text = SCAN.replace("N]", &format!("{size}]")).replace("N}", &format!("{size}}}")).replace("START", start);
        assert!(loop_kernel(&planned("", &text)).tasks > 10);
    }
}

#[test]
fn members_with_barriers_of_their_own_may_have_different_threads() {
    let body = "whole = s32[] reduce(x, zero), dimensions={0}, to_apply=add
        wholes = s32[256] broadcast(whole), dimensions={}  shifted = xor(x, wholes)
        part = s32[64] slice(shifted), slice={[100:164]}
        most = s32[] reduce(part, zero), dimensions={0}, to_apply=max
        few = s32[1] reshape(most)  next = dynamic-update-slice(shifted, few, i)";
    let program = check_outline(&(looped("a", 256, body, &trips(12)) + &entry(256, &run_loop("a"))), "L");
    let kernel = last_kernel(&program);
    assert!(kernel.callees.iter().any(|member| member.has_barrier() && member.threads < kernel.threads));
}

#[test]
fn nested_loops_are_one_kernel() {
    let inner = looped("inner", 70, &mixing(70), &trips(11));
    check_outline(
        &(inner + &looped("outer", 70, &run_loop("inner"), &trips(10)) + &entry(70, &run_loop("outer"))),
        "L",
    );
}

#[test]
fn a_while_and_its_branches_do_not_wait_for_the_host() {
    let branches = "
        turn { x = s32[40] parameter(0)  ROOT r = reverse(x), dimensions={0} }
        square { x = s32[40] parameter(0)  ROOT r = multiply(x, x) }
        step { x = s32[40] parameter(0)  at = s32[40] iota(), iota_dimension=0  ROOT r = add(x, at) }";
    // The selector starts below the first branch, and ends above the last.
    let body = "which = subtract(i, one)  next = s32[40] conditional(which, x, x, x), branch_computations={turn, square, step}";
    for limit in [0, 30] {
        let test = format!(
            "square = multiply(i, i)  limit = s32[] constant({limit})  ROOT go = compare(square, limit), direction=LT"
        );
        check_outline(&format!("{branches}\n{}{}", looped("a", 40, body, &test), entry(40, &run_loop("a"))), "L");
    }
}

#[test]
fn a_small_loop_within_a_large_one_is_a_kernel() {
    let size = 9000;
    let body = format!(
        "{}\nhead = s32[70] slice(x), slice={{[0:70]}}  first = tuple(zero, head)
        last = while(first), condition=inner_test, body=inner_body  done = get-tuple-element(last), index=1
        next = dynamic-update-slice(mixed, done, i)",
        mixing(size).replace("next", "mixed")
    );
    let loops = looped("inner", 70, &mixing(70), &trips(50)) + &looped("outer", size, &body, &trips(3));
    let program = planned("", &(loops + &entry(size, &run_loop("outer"))));
    let steps = Step::all(&program.routines[0].steps).into_iter();
    assert_eq!(
        Vec::from_iter(steps.filter_map(|step| if let Step::Repeat { count, .. } = step {
            Some(*count)
        } else {
            None
        })),
        [3]
    );
}

#[test]
fn independent_kernels_share_a_launch_and_equal_ones_their_code() {
    let (mut text, mut results) = ("ENTRY main { zero = s32[] constant(0)\n".to_owned(), Vec::new());
    for number in 0..11 {
        text +=
            &format!("x{number} = s32[700] parameter({number})  y{number} = reverse(x{number}), dimensions={{0}}\n");
        results.push(format!("y{number}"));
    }
    text += "short = s32[64] parameter(11)  total = s32[] reduce(short, zero), dimensions={0}, to_apply=add
        rows = s32[5,256] parameter(12)  most = s32[5] reduce(rows, zero), dimensions={1}, to_apply=max\n";
    let program = check_outline(&format!("{text} ROOT r = tuple({}, total, most) }}", results.join(", ")), "L");
    let kernel = last_kernel(&program);
    assert!(kernel.tasks > 33 && kernel.callees.len() <= 4, "{} blocks", kernel.tasks);
}

#[test]
fn small_kernels_pass_large_ones_to_meet() {
    // Each layer's scale is stored, and would take the arena's memory from the one before.
    let mut text = "ENTRY main { zero = s32[] constant(0)  x0 = s32[64,64] parameter(0)\n".to_owned();
    for layer in 1..=4 {
        text += &format!(
            "w{layer} = s32[64,100] parameter({layer})
            scale{layer} = s32[64] reduce(w{layer}, zero), dimensions={{1}}, to_apply=add
            scales{layer} = s32[64,64] broadcast(scale{layer}), dimensions={{1}}
            product{layer} = s32[64,64] dot(x{0}, x{0}), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
            x{layer} = xor(product{layer}, scales{layer})\n",
            layer - 1
        );
    }
    let program = planned("", &(text + "ROOT r = copy(x4) }"));
    let names = program.routines[0].steps.iter().filter_map(|step| match step {
        Step::Launch { kernel, .. } => Some(&program.kernels[*kernel].0),
        _ => None,
    });
    assert_eq!(Vec::from_iter(names.filter(|name| name.contains("reduce"))), ["shared_reduce"]);
}

#[test]
fn the_copy_of_a_donated_parameter_stays_a_copy() {
    let text = "ENTRY main { x = s32[8] parameter(0)  y = s32[8] parameter(1)
        a = reverse(x), dimensions={0}  b = reverse(y), dimensions={0}  ROOT r = tuple(a, b) }";
    let program = planned(", input_output_alias={ {0}: (0, {}, may-alias), {1}: (1, {}, may-alias) }", text);
    assert_eq!(outline(&program.routines[0].steps), "CCL");
}
