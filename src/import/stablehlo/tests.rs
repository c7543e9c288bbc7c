use crate::array::Abbreviated;
use crate::hlo::{Alias, Module, print};
use crate::import::parse_text;

/// A `main` that takes `parameters`, and returns the `%y` of type `result` that `body` defines.
fn function(parameters: &str, body: &str, result: &str) -> String {
    format!("func.func @main({parameters}) -> {result} {{\n{body}\nreturn %y : {result}\n}}\n")
}

/// Checks the value of a `main` whose body ends in the type of `%y`. `!v` is a vector of four, and `%x` one such.
#[track_caller]
fn gives(body: &str, expected: &str) {
    let last = body.lines().last().unwrap();
    let result = last.rsplit_once("-> ").or(last.rsplit_once(": ")).unwrap().1;
    let body = format!("%x = stablehlo.constant dense<[1, 2, 3, 4]> : !v\n{body}");
    let module = parse_text(&format!("!v = tensor<4xi32>\n{}", function("", &body, result))).unwrap();
    let results = crate::interpreter::run(&module, &[], &mut Default::default()).unwrap();
    assert_eq!(Abbreviated(&results[0]).to_string(), expected);
}

#[track_caller]
fn translates(parameters: &str, body: &str, result: &str, expected: &str) {
    let printed = print(&parse_text(&function(parameters, body, result)).unwrap());
    assert!(printed.contains(expected), "{printed}");
}

