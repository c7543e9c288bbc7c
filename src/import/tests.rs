use super::*;
use crate::array::{ElementType, Scalar};
use crate::hlo::{Alias, Op, print};
use std::collections::BTreeMap;

const OPERATIONS: &str = include_str!("../../testdata/hlo/import/operations.hlo");
const OPERATIONS_FROM_XLA: &[u8] = include_bytes!("../../testdata/hlo/import/operations.pb");

fn parse_bytes(bytes: &[u8]) -> Result<Module, Diagnostics> {
    parse(&Source::new("test", bytes.to_vec()), &ImportOptions { only_verifies: true, ..ImportOptions::default() })
}

/// A module around `body`, with a few parameters and computations for it to use.
fn around(body: &str) -> Result<Module, Diagnostics> {
    parse_text(&format!(
        "sum {{ a = f32[] parameter(0) b = f32[] parameter(1) c = f32[] add(a, b) }}
        ENTRY main {{
          x = f32[4,6] parameter(0)  v = f32[4] parameter(1)  s = f32[] parameter(2)
          i = s32[] parameter(3)  n = s32[4,1] parameter(4)  p = pred[] parameter(5)
          {body}
        }}"
    ))
}

/// The opcodes that `body` becomes.
fn opcodes(body: &str) -> String {
    let module = around(body).unwrap();
    module.entry().insts[6..].iter().map(|inst| inst.op.name()).collect::<Vec<_>>().join(" ")
}

#[test]
fn printing_is_a_fixed_point_in_text_and_in_proto() {
    let module = parse_text(OPERATIONS).unwrap();
    let (text, proto) = (print(&module), to_proto(&module));
    assert_eq!(print(&parse_text(&text).unwrap()), text);
    assert_eq!(print(&parse_bytes(&proto).unwrap()), text);
    assert_eq!(to_proto(&parse_bytes(&proto).unwrap()), proto);
}

#[test]
fn shardings_and_frontend_attributes_survive_text_and_proto() {
    let attributes = r#", frontend_attributes={a.b="x \"y\"",c="{{0,1}}"}"#;
    for (written, printed) in [
        ("{replicated metadata={op_name=\"a\"}}", "{replicated}"),
        ("{maximal device=3}", "{maximal device=3}"),
        ("{devices=[2,2]0,1,2,3}", "{devices=[2,2]<=[4]}"),
        ("{devices=[2,1,2]<=[2,2]T(1,0) last_tile_dim_replicate}", "{devices=[2,1,2]0,2,1,3 last_tile_dim_replicate}"),
        (
            "{devices=[1,1,2,2]<=[4] last_tile_dims={manual,replicated}}",
            "{devices=[1,1,2,2]<=[4] last_tile_dims={manual, replicated}}",
        ),
    ] {
        let body = format!(
            r#"y = negate(x), sharding={written}, frontend_attributes={{c={{{{0,1}}}}, a.b="x \"y\""}}
            t = tuple(y, s), sharding={{{written}, {{manual}}}}"#
        );
        let module = around(&body).unwrap();
        let text = print(&module);
        assert!(text.contains(&format!("negate(%x), sharding={printed}{attributes}\n")), "{text}");
        assert!(text.contains(&format!("sharding={{{printed}, {{manual}}}}\n")), "{text}");
        assert_eq!(print(&parse_text(&text).unwrap()), text);
        assert_eq!(print(&parse_bytes(&to_proto(&module)).unwrap()), text);
    }
}

