//! Operations between devices.

use super::checks::*;
use crate::array::{ArrayShape, Shape};
use crate::hlo::{CollectiveKind, CollectiveSpec, ExchangeKind, ExchangeSpec, Module};
use rustc_hash::FxHashSet;

fn distinct_devices(devices: impl Iterator<Item = i64>, what: &str) -> Inferred<()> {
    let mut seen = FxHashSet::default();
    for device in devices {
        require!(device >= 0, "device {device} in {what} is negative");
        require!(seen.insert(device), "device {device} appears twice in {what}");
    }
    Ok(())
}

pub fn check_pairs(pairs: &[Vec<i64>]) -> Result<(), String> {
    require!(pairs.iter().all(|pair| pair.len() == 2), "each of source_target_pairs must have two devices");
    distinct_devices(pairs.iter().map(|pair| pair[0]), "the sources")?;
    distinct_devices(pairs.iter().map(|pair| pair[1]), "the targets")
}

fn check_groups(spec: &CollectiveSpec) -> Inferred<()> {
    if spec.kind == CollectiveKind::Permute {
        return check_pairs(&spec.groups);
    }
    require!(spec.groups.iter().all(|group| !group.is_empty()), "a replica group cannot be empty");
    require!(spec.channel.is_some() || !spec.global_device_ids, "use_global_device_ids needs a channel_id");
    distinct_devices(spec.groups.iter().flatten().copied(), "replica_groups")
}

/// Checks that `whole` is `part` from each device of a group, joined along the operation's dimension.
fn check_shards(part: &ArrayShape, whole: &ArrayShape, spec: &CollectiveSpec) -> Inferred<()> {
    let dim = spec.dim.ok_or("`dimensions` is missing")?;
    dim_of(part, dim, "`dimensions`")?;
    let alike = part.rank() == whole.rank() && without_dims(part, &[dim]).dims == without_dims(whole, &[dim]).dims;
    require!(alike && part.ty == whole.ty, "{part} and {whole} may differ only in dimension {dim}");
    let (part_size, whole_size) = (part.dims[dim], whole.dims[dim]);
    require!(whole_size.checked_rem(part_size).unwrap_or(whole_size) == 0, "{whole} does not split into {part}");
    // Otherwise the group's size depends on the count of devices, which modules often leave out.
    if spec.channel.is_none() || spec.global_device_ids {
        for devices in spec.groups.iter().map(Vec::len) {
            let fits = part_size.checked_mul(devices as i64) == Some(whole_size);
            require!(fits, "{whole} is not {part} from each of a group's {devices} devices");
        }
    }
    Ok(())
}

pub fn collective(
    module: &Module,
    operands: &[&ArrayShape],
    spec: &CollectiveSpec,
    declared: Option<&Shape>,
) -> Inferred<Shape> {
    check_groups(spec)?;
    if matches!(spec.kind, CollectiveKind::AllReduce | CollectiveKind::Reduce | CollectiveKind::ReduceScatter) {
        let combiner = &module[spec.combiner.ok_or("`to_apply` is missing")?];
        // Combined reductions share one combiner, which is written for the type of one of them.
        let suited = operands.iter().find(|&operand| combines(combiner, &[operand]).is_ok());
        combines(combiner, &[suited.unwrap_or(&operands[0])])?;
    }
    let unchanged = || one_or_tuple(operands.iter().map(|&operand| operand.clone()));
    match (spec.kind, spec.dim) {
        (
            CollectiveKind::AllReduce | CollectiveKind::Reduce | CollectiveKind::Broadcast | CollectiveKind::Permute,
            _,
        ) => Ok(unchanged()),
        (CollectiveKind::AllGather | CollectiveKind::ReduceScatter, _) => {
            let results = declared.ok_or("the result's shape must be given")?.arrays();
            require!(results.len() == operands.len(), "there must be a result for each operand");
            for (operand, result) in operands.iter().zip(&results) {
                let gathers = spec.kind == CollectiveKind::AllGather;
                if gathers { check_shards(operand, result, spec) } else { check_shards(result, operand, spec) }?;
            }
            Ok(one_or_tuple(results.into_iter().cloned()))
        }
        (CollectiveKind::AllToAll, Some(dim)) => {
            require!(operands.len() == 1, "with `dimensions` there must be one operand");
            dim_of(operands[0], dim, "`dimensions`")?;
            for devices in spec.groups.iter().map(Vec::len) {
                let splits = operands[0].dims[dim] % devices as i64 == 0;
                require!(splits, "dimension {dim} of {} does not split among {devices} devices", operands[0]);
            }
            Ok(unchanged())
        }
        (CollectiveKind::AllToAll, None) => {
            same_sizes(operands, "the operands").and(same_type(operands, "the operands"))?;
            let one_each = spec.groups.iter().all(|group| group.len() == operands.len());
            require!(one_each, "there must be an operand for each device of a group");
            Ok(Shape::Tuple(operands.iter().map(|&operand| operand.clone().into()).collect()))
        }
        (CollectiveKind::RaggedAllToAll, _) => {
            require!(operands.len() == 6, "expected 6 operands, but found {}", operands.len());
            let (input, output, ranges) = (operands[0], operands[1], &operands[2..]);
            same_type(&[input, output], "the input and the output")?;
            let alike = input.rank() > 0 && input.dims.get(1..) == output.dims.get(1..);
            require!(alike, "{input} and {output} may differ only in dimension 0");
            same_sizes(ranges, "the offsets and sizes")?;
            ranges.iter().try_for_each(|range| of_type(range, types::INTEGER, "an array of offsets or sizes"))?;
            Ok(output.clone().into())
        }
    }
}

pub fn exchange(operands: &[&Shape], spec: &ExchangeSpec, declared: Option<&Shape>) -> Inferred<Shape> {
    Ok(match spec.kind {
        ExchangeKind::Receive => {
            arrays::<0>(operands).and(declared.ok_or("the result's shape must be given".into()))?.clone()
        }
        ExchangeKind::Send => all_arrays(operands).map(|_| Shape::Tuple(Vec::new()))?,
        _ => {
            let mut received = Vec::from_iter(all_arrays(operands)?.into_iter().map(|sent| spec.received(sent).into()));
            // The second half of an all-reduce ends its operands with those of the first half, which it does not send.
            if let (ExchangeKind::Gather, Some(Shape::Tuple(results))) = (spec.kind, declared) {
                received.truncate(results.len());
                let mut unsent = operands[received.len()..].iter().enumerate();
                require!(unsent.all(|(k, &whole)| received.get(k) == Some(whole)), "an operand has no result");
            }
            Shape::Tuple(received)
        }
    })
}
