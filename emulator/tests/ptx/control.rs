use crate::{Kernel, kernel};
use xla_aot_emulator::{Launch, Module, Parameter, Region};

#[test]
fn lanes_leave_a_loop_apart_and_meet_again_wherever_the_blocks_lie() {
    let body = "mov.b32 %r1, 0; mov.b32 %r2, %t; bra test;
        done: shfl.sync.bfly.b32 %r3, %r1, 1, 31, -1; st.global.b32 [%my_out], %r3; ret;
        test: setp.eq.u32 %p1, %r2, 0; @%p1 bra done;
        add.u32 %r1, %r1, %r2; sub.u32 %r2, %r2, 1; bra test;";
    assert_eq!(kernel(64, body).run(64), Vec::from_iter((0..64).map(|t| (0..=t ^ 1).sum::<u32>())));
}

#[test]
fn a_value_that_a_loop_carries_keeps_its_register() {
    // `%r3` is read before it is written, and `%r4` is written under a guard.
    let body = "mov.b32 %r1, 0; mov.b32 %r2, 0;
        again: setp.eq.u32 %p1, %r1, 0; add.u32 %r5, %r1, 100; add.u32 %r6, %r5, %r3; selp.b32 %r7, 0, %r6, %p1;
        @%p1 mov.b32 %r4, 1000; mov.b32 %r3, 10; add.u32 %r8, %r7, %r4; add.u32 %r2, %r2, %r8;
        add.u32 %r1, %r1, 1; setp.lt.u32 %p2, %r1, 3; @%p2 bra again; st.global.b32 [%out], %r2;";
    assert_eq!(kernel(1, body).run(1), [3000 + 111 + 112]);
}

#[test]
fn a_switch_sends_each_lane_its_own_way() {
    let body = "table: .branchtargets one, two; brx.idx %t, table;
        two: st.global.b32 [%my_out], 22; ret; one: st.global.b32 [%my_out], 11;";
    assert_eq!(kernel(2, body).run(2), [11, 22]);
    kernel(3, body).fails("thread 2 has no such target");
}

#[test]
fn scopes_have_their_own_registers_and_labels() {
    let scope = "{ .reg .b32 n; .reg .pred p; mov.b32 n, 3;
        again: add.u32 %r1, %r1, n; sub.u32 n, n, 1; setp.ne.u32 p, n, 0; @p bra again; }";
    let body =
        format!("mov.b32 %r1, 0; {scope} // }}\n.loc 1 2 3\n/* {{ */ {scope} st.global.b32 [ %out + 0 ], {{ %r1 }};");
    let declarations = ".section .debug_info { .b8 1 .b32 .debug_abbrev } .file 1 \"{.py\"";
    assert_eq!(Kernel { declarations, ..kernel(1, &body) }.run(1), [12]);
}

#[test]
fn functions_have_parameters_local_memory_and_tables() {
    let declarations = ".const .align 4 .u32 table[3] = {5, 7};
        .func (.param .b32 result) look_up(.param .b64 place);
        .func (.param .b32 result) look_up(.param .b64 place) {
            .reg .b32 %r<3>; .reg .b64 %d<3>; .reg .pred %p;
            ld.param.b64 %d1, [place]; ld.b32 %r1, [%d1+4]; st.param.b32 [result], 9; setp.gt.u32 %p, %r1, 2; @%p ret;
            mov.b64 %d2, table; mad.wide.u32 %d2, %r1, 4, %d2; ld.const.b32 %r2, [%d2]; st.param.b32 [result], %r2; ret;
        }";
    let body = ".local .align 4 .b8 depot[8]; st.local.b32 [depot+4], %t; cvta.local.u64 %d1, depot;
        { .param .b64 a; .param .b32 r; st.param.b64 [a], %d1; st.param.b32 [r], 1; setp.ne.u32 %p1, %t, 4;
        @%p1 call (r), look_up, (a); ld.param.b32 %r1, [r]; } st.global.b32 [%my_out], %r1;";
    assert_eq!(Kernel { declarations, ..kernel(6, body) }.run(6), [5, 7, 0, 9, 1, 9]);
    Kernel { declarations: ".func f { call f; }", ..kernel(1, "call f;") }.fails("calls are recursive");
}

#[test]
fn grids_and_blocks_have_three_dimensions() {
    let axes = ["ctaid.z", "ctaid.y", "ctaid.x", "tid.z", "tid.y", "tid.x"];
    let steps = axes.map(|axis| format!("mad.lo.u32 %r1, %r1, %n{axis}, %{axis};")).concat();
    let body = format!("mov.b32 %r1, 0; {steps} mad.wide.u32 %d1, %r1, 4, %out; st.global.b32 [%d1], %laneid;");
    let lanes = Kernel { grid: [2, 3, 2], block: [5, 3, 4], ..kernel(1, &body) }.run(720);
    assert_eq!(lanes, Vec::from_iter((0..720).map(|number| number % 60 % 32)));
}

#[test]
fn parameters_may_be_arrays_and_device_addresses_need_not_be_the_hosts() {
    let text = ".entry k(.param .u8 flag, .param .align 8 .b8 pair[16]) .maxntid 2, 2 { .reg .b64 %d<4>;
        cvta.param.u64 %d1, pair; ld.v2.b32 {%d2, %d3}, [%d1]; ld.param.b64 %d1, [pair+8]; st.b32 [%d1], %d3; }";
    let (module, mut word) = (Module::parse(text).unwrap(), 0u32);
    assert_eq!(module.parameter_sizes("k").unwrap(), [1, 16]);
    let host = (&raw mut word).expose_provenance() as u64;
    let address = 0x1000 + host % 32;
    let memory = &[Region { address, host, bytes: 4, is_writable: true, name: "the word".into() }];
    let launch = |address: u64, threads| {
        let pair = [7u64 << 32, address].map(u64::to_le_bytes).concat();
        let parameters = &[Parameter::Bytes(&[0]), Parameter::Bytes(&pair)];
        let launch = Launch { grid: [1; 3], block: [threads, 1, 1], shared_bytes: 0, parameters, memory };
        // SAFETY: the region is `word`.
        unsafe { module.launch("k", &launch) }.map_err(|error| format!("{error:#}"))
    };
    launch(address, 1).unwrap();
    assert!(launch(address + 4, 1).unwrap_err().contains("goes outside the bounds of the word"));
    assert!(launch(address, 5).unwrap_err().contains("does not have 1 to 4 threads"));
    assert_eq!(word, 7);
}
