use crate::{FIRST_LINE, kernel};

/// Each kernel runs with its `SYNC` replaced, and must race where it is left out.
#[track_caller]
fn needs(sync: &str, threads: u32, body: &str, expected: &str) {
    for memory in [("shared", "%my_shared", "shared"), ("global", "%my_out", "%out")] {
        let body = body.replace("SPACE", memory.0).replace("MINE", memory.1).replace("FIRST", memory.2);
        kernel(threads, &body.replace("SYNC", sync)).run(256);
        kernel(threads, &body.replace("SYNC", "")).fails(expected);
    }
}

#[test]
fn accesses_of_two_threads_need_a_barrier_between_whichever_runs_first() {
    kernel(64, "st.shared.b32 [%my_shared], %t; ld.shared.b32 %r1, [%my_shared+128];").fails(&format!(
        "kernel k, block 0, line {FIRST_LINE} (st.shared.b32): \
        race: thread 32 writes byte 128 of shared memory, which thread 0 read, with no barrier between"
    ));
    let barrier = "bar.sync 0;";
    let (first, last) = ("setp.eq.u32 %p1, %t, 0;", "setp.eq.u32 %p1, %t, 63;");
    needs(
        barrier,
        64,
        &format!("{last} st.SPACE.b32 [MINE], %t; SYNC @%p1 ld.SPACE.b32 %r1, [FIRST];"),
        "thread 0 wrote",
    );
    needs(
        barrier,
        64,
        &format!("{first} ld.SPACE.b32 %r1, [FIRST]; SYNC @%p1 st.SPACE.b32 [FIRST], 1;"),
        "another thread read",
    );
    needs(
        barrier,
        64,
        &format!("{last} st.SPACE.b32 [MINE], 1; SYNC @%p1 st.SPACE.b8 [FIRST+1], 2;"),
        "thread 0 wrote",
    );
}

#[test]
fn the_lanes_of_a_warp_race_too_and_a_shuffle_does_not_order_them() {
    let body = "st.SPACE.b32 [MINE], %t; shfl.sync.bfly.b32 %r1, %t, 1, 31, -1; SYNC ld.SPACE.b32 %r1, [MINE+4];";
    needs("bar.warp.sync -1;", 32, body, "thread 0 reads byte 4");
    kernel(2, "st.global.b32 [%out], %t;").fails("thread 1 writes byte 0 of output, which thread 0 wrote");
}

#[test]
fn own_accesses_neighbouring_bytes_and_equal_writes_do_not_race() {
    let own =
        "st.global.b32 [%my_out], 1; ld.global.b32 %r1, [%my_out]; add.u32 %r1, %r1, %t; st.global.b32 [%my_out], %r1;";
    assert_eq!(kernel(64, own).run(64), Vec::from_iter(1..65));
    let bytes = "ld.global.v4.b32 {_, _, _, _}, [%out+64]; cvt.u64.u32 %d1, %t; add.u64 %d1, %d1, %out; st.global.b8 [%d1], %t;";
    assert_eq!(kernel(64, bytes).run(20)[1], 0x0706_0504);
    assert_eq!(kernel(64, "st.global.b32 [%out], 7;").blocks(2).run(1), [7]);
    kernel(32, "st.shared.b32 [shared], 7; ld.shared.b32 %r1, [shared];").blocks(2).run(0);
    // A later write of other bytes must come after them all.
    kernel(64, "st.shared.b32 [shared], 7; setp.eq.u32 %p1, %t, 63; @%p1 st.shared.b32 [shared], 8;").fails("race");
}

#[test]
fn a_named_barrier_orders_only_the_warps_that_come_to_it() {
    // Warps 0 and 1 read, and warp 2 overwrites once those that `%p2` picks have arrived.
    let body = |test: &str, threads: u32| {
        format!(
            "setp.ge.u32 %p1, %t, 64; @%p1 bra writer; ld.shared.b32 %r1, [shared]; setp.{test} ; @%p2 bar.arrive 3, {threads}; ret;
            writer: bar.sync 3, {threads}; st.shared.b32 [shared], 1;"
        )
    };
    kernel(96, &body("lt.u32 %p2, %t, 64", 96)).run(0);
    kernel(96, &body("lt.u32 %p2, %t, 32", 64)).fails("thread 64 writes byte 0 of shared memory");
    kernel(96, &body("ge.u32 %p2, %t, 32", 64)).fails("thread 64 writes byte 0 of shared memory");
}

#[test]
fn order_passes_through_a_third_warp() {
    let body = "shr.u32 %r1, %t, 5; roles: .branchtargets last, middle, first; brx.idx %r1, roles;
        first: st.shared.b32 [shared], 5; bar.arrive 1, 64; ret;
        middle: bar.sync 1, 64; bar.arrive 2, 64; ret;
        last: bar.sync 2, 64; ld.shared.b32 %r2, [shared]; st.global.b32 [%out], %r2;";
    assert_eq!(kernel(96, body).run(1), [5]);
}

