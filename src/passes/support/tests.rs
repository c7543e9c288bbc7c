use super::check_support;
use crate::passes::tests::{CPU, GPU, module};

#[test]
fn everything_is_listed_at_once_in_source_order() {
    let module = module(
        "nested { a = f32[] parameter(0)  b = f32[] parameter(1)  v = f32[3] broadcast(a), dimensions={}
            ROOT r = f32[] reduce(v, b), dimensions={0}, to_apply=add }
        indirect { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = f32[] call(a, b), to_apply=nested }",
        r#"x = f32[4] parameter(0)  zero = f32[] constant(0)  t = token[] after-all()
        a = f32[<=4] custom-call(x), custom_call_target="xla_ffi_python_cpu_callback", api_version=API_VERSION_TYPED_FFI
        b = f32[4] custom-call(x), custom_call_target="lapack_sggev_ffi"
        c = f32[4] custom-call(x), custom_call_target="__cublas$gemm"
        d = f32[4] custom-call(x), custom_call_target="mine", api_version=API_VERSION_TYPED_FFI, backend_config="x"
        e = f32[4] custom-call(x), custom_call_target="my-kernel"
        f = f32[2] custom-call(x), custom_call_target="xla.sdy.GlobalToLocalShape"
        g = (f32[5], s32[5]) custom-call(x), custom_call_target="TopK"
        h = f32[4] all-reduce(x), replica_groups={{0,1}}, to_apply=add
        s = (f32[4], u32[], token[]) send(x, t), channel_id=1  done = token[] send-done(s), channel_id=1
        ROOT r = f32[] reduce(x, zero), dimensions={0}, to_apply=indirect"#,
    );
    let expected = [
        "its last operands must be the sizes (s32[1])",
        "`lapack_sggev_ffi` is a library kernel",
        "`__cublas$gemm` is a library kernel",
        "`mine` cannot be called: its backend_config is not a dictionary",
        "`my-kernel` is unknown, and cannot name a C function",
        "has no shardings that divide its arrays",
        "`TopK` cannot make (f32[5], s32[5]) of (f32[4])",
        "it involves replica 1",
        "it talks to another device",
        "it applies the broadcast `v`",
    ];
    let faults = check_support(&module, &CPU).unwrap_err();
    assert_eq!(faults.0.len(), expected.len(), "{faults}");
    for (fault, expected) in faults.0.iter().zip(expected) {
        assert!(fault.span.is_some() && fault.message.contains(expected), "{}", fault.message);
    }
}

#[test]
fn functions_of_the_users_are_for_the_cpu() {
    let module = module("", r#"x = f32[4] parameter(0)  ROOT r = f32[4] custom-call(x), custom_call_target="mine""#);
    assert!(check_support(&module, &CPU).is_ok());
    assert!(check_support(&module, &GPU).unwrap_err().to_string().contains("only on the CPU"));
}

#[test]
fn what_the_entry_does_not_reach_is_ignored() {
    let unused = r#"unused { ROOT r = f32[] custom-call(), custom_call_target="lapack_sggev_ffi" }"#;
    assert!(check_support(&module(unused, "ROOT x = f32[] parameter(0)"), &GPU).is_ok());
}
