//! The collectives that each way of sharding a program leads to. `driver/tests/sharded.rs` checks the results.

use super::partitioned;
use crate::hlo::{Grid, Module, Op};
use crate::passes::remove_dead_code;
use crate::passes::tests::module;

const ROWS: &str = "sharding={devices=[4,1]<=[4]}";
const COLUMNS: &str = "sharding={devices=[1,4]<=[4]}";
const WHOLE: &str = "sharding={replicated}";
const MATMUL: &str = "lhs_contracting_dims={1}, rhs_contracting_dims={0}";
const GRADIENT: &str = "lhs_contracting_dims={0}, rhs_contracting_dims={0}";

fn partition(entry: &str) -> (Module, Vec<String>) {
    partition_module(module("", entry))
}

fn partition_module(module: Module) -> (Module, Vec<String>) {
    let mut outcome = partitioned(&module, Grid::of(&module).unwrap()).unwrap();
    remove_dead_code(&mut outcome.module);
    crate::hlo::verify(&outcome.module).unwrap();
    (outcome.module, outcome.notes)
}

/// Each with the shape of its result.
fn collectives(entry: &str) -> Vec<String> {
    let (module, _) = partition(entry);
    let insts = module.entry().insts.iter().filter(|inst| matches!(inst.op, Op::Collective(_)));
    insts.map(|inst| format!("{} {}", inst.op.name(), inst.shape)).collect()
}

fn train_step(weight: &str) -> Vec<String> {
    collectives(&format!(
        "x = f32[256,32] parameter(0), {ROWS}
        w = f32[32,16] parameter(1), {weight}
        y = f32[256,16] dot(x, w), {MATMUL}
        g = f32[32,16] dot(x, tanh(y)), {GRADIENT}
        ROOT next = subtract(w, g), {weight}"
    ))
}

#[test]
fn data_parallelism_only_reduces_the_gradients() {
    assert_eq!(train_step(WHOLE), ["all-reduce f32[32,16]"]);
}

#[test]
fn fully_sharded_weights_are_gathered_and_their_gradients_scattered() {
    assert_eq!(train_step(ROWS), ["all-gather f32[32,16]", "reduce-scatter f32[8,16]"]);
    assert_eq!(train_step(COLUMNS), ["all-gather f32[32,16]", "reduce-scatter f32[32,4]"]);
}

#[test]
fn tensor_parallel_branches_share_one_all_reduce() {
    let found = collectives(&format!(
        "x = f32[8,32] parameter(0), {WHOLE}
        up = f32[32,128] parameter(1), {COLUMNS}
        down = f32[128,32] parameter(2), {ROWS}
        h = f32[8,128] dot(x, up), {MATMUL}
        a = f32[8,32] dot(tanh(h), down), {MATMUL}
        b = f32[8,32] dot(exponential(h), down), {MATMUL}
        ROOT y = add(a, b)"
    ));
    assert_eq!(found, ["all-reduce f32[8,32]"]);
}

#[test]
fn tokens_go_to_their_experts_and_back() {
    let found = collectives(
        "tokens = f32[4,4,8,64] parameter(0), sharding={devices=[1,4,1,1]<=[4]}
        w = f32[4,64,64] parameter(1), sharding={devices=[4,1,1]<=[4]}
        h = f32[4,4,8,64] dot(tokens, w), lhs_batch_dims={0}, rhs_batch_dims={0}, lhs_contracting_dims={3},
            rhs_contracting_dims={1}
        ROOT y = tanh(h), sharding={devices=[1,4,1,1]<=[4]}",
    );
    assert_eq!(found, ["all-to-all f32[4,1,8,64]", "all-to-all f32[1,4,8,64]"]);
}

#[test]
fn a_window_takes_only_its_halos() {
    let found = collectives(&format!(
        "x = f32[30,8] parameter(0), {ROWS}
        ROOT y = f32[30,8] reduce-window(x, f32[] constant(0)), window={{size=3x3 pad=1_1x1_1}}, to_apply=add, {ROWS}"
    ));
    assert_eq!(found, ["collective-permute f32[1,8]"; 2]);
}