#[test]
fn constants_are_read_in_every_notation() {
    let constant = |text: &str, expected| gives(&format!("%y = stablehlo.constant {text}"), expected);
    constant(r#"dense<"0x0100FFFF"> : tensor<2xi16>"#, "s16[2] {1, -1}");
    constant(r#"dense<"0x0000803F"> : tensor<2xf32>"#, "f32[2] {1, 1}");
    constant(r#"dense<"0x0F07"> : tensor<2xi4>"#, "s4[2] {-1, 7}");
    constant(r#"dense<"0x05"> : tensor<3xi1>"#, "pred[3] {true, false, true}");
    constant(r#"dense<"0x010001"> : tensor<3xi1>"#, "pred[3] {true, false, true}");
    constant("dense<[0xFF80, 1.5]> : tensor<2xbf16>", "bf16[2] {-inf, 1.5}");
    constant("dense<[(1.0, 0x7F800000)]> : tensor<1xcomplex<f32>>", "c64[1] {(1, inf)}");
    constant("dense<> : tensor<0xf32>", "f32[0] {}");

    let module = function("", "%y = stablehlo.constant dense_resource<w> : tensor<2xi8>", "tensor<2xi8>");
    let resources = r#"{-# dialect_resources: { builtin: { w: "0x040000000709" } } #-}"#;
    assert!(print(&parse_text(&format!("{module}{resources}")).unwrap()).contains("constant({7, 9})"));
    assert!(parse_text(&module).unwrap_err().to_string().contains("leaves out the values"));
}

/// XLA compiles none of these, so the answers follow from the specification.
#[test]
fn operations_that_hlo_lacks_are_spelled_out() {
    let list = |name: &str, value: i64| format!("%{name} = stablehlo.constant dense<[{value}]> : tensor<1xi32>\n");
    let lists = list("a", 1) + &list("b", 4) + &list("c", 2) + "%zero = stablehlo.constant dense<0> : tensor<i32>\n";
    let three = "tensor<1xi32>, tensor<1xi32>, tensor<1xi32>";
    let dynamic = |operation: &str, expected| gives(&format!("{lists}%y = {operation}"), expected);
    dynamic(&format!("stablehlo.real_dynamic_slice %x, %a, %b, %c : (!v, {three}) -> tensor<2xi32>"), "s32[2] {2, 4}");
    dynamic(
        &format!("stablehlo.dynamic_pad %x, %zero, %c, %a, %a : (!v, tensor<i32>, {three}) -> tensor<10xi32>"),
        "s32[10] {0, 0, 1, 0, 2, 0, 3, 0, 4, 0}",
    );
    dynamic("stablehlo.dynamic_iota %b, dim = 0 : (tensor<1xi32>) -> !v", "s32[4] {0, 1, 2, 3}");
    dynamic(
        "stablehlo.dynamic_broadcast_in_dim %c, %b, dims = [0] : (tensor<1xi32>, tensor<1xi32>) -> !v",
        "s32[4] {2, 2, 2, 2}",
    );
    dynamic("stablehlo.dynamic_reshape %x, %c : (!v, tensor<1xi32>) -> !v", "s32[4] {1, 2, 3, 4}");
    dynamic(
        r#""stablehlo.dynamic_gather"(%x, %a, %c) {dimension_numbers = #stablehlo.gather<offset_dims = [0], start_index_map = [0]>}
        : (!v, tensor<1xi32>, tensor<1xi32>) -> tensor<2xi32>"#,
        "s32[2] {2, 3}",
    );
    dynamic(
        r#""stablehlo.torch_index_select"(%x, %c) {dim = 0 : i64, batch_dims = 0 : i64} : (!v, tensor<1xi32>) -> tensor<1xi32>"#,
        "s32[1] {3}",
    );
    let square = |operation: &str, expected| {
        gives(&format!("%m = stablehlo.reshape %x : (!v) -> tensor<2x2xi32>\n%y = stablehlo.{operation}"), expected);
    };
    square(r#"unary_einsum %m, config = "ab->b" : (tensor<2x2xi32>) -> tensor<2xi32>"#, "s32[2] {4, 6}");
    square(
        r#"einsum %m, %m, config = "ab,bc->ca" : (tensor<2x2xi32>, tensor<2x2xi32>) -> tensor<2x2xi64>"#,
        "s64[2,2] {{7, 15}, {10, 22}}",
    );
    gives(
        "%zero = stablehlo.constant dense<0> : tensor<i32>
        %y, %total = chlo.scan(%x) inits (%zero) dimension=0 attributes {is_reverse = true} {
        ^bb0(%input: tensor<i32>, %carry: tensor<i32>):
          %sum = stablehlo.add %input, %carry : tensor<i32>
          stablehlo.return %sum, %sum : tensor<i32>, tensor<i32>
        } : (!v, tensor<i32>) -> (!v, tensor<i32>)
        %unused = stablehlo.reshape %y : (!v) -> !v",
        "s32[4] {10, 9, 7, 4}",
    );
}

#[test]
fn quantized_arithmetic_rounds_and_saturates() {
    let (q, per_axis) =
        ("tensor<2x!quant.uniform<i8<-20:20>:f32, 0.5:3>>", "tensor<2x!quant.uniform<u8:f32:0, {0.25, 2.0:9}>>");
    let start = format!(
        "%real = stablehlo.constant dense<[1.25, -7.0]> : tensor<2xf32>
        %q = stablehlo.uniform_quantize %real : (tensor<2xf32>) -> {q}\n"
    );
    gives(&format!("{start}%y = stablehlo.uniform_dequantize %q : ({q}) -> tensor<2xf32>"), "f32[2] {1.5, -7}");
    gives(&format!("{start}%y = stablehlo.add %q, %q : {q}"), "s8[2] {9, -20}");
    gives(&format!("{start}%y = stablehlo.uniform_quantize %q : ({q}) -> {per_axis}"), "u8[2] {6, 6}");
}

#[test]
fn transfers_and_collectives_keep_their_attributes() {
    let (x, token) = ("%x: tensor<2x4xf32>, %t: !stablehlo.token", "!stablehlo.token");
    let groups = "replica_groups = dense<[[0, 2], [1, 3]]> : tensor<2x2xi64>";
    let unary = |operation: &str, result: &str, expected| {
        translates(x, &format!("%y = {operation} : (tensor<2x4xf32>) -> {result}"), result, expected);
    };
    unary(
        &format!(
            r#""stablehlo.all_gather"(%x) <{{all_gather_dim = 1 : i64, {groups}, use_global_device_ids, channel_handle = #stablehlo.channel_handle<handle = 3, type = 1>}}>"#
        ),
        "tensor<2x8xf32>",
        "all-gather(%x), channel_id=3, replica_groups={{0,2},{1,3}}, dimensions={1}, use_global_device_ids=true",
    );
    unary(
        &format!(
            r#""stablehlo.all_to_all"(%x) <{{split_dimension = 1 : i64, concat_dimension = 0 : i64, split_count = 2 : i64, {groups}}}>"#
        ),
        "tensor<4x2xf32>",
        "dimensions={1,0,2}",
    );
    unary(
        r#""stablehlo.cross-replica-sum"(%x) <{replica_groups = dense<[[0, 1], [2, -1]]> : tensor<2x2xi64>}>"#,
        "tensor<2x4xf32>",
        "all-reduce(%x), replica_groups={{0,1},{2}}",
    );
    unary(
        r#""stablehlo.collective_broadcast"(%x) <{replica_groups = #stablehlo.replica_group_mesh_axes<
          mesh = #stablehlo.mesh<axes = [#stablehlo.mesh_axis<name = "i", size = 2>, #stablehlo.mesh_axis<name = "j", size = 2>]>,
          axes = [#stablehlo.axis_ref<name = "i">]>}>"#,
        "tensor<2x4xf32>",
        "replica_groups={{0,2},{1,3}}",
    );
    unary(
        r#"stablehlo.custom_call @f(%x) {api_version = 2 : i32, backend_config = "a\22\0A", operand_layouts = [dense<[0, 1]> : tensor<2xindex>], result_layouts = [dense<0> : tensor<1xindex>]}"#,
        "tensor<3xf32>",
        r#"custom_call_target="f", api_version=API_VERSION_STATUS_RETURNING, backend_config="a\"\012""#,
    );
    let send = r#"%y = "stablehlo.send"(%x, %t) <{channel_handle = #stablehlo.channel_handle<handle = 5, type = 2>, is_host_transfer = true}>"#;
    translates(
        x,
        &format!("{send} : (tensor<2x4xf32>, {token}) -> {token}"),
        token,
        "channel_id=5, is_host_transfer=true",
    );
    let infeed = format!(r#"%a, %y, %u = "stablehlo.infeed"(%t) : ({token}) -> (tensor<i1>, tensor<f32>, {token})"#);
    translates(x, &infeed, "tensor<f32>", "((pred[], f32[]), token[]) infeed(%t)");
    let bounded = "tensor<?x4xf32, #stablehlo.bounds<2, ?>>";
    let resize =
        format!("%y = stablehlo.set_dimension_size %x, %n, dim = 0 : (tensor<2x4xf32>, tensor<i32>) -> {bounded}");
    translates(&format!("{x}, %n: tensor<i32>"), &resize, bounded, "f32[<=2,4] set-dimension-size");
}

const DONATING: &str = r#"#loc1 = loc("p['w']")
module @jit_step attributes {mhlo.num_replicas = 2 : i32} {
  func.func public @main(%arg0: tensor<4xf32> {jax.buffer_donor = true} loc(#loc1),
      %arg1: tensor<4xf32> {tf.aliasing_output = 0 : i32} loc("a.py":1:2)) -> (tensor<4xf32>, tensor<2x2xf32> {jax.result_info = "r"}) {
    %0 = stablehlo.reshape %arg1 : (tensor<4xf32>) -> tensor<2x2xf32> loc(#loc2)
    return %arg0, %0 : tensor<4xf32>, tensor<2x2xf32>
  }
}
#loc2 = loc("jit(step)/\22r\22"(#loc1))
"#;

#[test]
fn donations_names_and_device_counts_are_kept() {
    let module: Module = parse_text(DONATING).unwrap();
    assert_eq!(module.aliases, [Alias { result: 0, parameter: 1 }, Alias { result: 1, parameter: 0 }]);
    let names: Vec<_> = module.entry().insts[..3].iter().map(|inst| inst.origin.op_name.as_deref()).collect();
    assert_eq!(names, [Some("p['w']"), None, Some("jit(step)/\"r\"")]);
    assert_eq!((module.name.as_str(), module.replica_count), ("jit_step", 2));
}

/// The HLO is JAX's own export of the same function.
#[test]
fn a_shard_map_becomes_xlas_custom_calls() {
    let module = parse_text(
        r#"module @m attributes {mhlo.num_partitions = 2 : i32} {
          sdy.mesh @mesh = <["i"=2]> {stablehlo.mesh = {axes = [{name = "i", size = 2 : i64}]}}
          func.func @main(%x: tensor<4xf32> {mhlo.sharding = "{devices=[2]<=[2]}"}) -> tensor<4xf32> {
            %0 = sdy.sharding_constraint %x <@mesh, [{"i"}]> : tensor<4xf32>
            %1 = sdy.manual_computation(%0) in_shardings=[<@mesh, [{"i"}]>] out_shardings=[<@mesh, [{"i"}]>] manual_axes={"i"} (%tile: tensor<2xf32>) {
              %2 = stablehlo.negate %tile {mhlo.frontend_attributes = {stage = "1"}} : tensor<2xf32>
              sdy.return %2 : tensor<2xf32>
            } : (tensor<4xf32>) -> tensor<4xf32>
            return %1 : tensor<4xf32>
          }
        }"#,
    );
    let printed = print(&module.unwrap());
    for part in [
        r#"xla.sdy.meshes="{mesh = #sdy.mesh<[\"i\"=2]>}""#,
        "parameter(0), sharding={devices=[2]<=[2]}",
        r#"negate(%tile), frontend_attributes={stage="1"}"#,
        r##"custom-call(%x), custom_call_target="Sharding", frontend_attributes={xla.sdy.sharding="#sdy.sharding<@mesh, [{\"i\"}]>"}"##,
        r#"custom_call_target="xla.sdy.GlobalToLocalShape""#,
        r##"xla.sdy.in_shardings="#sdy.sharding_per_value<[<@mesh, [{\"i\"}]>]>",xla.sdy.manual_axes="#sdy<manual_axes{\"i\"}>""##,
        r#"custom_call_target="xla.sdy.LocalToGlobalShape""#,
    ] {
        assert!(printed.contains(part), "{part} is not in {printed}");
    }
}

#[test]
fn untidy_files_read_like_the_clean_one() {
    let clean = print(&parse_text(DONATING).unwrap());
    for untidy in [
        DONATING.replace('\n', "\r\n"),
        DONATING.replace('\n', " // a comment ]\n"),
        DONATING.replace('\n', " "),
        format!("\u{feff}// RUN: x\n{}", DONATING.trim_end()),
    ] {
        assert_eq!(print(&parse_text(&untidy).unwrap()), clean, "{untidy}");
    }
}

#[test]
fn damaged_files_are_refused_without_a_panic() {
    let mut random = fastrand::Rng::with_seed(1);
    let whole = include_str!("../../../testdata/stablehlo/operations.mlir");
    let (aliases, _) = whole.split_once("module @").unwrap();
    for function in whole.split("  func.func private").skip(1) {
        let text = format!("{aliases}func.func{}", function.split("  func.func").next().unwrap());
        let digits: Vec<usize> =
            text.match_indices(|c: char| c.is_ascii_digit() || c == ',').map(|(at, _)| at).collect();
        for _ in 0..25 {
            let (mut damaged, at) = (text.clone(), random.choice(&digits).copied().unwrap());
            damaged
                .replace_range(at..=at, random.choice(["", "0", "7", "-1", "99999999999999999999", ",", ">"]).unwrap());
            // A change may leave the module valid.
            parse_text(&damaged).ok();
        }
        assert!(parse_text(&text[..text.len() / 2]).is_err());
    }
    let nested = format!("func.func @main() {{ {} }}", r#""a.b"() ({ "#.repeat(100) + &"}) : () -> () ".repeat(100));
    assert!(parse_text(&nested).unwrap_err().to_string().contains("nested"));
}
