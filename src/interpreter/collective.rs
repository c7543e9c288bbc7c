//! The operations between devices. A device that is alone is its own only peer.

use super::callee;
use super::element::{Element, elements};
use super::machine::Machine;
use super::value::RuntimeValue;
use super::walk::copy;
use super::{convert, elementwise, movement};
use crate::array::{Array, ArrayShape, ElementType, Scalar};
use crate::artifact::Tiling;
use crate::hlo::sharding::ManualEdge;
use crate::hlo::{CollectiveKind, CollectiveSpec, Computation, ComputationId, Grid, Inst, Op, PlainCombiner, SliceDim};
use anyhow::{Error, Result, ensure};

/// The grid, and this device's number in it. Constants are folded for all devices at once, and so on none.
fn place(machine: &Machine) -> Result<(Grid, i64)> {
    let is_alone = machine.has_host() || Grid::declared(machine.module).count() == 1;
    ensure!(machine.device.is_some() || is_alone, "its value differs between devices");
    Ok(machine.device.map_or((Grid::ONE, 0), |device| (device.grid, device.number)))
}

pub fn device_id(machine: &Machine, op: &Op) -> Result<Array> {
    let (grid, number) = place(machine)?;
    let id = if *op == Op::ReplicaId { number / grid.partitions } else { number % grid.partitions };
    Ok(Array::scalar(ElementType::U32, Scalar::Int(id.into())))
}

/// Shows this device's arrays to `viewers`, and returns those of each of `shown`. Both ends must agree on `lane`.
fn share(machine: &Machine, lane: &str, own: &[Array], viewers: &[i64], shown: &[i64]) -> Result<Vec<Vec<Array>>> {
    let Some(device) = machine.device else { return Ok(vec![own.to_vec(); shown.len()]) };
    viewers.iter().for_each(|&viewer| device.send(viewer, lane, own.to_vec()));
    shown.iter().map(|&peer| device.receive(peer, lane)).collect()
}

/// The devices that `number` sends to, and the one that it receives from, if any.
fn ends(pairs: &[Vec<i64>], number: i64) -> [Vec<i64>; 2] {
    [0, 1].map(|side| pairs.iter().filter(|pair| pair[side] == number).map(|pair| pair[1 - side]).collect())
}

/// A device that nobody sends to gets zeros.
fn or_zeros(received: Option<Vec<Array>>, shapes: &[&ArrayShape]) -> Vec<Array> {
    received.unwrap_or_else(|| {
        shapes.iter().map(|shape| Array::zeroed(ArrayShape::new(shape.ty, &shape.dims[..]))).collect()
    })
}