#[test]
fn text_means_what_xlas_proto_of_it_does() {
    // XLA reorders instructions, so they are matched by name.
    let described = |module: Module| {
        let mut described = BTreeMap::new();
        for computation in &module.computations {
            for inst in &computation.insts {
                let mut op = inst.op.clone();
                let callees: Vec<String> = op.callees().into_iter().map(|id| module[id].name.clone()).collect();
                op.callees_mut().into_iter().for_each(|callee| callee.0 = 0);
                let operands: Vec<String> =
                    inst.operands.iter().map(|&id| computation[id].origin.name.clone()).collect();
                let description = (op, callees, operands, inst.shape.clone(), inst.origin.op_name.clone());
                described.insert(inst.origin.name.clone(), description);
            }
        }
        (described, module.aliases)
    };
    let (ours, theirs) =
        (described(parse_text(OPERATIONS).unwrap()), described(parse_bytes(OPERATIONS_FROM_XLA).unwrap()));
    assert_eq!(ours.0.len(), theirs.0.len());
    ours.0.iter().zip(&theirs.0).for_each(|(ours, theirs)| assert_eq!(ours, theirs));
    assert_eq!(ours.0["x"].4.as_deref(), Some("p['w'] \"é\""));
    assert_eq!([ours.1, theirs.1], [[Alias { result: 1, parameter: 0 }]; 2]);
}

#[test]
fn a_module_inside_an_hlo_proto_is_found() {
    let mut wrapped = vec![0x0a];
    prost::encode_length_delimiter(OPERATIONS_FROM_XLA.len(), &mut wrapped).unwrap();
    wrapped.extend_from_slice(OPERATIONS_FROM_XLA);
    assert_eq!(print(&parse_bytes(&wrapped).unwrap()), print(&parse_bytes(OPERATIONS_FROM_XLA).unwrap()));
}

#[test]
fn untidy_files_read_like_the_clean_one() {
    let clean = "HloModule main\n\nENTRY main {\n  x = f32[2] parameter(0)\n  c = f32[2] constant({1, 2})\n  ROOT y = f32[2] add(x, c)\n}\n";
    let untidy = [
        clean.replace('\n', "\r\n"),
        clean.replace(' ', "\t"),
        clean.replace('\n', " "),
        clean.replace('\n', " // a comment\n"),
        clean.replace(", ", ", /*index=1*/"),
        format!("\u{feff}{clean}"),
        clean.replace("HloModule main\n", ""),
        clean.replace("HloModule main", "HloModule main:"),
        clean.replace("ENTRY ", "").replace("ROOT ", ""),
        clean.replace("y = f32[2] add(x, c)", "%y = add(f32[2]{0} %x, f32[2]{0} %c), statistics={}"),
        clean.replace(
            "ENTRY main",
            "FileNames\n1 \"a.py\"\n\nStackFrames\n1 {parent_frame_id=1}\n\nENTRY %main (x: f32[2]) -> f32[2]",
        ),
        format!("{clean}\nunused {{\n  z = f32[] constant(0)\n}}, execution_thread=\"other\"\n"),
    ];
    let expected = print(&parse_text(clean).unwrap());
    for text in untidy {
        assert_eq!(print(&parse_bytes(text.as_bytes()).unwrap()), expected, "{text}");
    }
}

#[test]
fn names_are_printed_valid_and_unique() {
    let mut module = around("a = f32[] negate(s) b = f32[] negate(a) c = f32[] negate(b) d = f32[] negate(c)").unwrap();
    for (inst, name) in module.computations[0].insts[6..].iter_mut().zip(["x", "", "1 é", "x.1"]) {
        std::sync::Arc::make_mut(&mut inst.origin).name = name.into();
    }
    let printed = parse_text(&print(&module)).unwrap();
    let names: Vec<&str> = printed.entry().insts[6..].iter().map(|inst| inst.origin.name.as_str()).collect();
    assert_eq!(names, ["x.1", "negate", "_1__", "x.1.1"]);
}

#[test]
fn every_narrow_float_survives_printing() {
    let mut random = fastrand::Rng::with_seed(1);
    for &ty in ElementType::ALL.iter().filter(|ty| ty.is_float()) {
        let patterns: Vec<u128> = match ty.bits() {
            ..=8 => (0..1 << ty.bits()).collect(),
            bits => (0..1000).map(|_| random.u128(..1 << bits)).collect(),
        };
        let mut module = parse_text(&format!(
            "e {{ c = {ty}[{}] constant({{{}}}) }}",
            patterns.len(),
            vec!["1"; patterns.len()].join(",")
        ))
        .unwrap();
        let Op::Constant(array) = &mut module.computations[0].insts[0].op else { panic!("a constant") };
        patterns.iter().enumerate().for_each(|(position, &bits)| array.set_bits(position, bits));
        assert!(parse_text(&print(&module)).unwrap().entry().insts[0].op == module.entry().insts[0].op, "{ty}");
    }
}