#[test]
fn blocks_race_on_global_memory_whatever_their_barriers() {
    let expected =
        "block 1, line 5 (st.global.b32): race: thread 0 writes byte 0 of output, which thread 0 of block 0 wrote";
    kernel(1, "bar.sync 0; st.global.b32 [%out], %b; bar.sync 0;").blocks(2).fails(expected);
    let body = |writer| {
        format!("setp.eq.u32 %p1, %b, {writer}; ld.global.b32 %r1, [%out]; bar.sync 0; @%p1 st.global.b32 [%out], 1;")
    };
    kernel(1, &body(0)).blocks(3).fails("reads byte 0 of output, which thread 0 of block 0 wrote");
    kernel(1, &body(2)).blocks(3).fails("writes byte 0 of output, which thread 0 of block 0 read");
}

#[test]
fn a_non_coherent_load_must_not_meet_the_launchs_writes() {
    kernel(1, "st.global.b32 [%out], 1; bar.sync 0; ld.global.nc.b32 %r1, [%out];").fails("is ld.global.nc");
    kernel(64, "ld.global.nc.b32 %r1, [%my_out+128]; bar.sync 0; st.global.b32 [%my_out], 1;").fails("is ld.global.nc");
    kernel(64, "ld.global.nc.b32 %r1, [%my_out]; st.global.b32 [%my_out], 1;").run(64);
}

#[test]
fn an_asynchronous_copy_needs_its_wait_and_then_a_barrier() {
    let start = "cp.async.ca.shared.global [%my_shared], [%my_in], 4; cp.async.commit_group;
        and.b32 %r2, %t, 1; cp.async.ca.shared.global [%my_shared+256], [%my_in+2048], 4, %r2; cp.async.commit_group;";
    let then = |rest: &str| format!("{start} {rest} st.global.b32 [%my_out], %r1;");
    assert_eq!(
        kernel(64, &then("cp.async.wait_group 1; ld.shared.b32 %r1, [%my_shared];")).run(64),
        Vec::from_iter(0..64)
    );
    let zero_filled = kernel(4, &then("cp.async.wait_all; ld.shared.b32 %r1, [%my_shared+256];")).run(4);
    assert_eq!(zero_filled, [0, 1, 0, 3]);
    kernel(64, &then("cp.async.wait_group 0; bar.sync 0; ld.shared.b32 %r1, [%my_shared+4];")).run(64);
    for early in [
        "bar.sync 0; ld.shared.b32 %r1, [%my_shared];",
        "cp.async.wait_group 1; bar.sync 0; ld.shared.b32 %r1, [%my_shared+256];",
        "bar.sync 0; cp.async.wait_group 0; ld.shared.b32 %r1, [%my_shared+4];",
        "st.shared.b32 [%my_shared], 77;",
    ] {
        kernel(64, &then(early)).fails("which the cp.async of thread");
    }
    kernel(64, &format!("ld.shared.b32 %r1, [%my_shared+4]; {start}")).fails("the cp.async of thread 1 writes");
}

#[test]
fn atomics_race_only_with_plain_accesses() {
    let body =
        "red.global.add.u32 [%out], %t; atom.global.max.s32 %r1, [%out+4], %t; atom.global.add.f32 %r1, [%out+8], 0.5;
        atom.global.inc.u32 %r1, [%out+12], 99; atom.global.cas.b32 %r1, [%out+16], 0, 3;";
    assert_eq!(kernel(64, body).blocks(2).run(5), [4032, 63, 64f32.to_bits(), 28, 3]);
    needs("bar.sync 0;", 64, "red.SPACE.add.u32 [FIRST], 1; SYNC ld.SPACE.b32 %r1, [FIRST];", "race");
}

#[test]
fn the_last_block_to_count_may_read_what_the_others_released() {
    let body = |before: &str, order: &str, after: &str| {
        format!(
            "mad.wide.u32 %d1, %b, 4, %out; st.global.b32 [%d1+4], 5; {before} atom.global.{order}.add.u32 %r1, [%out], 1;
            setp.lt.u32 %p1, %r1, 2; @%p1 ret; {after} ld.global.b32 %r2, [%out+4]; st.global.b32 [%out], %r2;"
        )
    };
    let fence = "fence.acq_rel.gpu;";
    for safe in [body("", "acq_rel.gpu", ""), body(fence, "relaxed", "membar.gl;")] {
        assert_eq!(kernel(1, &safe).blocks(3).run(4), [5; 4]);
    }
    for racy in [body(fence, "relaxed", ""), body("", "acquire", ""), body("", "acq_rel.cta", "")] {
        kernel(1, &racy).blocks(3).fails("which thread 0 of block 0 wrote");
    }
}

#[test]
fn a_warp_that_spins_on_a_flag_lets_the_others_run() {
    let body = |order: &str| {
        format!(
            "setp.eq.u32 %p1, %t, 63; @%p1 st.shared.b32 [shared], 5; @%p1 st.{order}.cta.global.b32 [%out], 1;
            spin: ld.acquire.cta.global.b32 %r1, [%out]; setp.eq.u32 %p2, %r1, 0; @%p2 bra spin;
            ld.shared.b32 %r2, [shared]; st.global.b32 [%out+4], %r2;"
        )
    };
    assert_eq!(kernel(64, &body("release")).run(2), [1, 5]);
    kernel(64, &body("relaxed")).fails("which thread 63 wrote");
}
