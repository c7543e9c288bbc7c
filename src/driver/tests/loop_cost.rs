//! A trip of a loop costs what it changes or reads, and not the size of the array that it does that to.

use super::differential::compare;
use super::{in_repository, read_module};
use crate::artifact::{Architecture, Step};
use crate::driver::program;
use crate::emit::cpu::CpuTarget;
use crate::hlo::Module;
use crate::import::parse_text;
use crate::machine::Machine;
use crate::options::{CompileOptions, Flags};
use crate::plan::Program;

/// `A` is the large array's shape. Each branch takes the array and the counter, and gives an array.
const LIBRARY: &str = "
    add { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = add(a, b) }
    less { a = f32[] parameter(0)  b = f32[] parameter(1)  c = s32[] parameter(2)  d = s32[] parameter(3)
        ROOT r = compare(a, b), direction=LT }
    keep { s = (A, s32[]) parameter(0)  ROOT x = get-tuple-element(s), index=0 }
    nothing { s = (A, s32[]) parameter(0)  zero = f32[] constant(0)  ROOT r = A broadcast(zero), dimensions={} }
    double_row { s = (A, s32[]) parameter(0)  x = get-tuple-element(s), index=0  i = get-tuple-element(s), index=1
        row = f32[1,4] dynamic-slice(x, i, i), dynamic_slice_sizes={1,4}  twice = add(row, row)
        ROOT r = dynamic-update-slice(x, twice, i, i) }
    lone_row { s = (A, s32[]) parameter(0)  x = get-tuple-element(s), index=0  i = get-tuple-element(s), index=1
        row = f32[1,4] dynamic-slice(x, i, i), dynamic_slice_sizes={1,4}  zeros = A call(s), to_apply=nothing
        ROOT r = dynamic-update-slice(zeros, row, i, i) }
    double_early_row { s = (A, s32[]) parameter(0)  i = get-tuple-element(s), index=1  five = s32[] constant(5)
        is_early = compare(i, five), direction=LT
        ROOT r = A conditional(is_early, s, s), true_computation=double_row, false_computation=keep }
    move_row { s = (A, A, s32[]) parameter(0)  x = get-tuple-element(s), index=0  y = get-tuple-element(s), index=1
        i = get-tuple-element(s), index=2  two = s32[] constant(2)
        row = f32[1,4] dynamic-slice(y, two, i), dynamic_slice_sizes={1,4}  ROOT r = dynamic-update-slice(x, row, i, i) }
    has_more { s = (s32[], A, A) parameter(0)  i = get-tuple-element(s), index=0  none = s32[] constant(0)
        ROOT r = compare(i, none), direction=GT }
    add_row { s = (s32[], A, A) parameter(0)  i = get-tuple-element(s), index=0  x = get-tuple-element(s), index=1
        y = get-tuple-element(s), index=2  one = s32[] constant(1)  j = subtract(i, one)  t = tuple(y, i)
        term = A call(t), to_apply=lone_row  sum = add(x, term)  ROOT r = tuple(j, sum, y) }";

/// What each body may use. `x` changes from trip to trip and `fixed` does not.
const PRELUDE: &str = "
    s = (s32[], A, A) parameter(0)  i = get-tuple-element(s), index=0  x = get-tuple-element(s), index=1
    fixed = get-tuple-element(s), index=2  one = s32[] constant(1)  three = s32[] constant(3)  zero = f32[] constant(0)
    phase = remainder(i, three)  p = compare(phase, one), direction=EQ  own = tuple(x, i)  other = tuple(fixed, i)
    everywhere = pred[N,4] broadcast(p), dimensions={}  zeros = A broadcast(zero), dimensions={}
    row = f32[1,4] dynamic-slice(fixed, i, i), dynamic_slice_sizes={1,4}
    places = s32[3,1] broadcast(i), dimensions={}  rows = f32[3,4] slice(fixed), slice={[2:5], [0:4]}";

const ROWS: &str =
    "update_window_dims={1}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, index_vector_dim=1";

