//! Faults planted in Triton's kernels, each of which must be caught.

use crate::case::Case;

/// Two warpgroups multiply MN-major tiles from a ring of three stages, which one warp fills.
pub fn ring() -> Case {
    Case::named("specialized_gemm_sm90_fp16_mn_128x128x32_swizzle128_128")
}

/// As [`ring`], with tiles that are K-major.
fn k_major() -> Case {
    Case::named("specialized_gemm_sm90_bf16_kk_64x64x64_swizzle128_128")
}

/// As [`ring`], with A in registers.
fn registers() -> Case {
    Case::named("specialized_gemm_sm90_bf16_kk_64x64x32_swizzle64_32_rs")
}

const FENCE: &str = "wgmma.fence.sync.aligned;";
pub const COMMIT: &str = "wgmma.commit_group.sync.aligned;";
const PROXY_FENCE: &str = "fence.proxy.async.shared::cta;";
pub const WAIT_FULL: &str = "mbarrier.try_wait.parity.shared::cta.b64 complete, [%r41], %r42;";
const WAIT_EMPTY: &str = "mbarrier.try_wait.parity.shared::cta.b64 complete, [%r13], %r14;";
const NO_WAIT: &str = "mov.pred complete, 1;";
pub const EXPECT: &str = "@%p5 mbarrier.arrive.expect_tx.shared::cta.b64 _, [%r15], 16384;";
/// The part of the ring's descriptors that has the 128-byte swizzle and the stride offset.
const HIGH_WORD: u64 = 1 << 62 | 64 << 32;

#[track_caller]
pub fn refused(case: Case, cause: &str) {
    let error = format!("{:#}", case.check().expect_err("the fault is not caught"));
    assert!(cause.split("...").all(|part| error.contains(part)), "{error}");
}

#[test]
fn a_wrong_descriptor() {
    let with = |bits: u64| ring().with(&HIGH_WORD.to_string(), &bits.to_string());
    for (swizzle, cause) in [(0, "wrong result"), (2, "not aligned to 512"), (3, "not aligned to 256")] {
        let bits: u64 = swizzle << 62 | 64 << 32;
        refused(k_major().with(&HIGH_WORD.to_string(), &bits.to_string()), cause);
        // Narrower spans, the same distance apart, reach into the next stage.
        refused(with(bits), "race: the wgmma");
    }
    refused(with(HIGH_WORD | 1 << 49), "base offset");
    refused(with(HIGH_WORD | 8), "not aligned to 1024 bytes");
    refused(ring().with("or.b32 %r57, %r56, 16777216;", "mov.b32 %r57, %r56;"), "wrong result");
    refused(ring().with("and.b32 %r53, %r52, 256;", "and.b32 %r53, %r52, 320;"), "warp 1 differs from its warpgroup");
}

#[test]
fn a_wrong_swizzle_in_a_tensor_map() {
    for (array, swizzle, cause) in
        [(0, 0, "wrong result"), (1, 0, "wrong result"), (2, 0, "wrong result"), (0, 2, "over the swizzle's 64")]
    {
        let mut case = ring();
        case.arrays[array].map.as_mut().unwrap().swizzle = swizzle;
        refused(case, cause);
    }
    let mut case = registers();
    case.arrays[0].map.as_mut().unwrap().swizzle = 3;
    refused(case, "narrower than its swizzle");
}

#[test]
fn a_wrong_transposition() {
    refused(k_major().with(", 1, 1, 0, 0;", ", 1, 1, 1, 0;"), "wrong result");
    refused(k_major().with(", 1, 1, 0, 0;", ", 1, 1, 0, 1;"), "wrong result");
}

#[test]
fn a_tensor_map_that_does_not_round_to_tf32() {
    const FLOAT32: u32 = 7;
    let mut case = Case::named("tma_gemm_sm90_fp32_kk_64x128x32");
    case.arrays[0].map.as_mut().unwrap().data_type = FLOAT32;
    refused(case, "wrong result");
}

