//! `inspect`, and the graphs that `opt` draws.

#![cfg(feature = "compiler")]

mod common;

use common::Sandbox;
use serde_json::{Value, json};

const MODULE: &str = r#"HloModule m, input_output_alias={ {}: (0, {}, may-alias) }
ENTRY main {
  Arg_0.1 = f32[4,5] parameter(0), metadata={op_name="params['w']"}
  x = f32[4,30] parameter(1), metadata={op_name="</script><img src=x>\"]; evil [label=\"x"}
  y = f32[30,5] parameter(2)
  product = dot(x, y), lhs_contracting_dims={1}, rhs_contracting_dims={0}, metadata={op_name="</script><img src=x>"}
  ROOT sum = add(Arg_0.1, product)
}"#;

fn json_of(sandbox: &Sandbox, input: &str) -> Value {
    serde_json::from_str(&sandbox.xla_aot(&["inspect", input, "--json"]).succeeds()).unwrap()
}

#[test]
fn a_module_and_its_artifact_show_the_same_facts() {
    let sandbox = Sandbox::with(&[("m.hlo", MODULE)]);
    sandbox.xla_aot(&["compile", "m.hlo", "--xla_allow_excess_precision"]).succeeds();
    let text = sandbox.xla_aot(&["inspect", "m.aot"]).succeeds();
    assert!(
        ["parameter 0, params['w']", "xla_allow_excess_precision"].iter().all(|part| text.contains(part)),
        "{text}"
    );
    assert_eq!(sandbox.xla_aot(&["inspect", "m.hlo", "--xla_allow_excess_precision"]).succeeds(), text);

    let facts = json_of(&sandbox, "m.aot");
    // A multiply and an add for each term, and one add for each result. Each array is read or written once.
    let (flops, bytes) = (2 * 4 * 5 * 30 + 4 * 5, 4 * (20 + 120 + 150 + 20));
    assert_eq!(
        [&facts["flops"], &facts["bytes"], &facts["results"][0]["alias"]],
        [&json!(flops), &json!(bytes), &json!(0)]
    );
    assert_eq!(facts["kernels"].as_array().unwrap().len(), 1);
}

