//! Cumulative reductions in one pass: a warp or part of one for each row, or a thread for each vector of columns.

use super::access::{arrays_of, lanes_dividing, most_lanes, vector_at, widest};
use super::team::{Team, WARP};
use super::{ceil_div, for_threads, form_teams, power_of_two_from};
use crate::index::Expr;
use crate::kernel::{Builder, Value};
use crate::lower::Lowered;
use crate::lower::element::Elements;
use crate::lower::skeleton::Scan;

pub fn scan(scan: &Scan) -> Lowered {
    let most = most_lanes(scan.fusion, &arrays_of(scan.fusion));
    match scan.column_dims.iter().product() {
        1 => widest(scan.fusion, lanes_dividing(scan.length, most), |e, b, lanes| along_rows(scan, e, b, lanes)),
        columns => widest(scan.fusion, lanes_dividing(columns, most), |e, b, lanes| down_columns(scan, e, b, lanes)),
    }
}

fn down_columns(scan: &Scan, e: &mut Elements, b: &mut Builder, lanes: i64) {
    let vectors = scan.column_dims.iter().product::<i64>() / lanes;
    for_threads(b, scan.outer_dims.iter().product::<i64>() * vectors, |b, thread| {
        let initial = e.terms(b, scan.combiner, scan.inits, &[]);
        let initial = Vec::from_iter(initial.into_iter().map(|value| b.splat(value, lanes as u32)));
        let blocks = scan.blocks(scan.length);
        b.fold(scan.length, &blocks.running_state(&initial), |b, done, state| {
            let place = if scan.reverse { Expr::from(scan.length - 1) - &done } else { done.clone() };
            let index = scan.index(&thread.floor_div(vectors), place, &vector_at(&thread.modulo(vectors), lanes));
            let terms = e.terms(b, scan.combiner, scan.inputs, &index);
            let state = scan.advance(b, blocks, &done, state, &terms);
            scan.store(e, b, &index, scan.total(&state));
            state
        });
    });
}

/// Members beyond the end of a row scan its last vector again. They come after all others, so nothing takes that in.
fn along_rows(scan: &Scan, e: &mut Elements, b: &mut Builder, lanes: i64) {
    let vectors = scan.length / lanes;
    let (team, row, exists) = form_teams(b, scan.outer_dims.iter().product(), power_of_two_from(vectors).min(WARP), 1);
    let initial = e.terms(b, scan.combiner, scan.inits, &[]);
    let turns = ceil_div(vectors, team.size);
    let blocks = scan.blocks(turns);
    b.fold(turns, &blocks.running_state(&initial), |b, turn, state| {
        let dealt = &turn * team.size + &team.member;
        let done = b.index_min(&dealt, vectors - 1);
        let vector = if scan.reverse { Expr::from(vectors - 1) - done } else { done };
        let index = scan.index(&row, vector_at(&vector, lanes), &0.into());
        let terms = e.terms(b, scan.combiner, scan.inputs, &index);
        let in_order = |step: i64| if scan.reverse { lanes - 1 - step } else { step };
        let mut prefixes: Vec<Vec<Value>> = Vec::new();
        for lane in (0..lanes).map(in_order) {
            let term = Vec::from_iter(terms.iter().map(|&vector| b.lane(vector, lane as u32)));
            prefixes.push(prefixes.last().map_or(term.clone(), |before| scan.extend(b, before, &term)));
        }
        let (before, total) = scan_members(scan, b, &team, scan.total(state), prefixes[prefixes.len() - 1].clone());
        let results =
            Vec::from_iter((0..lanes).map(|lane| scan.extend(b, &before, &prefixes[in_order(lane) as usize])));
        let results: Vec<Value> =
            (0..terms.len()).map(|array| b.vector(results.iter().map(|result| result[array]).collect())).collect();
        let is_dealt = b.is_within(&dealt, vectors);
        let stores = b.and(is_dealt, exists);
        b.when(stores, |b| scan.store(e, b, &index, &results));
        scan.advance(b, blocks, &turn, state, &total)
    });
}

/// `carry` with the totals of all earlier members, and the total of the team.
fn scan_members(
    scan: &Scan,
    b: &mut Builder,
    team: &Team,
    carry: &[Value],
    own: Vec<Value>,
) -> (Vec<Value>, Vec<Value>) {
    let (mut total, mut halves) = (own, Vec::new());
    for distance in (0..team.size.ilog2()).map(|bit| 1 << bit) {
        let (other, is_earlier) = team.exchange(b, &total, distance);
        let [earlier, later] = [(&other, &total), (&total, &other)].map(|(x, y)| b.select_all(is_earlier, x, y));
        total = scan.extend(b, &earlier, &later);
        halves.push((other, is_earlier));
    }
    let before = halves.into_iter().rev().fold(carry.to_vec(), |before, (half, is_earlier)| {
        let extended = scan.extend(b, &before, &half);
        b.select_all(is_earlier, &extended, &before)
    });
    (before, total)
}