#[test]
fn a_register_touched_in_flight() {
    let cause = "that wgmma.wait_group has not awaited";
    refused(ring().with("wgmma.wait_group.sync.aligned 0;", ""), cause);
    refused(ring().with(COMMIT, &format!("{COMMIT} mov.b32 %r44, %r155;")), cause);
    refused(registers().with(COMMIT, &format!("{COMMIT} mov.b32 %r52, 0;")), cause);
    refused(registers().with(COMMIT, ""), cause);
    refused(registers().with("{%r60,", "{%r108,"), "in another role");
}

#[test]
fn a_missing_wgmma_fence() {
    refused(ring().with(FENCE, ""), "no wgmma.fence");
    refused(ring().with(FENCE, &format!("{FENCE} mov.b32 %r92, %r92;")), "no wgmma.fence");
    refused(registers().with(FENCE, &format!("{FENCE} mov.b32 %r66, %r66;")), "no wgmma.fence");
}

#[test]
fn a_warp_that_skips_a_wgmma() {
    let skip = format!("setp.ne.b32 %p1, %r2, 3; @%p1 {COMMIT}");
    refused(ring().with(COMMIT, &skip), "warp 3 differs from its warpgroup");
}

#[test]
fn a_tile_read_before_its_phase() {
    let window = Case::named("tma_window_rank2");
    let wait = "mbarrier.try_wait.parity.shared::cta.b64 complete, [%r1], %r5;";
    refused(
        window.with(wait, NO_WAIT).with("@%p4 mbarrier.inval", "// "),
        "race: ...which the TMA load of thread 0 wrote",
    );
    refused(ring().with(WAIT_FULL, NO_WAIT), "race: ...wgmma");
    refused(ring().with(WAIT_FULL, &format!("xor.b32 %r42, %r42, 1; {WAIT_FULL}")), "race: ...wgmma");
}

#[test]
fn a_stage_refilled_while_wgmma_may_read_it() {
    let cause = "race: the TMA load...which the wgmma of thread";
    refused(ring().with("wgmma.wait_group.sync.aligned 1;", "wgmma.wait_group.sync.aligned 2;"), cause);
    refused(ring().with("bar.sync 0, 256;\nand.pred %p24", "and.pred %p24"), "race: the TMA load...which the wgmma");
    refused(ring().with(WAIT_EMPTY, NO_WAIT), "does not come after a wait for its phase 0");
}

#[test]
fn a_missing_proxy_fence() {
    let cause = |who: &str| format!("race: the {who} of...with no barrier and fence.proxy.async between");
    refused(Case::named("gemm_sm90_bf16_mk_64x32x16").with(PROXY_FENCE, ""), &cause("wgmma"));
    refused(Case::named("gemm_sm90_fp16_kn_64x64x32").with(PROXY_FENCE, ""), &cause("wgmma"));
    refused(ring().with(PROXY_FENCE, ""), &cause("TMA store"));
    refused(ring().with(PROXY_FENCE, "fence.proxy.async.global;"), &cause("TMA store"));
    refused(registers().with(PROXY_FENCE, ""), &cause("TMA load"));
}

#[test]
fn a_wrong_count_at_an_mbarrier() {
    let expecting = |bytes: u32| ring().with(EXPECT, &EXPECT.replace("16384", &bytes.to_string()));
    refused(expecting(16400), "deadlock: ...mbarrier.try_wait");
    refused(expecting(16368), "16 bytes more than the mbarrier expects");
    refused(expecting(12288), "starts a copy for an mbarrier, but does not come after a wait");
    refused(ring().with(EXPECT, &format!("{EXPECT} {EXPECT}")), "1 more arrive at an mbarrier whose phase lacks 0");
    refused(ring().with("[%r29], 1;", "[%r29], 2;"), "deadlock");
}

