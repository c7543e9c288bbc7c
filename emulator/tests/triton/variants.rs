//! Forms of instructions that Triton does not use, put in place of those that the ISA says have the same effect.

use crate::case::Case;
use crate::faults::{COMMIT, EXPECT, WAIT_FULL, refused, ring};

#[test]
fn negating_both_factors_changes_nothing() {
    ring().with(", 1, 1, 1, 1;", ", -1, -1, 1, 1;").check().unwrap();
    refused(ring().with(", 1, 1, 1, 1;", ", -1, 1, 1, 1;"), "wrong result");
    refused(ring().with(", 1, 1, 1, 1;", ", 1, -1, 1, 1;"), "wrong result");
}

/// Triton unpacks f16 sums while they are in flight, and leaves it to ptxas to drop those moves.
#[test]
fn f16_sums_that_are_awaited_at_once() {
    Case::named("fp16_sums").with(COMMIT, &format!("{COMMIT} wgmma.wait_group.sync.aligned 0;")).check().unwrap();
}

#[test]
fn other_ways_to_use_an_mbarrier() {
    let apart = "@%p5 mbarrier.expect_tx.relaxed.cta.shared.b64 [%r15], 16384;
        @%p5 mbarrier.arrive.release.cta.shared.b64 _, [%r15], 1;";
    ring().with(EXPECT, apart).check().unwrap();
    let generic = "cvt.u64.u32 %rd10, %r41; cvta.shared.u64 %rd10, %rd10;
        mbarrier.test_wait.parity.acquire.cta.b64 complete, [%rd10], %r42;";
    ring().with(WAIT_FULL, generic).check().unwrap();
}

#[test]
fn an_mbarrier_in_place_of_a_wait_for_cp_async_and_a_barrier() {
    let case = |arrive: &str| {
        let start = "{\n.reg .pred first, done; .reg .b32 thread, phase; .shared .align 1024 .b8 bar[1024];
            mov.u32 thread, %tid.x; setp.eq.u32 first, thread, 0; mov.b32 phase, 0;
            @first mbarrier.init.shared.b64 [bar], 128; bar.sync 0;\n.reg .pred %p";
        let wait = format!(
            "{arrive} again: mbarrier.try_wait.parity.shared.b64 done, [bar], phase; @!done bra again;
            xor.b32 phase, phase, 1;"
        );
        let case = Case::named("gemm_sm90_fp16_kn_64x64x32");
        case.with("{\n.reg .pred %p", start).with("cp.async.wait_group 2;\nbar.sync 0;", &wait)
    };
    let plain = "mbarrier.arrive.shared.b64 _, [bar];";
    case("cp.async.mbarrier.arrive.noinc.shared.b64 [bar];").check().unwrap();
    case(&format!("cp.async.mbarrier.arrive.shared.b64 [bar]; {plain}")).check().unwrap();
    refused(case(plain), "race: the wgmma of...which the cp.async of");
}