#[test]
fn resharding_takes_the_cheapest_collectives() {
    for (from, to, expected) in [
        (WHOLE, ROWS, &[][..]),
        (ROWS, COLUMNS, &["all-to-all f32[2,8]"]),
        (ROWS, "sharding={devices=[2,1,2]<=[4] last_tile_dim_replicate}", &["all-gather f32[4,8]"]),
        ("sharding={devices=[2,2]<=[4]}", "sharding={devices=[2,2]<=[2,2]T(1,0)}", &["collective-permute f32[4,4]"]),
        ("sharding={devices=[2,1,2]0,2,1,3 last_tile_dim_replicate}", ROWS, &["collective-permute f32[2,8]"]),
    ] {
        assert_eq!(collectives(&format!("x = f32[8,8] parameter(0), {from}\nROOT y = copy(x), {to}")), expected);
    }
}

#[test]
fn a_lookup_moves_the_rows_and_not_the_table() {
    let found = collectives(&format!(
        "table = f32[1000,16] parameter(0), {ROWS}
        ids = s32[6] parameter(1), sharding={{replicated}}
        ROOT rows = f32[6,16] gather(table, ids), offset_dims={{1}}, collapsed_slice_dims={{0}}, start_index_map={{0}},
            index_vector_dim=1, slice_sizes={{1,16}}"
    ));
    assert_eq!(found, ["all-reduce u32[6,16]"]);
}

#[test]
fn a_sort_moves_the_axes_off_its_dimension() {
    let found =
        collectives(&format!("x = f32[16,8] parameter(0), {ROWS}\nROOT y = sort(x), dimensions={{0}}, to_apply=ge"));
    assert_eq!(found, ["all-to-all f32[4,8]", "all-to-all f32[16,2]"]);
}

#[test]
fn random_bits_and_constants_are_made_where_they_lie() {
    for algorithm in ["rng_philox", "rng_three_fry"] {
        let (module, _) = partition(&format!(
            "key = u64[2] parameter(0)
            ones = u32[64,64] broadcast(u32[] constant(1)), dimensions={{}}
            both = (u64[2], u32[64,64]) rng-bit-generator(key), algorithm={algorithm}
            bits = get-tuple-element(both), index=1
            a = add(bits, ones), {COLUMNS}
            b = negate(ones), {ROWS}
            ROOT r = tuple(a, b)"
        ));
        let arrays = module.entry().insts.iter().flat_map(|inst| inst.shape.arrays());
        assert_eq!(arrays.map(|array| array.element_count()).max(), Some(64 * 16));
        assert!(!module.entry().insts.iter().any(|inst| matches!(inst.op, Op::Collective(_))));
    }
}

#[test]
fn only_an_operation_that_replicates_a_large_array_is_noted() {
    let notes = |size: usize, operation: &str| {
        partition(&format!("x = f32[{size}] parameter(0), sharding={{devices=[4]<=[4]}}\nROOT y = {operation}")).1
    };
    let sort = "sort(x), dimensions={0}, to_apply=ge";
    assert_eq!(
        notes(1 << 20, sort),
        ["the sort `y` cannot be divided as its arrays are sharded, so it replicates f32[1048576] (4.00 MiB)"]
    );
    assert_eq!(notes(1 << 20, "f32[] custom-call(x), custom_call_target=\"mine\"").len(), 1);
    assert!(notes(1 << 10, sort).is_empty() && notes(1 << 20, "negate(x), sharding={replicated}").is_empty());
}

#[test]
fn narrow_parts_travel_narrow_unless_that_loses_too_much() {
    for (ty, precision, sent) in [("bf16", "default", "bf16"), ("bf16", "highest", "f32"), ("f8e5m2", "default", "f32")]
    {
        let found = collectives(&format!(
            "x = {ty}[4,256] parameter(0), {COLUMNS}
            w = {ty}[256,4] parameter(1), {ROWS}
            ROOT y = {ty}[4,4] dot(x, w), {MATMUL}, operand_precision={{{precision},{precision}}}"
        ));
        assert_eq!(found, [format!("all-reduce {sent}[4,4]")]);
    }
}