/// Eleven trips, each of which makes `next` from `x`.
fn looped(body: &str, size: i64) -> Module {
    let text = format!(
        "{LIBRARY}
        body {{ {PRELUDE}\n{body}\n fewer = subtract(i, one)  ROOT r = tuple(fewer, next, fixed) }}
        ENTRY main {{ x = A parameter(0)  fixed = A parameter(1)  trips = s32[] constant(11)  first = tuple(trips, x, fixed)
            last = while(first), condition=has_more, body=body  ROOT r = get-tuple-element(last), index=1 }}"
    );
    let text = text.replace("ROWS", ROWS).replace('A', "f32[N,4]").replace("N,", &format!("{size},"));
    let text = text.replace("=Nx", &format!("={size}x")).replace("=M_", &format!("={}_", size - 1));
    parse_text(&text).unwrap_or_else(|faults| panic!("{faults}\n{body}"))
}

/// The bytes that are copied and the cycles of the kernels, where each branch and inner loop runs once.
fn cost(program: &Program, steps: &[Step], machine: &Machine) -> f64 {
    let of_step = |step: &Step| match step {
        Step::Launch { kernel, .. } => program.kernels[*kernel].1.cycles(machine),
        Step::Copy { to, .. } => to.bytes as f64,
        other => other.clone().parts_mut().1.into_iter().map(|block| cost(program, block, machine)).sum(),
    };
    steps.iter().map(of_step).sum()
}

#[track_caller]
fn check(body: &str) {
    const SIZE: i64 = 1_000_003;
    compare(&looped(body, 301), &Flags::default()).unwrap_or_else(|fault| panic!("{fault:#}\n{body}"));
    // Or the loop would be one kernel.
    let flags = Flags { xla_gpu_experimental_share_launches: false, ..Flags::default() };
    let options = CompileOptions { flags, ..Default::default() };
    for machine in [CpuTarget::new(None, None).unwrap().machine, Machine::for_gpu(Architecture::DEFAULT, true)] {
        let program = program(vec![looped(body, SIZE)], machine, &options, None, &|_| {}).unwrap();
        let trip = program.routines[0]
            .steps
            .iter()
            .rfind(|step| matches!(step, Step::Repeat { count: 11, .. }))
            .expect("the loop");
        let cost = cost(&program, std::slice::from_ref(trip), &machine);
        assert!(cost < 2000.0, "a trip costs {cost}: {body}");
    }
}

#[test]
fn a_state_that_is_read_in_step_and_by_slices_is_replaced_in_place() {
    let module = read_module(&in_repository("testdata/hlo/exact/shortest_paths.hlo"));
    let machine = CpuTarget::new(None, None).unwrap().machine;
    let program = program(vec![module], machine, &Default::default(), None, &|_| {}).unwrap();
    assert!(program.routines[0].scratch_bytes < 50 * 50 * 4);
}

#[test]
fn updates_under_branches_are_made_in_place() {
    check("next = A conditional(p, own, own), true_computation=double_row, false_computation=keep");
    check("next = A conditional(phase, own, own, own), branch_computations={keep, double_early_row, double_row}");
    check(
        "twice = tuple(x, x, i)  next = A conditional(p, twice, own), true_computation=move_row, false_computation=keep",
    );
    // The old rows are needed after the update.
    check(
        "old = f32[3,4] gather(x, places), offset_dims={1}, collapsed_slice_dims={0}, start_index_map={0},
            index_vector_dim=1, slice_sizes={1,4}
        y = A conditional(p, own, own), true_computation=double_row, false_computation=keep
        new = f32[3,4] slice(y), slice={[0:3], [0:4]}  both = maximum(old, new)
        next = dynamic-update-slice(y, both, three, i)",
    );
}

