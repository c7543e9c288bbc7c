//! Schedules a nest of loops. Each candidate is built, and the one that looks quickest is kept.

use super::{cycles, share, task_count};
use crate::index::{Expr, delinearize};
use crate::kernel::{Builder, Node, vector_pieces};
use crate::lower::Lowered;
use crate::lower::element::Elements;
use crate::lower::skeleton::Loops;
use std::ops::Range;

/// Beyond this many vectors, a body that is several registers wide would spill.
const MOST_VECTORS_TO_WIDEN: usize = 150;
/// What each further register of width must gain, to pay for its code.
const WIDENING_TOLL: f64 = 0.04;

#[derive(Clone)]
struct Schedule {
    /// The dimensions that are merged into the innermost loop, which the lanes run along.
    vector_dims: Range<usize>,
    lanes: i64,
    tasks: i64,
}

struct Candidate {
    schedule: Schedule,
    lowered: Lowered,
    cycles: f64,
}

pub fn loops(loops: &Loops) -> Lowered {
    let (machine, rank) = (loops.fusion.machine, loops.dims.len());
    let register = i64::from(machine.vector_bytes / 4);
    let length = |dims: &Range<usize>| loops.dims[dims.clone()].iter().product::<i64>();
    let build = |schedule: Schedule| {
        let lowered = build(loops, &schedule);
        Candidate { cycles: cycles(&lowered, &machine), schedule, lowered }
    };
    let along = |vector_dims: Range<usize>| {
        build(Schedule { lanes: register.min(length(&vector_dims)), vector_dims, tasks: 1 })
    };
    let quicker = |best: Candidate, other: Candidate| if other.cycles < best.cycles { other } else { best };

    let long_dims = || (loops.first_vector_dim..rank).filter(|&dim| loops.dims[dim] > 1);
    let mut best = long_dims().rev().map(|dim| along(dim..rank)).fold(along(rank..rank), quicker);
    let gathers =
        best.lowered.launches[0].kernel.values.iter().any(|(node, _)| matches!(node, Node::Vector(_) | Node::Lane(..)));
    if gathers || best.schedule.lanes < register {
        best = long_dims().rev().skip(1).map(|dim| along(dim..dim + 1)).fold(best, quicker);
    }
    if gathers && let Some(lowered) = super::transposing::transposing(loops, best.cycles) {
        return lowered;
    }

    if best.lowered.launches[0].kernel.values.iter().filter(|(_, ty)| ty.lanes > 1).count() <= MOST_VECTORS_TO_WIDEN {
        let length = length(&best.schedule.vector_dims);
        for lanes in [2, 4, 8].map(|registers| registers * register).into_iter().filter(|&lanes| lanes <= length) {
            let mut wide = build(Schedule { lanes, ..best.schedule.clone() });
            wide.cycles *= 1.0 + WIDENING_TOLL * ((lanes + length % lanes) / register - 1) as f64;
            best = quicker(best, wide);
        }
    }

    let tasks = if machine.has_threads { task_count(&machine, best.cycles) } else { 1 };
    // Each task repeats what was lifted out of the loops, which can be most of the work.
    let parallel = (tasks > 1).then(|| build(Schedule { tasks, ..best.schedule.clone() }));
    let lowered = parallel.filter(|parallel| parallel.cycles < 1.5 * best.cycles).unwrap_or(best).lowered;
    let is_serial = lowered.launches[0].kernel.tasks == 1;
    is_serial.then(|| super::scatter::by_owners(loops, tasks)).flatten().unwrap_or(lowered)
}

fn build(loops: &Loops, schedule: &Schedule) -> Lowered {
    let (mut e, mut b) = Elements::start(loops.fusion);
    let outer: Vec<usize> = (0..loops.dims.len()).filter(|dim| !schedule.vector_dims.contains(dim)).collect();
    let length: i64 = loops.dims[schedule.vector_dims.clone()].iter().product();
    let mut trips: Vec<i64> = outer.iter().map(|&dim| loops.dims[dim]).collect();
    trips.push(length / schedule.lanes);

    // Tasks take one step each of the leading loops, and a share of the next.
    let is_ordered = |dims: Range<usize>| dims.into_iter().any(|dim| loops.is_ordered[dim] && loops.dims[dim] > 1);
    let levels = outer.iter().map(|&dim| dim..dim + 1).chain([schedule.vector_dims.clone()]);
    let mut parts = vec![1; trips.len()];
    for level in 0..levels.take_while(|dims| !is_ordered(dims.clone())).count() {
        let wanted = (schedule.tasks as u64).div_ceil(parts.iter().product::<i64>() as u64) as i64;
        parts[level] = trips[level].min(wanted);
    }
    let task = b.tasks(parts.iter().product());
    let part = delinearize(&task, &parts);
    let bounds: Vec<(Expr, Expr)> =
        (0..trips.len()).map(|level| share(&part[level], parts[level], trips[level])).collect();
    let ((start, end), innermost) = (&bounds[outer.len()], outer.len());

    nest(&mut b, &bounds[..innermost], &mut Vec::new(), &mut |b, outer_index| {
        let mut body = |b: &mut Builder, position: Expr| {
            let mut index = outer_index.to_vec();
            let at = schedule.vector_dims.start;
            index.splice(at..at, delinearize(&position, &loops.dims[schedule.vector_dims.clone()]));
            loops.body(&mut e, b, &index);
        };
        b.for_range(start, end, |b, vector| body(b, vector * schedule.lanes + Expr::lane(schedule.lanes as u32)));
        let rest = length % schedule.lanes;
        for (start, lanes) in vector_pieces(rest, i64::from(b.machine.vector_bytes / 4)) {
            let is_last_part = b.is_within(&(&part[innermost] - (parts[innermost] - 1)), 1);
            b.when(is_last_part, |b| body(b, Expr::lane(lanes as u32) + (length - rest + start)));
        }
    });
    e.finish(b)
}

fn nest(b: &mut Builder, bounds: &[(Expr, Expr)], index: &mut Vec<Expr>, body: &mut dyn FnMut(&mut Builder, &[Expr])) {
    let Some((start, end)) = bounds.get(index.len()) else { return body(b, index) };
    b.for_range(start, end, |b, at| {
        index.push(at);
        nest(b, bounds, index, body);
        index.pop();
    });
}