#[test]
fn a_wait_whose_parity_may_mean_another_phase() {
    let wait = |name: &str, parity: u32| {
        format!("{name}: mbarrier.try_wait.parity.shared.b64 %p2, [%r9+114688], {parity}; @!%p2 bra {name};")
    };
    // The spare warps look on at the first stage, and nothing waits for them.
    let looking_on = |code: String| {
        let idle = "$L__BB0_9:\nsetmaxnreg.inc.sync.aligned.u32 24;\nbarrier.sync 1;";
        ring().with(idle, &format!("{idle} {code}"))
    };
    refused(looking_on(wait("first", 0)), "phase 1 of an mbarrier can end before thread");
    let late = "late: mbarrier.test_wait.parity.shared.b64 %p2, [%r9+114688], 1; @%p2 bra late;";
    refused(looking_on(late.into()), "phase 0 of an mbarrier can end before thread");
    // The second phase has the parity for which a new barrier lets a thread through.
    let skipping = "{ .reg .pred p, q; .reg .b32 t; .shared .align 1024 .b8 bar[1024];
        mov.u32 t, %tid.x; setp.eq.u32 q, t, 0; @q mbarrier.init.shared.b64 [bar], 1; bar.sync 0;
        @!q bra second;
        mbarrier.arrive.shared.b64 _, [bar]; mbarrier.try_wait.parity.shared.b64 p, [bar], 0;
        mbarrier.arrive.shared.b64 _, [bar]; ret;
        second: setp.ne.u32 q, t, 127; @q ret; ld.volatile.shared.b32 t, [bar+8];
        again: mbarrier.try_wait.parity.shared.b64 p, [bar], 1; @!p bra again; } ret;";
    refused(Case::named("tma_window_rank2").with("ret;", skipping), "thread 127 may be two phases early");
}

#[test]
fn a_tile_overwritten_while_tma_may_store_it() {
    let commit = "cp.async.bulk.commit_group;";
    let overwrite = format!("{commit} bar.sync 0, 256; @%p27 st.shared.b32 [%r63], 1;");
    refused(ring().with(commit, &overwrite), "race: ...which the TMA store of thread");
}

#[test]
fn an_mbarrier_outside_its_lifetime() {
    let init = "@%p9 mbarrier.init.shared::cta.b64 [%r28], 1;";
    refused(ring().with(init, ""), "not initialised");
    refused(ring().with(init, &format!("{init} @%p9 st.shared.b32 [%r28], 0;")), "overwritten");
    refused(ring().with(init, &format!("{init} {init}")), "without mbarrier.inval");
    refused(Case::named("tma_window_rank2").with("bar.sync 0;", ""), "race");
}

#[test]
fn a_copy_that_a_gpu_faults_on() {
    refused(ring().with("add.s32 %r16, %r25, 65536;", "add.s32 %r16, %r25, 65664;"), "not aligned to 1024 bytes");
    refused(ring().with("or.b32 %r19, %r17, 64;", "or.b32 %r19, %r17, 60;"), "starts at 60, amid 16 bytes");
    refused(ring().with("shl.b32 %r62, %r82, 7;", "mov.b32 %r62, -1;"), "a store cannot start at");
    refused(ring().with("cvt.u64.u32 %rd4, %r8;", "cvt.u64.u32 %rd4, %r8; add.s64 %rd4, %rd4, 64;"), "no tensor map");
    refused(ring().with("cvta.param.u64 %rd1,", "cvta.local.u64 %rd1,"), "a copy in local or shared memory");
    refused(
        ring().with("add.s32 %r22, %r25, 94208;", "add.s32 %r22, %r25, 112640;"),
        "outside the bounds of shared memory",
    );
}

#[test]
fn a_copy_that_outlives_its_block() {
    refused(ring().with("cp.async.bulk.wait_group.read 0;", ""), "may still read its shared memory");
    refused(ring().with("cp.async.bulk.commit_group;", ""), "may still read its shared memory");
    refused(ring().with("%p8, %r91, 7;", "%p8, %r91, 8;"), "nothing waits for a TMA load of thread 320");
}

#[test]
fn registers_that_no_warp_gives_up() {
    refused(ring().with("u32 240;", "u32 248;"), "deadlock: ...setmaxnreg");
    refused(ring().with(".maxnreg 168\n", ""), "needs .maxnreg");
}
