//! Cuts the ranges of the dimensions into the sub-ranges that each get a program of their own, a *variant*.
//!
//! Most kernels stop at the real sizes. But their tiles, tasks and strides suit their bounds, and a few (a sort along a
//! dynamic dimension, say) always work at the bounds. So a variant's bounds should be near its sizes.

use crate::artifact::{Dimension, Ranges, Size};

/// Each costs the time and the code of a static compilation.
const MOST_VARIANTS: usize = 12;
/// A range is not cut finer than to sub-ranges whose greatest size is this many times their least.
const FINEST_RATIO: f64 = 4.0;

/// The factor by which the ends of each of `count` equal sub-ranges differ.
fn ratio(dimension: &Dimension, count: usize) -> f64 {
    (dimension.most as f64 / dimension.least.max(1) as f64).powf(1.0 / count as f64)
}

/// A size of 1 turns matrix products into another kind of kernel, so it gets a variant of its own. The other cuts are
/// in geometric progression, moved to round numbers, which make whole vectors and tiles.
fn cut(dimension: &Dimension, count: usize) -> Vec<Dimension> {
    let is_alone = dimension.least <= 1 && count > 1;
    let steps = count - usize::from(is_alone);
    let round = |size: f64| {
        let unit = (size.log2().floor() - 1.0).exp2().max(1.0);
        ((size / unit).round() * unit) as i64
    };
    let between =
        (1..steps).map(|step| round(dimension.least.max(1) as f64 * ratio(dimension, steps).powi(step as i32)));
    let mut ends: Vec<i64> = is_alone.then_some(1).into_iter().chain(between).collect();
    ends.retain(|end| (dimension.least..dimension.most).contains(end));
    ends.push(dimension.most);
    ends.dedup();
    let starts = [dimension.least].into_iter().chain(ends.iter().map(|end| end + 1));
    starts.zip(&ends).map(|(least, &most)| Dimension { name: dimension.name.clone(), least, most }).collect()
}

/// Boxes that do not overlap, and cover all the sizes that meet the constraints. The smallest come first.
pub fn sub_ranges(ranges: &Ranges) -> Vec<Vec<Dimension>> {
    let dimensions = &ranges.dimensions;
    let mut counts = vec![1; dimensions.len()];
    let spread = |at: usize, count: usize| match dimensions[at].least {
        ..=1 if count == 1 => ratio(&dimensions[at], 1).max(FINEST_RATIO + 1.0),
        ..=1 => ratio(&dimensions[at], count - 1),
        _ => ratio(&dimensions[at], count),
    };
    loop {
        let total: usize = counts.iter().product();
        let may_grow =
            |&at: &usize| total + total / counts[at] <= MOST_VARIANTS && spread(at, counts[at]) > FINEST_RATIO;
        let widest =
            (0..counts.len()).filter(may_grow).max_by(|&a, &b| spread(a, counts[a]).total_cmp(&spread(b, counts[b])));
        let Some(widest) = widest else { break };
        counts[widest] += 1;
    }

    let mut boxes = vec![Vec::new()];
    for (dimension, count) in dimensions.iter().zip(counts) {
        let parts = cut(dimension, count);
        let longer = |start: &Vec<Dimension>| {
            Vec::from_iter(parts.iter().map(|part| [&start[..], std::slice::from_ref(part)].concat()))
        };
        boxes = boxes.iter().flat_map(longer).collect();
    }
    let all_hold = ranges.constraints.iter().fold(Size::from(0), |sum, constraint| sum + &constraint.holds);
    boxes.retain(|sub_ranges| all_hold.most(sub_ranges) >= ranges.constraints.len() as i64);
    boxes
}
