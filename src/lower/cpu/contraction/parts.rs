//! Splits a product whose columns are a concatenation into one product for each part, all in one launch.
//!
//! Each part gets tasks of its own, so no tile has to test which part it is in.

use crate::kernel::{Access, BufferId, Kernel, Prim};
use crate::lower::element::Elements;
use crate::lower::product::{Product, Side};
use crate::lower::{Argument, Lowered};

/// A narrower part would leave too much of its last panel empty. A guess.
const LEAST_PART_COLUMNS: i64 = 64;
/// Each part has its own copy of the kernel's code. A guess at how many are tolerable.
const MOST_PARTS: usize = 8;

/// The product for each part, if splitting pays.
pub fn wide_parts<'a>(product: &Product<'a>) -> Option<Vec<Product<'a>>> {
    let parts = product.along_result().column_parts()?;
    let are_wide = parts.iter().all(|part| part.size(Side::N) >= LEAST_PART_COLUMNS);
    (are_wide && parts.len() <= MOST_PARTS && product.fusion.kind.panels().is_none()).then_some(parts)
}

/// One launch with the tasks of all the parts. If some split K, a second launch adds the sums of those.
pub fn side_by_side(product: &Product, parts: impl Iterator<Item = Lowered>) -> Lowered {
    let (mut multiplying, mut adding, mut temporaries) = (Vec::new(), Vec::new(), Vec::new());
    for part in parts {
        let temporary = (!part.temporaries.is_empty()).then_some(temporaries.len());
        temporaries.extend(part.temporaries);
        let mut kernels = part.launches.into_iter().map(|launch| (launch.kernel, temporary));
        multiplying.extend(kernels.next());
        adding.extend(kernels);
    }
    let mut lowered = together(product, multiplying, &temporaries, false);
    if !adding.is_empty() {
        let are_small = adding.iter().all(|(kernel, _)| kernel.tasks == 1);
        lowered.launches.extend(together(product, adding, &temporaries, are_small).launches);
    }
    Lowered { temporaries, ..lowered }
}

/// One launch of several kernels. Each takes the fusion's arguments, and perhaps then one of the `temporaries`.
fn together(product: &Product, kernels: Vec<(Kernel, Option<usize>)>, temporaries: &[u64], in_turn: bool) -> Lowered {
    let (mut e, mut b) = Elements::start(product.fusion);
    // The parts may read any element of any operand, so no output may take an operand's memory.
    for &parameter in &product.fusion.computation.parameters {
        e.whole_operand(parameter);
    }
    let access = Access { written: true, may_alias: false };
    let buffers = Vec::from_iter(temporaries.iter().map(|&bytes| b.argument(Prim::I8, bytes as i64, access)));
    let calls = kernels.into_iter().map(|(kernel, temporary)| {
        let common = (0..kernel.arguments.len() as u32 - u32::from(temporary.is_some())).map(BufferId);
        (kernel, common.chain(temporary.map(|number| buffers[number])).collect())
    });
    if in_turn {
        b.call_in_turn(calls.collect());
    } else {
        b.call_side_by_side(calls.collect());
    }
    let mut lowered = e.finish(b);
    lowered.launches[0].arguments.extend((0..temporaries.len()).map(Argument::Temporary));
    lowered
}