#[test]
fn names_stay_text_in_the_page_and_in_the_graph() {
    let sandbox = Sandbox::with(&[("m.hlo", MODULE)]);
    let page = sandbox.xla_aot(&["inspect", "m.hlo", "--html"]).succeeds();
    assert!(page.contains("img src=x") && !page.contains("<img"));
    assert!(!page.contains("src=\"http") && !page.contains("href=\"http"));
    let graph = sandbox.xla_aot(&["opt", "m.hlo", "--format=dot"]).succeeds();
    assert!(graph.contains(r#"\"]; evil [label=\"x"#), "{graph}");
}

/// Each kernel's `file:line` in the JSON, in the order of the module.
fn lines(sandbox: &Sandbox, input: &str) -> Vec<String> {
    let facts = json_of(sandbox, input);
    let line = |kernel: &Value| match kernel.get("location").expect("the key") {
        Value::Null => "-".to_owned(),
        location => format!("{}:{}", location["file"].as_str().unwrap(), location["line"]),
    };
    facts["kernels"].as_array().unwrap().iter().map(line).collect()
}

/// The product is in a package that line 3 calls. The sort is in a function of JAX's that line 5 calls.
#[test]
fn every_format_of_a_real_export_gives_the_users_lines() {
    let sandbox = Sandbox::with(&[]);
    for format in ["hlo", "pb", "mlir"] {
        let export = common::testdata(&format!("source_lines/model.{format}"));
        assert_eq!(lines(&sandbox, &export), ["model.py:3", "model.py:5"], "{format}");
    }
}

fn negation(tables: &str, metadata: &str) -> String {
    format!(
        "HloModule m\n{tables}\nENTRY main {{ x = f32[4] parameter(0) ROOT y = negate(x), metadata={{{metadata}}} }}"
    )
}

#[test]
fn an_artifact_keeps_the_files_name_but_not_its_folders() {
    let module = |path: &str| negation("", &format!(r#"source_file="{path}" source_line=12"#));
    let sandbox = Sandbox::with(&[("a.hlo", &module("/home/ada/net.py")), ("b.hlo", &module(r"C:\\bob\\net.py"))]);
    let manifests = ["a", "b"].map(|stem| {
        sandbox.xla_aot(&["compile", &format!("{stem}.hlo"), "--name=m", "-o", stem]).succeeds();
        std::fs::read_to_string(sandbox.path(&format!("{stem}/manifest.json"))).unwrap()
    });
    assert_eq!(manifests[0], manifests[1]);
    assert!(sandbox.xla_aot(&["inspect", "a"]).succeeds().contains(" net.py:12"));
    let page = sandbox.xla_aot(&["inspect", "a.hlo", "--html"]).succeeds();
    assert!(page.contains("net.py") && !page.contains("/home/ada"));
    assert!(!sandbox.xla_aot(&["opt", "a.hlo"]).succeeds().contains("net.py"));
}

#[test]
fn a_call_stack_that_leads_nowhere_gives_no_line() {
    let tables = r#"FileNames 1 "a.py" FileLocations 1 {file_name_id=1 line=4} 2 {file_name_id=9 line=5}
        StackFrames 1 {file_location_id=1 parent_frame_id=1} 2 {file_location_id=2 parent_frame_id=3} 3 {file_location_id=7}"#;
    for (frame, expected) in [("1", "a.py:4"), ("2", "-"), ("3", "-"), ("4", "-"), ("-1", "-")] {
        let sandbox = Sandbox::with(&[("m.hlo", &negation(tables, &format!("stack_frame_id={frame}")))]);
        assert_eq!(lines(&sandbox, "m.hlo"), [expected], "frame {frame}");
    }
}

#[test]
fn every_form_of_an_mlir_location_is_read() {
    let cases = [
        (r#""a.py":3:1"#, "a.py:3"),
        (r##""name \"#package\":1"("a.py":3:1 to 4:2)"##, "a.py:3"),
        (r#"callsite("f"("a.py":3:1) at "b.py":4:1)"#, "a.py:3"),
        (r#"callsite(#package at callsite("b.py":4:1 at "c.py":5:1))"#, "b.py:4"),
        (r#"fused<"note">[unknown, "b.py":4:1, "c.py":5:1]"#, "b.py:4"),
        ("#package", "linear.py:9"),
        ("#cycle", "-"),
        ("unknown", "-"),
    ];
    for (location, expected) in cases {
        let module = format!(
            r#"func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {{
              %y = stablehlo.negate %x : tensor<4xf32> loc({location})
              return %y : tensor<4xf32>
            }}
            #package = loc("/env/site-packages/flax/linear.py":9:1)
            #cycle = loc(callsite(#cycle at #cycle))"#
        );
        assert_eq!(lines(&Sandbox::with(&[("m.mlir", &module)]), "m.mlir"), [expected], "{location}");
    }
}

#[test]
fn each_stored_array_has_its_reason() {
    let module = "less { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = compare(a, b), direction=LT }
        ENTRY main { x = f32[64] parameter(0)  sorted = sort(x), dimensions={0}, to_apply=less
          ROOT y = f32[128] concatenate(sorted, x), dimensions={0} }";
    let (sorted, result) = ("its operation needs a kernel of its own", "it is a result of the model");
    let sandbox = Sandbox::with(&[("m.hlo", module)]);
    let has_row = |text: &str, cells: [&str; 3]| text.lines().any(|row| cells.iter().all(|cell| row.contains(cell)));

    sandbox.xla_aot(&["compile", "m.hlo"]).succeeds();
    let text = sandbox.xla_aot(&["inspect", "m.aot"]).succeeds();
    assert!(has_row(&text, ["sort sorted", "f32[64]", sorted]), "{text}");
    assert!(has_row(&text, ["concatenate y", "f32[128]", result]), "{text}");
    let facts = json_of(&sandbox, "m.aot");
    assert_eq!(facts["kernels"][0]["stored"], json!([{"shape": "f32[64]", "reasons": [sorted]}]));
    let buffers = sandbox.xla_aot(&["opt", "m.hlo", "--stage=buffer-assignment"]).succeeds();
    assert!(has_row(&buffers, ["256", "sort sorted", sorted]), "{buffers}");
}
