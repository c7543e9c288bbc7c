//! What each of several devices holds and receives.

use super::memory::label;
use super::table::{Table, bytes};
use crate::array::ArrayShape;
use crate::artifact::{Entry, KernelWork, Signature, Space, Tiling};
use serde_json::{Value, json};
use std::cmp::Reverse;
use std::fmt::{self, Formatter};

/// Text lists this many exchanges.
const EXCHANGES_SHOWN: usize = 10;

fn total<'a>(shapes: impl Iterator<Item = &'a ArrayShape>) -> u64 {
    shapes.map(|shape| shape.buffer_size() as u64).fold(0, u64::saturating_add)
}

/// One device's parameters, shards of bound weights, and results.
fn held_bytes(entry: &Entry) -> [u64; 3] {
    let Signature { parameters, results } = &entry.signature;
    let weights = total(entry.bound_weights().iter().map(|it| &it.parameter.shape));
    [total(parameters.iter().map(|it| &it.shape)), weights, total(results.iter().map(|it| &it.shape))]
}

/// `None` if the artifact does not say.
fn exchanges(entry: &Entry) -> Option<&[KernelWork]> {
    entry.devices.as_ref().map_or(Some(&[]), |devices| devices.exchanges.as_deref())
}

fn exchanged_bytes(entry: &Entry) -> Option<u64> {
    Some(exchanges(entry)?.iter().map(KernelWork::total_bytes).fold(0, u64::saturating_add))
}

fn tiling(entry: &Entry, array: Space) -> Option<&Tiling> {
    let tilings = entry.devices.as_ref()?.tilings.as_ref()?;
    match array {
        Space::Parameter(index) => tilings.parameters.get(index),
        Space::Result(index) => tilings.results.get(index),
        Space::Constants | Space::Scratch => None,
    }
}

/// As in HLO text.
fn sharding(tiling: &Tiling) -> String {
    crate::hlo::GspmdSharding::from(tiling).to_string()
}

pub fn facts(entry: &Entry, scratch_bytes: u64) -> Vec<(&'static str, String)> {
    let [parameters, weights, results] = held_bytes(entry);
    let all = entry.signature.bytes_in_place().saturating_add(weights).saturating_add(scratch_bytes);
    let bound = if weights > 0 { format!(", bound shards {}", bytes(weights)) } else { String::new() };
    let holds =
        format!("{} with the scratch: parameters {}{bound}, results {}", bytes(all), bytes(parameters), bytes(results));
    let receives = exchanged_bytes(entry).map(|count| ("Each receives", format!("{} in a call", bytes(count))));
    [("Each holds", holds)].into_iter().chain(receives).collect()
}

pub fn describe_array(entry: &Entry, array: Space, fields: &mut Value) {
    if let Some((tiling, shard)) = tiling(entry, array).zip(entry.signature.shape_of(array)) {
        (fields["sharding"], fields["shard"]) = (sharding(tiling).into(), shard.to_string().into());
    }
}

pub fn describe_entry(entry: &Entry, fields: &mut Value) {
    fields["exchanged_bytes"] = json!(exchanged_bytes(entry));
    if entry.devices.is_some() {
        let keys = ["device_parameter_bytes", "device_bound_bytes", "device_result_bytes"];
        keys.into_iter().zip(held_bytes(entry)).for_each(|(key, count)| fields[key] = count.into());
        fields["exchanges"] = json!(exchanges(entry));
    }
}

pub fn write_tables(entry: &Entry, f: &mut Formatter) -> fmt::Result {
    let shard = |name: String, tiling: &Tiling, shape: &ArrayShape| {
        [name, shape.to_string(), bytes(shape.buffer_size() as u64), sharding(tiling)]
    };
    let row = |array: Space| {
        let name = match array {
            Space::Parameter(index) => format!("parameter {index}"),
            Space::Result(index) => format!("result {index}"),
            Space::Constants | Space::Scratch => return None,
        };
        Some(shard(name, tiling(entry, array)?, entry.signature.shape_of(array)?))
    };
    let weights = entry
        .bound_weights()
        .iter()
        .map(|it| shard(format!("bound {}", it.parameter.name), &it.tiling, &it.parameter.shape));
    let mut rows = entry.signature.spaces().filter_map(row).chain(weights).peekable();
    if rows.peek().is_some() {
        write!(f, "\nEach device's shards\n{}", Table::new(["array", "shape", ">size", "sharding"], rows))?;
    }

    let mut all = Vec::from_iter(exchanges(entry).unwrap_or_default());
    all.sort_by_key(|exchange| Reverse(exchange.total_bytes()));
    let row = |exchange: &&KernelWork| {
        let runs = format!("{}{}", if exchange.runs_vary { "~" } else { "" }, exchange.runs);
        let line = exchange.site.location.as_ref().map_or("-".into(), ToString::to_string);
        [runs, bytes(exchange.total_bytes()), label(&exchange.site), line]
    };
    if !all.is_empty() {
        let table = Table::new([">runs", ">bytes", "instruction", "line"], all.iter().take(EXCHANGES_SHOWN).map(row));
        write!(f, "\nExchanges, with what a device receives in all their runs\n{table}")?;
    }
    match all.len().saturating_sub(EXCHANGES_SHOWN) {
        0 => Ok(()),
        rest => writeln!(f, "  and {rest} that move less, which --json lists"),
    }
}
