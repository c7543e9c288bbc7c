use crate::{FIRST_LINE, kernel};
use xla_aot_emulator::Module;

#[test]
fn what_is_not_understood_is_named_with_its_line() {
    let line = FIRST_LINE + 1;
    for (body, expected) in [
        ("frobnicate.b32 %r1, 1;", "(frobnicate.b32): the instruction is unknown"),
        ("@%p1 add.fast.f32 %r1, 1.0, 1.0;", "(add.fast.f32): the modifier .fast is unknown"),
        ("add.ftz.f64 %d1, 1.0, 1.0;", "(add.ftz.f64): the modifier .ftz is unknown"),
        ("add.rn.rz.f32 %r1, 1.0, 1.0;", "(add.rn.rz.f32): the modifier .rz is unknown"),
        ("div.f32 %r1, 1.0, 1.0;", "(div.f32): it needs a rounding mode"),
        ("add.u32 %r1, 1, 2, 3;", "(add.u32): there are too many operands"),
        ("add.u64 %d1, %r1, 2;", "(add.u64): %r1 has 32 bits, not 64"),
        ("mov.b32 %r1, %r32;", "(mov.b32): %r32 is not declared"),
        ("mov.b32 %tid.x, 1;", "(mov.b32): %tid.x is not a declared register"),
    ] {
        kernel(1, &format!("ret;\n{body}")).fails(&format!("kernel k: line {line} {expected}"));
    }
    kernel(1, "\nadd.u32 %r1 2;").fails(&format!("line {line}: expected `,` or `;`, but found `2`"));
}

#[test]
fn text_that_is_cut_short_or_has_a_hole_never_panics() {
    let text = kernel(1, "{ .local .b8 a[4]; } again: @!%p1 ld.global.v2.b32 {%r1, _}, [%in+-0];").text();
    for at in 0..text.len() {
        for damaged in
            [text[..at].to_owned(), [&text[..at], &text[at + 1..]].join("é"), [&text[..at], &text[at + 1..]].concat()]
        {
            let launch =
                xla_aot_emulator::Launch { grid: [1; 3], block: [1; 3], shared_bytes: 0, parameters: &[], memory: &[] };
            // SAFETY: there is no region.
            assert!(Module::parse(damaged).and_then(|module| unsafe { module.launch("k", &launch) }).is_err());
        }
    }
}

#[test]
fn an_access_must_stay_within_the_memory_that_its_pointer_came_from() {
    // The output lies there.
    kernel(8, "ld.global.b32 %r1, [%my_in+4072];").fails(&format!(
        "kernel k, block 0, line {FIRST_LINE} (ld.global.b32): thread 6 goes outside the bounds of input"
    ));
    kernel(8, "st.global.b32 [%my_out+-4], 1;").fails("thread 0 goes outside the bounds of output");
    kernel(64, "st.shared.b32 [%my_shared+3900], 1;").fails("thread 49 goes outside the bounds of shared memory");
    kernel(1, "cvta.shared.u64 %d1, shared; ld.b8 %r1, [%d1+-1];").fails("bounds of shared memory");
    kernel(2, ".local .b32 a[4]; ld.local.b32 %r1, [a+16];").fails("bounds of local memory");
    kernel(1, "ld.param.b64 %d1, [output+8];").fails("bounds of the parameters");
    kernel(1, "cvta.shared.u64 %d1, shared; ld.global.b32 %r1, [%d1];").fails("goes outside the bounds");
}

#[test]
fn an_access_must_be_aligned_and_permitted() {
    kernel(2, "ld.global.v2.b32 {%r1, %r2}, [%my_in];").fails("thread 1 uses a misaligned address in input");
    kernel(1, "cp.async.cg.shared.global [shared+8], [%in], 16;").fails("misaligned address in shared memory");
    kernel(1, "st.global.b32 [%in], 1;").fails("thread 0 writes to input, which is read-only");
    kernel(1, "trap;").fails("thread 0 traps");
}

#[test]
fn shared_and_local_memory_start_poisoned_in_each_block() {
    let body = ".local .b32 a; ld.shared.b32 %r1, [shared]; ld.local.b32 %r2, [a]; st.shared.b32 [shared], 1;
        st.local.b32 [a], 1; mad.wide.u32 %d1, %b, 8, %out; st.global.v2.b32 [%d1], {%r1, %r2};";
    assert_eq!(kernel(1, body).blocks(2).run(4), [u32::MAX; 4]);
}

#[test]
fn threads_that_miss_a_barrier_or_a_shuffle_are_a_deadlock() {
    let waits = format!("deadlock: thread 0 waits at line {FIRST_LINE}");
    for limit in [5, 32] {
        kernel(64, &format!("setp.ge.u32 %p1, %t, {limit}; @%p1 ret; bar.sync 0;"))
            .fails(&format!("{waits} (bar.sync), but thread {limit} has finished"));
    }
    kernel(64, "setp.ge.u32 %p1, %t, 32; @%p1 bra other; bar.sync 0; ret;\nother: bar.sync 0;")
        .fails(&format!("{waits} (bar.sync), but thread 32 waits at line {}", FIRST_LINE + 1));
    kernel(32, "bar.sync 1, 64;").fails(&format!("{waits} (bar.sync), as do all others"));
    let shuffle = "shfl.sync.bfly.b32 %r1, %t, 1, 31, -1;";
    kernel(32, &format!("setp.ge.u32 %p1, %t, 16; @%p1 ret; {shuffle}")).fails("but thread 16 has finished");
    kernel(40, shuffle).fails("it needs a whole warp, but warp 1 has 8 threads");
    kernel(1, "spin: ld.volatile.global.b32 %r1, [%out]; setp.eq.u32 %p1, %r1, 0; @%p1 bra spin;").fails("deadlock");
}
