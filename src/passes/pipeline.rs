//! The passes in order.

use super::collectives::{combine, decompose_permutes, pipeline_loops};
use super::pass::{Pass, joint, needed, optional};
use super::*;
use crate::hlo::CollectiveKind::{AllGather, AllReduce, ReduceScatter};
use crate::hlo::HloStage;
use crate::machine::{Machine, Sweeps};
use crate::options::{Flags, Pipelining};

/// Takes a verified module to one whose every kernel is a fusion.
/// Work on large constants is folded only if there is an `evaluator` to do it.
pub fn pipeline<'a>(
    machine: &'a Machine,
    flags: &'a Flags,
    evaluator: Option<Evaluator<'a>>,
    shared: Option<&'a StoredForms>,
) -> Vec<Pass<'a>> {
    // A pass that `opt` names runs whatever its flag says.
    let pipelining = |name, kind, mode| {
        let pass = optional(name, move |module| pipeline_loops(module, kind, mode == Pipelining::Explicit));
        pass.enabled_by(matches!(mode, Pipelining::On | Pipelining::Explicit)).with_devices()
    };
    let combining =
        |name, kind, threshold| optional(name, move |module| combine(module, kind, threshold)).with_devices();
    vec![
        needed("partition", partition::partition),
        needed("note-transfers", note_transfers::note_transfers),
        needed("inline-calls", inline_calls::inline_calls),
        needed("remove-dynamic-dims", dynamic_dims::remove_dynamic_dims),
        needed("number-devices", collectives::number_devices).with_devices(),
        needed("expand", |module| expand::expand(module, machine)),
        needed("inline-expansions", inline_calls::inline_calls),
        needed("split-complex", split_complex::split_complex).reaching(HloStage::Core),
        needed("flatten-tuples", flatten_tuples::flatten_tuples),
        optional("share-computations", share_computations::share_computations),
        needed("simplify", simplify::simplify),
        optional("localise-selections", local_updates::localise_selections),
        optional("localise-additions", local_updates::localise_additions),
        // Before loops are trimmed, which takes the transposes of their filters out of them.
        optional("assign-layouts", |module| assign_layouts::assign_layouts(module, machine)),
        optional("merge-branch-operands", merge_branch_operands::merge_branch_operands).with_control_flow(),
        // Trimming makes bounds constant, for unrolling; and unrolling an inner loop shows more to trim from the outer.
        optional("trim-loops", trim_loops::trim_loops).with_control_flow(),
        optional("simplify", simplify::simplify).with_control_flow(),
        optional("unroll-control-flow", unroll_control_flow::unroll_control_flow).with_control_flow(),
        optional("speculate-branches", |module| speculate_branches::speculate_branches(module, machine))
            .with_control_flow(),
        optional("simplify", simplify::simplify).with_control_flow(),
        optional("trim-loops", trim_loops::trim_loops).with_control_flow(),
        optional("simplify", simplify::simplify).with_control_flow(),
        optional("decompose-permutes", |module| {
            decompose_permutes(module, flags.xla_gpu_collective_permute_decomposer_threshold)
        })
        .enabled_by(flags.xla_gpu_enable_pipelined_p2p)
        .with_devices(),
        pipelining("pipeline-all-reduce", AllReduce, flags.xla_gpu_pipeline_all_reduce),
        pipelining("pipeline-all-gather", AllGather, flags.xla_gpu_pipeline_all_gather),
        pipelining("pipeline-reduce-scatter", ReduceScatter, flags.xla_gpu_pipeline_reduce_scatter),
        optional("double-buffer-loops", double_buffer_loops::double_buffer_loops)
            .enabled_by(flags.xla_gpu_enable_while_loop_double_buffering),
        combining("all-gather-combiner", AllGather, flags.xla_gpu_all_gather_combine_threshold_bytes),
        combining("all-reduce-combiner", AllReduce, flags.xla_gpu_all_reduce_combine_threshold_bytes),
        combining("reduce-scatter-combiner", ReduceScatter, flags.xla_gpu_reduce_scatter_combine_threshold_bytes),
        needed("lower-collectives", collectives::lower_collectives).with_devices(),
        optional("simplify", simplify::simplify).with_devices(),
        // A GPU reads the copies from its L2 cache, and its matrix units take them where they lie.
        optional("group-heads", group_heads::group_heads).only_if(machine.skeletons.sweeps == Sweeps::Softmax),
        optional("narrow-dots", narrow_dots::narrow_dots),
        optional("split-phases", split_phases::split_phases),
        optional("delay-widening", delay_widening::delay_widening).only_if(evaluator.is_some()),
        joint("fold-weights", move |modules| evaluator.map_or(Ok(()), |e| fold_weights::fold_weights(modules, e)))
            .only_if(evaluator.is_some()),
        optional("sink-weights", sink_weights::sink_weights).with_control_flow(),
        optional("widen-floats", widen_floats::widen_floats).enabled_by(flags.xla_allow_excess_precision),
        optional("orient-dots", orient_dots::orient_dots),
        optional("merge-dots", |module| merge_dots::merge_dots(module, machine, flags.xla_gpu_dot_merger_threshold_mb)),
        // So that a reduction that a rule has made can merge with the module's own.
        optional("share-computations", share_computations::share_computations),
        needed("simplify", simplify::simplify),
        // Before reductions are split, which would hide a long softmax.
        optional("fuse-attention", |module| attention::fuse_attention(module, machine))
            .enabled_by(flags.xla_gpu_enable_triton_gemm || !machine.skeletons.library_gemm),
        optional("tile-attention", |module| attention::tile_attention(module, machine)),
        optional("split-reductions", |module| split_reductions::split_reductions(module, machine)),
        optional("split-scatters", |module| split_scatters::split_scatters(module, machine)),
        needed("simplify", simplify::simplify),
        optional("contract-recurrences", |module| contract_recurrences::contract_recurrences(module, machine))
            .only_if(machine.instructions.has_fma)
            .with_control_flow(),
        // After the last simplification, which would fold the transposes away.
        optional("transpose-terms", |module| transpose_terms::transpose_terms(module, machine))
            .only_if(machine.costs.transposed_operands.is_some()),
        needed("drop-barriers", barriers::drop_barriers),
        needed("fuse", |module| fusion::fuse(module, machine, flags.xla_gpu_enable_dynamic_slice_fusion))
            .reaching(HloStage::Fused),
        optional("share-computations", share_computations::share_computations),
        joint("prepack", move |modules| prepack::prepack(modules, machine, flags, shared)),
        optional("note-counters", note_counters::note_counters).only_if(machine.skeletons.library_gemm),
        needed("limit-work", |module| limit_work::limit_work(module, machine)),
    ]
}