/// JAX's `vmap` of a `dynamic_update_slice` gives an index for every dimension, even those that it writes whole.
#[test]
fn each_sequence_updates_its_cache_where_that_lies() {
    let found = collectives(
        "cache = f32[4,64,8] parameter(0), sharding={devices=[2,1,2]<=[4]}
        at = s32[4,2] parameter(1)
        new = f32[4,1,8] parameter(2)
        ROOT next = scatter(cache, at, new), update_window_dims={1,2}, inserted_window_dims={}, index_vector_dim=1,
            scatter_dims_to_operand_dims={1,2}, input_batching_dims={0}, scatter_indices_batching_dims={0}, to_apply=add",
    );
    assert_eq!(found, [""; 0]);
}

#[test]
fn donors_take_results_that_are_sharded_as_they_are() {
    let aliases = |results: [&str; 2]| {
        let mut module = module(
            "",
            &format!(
                "a = f32[8,8] parameter(0), {ROWS}
                b = f32[8,8] parameter(1), {COLUMNS}
                first = negate(b), {}
                second = negate(a), {}
                ROOT r = tuple(first, second)",
                results[0], results[1]
            ),
        );
        module.pair_donors([0, 1]);
        let outcome = partitioned(&module, Grid::of(&module).unwrap()).unwrap();
        let tiles = Vec::from_iter(outcome.tilings.results.iter().map(|tiling| tiling.tiles.clone()));
        (Vec::from_iter(outcome.module.aliases.iter().map(|alias| (alias.parameter, alias.result))), tiles)
    };
    assert_eq!(aliases([COLUMNS, ROWS]), (vec![(0, 1), (1, 0)], vec![vec![1, 4], vec![4, 1]]));
    assert_eq!(aliases([WHOLE, ROWS]), (vec![(0, 1)], vec![vec![], vec![4, 1]]));
}

#[test]
fn a_concatenation_of_many_parts_stays_as_long_as_it_was() {
    let parts = String::from_iter((0..400).map(|part| format!("p{part} = f32[3] parameter({part}), {WHOLE}\n")));
    let names = Vec::from_iter((0..400).map(|part| format!("p{part}"))).join(", ");
    let (module, _) =
        partition(&format!("{parts}ROOT all = concatenate({names}), dimensions={{0}}, sharding={{devices=[4]<=[4]}}"));
    assert!(module.entry().insts.len() < 450);
}

#[test]
fn a_scan_gathers_short_rows_once_and_fetches_long_ones_as_it_goes() {
    for (width, before_the_loop, within_it) in [(8, "all-gather", ""), (1 << 20, "", "all-reduce")] {
        let state = format!("(s32[], f32[64,{width}], f32[1,{width}])");
        let callees = format!(
            "goes_on {{ s = {state} parameter(0)  i = get-tuple-element(s), index=0
                ROOT r = compare(i, s32[] constant(64)), direction=LT }}
            step {{ s = {state} parameter(0)  i = get-tuple-element(s), index=0  xs = get-tuple-element(s), index=1
                sum = get-tuple-element(s), index=2
                x = f32[1,{width}] dynamic-slice(xs, i, s32[] constant(0)), dynamic_slice_sizes={{1,{width}}}
                ROOT r = tuple(add(i, s32[] constant(1)), xs, add(sum, x)) }}"
        );
        let entry = format!(
            "xs = f32[64,{width}] parameter(0), {ROWS}
            last = while(tuple(s32[] constant(0), xs, f32[1,{width}] parameter(1))), condition=goes_on, body=step
            ROOT sum = get-tuple-element(last), index=2"
        );
        let (module, _) = partition_module(module(&callees, &entry));
        let found = |name: &str| {
            let insts = &module.computations.iter().find(|it| it.name == name).unwrap().insts;
            String::from_iter(insts.iter().filter(|it| matches!(it.op, Op::Collective(_))).map(|it| it.op.name()))
        };
        assert_eq!([found("main"), found("step")], [before_the_loop, within_it]);
    }
}
