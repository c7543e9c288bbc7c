//! Reads what an instruction's annotations declare, in either form.

use super::GspmdSharding;
use super::mesh::canonical;
use super::shardy::Meshes;
use crate::array::Shape;
use crate::artifact::Tiling;
use crate::hlo::{Inst, Module, Op};
use rustc_hash::FxHashMap;
use std::rc::Rc;
use std::sync::Arc;

/// The frontend attribute in which HLO keeps an `sdy.sharding`.
pub const SHARDY_ATTRIBUTE: &str = "xla.sdy.sharding";

/// One array's annotation.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Declared {
    pub tiling: Tiling,
    /// For each dimension, whether propagation may cut it further.
    pub open: Vec<bool>,
    /// How many devices it speaks of; 1 if it does not say.
    pub devices: usize,
}

impl Declared {
    pub(super) fn new(tiles: Vec<i64>, holders: &[i64], open: Vec<bool>) -> Result<Self, String> {
        let tiling = Tiling { tiles, holders: holders.iter().map(|&it| it as usize).collect(), ..Tiling::default() };
        // A mesh of one device may name any.
        if holders.len() != 1 && (holders.is_empty() || !tiling.covers(holders.len())) || tiling.copies() == 0 {
            return Err(format!(
                "its sharding must deal one tile to each of the devices 0 to {}",
                holders.len().max(1) - 1
            ));
        }
        Ok(Self { tiling: canonical(Tiling::new(tiling.tiles, tiling.holders)), open, devices: holders.len() })
    }

    /// `None` if it leaves the array's sharding to others.
    pub(super) fn of_gspmd(sharding: &GspmdSharding, open: Vec<bool>) -> Result<Option<Self>, String> {
        Ok(match sharding {
            GspmdSharding::Replicated => Some(Self { open, devices: 1, ..Self::default() }),
            GspmdSharding::Tiled { sizes, devices, subgroups } => {
                Some(Self::new(sizes[..sizes.len().saturating_sub(subgroups.len())].to_vec(), devices, open)?)
            }
            _ => None,
        })
    }
}

pub struct Annotations<'m> {
    meshes: Option<Meshes>,
    /// With explicit axes JAX annotates every operation, in a few different texts.
    known: FxHashMap<&'m str, Vec<Rc<Declared>>>,
}

impl<'m> Annotations<'m> {
    pub fn new(module: &Module) -> Result<Self, String> {
        Ok(Self { meshes: Meshes::of(module)?, known: FxHashMap::default() })
    }

    /// For each mesh that the module names, a tiling with a dimension for each axis.
    pub fn named_meshes(&self) -> Vec<Declared> {
        self.meshes.iter().flat_map(Meshes::spanning_arrays).collect()
    }

    /// Reads the `sdy.sharding` of a parameter or a result, whose devices hold its value as it says.
    pub fn of_boundary(&self, text: &str) -> Result<Declared, String> {
        match &self.meshes.as_ref().unwrap_or(&Meshes::none()).read(text)?[..] {
            [written] if !written.is_unreduced => written.declared(),
            _ => Err(format!("its sharding is unreduced, which is not supported: {text}")),
        }
    }

    /// An entry for each array of the result, or none at all. What a reader makes of one operation shares its
    /// annotations, so those that do not suit the shape are for another instruction.
    pub fn of(&mut self, inst: &'m Inst) -> Result<Vec<Option<Rc<Declared>>>, String> {
        let shardy = inst.origin.frontend_attributes.get(SHARDY_ATTRIBUTE);
        let shardy = shardy.filter(|text| self.meshes.is_some() || !text.contains('@'));
        let per_leaf = match (shardy, inst.origin.sharding.as_ref().filter(|it| it.suits(&inst.shape))) {
            (Some(text), _) => self.shardy(text)?.iter().cloned().map(Some).collect(),
            (None, Some(sharding)) => self.gspmd(inst, sharding)?,
            (None, None) => return Ok(Vec::new()),
        };
        let leaves = inst.shape.leaves();
        let suiting = |(leaf, declared): (&&Shape, Option<Rc<Declared>>)| {
            let array = leaf.as_array()?;
            Some(declared.filter(|declared| declared.open.len() == array.rank() && array.dynamic_dims.is_empty()))
        };
        Ok(if per_leaf.len() == leaves.len() {
            leaves.iter().zip(per_leaf).filter_map(suiting).collect()
        } else {
            Vec::new()
        })
    }

    fn shardy(&mut self, text: &'m str) -> Result<&[Rc<Declared>], String> {
        if !self.known.contains_key(text) {
            let written = self.meshes.as_ref().unwrap_or(&Meshes::none()).read(text)?;
            // An unreduced array stands for its sum, which is what the partitioner holds.
            let declared = written.iter().map(|written| written.declared().map(Rc::new));
            self.known.insert(text, declared.collect::<Result<_, _>>()?);
        }
        Ok(&self.known[text])
    }

    fn gspmd(&self, inst: &Inst, sharding: &GspmdSharding) -> Result<Vec<Option<Rc<Declared>>>, String> {
        let shardings =
            if let GspmdSharding::Tuple(all) = sharding { &all[..] } else { std::slice::from_ref(sharding) };
        let unspecified = unspecified_dims(inst);
        let declared = |(sharding, leaf): (&GspmdSharding, &Shape)| {
            // Beside Shardy's form, JAX writes this wherever it leaves a result open.
            if self.meshes.is_some() && *sharding == GspmdSharding::Replicated {
                return Ok(None);
            }
            let open = (0..leaf.as_array().map_or(0, |array| array.rank())).map(|dim| unspecified.contains(&dim));
            Ok(Declared::of_gspmd(sharding, open.collect())?.map(Rc::new))
        };
        shardings.iter().cycle().zip(inst.shape.leaves()).map(declared).collect()
    }
}

/// The dimensions that a constraint in GSPMD's form leaves open.
fn unspecified_dims(inst: &Inst) -> Vec<usize> {
    let Op::CustomCall(spec) = &inst.op else { return Vec::new() };
    spec.config
        .strip_prefix(b"unspecified_dims=")
        .and_then(|list| serde_json::from_slice(list).ok())
        .unwrap_or_default()
}

/// Whether any annotation that can be read cuts an array.
pub fn cuts_arrays(module: &Module) -> bool {
    let Ok(mut annotations) = Annotations::new(module) else { return false };
    let insts = module.computations.iter().flat_map(|computation| &computation.insts);
    insts.flat_map(|inst| annotations.of(inst).unwrap_or_default()).flatten().any(|it| !it.tiling.is_whole())
}

/// Leaves a module that says nothing of how its arrays lie, apart from the edges of its manual regions in Shardy's form.
pub fn drop_annotations(module: &mut Module) {
    for inst in module.computations.iter_mut().flat_map(|computation| &mut computation.insts) {
        if inst.origin.sharding.is_some() || inst.origin.frontend_attributes.contains_key(SHARDY_ATTRIBUTE) {
            let origin = Arc::make_mut(&mut inst.origin);
            origin.sharding = None;
            origin.frontend_attributes.remove(SHARDY_ATTRIBUTE);
        }
    }
}