pub fn apply(
    machine: &mut Machine,
    spec: &CollectiveSpec,
    operands: Vec<Array>,
    results: &[&ArrayShape],
) -> Result<Vec<Array>> {
    let (grid, number) = place(machine)?;
    let groups = grid.groups(spec).map_err(Error::msg)?;
    let shapes: Vec<&ArrayShape> = operands.iter().map(Array::shape).collect();
    let reducer = spec.combiner.map(|combiner| machine.module[combiner].plain_combiner());
    let lane = format!("{} {groups:?} {:?} {reducer:?} {shapes:?}", spec.kind.name(), spec.dim);
    if spec.kind == CollectiveKind::Permute {
        let [targets, source] = ends(&groups, number);
        return Ok(or_zeros(share(machine, &lane, &operands, &targets, &source)?.pop(), results));
    }
    let Some(group) = groups.iter().find(|group| group.contains(&number)) else { return Ok(or_zeros(None, results)) };
    let rank = group.iter().position(|&member| member == number).expect("the group that holds it");
    let mut all = share(machine, &lane, &operands, group, group)?;
    let of_each = |operand: usize| all.iter().map(|arrays| arrays[operand].clone()).collect::<Vec<_>>();
    let own_part = |array: &Array, dim: usize| {
        let mut slice: Vec<SliceDim> =
            array.shape().dims.iter().map(|&limit| SliceDim { start: 0, limit, stride: 1 }).collect();
        let length = slice[dim].limit / group.len() as i64;
        slice[dim] = SliceDim { start: rank as i64 * length, limit: (rank as i64 + 1) * length, stride: 1 };
        movement::slice(array, &slice)
    };
    let arrays: Vec<Array> = match (spec.kind, spec.dim, spec.combiner) {
        (CollectiveKind::AllGather, Some(dim), _) => {
            (0..operands.len()).map(|operand| movement::concatenate(&of_each(operand), dim)).collect()
        }
        (CollectiveKind::AllToAll, Some(dim), _) => {
            vec![movement::concatenate(&all.iter().map(|arrays| own_part(&arrays[0], dim)).collect::<Vec<_>>(), dim)]
        }
        (CollectiveKind::AllToAll, None, _) => of_each(rank),
        (CollectiveKind::Broadcast, ..) => all.swap_remove(0),
        (CollectiveKind::RaggedAllToAll, ..) => {
            let write = |output, sender: &Vec<Array>| copy_ragged_rows(output, sender, rank, group.len());
            vec![all.iter().try_fold(operands[1].clone(), write)?]
        }
        (kind, dim, combiner) => {
            let reduce = |operand| {
                let total = fold(machine, combiner.expect("a verified reduction"), of_each(operand))?;
                Ok(dim
                    .filter(|_| kind == CollectiveKind::ReduceScatter)
                    .map_or(total.clone(), |dim| own_part(&total, dim)))
            };
            (0..operands.len()).map(reduce).collect::<Result<_>>()?
        }
    };
    Ok(arrays.iter().zip(results).map(|(array, result)| convert::array(array, result.ty)).collect())
}

/// Combines the terms in their order. A plain reducer serves every type, and accumulates narrow floats in f32.
fn fold(machine: &mut Machine, combiner: ComputationId, terms: Vec<Array>) -> Result<Array> {
    let (shape, callee) = (terms[0].shape().clone(), &machine.module[combiner]);
    let plain = PlainCombiner::of(callee);
    let working = shape.with_type(if plain.is_some() { shape.ty.accumulator() } else { callee.array(callee.root).ty });
    let mut total = convert::array(&terms[0], working.ty);
    for term in &terms[1..] {
        let sides = [total, convert::array(term, working.ty)];
        total = match plain {
            Some(PlainCombiner(op)) => {
                let combine = |(lhs, rhs)| elementwise::apply(&Op::Binary(op), &[lhs, rhs, Element::UNSET], working.ty);
                let combined: Vec<Element> =
                    elements(&sides[0]).zip(elements(&sides[1])).map(combine).collect::<Result<_>>()?;
                super::element::collect(working.ty, &working.dims, combined)
            }
            None => callee::map(machine, combiner, &sides, &working)?,
        };
    }
    Ok(convert::array(&total, shape.ty))
}

/// Writes the runs of rows that a sender has for the member of that rank. The sender's operands are the input, the
/// output, and for each run its input offset, size, output offset and size again.
fn copy_ragged_rows(output: Array, sender: &[Array], rank: usize, members: usize) -> Result<Array> {
    let input = &sender[0];
    let rows = [input, &output].map(|array| array.shape().dims[0]);
    let mut output = movement::resize(&output, &[&[rows[1]], &input.shape().dims[1..]].concat());
    let row_size = input.shape().dims[1..].iter().product::<i64>() as usize;
    let runs = sender[2].element_count() / members;
    let [sources, sizes, targets] =
        [2, 3, 4].map(|operand| elements(&sender[operand]).skip(rank * runs).take(runs).map(Element::int));
    for ((source, size), target) in sources.zip(sizes).zip(targets) {
        let fits = |start: i128, rows: i64| start >= 0 && size >= 0 && start + size <= rows.into();
        ensure!(
            fits(source, rows[0]) && fits(target, rows[1]),
            "{size} rows from row {source} to row {target} do not lie within its arrays"
        );
        let positions = |start: i128| start as usize * row_size..(start + size) as usize * row_size;
        copy(input, positions(source), &mut output, positions(target));
    }
    Ok(output)
}

