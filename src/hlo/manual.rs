//! The edges of a `shard_map`: custom calls between global arrays and each device's tile of them.

use super::custom_call::{CustomCallKind, classify};
use super::{Computation, Inst, Module, Op, Sharding};
use crate::array::{ArrayShape, row_major_strides};
use crate::artifact::{MOST_DEVICES, Tiling};
use pest::Parser;
use pest::iterators::{Pair, Pairs};

#[derive(pest_derive::Parser)]
#[grammar = "../grammar/sdy.pest"]
struct Grammar;

pub const TO_TILE_TARGET: &str = "SPMDFullToShardShape";
pub const TO_WHOLE_TARGET: &str = "SPMDShardToFullShape";

pub struct ManualEdge {
    /// Whether it takes global arrays and gives tiles. Otherwise it does the opposite.
    pub enters: bool,
    /// One for each array.
    pub tilings: Vec<Tiling>,
    /// How many devices it speaks of.
    pub devices: usize,
}

impl ManualEdge {
    /// `None` for any other instruction.
    pub fn of(module: &Module, computation: &Computation, inst: &Inst) -> Result<Option<Self>, String> {
        let Op::CustomCall(spec) = &inst.op else { return Ok(None) };
        if classify(spec) != Ok(CustomCallKind::ManualSharding) {
            return Ok(None);
        }
        let enters = [TO_TILE_TARGET, "xla.sdy.GlobalToLocalShape"].contains(&spec.target.as_str());
        let operands: Vec<&ArrayShape> = inst.operands.iter().flat_map(|&id| computation[id].shape.arrays()).collect();
        let (wholes, tiles) = if enters { (operands, inst.shape.arrays()) } else { (inst.shape.arrays(), operands) };

        let attribute = if enters { "xla.sdy.in_shardings" } else { "xla.sdy.out_shardings" };
        let tilings = match (inst.origin.frontend_attributes.get(attribute), &inst.operands[..]) {
            (Some(shardings), _) => shardy_tilings(module, inst, shardings)?,
            // Before Shardy, the side with the global array had a `sharding`.
            (None, &[operand]) if wholes.len() == 1 => {
                vec![tiling_of(if enters { &computation[operand] } else { inst }.origin.sharding.as_ref())]
            }
            (None, _) => vec![Tiling::default(); wholes.len()],
        };
        let fits = |((tiling, whole), tile): ((&Tiling, &&ArrayShape), &&ArrayShape)| {
            let is_static = whole.dynamic_dims.is_empty() && tile.dynamic_dims.is_empty();
            let is_regular = tiling.tiles.len() == tile.rank() && tiling.covers(tiling.holders.len());
            let is_uncut = tiling.tile_count() == 1 && (whole.ty, &whole.dims) == (tile.ty, &tile.dims);
            is_uncut || is_static && is_regular && tiling.whole_shape(tile) == **whole
        };
        // Tokens have shardings too.
        let leaves = match enters {
            true => inst.shape.leaves(),
            false => inst.operands.iter().flat_map(|&id| computation[id].shape.leaves()).collect(),
        };
        let tilings: Vec<Tiling> = match tilings.len() == leaves.len() {
            true => {
                tilings.into_iter().zip(leaves).filter_map(|(tiling, leaf)| leaf.as_array().map(|_| tiling)).collect()
            }
            false => tilings,
        };
        if [tilings.len(), tiles.len()] != [wholes.len(); 2] || !tilings.iter().zip(&wholes).zip(&tiles).all(fits) {
            return Err(format!("`{}` has no shardings that divide its arrays as their shapes say", spec.target));
        }
        let devices = tilings.iter().map(|tiling| tiling.holders.len()).max().unwrap_or(1).max(1);
        let tilings = tilings.into_iter().map(|tiling| Tiling::new(tiling.tiles, tiling.holders)).collect();
        Ok(Some(Self { enters, tilings, devices }))
    }
}

fn tiling_of(sharding: Option<&Sharding>) -> Tiling {
    let Some(Sharding::Tiled { sizes, devices, subgroups }) = sharding else { return Tiling::default() };
    let tiles = sizes[..sizes.len().saturating_sub(subgroups.len())].to_vec();
    Tiling { tiles, holders: devices.iter().map(|&device| device as usize).collect(), padding: Vec::new() }
}

impl From<&Tiling> for Sharding {
    fn from(tiling: &Tiling) -> Self {
        Self::Tiled {
            sizes: [&tiling.tiles[..], &[tiling.copies() as i64]].concat(),
            devices: tiling.holders.iter().map(|&device| device as i64).collect(),
            subgroups: vec![Self::Replicated],
        }
    }
}

fn parse<'t>(rule: Rule, text: &'t str, what: &str) -> Result<Pairs<'t, Rule>, String> {
    Grammar::parse(rule, text).map_err(|_| format!("cannot read its {what}"))
}

fn parts<'t>(pairs: &Pairs<'t, Rule>, rule: Rule) -> impl Iterator<Item = Pair<'t, Rule>> + use<'t> {
    pairs.clone().filter(move |pair| pair.as_rule() == rule)
}

/// The name that a rule begins with.
fn name<'t>(pair: &Pair<'t, Rule>) -> &'t str {
    pair.clone().into_inner().next().expect("a part that the grammar requires").as_str().trim_matches('"')
}

fn numbers(pair: &Pair<Rule>) -> impl Iterator<Item = usize> {
    parts(&pair.clone().into_inner(), Rule::number).map(|number| number.as_str().parse().unwrap_or(usize::MAX))
}

