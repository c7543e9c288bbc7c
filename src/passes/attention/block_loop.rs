//! Builds the loop over an attention's blocks.

use super::block::Block;
use super::chunks;
use super::region::Region;
use crate::hlo::{Builder, Computation, InstId};

/// The last block of a cut may overlap the one before, as slices are clamped; it then writes the same values again.
pub fn build_loop(b: &mut Builder, old: &Computation, region: &Region, inputs: &[InstId]) -> InstId {
    let root = region.root();
    let state = [&[b.full(old.array(root.id), 0.0)], inputs].concat();
    b.counted_loop(region.cuts.iter().map(|cut| cut.count).product(), &state, |b, trip, state| {
        let mut block = Block::new(b, old, region, trip, &state[1..]);
        if let Some(chunks) = region.chunks {
            chunks::add_totals(b, &mut block, chunks);
        }
        let value = block.parts.get(root).copied().unwrap_or_else(|| {
            let operands = block.operands_of(b, root);
            b.push(old[root.id].op.clone(), &operands, block.shape(root))
        });
        [&[b.dynamic_update_slice(state[0], value, &block.starts(root))], &state[1..]].concat()
    })[0]
}
