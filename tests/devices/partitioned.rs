//! Modules with sharding annotations.

use super::*;
use serde_json::Value;

/// `torch_uneven` is from PyTorch/XLA 2.9, with eager PyTorch's results: a step of SGD on a small MLP, in which
/// `mark_sharding` cuts a batch of 22 and a weight of 30 rows among four devices.
const NAMES: [&str; 6] = ["annotated", "fully_sharded", "experts", "partly_manual", "explicit", "torch_uneven"];

fn inspect(sandbox: &Sandbox, arguments: &[&str]) -> Value {
    serde_json::from_str(&sandbox.xla_aot(&[&["inspect", "--json"], arguments].concat()).succeeds()).unwrap()
}

#[test]
fn they_give_their_front_ends_results_in_every_form() {
    let sandbox = Sandbox::with(&[]);
    for name in NAMES {
        let [run, hlo, input, expect] = sharded(name);
        sandbox.xla_aot(&["opt", &hlo, "-o", "m.pb"]).succeeds();
        for module in [&hlo, &hlo.replace(".hlo", ".mlir"), "m.pb"] {
            sandbox.xla_aot(&[&run, module, &input, &expect]).succeeds();
            assert_eq!(inspect(&sandbox, &[module])["devices"], 4, "{module} of {name}");
        }
        for way in [&[TARGETS[1], &["--matmul-precision=highest"]].concat()[..], &["--interpret"]] {
            Outcome::of(sandbox.command(BINARY).args(sharded(name)).args(way)).succeeds();
        }
    }
}

#[test]
fn the_devices_share_the_work_and_one_partition_does_it_all() {
    let sandbox = Sandbox::with(&[]);
    for name in ["fully_sharded", "experts"] {
        Outcome::of(sandbox.command(BINARY).args(sharded(name)).arg("--num_partitions=1")).succeeds();
        for form in ["hlo", "mlir"] {
            let module = testdata(&format!("sharded/{name}.{form}"));
            let (each, whole) = (inspect(&sandbox, &[&module]), inspect(&sandbox, &[&module, "--num_partitions=1"]));
            assert_eq!((&whole["devices"], &whole["exchanged_bytes"]), (&1.into(), &0.into()));
            assert!(each["flops"].as_f64().unwrap() < 0.27 * whole["flops"].as_f64().unwrap(), "{module}");
        }
    }
    let arguments = ["compile", &testdata("sharded/experts.hlo"), "--num_partitions=2"];
    sandbox.xla_aot(&arguments).fails(2, "its sharding is for 4 devices, but the module is for 2");
}

#[test]
fn inspect_shows_what_a_device_holds_and_receives() {
    let module = "HloModule m
        ENTRY main {
          x = f32[402,64] parameter(0), sharding={devices=[4,1]<=[4]}
          w = f32[64,32] parameter(1), sharding={devices=[2,1,2]<=[4] last_tile_dim_replicate}
          ROOT y = f32[402,32] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0},
            sharding={devices=[4,1]<=[4]}
        }";
    let sandbox = Sandbox::with(&[("m.hlo", module)]);
    sandbox.xla_aot(&["compile", "m.hlo"]).succeeds();
    let report = inspect(&sandbox, &["m.aot"]);
    assert_eq!(report["parameters"][0]["shard"], "f32[101,64]");
    assert_eq!(report["parameters"][1]["sharding"], "{devices=[2,1,2]<=[4] last_tile_dim_replicate}");
    assert_eq!(report["device_parameter_bytes"], (101 * 64 + 32 * 32) * 4);
    // The other half of the weight.
    assert_eq!(report["exchanged_bytes"], 32 * 32 * 4);
    let text = sandbox.xla_aot(&["inspect", "m.aot"]).succeeds();
    for shown in ["Each receives  4.00 KiB in a call", "f32[101,32]", "{devices=[4,1]<=[4]}", "all-gather y"] {
        assert!(text.contains(shown), "{text}");
    }
}

#[test]
fn a_note_names_what_replicates_a_large_array() {
    let module = "HloModule m
        less { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = compare(a, b), direction=LT }
        ENTRY main {
          x = f32[300000] parameter(0), sharding={devices=[2]<=[2]}
          ROOT ordered = sort(x), dimensions={0}, to_apply=less
        }";
    let outcome = Sandbox::with(&[("m.hlo", module)]).xla_aot(&["compile", "m.hlo"]);
    assert_eq!(outcome.stderr.matches("note: the sort `ordered` cannot be divided").count(), 1, "{outcome:#?}");
}