fn shardy_tilings(module: &Module, inst: &Inst, shardings: &str) -> Result<Vec<Tiling>, String> {
    let manual = inst.origin.frontend_attributes.get("xla.sdy.manual_axes").ok_or("it has no xla.sdy.manual_axes")?;
    let manual = parse(Rule::manual_axes, manual, "manual axes")?;
    let manual: Vec<&str> = parts(&manual, Rule::string).map(|axis| axis.as_str().trim_matches('"')).collect();
    let meshes = meshes(module)?;
    // The other axes are left to the partitioner, so within the region the arrays are whole along them.
    let tiling = |sharding| shardy_tiling(&meshes, &sharding, |axis| manual.contains(&axis));
    parts(&parse(Rule::shardings, shardings, "shardings")?, Rule::sharding).map(tiling).collect()
}

/// How the text of an `sdy.sharding` deals out an array. A dimension that it leaves open is cut no further.
pub fn declared_tiling(module: &Module, shape: &ArrayShape, sharding: &str) -> Result<Tiling, String> {
    let pairs = parse(Rule::one_sharding, sharding, "sharding")?;
    let is_unsupported = |pair: Pair<Rule>| match pair.as_rule() {
        Rule::axis => numbers(&pair).next().is_some(),
        rule => rule == Rule::other_axes && name(&pair) != "replicated",
    };
    if pairs.clone().flatten().any(is_unsupported) {
        return Err(format!("its sharding is unreduced or has part of an axis, which is not supported: {sharding}"));
    }
    let pair = pairs.peek().expect("a part that the grammar requires");
    let Tiling { tiles, holders, .. } = shardy_tiling(&meshes(module)?, &pair, |_| true)?;
    let tiling = Tiling::new(tiles, holders);
    let divides = tiling.tiles.len() == shape.rank() && tiling.whole_shape(&tiling.tile_shape(shape)) == *shape;
    if tiling.is_whole() || divides { Ok(tiling) } else { Err(format!("{sharding} does not divide {shape} evenly")) }
}

fn meshes(module: &Module) -> Result<Pairs<'_, Rule>, String> {
    let meshes = module.frontend_attributes.get("xla.sdy.meshes").map_or("{}", String::as_str);
    parse(Rule::meshes, meshes, "module's xla.sdy.meshes")
}

/// Only the axes that `cuts` admits count.
fn shardy_tiling<'t>(
    meshes: &Pairs<'t, Rule>,
    sharding: &Pair<'t, Rule>,
    cuts: impl Fn(&str) -> bool,
) -> Result<Tiling, String> {
    let inner = sharding.clone().into_inner();
    let named = parts(meshes, Rule::named_mesh).filter(|mesh| name(mesh) == name(sharding));
    let mesh = parts(&inner, Rule::mesh).chain(named.flat_map(|mesh| parts(&mesh.into_inner(), Rule::mesh))).next();
    let mesh = mesh.ok_or_else(|| format!("the module's xla.sdy.meshes lacks @{}", name(sharding)))?;
    let cutting_axes = |dimension: Pair<Rule>| {
        let axes = parts(&dimension.into_inner(), Rule::axis).map(|axis| name(&axis).to_owned());
        axes.filter(|axis| cuts(axis)).collect()
    };
    mesh_tiling(&mesh.into_inner(), &parts(&inner, Rule::dimension).map(cutting_axes).collect::<Vec<_>>())
}

/// `dims` has the axes of the mesh that cut each dimension, slowest first.
fn mesh_tiling(mesh: &Pairs<Rule>, dims: &[Vec<String>]) -> Result<Tiling, String> {
    let axes: Vec<Pair<Rule>> = parts(mesh, Rule::mesh_axis).collect();
    let sizes: Vec<usize> = axes.iter().flat_map(numbers).collect();
    let count = sizes.iter().fold(1, |count: usize, &size| count.saturating_mul(size));
    let mut devices: Vec<usize> = Vec::new();
    parts(mesh, Rule::device_ids).for_each(|ids| devices.extend(numbers(&ids)));
    if !(1..=MOST_DEVICES).contains(&count) || ![0, count].contains(&devices.len()) {
        return Err(format!("its mesh must have 1 to {MOST_DEVICES} devices, and list all or none"));
    }
    let find = |wanted: &String| {
        axes.iter().position(|axis| name(axis) == wanted).ok_or_else(|| format!("its mesh has no axis {wanted:?}"))
    };
    let dims: Vec<Vec<usize>> = dims.iter().map(|dim| dim.iter().map(find).collect()).collect::<Result<_, _>>()?;
    let cutting = dims.concat();
    let order: Vec<usize> =
        cutting.iter().copied().chain((0..axes.len()).filter(|axis| !cutting.contains(axis))).collect();
    if order.len() != axes.len() {
        return Err("a sharding names an axis twice".into());
    }
    let strides = row_major_strides(&sizes.iter().map(|&size| size as i64).collect::<Vec<_>>());
    let places = order.into_iter().fold(vec![0], |outer, axis| {
        let (size, stride) = (sizes[axis], strides[axis] as usize);
        outer.into_iter().flat_map(|base| (0..size).map(move |step| base + step * stride)).collect()
    });
    Ok(Tiling {
        tiles: dims.iter().map(|dim| dim.iter().map(|&axis| sizes[axis] as i64).product()).collect(),
        holders: places.into_iter().map(|place| devices.get(place).copied().unwrap_or(place)).collect(),
        padding: Vec::new(),
    })
}