#[test]
fn literals_are_read_with_their_shapes() {
    let values = |text| parse_literal(text).unwrap().values().map(Scalar::to_f64).collect::<Vec<_>>();
    assert_eq!(values("f32[2] {1, -2.5}"), [1.0, -2.5]);
    assert_eq!(values("s8[2]{1,2}"), [1.0, 2.0]);
    assert_eq!(values("u8[2,1]{0,1} {{3}, {4}}"), [3.0, 4.0]);
    assert_eq!(values("pred[] true"), [1.0]);
    for (text, expected) in [
        ("f32[2] {1, 2, 3}", "more are given"),
        ("f32[2] 1", "expected `{`"),
        ("f32[2] {1, 2", "end of the constant"),
        ("s32[] 1.5", "a value of type s32"),
        ("f16[] 1e6", "out of range"),
        ("f32[20] {...}", "left out"),
    ] {
        let message = parse_literal(text).unwrap_err().to_string();
        assert!(message.contains(expected), "{text}: {message}");
    }
}

#[test]
fn implicit_forms_are_spelled_out() {
    for (body, expected) in [
        ("y = f32[4] clamp(s, v, s)", "broadcast broadcast clamp"),
        ("y = pred[4,1,4] bitcast-convert(n)", "bitcast-convert convert"),
        ("y = s8[] bitcast-convert(p)", "convert bitcast-convert"),
        ("t = tuple(tuple(s)) y = negate(t#0#0)", "tuple tuple get-tuple-element get-tuple-element negate"),
        ("y = f32[4] select(p, v, v)", "broadcast select"),
        ("y = s32[4,5] broadcast(n), dimensions={0,1}", "reshape broadcast"),
        ("h = bf16[4] convert(v) y = bf16[4] add(h, v)", "convert convert add convert"),
        ("h = bf16[4] convert(v) y = f32[] reduce(h, s), dimensions={0}, to_apply=sum", "convert convert reduce"),
        (
            "c = s32[1] constant({1}) y = f32[2] dynamic-slice(v, c), dynamic_slice_sizes={2}",
            "constant slice reshape dynamic-slice",
        ),
        ("c = (s32[], f32[1]) constant((1, {2}))", "constant constant tuple"),
        ("t = tuple(v, s) y = negate(t#1)", "tuple get-tuple-element negate"),
        ("y = add(s, negate(f32[] constant(1)))", "constant negate add"),
        ("y = f32[] call(s), to_apply={ a = f32[] parameter(0) }", "call"),
        ("y = f32[4] domain(v), domain={kind=\"sharding\", entry={maximal device=0}, exit={maximal device=1}}", ""),
    ] {
        assert_eq!(opcodes(body), expected, "{body}");
    }
}

