//! Every flag that has an effect. An entry here gives it its field, its option, its help and its place in the manifest.

use super::declare::declare_flags;
use super::value::{AutotuneLevel, FlagValue, Pattern, Pipelining};
use super::{Flag, Group, Status};
use std::path::PathBuf;

/// XLA's default for the combiners: 30 MiB + 7.
const COMBINE_BYTES: i64 = 31_457_287;

declare_flags! {
    Passes {
        /// Merge independent dots that share an operand, while their other operands and results fit in this many MiB;
        /// 0 or less merges none
        Stable xla_gpu_dot_merger_threshold_mb: i32 = 64;
        /// Let contractions and library calls read and write slices of larger arrays in place
        Stable xla_gpu_enable_dynamic_slice_fusion: bool = true;
        /// Unroll each loop with a known trip count twice
        Stable xla_gpu_enable_while_loop_double_buffering: bool = false;
        /// CUDA: let small kernels share launches, and make small loops and branches single kernels
        Experimental xla_gpu_experimental_share_launches: bool = true;
        /// Keep bf16 and f16 intermediates in f32 between arithmetic operations, so that they are not rounded
        Experimental xla_allow_excess_precision: bool = false;
        /// Skip these passes; `xla-aot opt --list-passes` names them
        Experimental xla_disable_hlo_passes: Vec<String> = Vec::new();
        /// Run only these passes, and those without which no code can be generated
        Experimental xla_enable_hlo_passes_only: Vec<String> = Vec::new();
    },
    Contractions {
        /// Generate kernels for dots, with the operations round them fused in
        Stable xla_gpu_enable_triton_gemm: bool = true;
        /// Let cuBLASLt compete with the generated kernels
        Stable xla_gpu_cublas_fallback: bool = true;
        /// On sm_90a, use wgmma and TMA for every dot and attention that they can compute, even where they look slower
        Experimental xla_gpu_experimental_enable_hopper_kernels: bool = false;
    },
    Autotuning {
        /// 0 times nothing; 1 to 3 time the candidates; 4 and above also check their results. Only `tune` times
        /// anything unless this is given
        Stable xla_gpu_autotune_level: AutotuneLevel = AutotuneLevel { level: 4, is_given: false };
        /// Try every tiling, and not only a shortlist
        Stable xla_gpu_exhaustive_tiling_search: bool = false;
        /// How far candidates' results may differ, from level 4
        Experimental xla_gpu_autotune_gemm_rtol: f32 = 0.1;
        /// Leave out the candidates that spill registers, unless all do
        Experimental xla_gpu_filter_kernels_spilling_registers_on_autotuning: bool = true;
        /// Add the loaded and the timed tilings to this file
        Experimental xla_gpu_dump_autotune_results_to: Option<PathBuf> = None;
        /// Take tilings from this file
        Experimental xla_gpu_load_autotune_results_from: Option<PathBuf> = None;
        /// Fail if the loaded results lack a contraction
        Experimental xla_gpu_require_complete_aot_autotune_results: bool = false;
    },
    Collectives {
        /// Combine independent all-reduces up to this total size; 0 or less combines none
        Stable xla_gpu_all_reduce_combine_threshold_bytes: i64 = COMBINE_BYTES;
        /// Combine independent reduce-scatters up to this total size; 0 or less combines none
        Stable xla_gpu_reduce_scatter_combine_threshold_bytes: i64 = COMBINE_BYTES;
        /// Combine independent all-gathers up to this total size; 0 or less combines none
        Experimental xla_gpu_all_gather_combine_threshold_bytes: i64 = COMBINE_BYTES;
        /// With xla_gpu_enable_pipelined_p2p, make sends and receives of the acyclic collective-permutes in loops that
        /// have at least this many bytes
        Stable xla_gpu_collective_permute_decomposer_threshold: i64 = i64::MAX;
        /// Allow collective-permutes to be decomposed
        Experimental xla_gpu_enable_pipelined_p2p: bool = false;
        /// Reduce across devices in the order of each group, and not in NCCL's or MPI's own, so that every transport
        /// gives the same bits
        Experimental xla_gpu_deterministic_ops: bool = false;
        /// Overlap collectives with computation
        Stable xla_gpu_enable_latency_hiding_scheduler: bool = false;
        /// Defer a loop's all-reduces to its next iteration
        Stable xla_gpu_pipeline_all_reduce: Pipelining = Pipelining::Default;
        /// Start a loop's all-gathers one iteration early
        Stable xla_gpu_pipeline_all_gather: Pipelining = Pipelining::Default;
        /// Defer a loop's reduce-scatters to its next iteration
        Stable xla_gpu_pipeline_reduce_scatter: Pipelining = Pipelining::On;
    } switches {
        /// True is xla_gpu_pipeline_all_reduce=on, and false is =default
        Stable xla_gpu_enable_pipelined_all_reduce => xla_gpu_pipeline_all_reduce;
        /// True is xla_gpu_pipeline_all_gather=on, and false is =default
        Stable xla_gpu_enable_pipelined_all_gather => xla_gpu_pipeline_all_gather;
        /// True is xla_gpu_pipeline_reduce_scatter=on, and false is =default
        Stable xla_gpu_enable_pipelined_reduce_scatter => xla_gpu_pipeline_reduce_scatter;
    },
    Dumps {
        /// Write the module before and after the passes, its memory plan and its code to this folder; `-` is standard
        /// output, and `sponge` is Bazel's folder for a test's outputs
        Experimental xla_dump_to: Option<PathBuf> = None;
        /// Dump modules as text, which is implied unless another format is chosen
        Experimental xla_dump_hlo_as_text: bool = false;
        /// Dump modules as binary protos
        Experimental xla_dump_hlo_as_proto: bool = false;
        /// Dump modules as graphs for Graphviz
        Experimental xla_dump_hlo_as_dot: bool = false;
        /// Dump modules as graphs for a browser
        Experimental xla_dump_hlo_as_html: bool = false;
        /// Dump only the modules whose names match
        Experimental xla_dump_hlo_module_re: Option<Pattern> = None;
        /// Also dump the module before and after each pass whose name matches
        Experimental xla_dump_hlo_pass_re: Option<Pattern> = None;
        /// Dump only the kinds of code that match: llvm, obj and ptx
        Experimental xla_dump_emitter_re: Option<Pattern> = None;
        /// Write constants of more than ten elements in full, so that a text dump can be compiled again
        Experimental xla_dump_large_constants: bool = false;
        /// Leave metadata out of text dumps
        Experimental xla_dump_disable_metadata: bool = false;
        /// Start the names of dumps with the time, so that they do not replace earlier ones
        Experimental xla_dump_include_timestamp: bool = false;
    },
    Tools {
        /// Put the optimised LLVM IR in the artifact, as --emit=llvm-ir does
        Experimental xla_embed_ir_in_executable | xla_gpu_embed_ir: bool = false;
        /// CUDA: a toolkit, the folder that holds bin/ptxas and nvvm/libdevice
        Experimental xla_gpu_cuda_data_dir | xla_cuda_data_dir: Option<PathBuf> = None;
        /// CUDA: the ptxas to assemble with
        Experimental xla_ptxas_path: Option<PathBuf> = None;
        /// From sm_90 on, let a kernel start while the one before it ends (programmatic dependent launch)
        Experimental xla_gpu_enable_pdl: bool = true;
        /// With xla_gpu_enable_pdl, let the kernel after a dot start as soon as the products are done
        Experimental xla_gpu_enable_pdl_launch: bool = true;
        /// Fail if ptxas reports that a kernel spills registers
        Experimental xla_gpu_fail_ptx_compilation_on_register_spilling: bool = false;
    },
}
