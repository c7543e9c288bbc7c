//! The `sharding` attribute.

use super::syntax::{self, Pair, Rule, integer, next, take};
use super::values::{iota_devices, numbers};
use crate::hlo::GspmdSharding;

/// Reads a sharding such as `{devices=[2,1]<=[2]}`. It is only advice, so a form that is not known gives `None`.
pub fn parse_sharding(text: &str) -> Option<GspmdSharding> {
    let whole = next(&mut syntax::parse(Rule::sharding, text).ok()?);
    match whole.as_rule() {
        Rule::tuple_sharding => whole.into_inner().map(leaf).collect::<Option<_>>().map(GspmdSharding::Tuple),
        _ => leaf(whole),
    }
}

fn leaf(sharding: Pair) -> Option<GspmdSharding> {
    let mut parts = sharding.into_inner();
    let first = next(&mut parts);
    match first.as_rule() {
        Rule::number => integer(first.as_str()).ok().map(GspmdSharding::Maximal),
        Rule::numbers => {
            let iota = take(&mut parts, Rule::iota_devices).map(iota_devices);
            let devices = iota.unwrap_or_else(|| numbers(next(&mut parts))).ok()?;
            let subgroup = |part: Pair| match part.as_rule() {
                Rule::replicates_last => Some(GspmdSharding::Replicated),
                _ => plain(&part),
            };
            let subgroups = parts.filter(|part| part.as_rule() != Rule::value).map(subgroup).collect::<Option<_>>()?;
            Some(GspmdSharding::Tiled { sizes: numbers(first).ok()?, devices, subgroups })
        }
        _ => plain(&first),
    }
}

fn plain(word: &Pair) -> Option<GspmdSharding> {
    GspmdSharding::PLAIN.into_iter().find(|(name, _)| *name == word.as_str()).map(|(_, sharding)| sharding)
}
