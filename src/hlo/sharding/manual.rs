//! The edges of a `shard_map`: custom calls between global arrays and each device's tile of them.

use super::shardy::Meshes;
use super::{Declared, GspmdSharding};
use crate::array::ArrayShape;
use crate::artifact::Tiling;
use crate::hlo::custom_call::{CustomCallKind, classify};
use crate::hlo::{Computation, Inst, Module, Op};

pub struct ManualEdge {
    /// Whether it takes global arrays and gives tiles. Otherwise it does the opposite.
    pub enters: bool,
    /// One for each array. Only the manual axes count: along the others, the region's arrays are still global.
    pub tilings: Vec<Tiling>,
    /// The groups of devices that differ only along the manual axes. Without them, all axes are manual.
    pub manual_groups: Option<Vec<Vec<i64>>>,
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
        let enters = ["SPMDFullToShardShape", "xla.sdy.GlobalToLocalShape"].contains(&spec.target.as_str());
        let operands: Vec<&ArrayShape> = inst.operands.iter().flat_map(|&id| computation[id].shape.arrays()).collect();
        let (wholes, tiles) = if enters { (operands, inst.shape.arrays()) } else { (inst.shape.arrays(), operands) };

        let attribute = if enters { "xla.sdy.in_shardings" } else { "xla.sdy.out_shardings" };
        let (mut declared, manual_groups) = match (inst.origin.frontend_attributes.get(attribute), &inst.operands[..]) {
            (Some(shardings), _) => shardy_edge(module, inst, shardings)?,
            (None, &[operand]) if wholes.len() == 1 && enters => gspmd_edge(&computation[operand], inst)?,
            (None, &[operand]) if wholes.len() == 1 => gspmd_edge(inst, &computation[operand])?,
            (None, _) => (vec![Declared::default(); wholes.len()], None),
        };
        let devices = declared.iter().map(|declared| declared.devices).fold(1, usize::max);
        // Tokens have shardings too.
        let leaves = match enters {
            true => inst.shape.leaves(),
            false => inst.operands.iter().flat_map(|&id| computation[id].shape.leaves()).collect(),
        };
        if declared.len() == leaves.len() {
            let mut leaves = leaves.into_iter();
            declared.retain(|_| leaves.next().is_some_and(|leaf| leaf.as_array().is_some()));
        }
        let fits = |((declared, whole), tile): ((&Declared, &&ArrayShape), &&ArrayShape)| {
            let Declared { tiling, devices: own_devices, .. } = declared;
            if tiling.is_whole() {
                return (whole.ty, &whole.dims) == (tile.ty, &tile.dims);
            }
            let is_static = whole.dynamic_dims.is_empty() && tile.dynamic_dims.is_empty();
            is_static
                && *own_devices == devices
                && tiling.tiles.len() == tile.rank()
                && tiling.whole_shape(tile) == **whole
        };
        if [declared.len(), tiles.len()] != [wholes.len(); 2] || !declared.iter().zip(&wholes).zip(&tiles).all(fits) {
            return Err(format!("`{}` has no shardings that divide its arrays as their shapes say", spec.target));
        }
        let tilings = declared.into_iter().map(|declared| declared.tiling).collect();
        Ok(Some(Self { enters, tilings, manual_groups: manual_groups.filter(|_| devices > 1), devices }))
    }
}

/// The sharding of each array, and [`ManualEdge::manual_groups`].
type Sides = (Vec<Declared>, Option<Vec<Vec<i64>>>);

fn shardy_edge(module: &Module, inst: &Inst, shardings: &str) -> Result<Sides, String> {
    let manual = inst.origin.frontend_attributes.get("xla.sdy.manual_axes").ok_or("it has no xla.sdy.manual_axes")?;
    let (mut declared, mut groups) = (Vec::new(), None);
    for mut written in Meshes::of(module)?.unwrap_or(Meshes::none()).read(shardings)? {
        if written.is_unreduced {
            return Err("an unreduced array cannot enter or leave a shard_map; reduce it with psum or reshard".into());
        }
        groups = Some(written.keep_manual(manual)?);
        declared.push(written.declared()?);
    }
    Ok((declared, groups))
}

/// The side with the global array says how it is cut. If only some axes are manual, the other side says which.
fn gspmd_edge(whole: &Inst, tile: &Inst) -> Result<Sides, String> {
    let declared = whole.origin.sharding.as_ref().map(|sharding| Declared::of_gspmd(sharding, Vec::new()));
    let declared = declared.transpose()?.flatten().unwrap_or_default();
    let groups = tile.origin.sharding.as_ref().and_then(GspmdSharding::manual_groups);
    let is_for_same_devices = |groups: &Vec<Vec<i64>>| Declared::new(Vec::new(), &groups.concat(), Vec::new()).is_ok();
    let groups = groups.filter(is_for_same_devices);
    let devices = groups.as_ref().map_or(0, |groups| groups.concat().len()).max(declared.devices);
    Ok((vec![Declared { devices, ..declared }], groups))
}