/// Makes a callback. One that is [for one device](Grid::caller) is made there, and the others get its results.
pub fn once(
    machine: &mut Machine,
    inst: &Inst,
    call: impl FnOnce(&mut Machine) -> Result<RuntimeValue>,
) -> Result<RuntimeValue> {
    let Some((device, caller)) = machine.device.and_then(|it| Some((it, it.grid.caller(inst)?))) else {
        return call(machine);
    };
    let (own, viewers) = match device.number == caller {
        true => (RuntimeValue::flatten(vec![call(machine)?]), Vec::from_iter(0..device.grid.partitions)),
        false => (Vec::new(), Vec::new()),
    };
    let results = share(machine, "callback", &own, &viewers, &[caller])?.concat();
    RuntimeValue::assemble(&inst.shape, &mut results.into_iter())
}

/// The instructions whose annotations say which devices they join. `None` for any other.
pub fn annotated(
    machine: &Machine,
    computation: &Computation,
    inst: &Inst,
    operands: &[RuntimeValue],
) -> Result<Option<RuntimeValue>> {
    let Some(device) = machine.device else { return Ok(None) };
    let (own, results) = (|| RuntimeValue::flatten(operands.to_vec()), || inst.shape.arrays());
    let arrays = match inst.op {
        Op::Send(channel) | Op::Recv(channel) if !channel.is_host => {
            let pairs = device.grid.transfer_pairs(channel, &inst.origin).map_err(Error::msg)?;
            let ([targets, source], lane) =
                (ends(&pairs, device.number), format!("{} {pairs:?}", channel.id.unwrap_or(0)));
            let (targets, source) =
                if let Op::Send(_) = inst.op { (targets, Vec::new()) } else { (Vec::new(), source) };
            let received = or_zeros(share(machine, &lane, &own(), &targets, &source)?.pop(), &results());
            let suits = received.len() == results().len()
                && results().iter().zip(&received).all(|(shape, array)| shape.admits(array.shape()));
            ensure!(suits, "what was sent has another shape");
            received
        }
        _ => {
            let Some(edge) = ManualEdge::of(machine.module, computation, inst).map_err(Error::msg)? else {
                return Ok(None);
            };
            let cross = |(array, tiling): (Array, &Tiling)| match edge.enters {
                _ if tiling.is_whole() => Ok(array),
                true => Ok(own_tile(&array, tiling, device.number)),
                false => gather_tiles(machine, array, tiling, device.number),
            };
            own().into_iter().zip(&edge.tilings).map(cross).collect::<Result<_>>()?
        }
    };
    RuntimeValue::assemble(&inst.shape, &mut arrays.into_iter()).map(Some)
}

fn place_among_holders(tiling: &Tiling, device: i64) -> usize {
    tiling.holders.iter().position(|&holder| holder as i64 == device).expect("a tile for each device")
}

fn own_tile(whole: &Array, tiling: &Tiling, device: i64) -> Array {
    let mut rest = (place_among_holders(tiling, device) / tiling.copies()) as i64;
    let mut slice = Vec::new();
    for (size, tiles) in whole.shape().dims.iter().zip(&tiling.tiles).rev() {
        let (position, length) = (rest % tiles, size / tiles);
        slice.insert(0, SliceDim { start: position * length, limit: (position + 1) * length, stride: 1 });
        rest /= tiles;
    }
    movement::slice(whole, &slice)
}

fn gather_tiles(machine: &Machine, tile: Array, tiling: &Tiling, device: i64) -> Result<Array> {
    let copy = place_among_holders(tiling, device) % tiling.copies();
    let group: Vec<i64> = tiling.holders.chunks(tiling.copies()).map(|holders| holders[copy] as i64).collect();
    let mut parts = share(machine, &format!("{tiling:?} {}", tile.shape()), &[tile], &group, &group)?.concat();
    for (dim, &tiles) in tiling.tiles.iter().enumerate().rev() {
        parts = parts.chunks(tiles as usize).map(|row| movement::concatenate(row, dim)).collect();
    }
    Ok(parts.swap_remove(0))
}
