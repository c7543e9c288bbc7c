//! Transformations of a module, one file a pass. `pipeline` gives their order, and `manager` runs them.

mod assign_layouts;
mod attention;
mod barriers;
mod bind;
mod collectives;
mod contract_recurrences;
mod delay_widening;
mod double_buffer_loops;
mod dynamic_dims;
mod expand;
mod flatten_tuples;
mod fold_weights;
mod fusion;
mod group_heads;
mod inline_calls;
mod limit_work;
mod local_updates;
mod manager;
mod merge_branch_operands;
mod merge_dots;
mod narrow_dots;
mod note_counters;
mod note_transfers;
mod orient_dots;
mod partition;
mod pass;
mod pipeline;
mod prepack;
mod remove_dead_code;
mod rewrite;
mod share_computations;
mod simplify;
mod sink_weights;
mod speculate_branches;
mod split_complex;
mod split_phases;
mod split_reductions;
mod split_scatters;
mod support;
#[cfg(test)]
mod tests;
mod transpose_terms;
mod trim_loops;
mod unroll_control_flow;
mod weights;
mod widen_floats;
mod wrap_entry;

pub use bind::{bind, lift_tiled_weights};
pub use fold_weights::Evaluator;
#[cfg(test)]
pub use manager::optimize;
pub use manager::{list_passes, optimize_all, run_passes};
pub use partition::devices;
pub use pass::NextPass;
pub use prepack::StoredForms;
pub use remove_dead_code::remove_dead_code;