#[test]
fn updates_under_selects_are_made_in_place() {
    check("y = dynamic-update-slice(x, row, i, i)  next = select(everywhere, y, x)");
    check("y = A scatter(x, places, rows), ROWS, to_apply=add  next = select(everywhere, x, y)");
    check(
        "cube = f32[N,2,2] reshape(x)  square = f32[1,2,2] reshape(row)  y = dynamic-update-slice(cube, square, i, i, i)
        flat = A reshape(y)  next = select(everywhere, flat, x)",
    );
    check(
        "zero_row = f32[1,4] broadcast(zero), dimensions={}  is_positive = compare(row, zero_row), direction=GT
        flags = pred[4] reshape(is_positive)  by_column = pred[N,4] broadcast(flags), dimensions={1}
        a = A call(own), to_apply=double_row  moved = tuple(a, three)  b = A call(moved), to_apply=double_row
        c = A scatter(x, places, rows), ROWS, to_apply=add  d = dynamic-update-slice(x, row, one, i)
        first = select(by_column, b, c)  second = select(by_column, x, d)  next = select(everywhere, first, second)",
    );
}

#[test]
fn gradients_of_reads_add_only_what_was_read() {
    check("term = A call(other), to_apply=lone_row  next = add(x, term)");
    check(
        "a = A scatter(zeros, places, rows), ROWS, to_apply=add  b = A call(other), to_apply=lone_row
        two = f32[] constant(2)  twos = A broadcast(two), dimensions={}  scaled = multiply(twos, a)
        c = A pad(row, zero), padding=M_0x0_0  d = subtract(scaled, b)  term = add(c, d)  next = subtract(x, term)",
    );
    check(
        "term = A conditional(p, other, other), true_computation=lone_row, false_computation=nothing  next = add(term, x)",
    );
}

#[test]
fn small_terms_of_a_gradient_are_summed_before_they_meet_a_large_element() {
    // One at a time, none of the ones would change 2^24.
    let module = parse_text(&format!(
        "add {{ a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = add(a, b) }}
        ENTRY main {{ large = f32[] constant(16777216)  zero = f32[] constant(0)  one = f32[] constant(1)
            x = f32[4000,4] broadcast(large), dimensions={{}}  zeros = f32[4000,4] broadcast(zero), dimensions={{}}
            ones = f32[8,4] broadcast(one), dimensions={{}}  row = f32[1,4] broadcast(one), dimensions={{}}
            given = s32[] parameter(0)  i = abs(given)  places = s32[8,1] broadcast(i), dimensions={{}}
            a = f32[4000,4] scatter(zeros, places, ones), {ROWS}, to_apply=add  first = add(x, a)
            b = dynamic-update-slice(zeros, row, i, i)  c = dynamic-update-slice(zeros, row, i, given)
            both = add(b, c)  ROOT second = add(first, both) }}"
    ));
    compare(&module.unwrap(), &Flags::default()).unwrap();
}

#[test]
fn a_network_of_selects_does_not_multiply_its_updates() {
    let mut body = "a0 = dynamic-update-slice(x, row, i, i)  b0 = dynamic-update-slice(x, row, one, i)\n".to_owned();
    for n in 0..40 {
        let next = n + 1;
        body += &format!("a{next} = select(everywhere, a{n}, b{n})  b{next} = select(everywhere, b{n}, a{n})\n");
    }
    let module = looped(&(body + "next = add(a40, b40)"), 1 << 20);
    let kernels =
        program(vec![module], Machine::for_gpu(Architecture::DEFAULT, true), &Default::default(), None, &|_| {})
            .unwrap()
            .routines[0]
            .work
            .len();
    assert!(kernels < 200, "{kernels}");
}

#[test]
fn invariant_work_leaves_the_loop() {
    let read = "part = f32[1,4] dynamic-slice(made, i, i), dynamic_slice_sizes={1,4}
        next = dynamic-update-slice(x, part, i, i)";
    for work in [
        "made = reduce-window(fixed, zero), window={size=Nx1 pad=M_0x0_0}, to_apply=add",
        "order = s32[N,4] iota(), iota_dimension=0  sorted = sort(fixed, order), dimensions={0}, is_stable=true, to_apply=less
        made = get-tuple-element(sorted), index=0",
        "inner = tuple(three, fixed, fixed)  sums = while(inner), condition=has_more, body=add_row
        made = get-tuple-element(sums), index=1",
    ] {
        check(&format!("{work}\n{read}"));
    }
}