#[test]
fn asynchronous_pairs_become_one_operation() {
    for (body, expected) in [
        ("a = (f32[4], f32[4], u32[]) copy-start(v) y = f32[4] copy-done(a)", "copy"),
        ("a = ((f32[], f32[]), f32[], s32[]) async-start(s, s), calls=sum  b = ((f32[], f32[]), f32[], s32[]) async-update(a) y = f32[] async-done(b)", "call"),
        ("a = ((f32[4]), f32[4], s32[]) negate-start(v) y = f32[4] negate-done(a)", "negate"),
        ("a = ((f32[]), f32[]) all-reduce-start(s), to_apply=sum  y = f32[] all-reduce-done(a)", "all-reduce"),
        ("a = f32[4] all-reduce-start(v), to_apply=sum  y = f32[4] all-reduce-done(a)", "all-reduce"),
        ("a = (f32[4], f32[4]) all-gather-start(v), dimensions={0} y = f32[4] all-gather-done(a)", "all-gather"),
        ("a = (f32[4], f32[4], u32[], u32[]) collective-permute-start(v), source_target_pairs={} y = f32[4] collective-permute-done(a)", "collective-permute"),
        // The data arrives at the done, after the send that may be what provides it.
        ("t = token[] after-all() r = (f32[4], u32[], token[]) recv(t) a = (f32[4], u32[], token[]) send(v, t), control-predecessors={r}
          y = (f32[4], token[]) recv-done(r), control-predecessors={a} z = token[] send-done(a)", "after-all send recv"),
        ("a = (f32[], f32[], u32[]) copy-start(s) b = opt-barrier(a) y = f32[] copy-done(b)", "copy constant constant tuple opt-barrier get-tuple-element"),
    ] {
        assert_eq!(opcodes(body), expected, "{body}");
    }
}

#[test]
fn compact_replica_groups_are_expanded() {
    for (written, expected) in [
        ("[2,3]<=[6]", vec![vec![0, 1, 2], vec![3, 4, 5]]),
        ("[3,2]<=[2,3]T(1,0)", vec![vec![0, 3], vec![1, 4], vec![2, 5]]),
        ("mesh['a'=2,'b'=3] {'a'}", vec![vec![0, 3], vec![1, 4], vec![2, 5]]),
        ("mesh['a'=2,'b'=2] {'b','a'}", vec![vec![0, 2, 1, 3]]),
        ("mesh['a'=4] {'a':(1)2}", vec![vec![0, 2], vec![1, 3]]),
        ("mesh['a'=2,'b'=2], device_ids=(3,1,2,0) {'b'}", vec![vec![3, 1], vec![2, 0]]),
        ("mesh['a'=2,'b'=2], device_ids=([2,2]T(1,0)) {'b'}", vec![vec![0, 2], vec![1, 3]]),
    ] {
        let module = around(&format!("y = f32[] all-reduce(s), replica_groups={written}, to_apply=sum")).unwrap();
        let Op::Collective(spec) = &module.entry().insts[6].op else { panic!("a collective") };
        assert_eq!(spec.groups, expected, "{written}");
    }
}

#[test]
fn malformed_instructions_are_refused_with_the_cause() {
    let gather = "collapsed_slice_dims={0}, index_vector_dim=1";
    let scatter = "inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=sum";
    for (instruction, expected) in [
        ("f32[4] add(v)", "expected 2 operands"),
        ("f32[4] add(v, s)", "differ in size"),
        ("f32[] add(s, i)", "differ in type"),
        ("s32[] exponential(i)", "floating-point or complex"),
        ("f32[] select(i, s, s)", "type pred"),
        ("f64[] bitcast-convert(s)", "last size"),
        ("f32[5] bitcast(v)", "different amounts of memory"),
        ("f32[4] iota(), iota_dimension=1", "rank 1"),
        ("f32[5,4] broadcast(v), dimensions={0}", "differs in size"),
        ("f32[5] reshape(v)", "4 elements"),
        ("f32[4,4] transpose(x), dimensions={0,0}", "appears twice"),
        ("f32[4,6] reverse(x), dimensions={-1}", "out of range"),
        ("f32[5] slice(v), slice={[0:5]}", "not a range"),
        ("f32[4] slice(v), slice={[0:4:0]}", "must be positive"),
        ("f32[0] pad(v, s), padding=-3_-3", "crops"),
        ("f32[4] pad(v, s), padding=0_0_9223372036854775807", "too large"),
        ("f32[8] concatenate(v, x), dimensions={0}", "may differ only"),
        ("f32[5] dynamic-slice(v, i), dynamic_slice_sizes={5}", "does not fit"),
        ("f32[4] dynamic-update-slice(v, v, s)", "integer scalar"),
        (
            &format!("f32[4,7] gather(x, n), {gather}, offset_dims={{1}}, start_index_map={{0}}, slice_sizes={{1,7}}"),
            "does not fit",
        ),
        (
            &format!(
                "f32[4,6] gather(x, n), {gather}, offset_dims={{1}}, start_index_map={{0,1}}, slice_sizes={{1,6}}"
            ),
            "start_index_map has 2",
        ),
        (&format!("f32[4,6] scatter(x, n, x), {scatter}, update_window_dims={{0}}"), "one window for each index"),
        ("s32[] reduce(n, i), dimensions={0,1}, to_apply=sum", "parameter 0 of `sum`"),
        ("f32[4] reduce-window(v, s), window={size=1 stride=0}, to_apply=sum", "must be positive"),
        ("f32[4] sort(v), dimensions={0}, to_apply=sum", "must return pred[]"),
        ("(f32[5], s32[5]) topk(v), k=5", "k is 5"),
        ("f32[4,4] convolution(x, x), dim_labels=bf_oi->bf, feature_group_count=2", "2 groups"),
        ("c64[3] fft(v), fft_type=RFFT, fft_length={5}", "must end in [5]"),
        ("f32[4,6] cholesky(x)", "square"),
        ("f32[] get-tuple-element(s), index=0", "must be a tuple"),
        ("f32[] while(s), condition=sum, body=sum", "2 parameters"),
        ("f32[] conditional(s, s), branch_computations={sum}", "selector"),
        ("token[] outfeed(v, s)", "must be a token"),
        ("f32[12] all-gather(v), replica_groups={{0,1}}, dimensions={0}", "2 devices"),
        ("f32[] all-reduce(s), replica_groups={{0},{0}}, to_apply=sum", "appears twice"),
        ("f32[] all-reduce(s)", "`to_apply` is missing"),
        ("f32[] negate(s), control-predecessors={later}", "not defined before"),
    ] {
        let message = around(&format!("y = {instruction}")).map(drop).unwrap_err().to_string();
        assert!(message.contains(expected), "{instruction}: {message}");
    }
}

#[test]
fn deep_nesting_is_an_error() {
    let nested =
        |open: &str, inner: &str, close: &str, depth| format!("{}{inner}{}", open.repeat(depth), close.repeat(depth));
    for depth in [100, 100_000] {
        assert!(around(&format!("y = {} parameter(6)", nested("(", "f32[]", ")", depth))).is_err());
        assert!(around(&format!("y = {}", nested("negate(", "s", ")", depth))).is_err());
        assert!(around(&format!("y = f32[] constant({})", nested("(", "1", ")", depth))).is_err());
    }
    let doubling: String = (0..100).map(|n| format!("t{} = tuple(t{n}, t{n}) ", n + 1)).collect();
    assert!(around(&format!("t0 = tuple() {doubling}")).is_err());
}

/// Whatever a damaged file is read as, it is a module that can be written and read again.
#[test]
fn damaged_files_never_panic() {
    let mut random = fastrand::Rng::with_seed(7);
    let mut refused = 0;
    for round in 0..300 {
        let mut bytes = if round % 2 == 0 { OPERATIONS.as_bytes() } else { OPERATIONS_FROM_XLA }.to_vec();
        // Damage to numbers gets furthest.
        let is_number = |byte: u8| if round % 2 == 0 { byte.is_ascii_digit() } else { byte < 8 };
        let targets: Vec<usize> = (0..bytes.len()).filter(|&at| round % 3 == 0 || is_number(bytes[at])).collect();
        let at = random.choice(targets).unwrap();
        bytes[at] = if round % 2 == 0 { *random.choice(b"012379-,}(\"\xc3").unwrap() } else { random.u8(..12) };
        let source = Source::new("damaged", bytes);
        match parse(&source, &ImportOptions::default()) {
            Ok(module) => drop(parse_bytes(&to_proto(&module)).unwrap()),
            Err(faults) => refused += usize::from(source.render(&faults, false).starts_with("error")),
        }
    }
    assert!(refused > 150, "{refused}");
}