#[test]
fn a_loop_without_trips_does_not_run_the_endless_loop_within_it() {
    let module = parse_text(
        "is_not_one { n = s32[] parameter(0)  one = s32[] constant(1)  ROOT r = compare(n, one), direction=NE }
        halve { n = s32[] parameter(0)  two = s32[] constant(2)  ROOT r = divide(n, two) }
        has_more { s = (s32[], s32[], s32[]) parameter(0)  i = get-tuple-element(s), index=0  none = s32[] constant(0)
            ROOT r = compare(i, none), direction=GT }
        step { s = (s32[], s32[], s32[]) parameter(0)  i = get-tuple-element(s), index=0  n = get-tuple-element(s), index=1
            total = get-tuple-element(s), index=2  one = while(n), condition=is_not_one, body=halve
            fewer = subtract(i, one)  more = add(total, i)  ROOT r = tuple(fewer, n, more) }
        ENTRY main { given = s32[] parameter(0)  n = abs(given)  negative = negate(n)  none = s32[] constant(0)
            runs = tuple(n, n, none)  first = while(runs), condition=has_more, body=step
            does_not = tuple(negative, negative, none)  second = while(does_not), condition=has_more, body=step
            ROOT r = tuple(first, second) }",
    );
    compare(&module.unwrap(), &Flags::default()).unwrap();
}

/// Sixteen layers, whose gradient computes the wide values of each again behind a barrier.
#[test]
fn a_barrier_keeps_recomputed_values_apart() {
    const WIDE_BYTES: u64 = 4 * 64 * 4096;
    let product = |name: &str, shape: &str, lhs: &str, rhs: &str, dim: usize| {
        format!(
            "{name} = f32[64,{shape}] dot({lhs}, {rhs}), lhs_contracting_dims={{1}}, rhs_contracting_dims={{{dim}}}\n"
        )
    };
    let mut text = "ENTRY main { x0 = f32[64,16] parameter(0)  w = f32[16,4096] parameter(1)\n".to_owned();
    for layer in 0..16 {
        text += &product(&format!("h{layer}"), "4096", &format!("x{layer}"), "w", 0);
        text += &product(&format!("x{}", layer + 1), "16", &format!("h{layer}"), "w", 1);
    }
    text += "g16 = negate(x16)\n";
    // The gradients of the weights come last, where XLA's printer may put them.
    let mut last = "total16 = negate(w)\n".to_owned();
    for n in (0..16).rev() {
        last += &format!(
            "dw{n} = f32[16,4096] dot(y{n}, e{n}), lhs_contracting_dims={{0}}, rhs_contracting_dims={{0}}
            shifted{n} = f32[64,4096] sine(e{n})
            dv{n} = f32[16,4096] dot(c{n}, shifted{n}), lhs_contracting_dims={{0}}, rhs_contracting_dims={{0}}
            both{n} = add(dw{n}, dv{n})  total{n} = add(total{}, both{n})\n",
            n + 1
        );
        text += &format!(
            "t{n} = tuple(x{n}, g{})  b{n} = opt-barrier(t{n})
            y{n} = get-tuple-element(b{n}), index=0  c{n} = get-tuple-element(b{n}), index=1\n",
            n + 1
        );
        text += &product(&format!("again{n}"), "4096", &format!("y{n}"), "w", 0);
        text += &product(&format!("d{n}"), "4096", &format!("c{n}"), "w", 0);
        text += &format!("e{n} = multiply(again{n}, d{n})\n");
        text += &product(&format!("g{n}"), "16", &format!("e{n}"), "w", 1);
    }
    let module = parse_text(&(text + &last + "ROOT all = tuple(g0, total0) }")).unwrap();
    for machine in [CpuTarget::new(None, None).unwrap().machine, Machine::for_gpu(Architecture::DEFAULT, true)] {
        let bytes = program(vec![module.clone()], machine, &Default::default(), None, &|_| {}).unwrap().routines[0]
            .scratch_bytes;
        assert!(bytes <= 6 * WIDE_BYTES, "{bytes}");
    }
}
