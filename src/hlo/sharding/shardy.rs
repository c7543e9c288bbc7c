//! Shardy's attributes, whose grammar is `grammar/sdy.pest`.

use super::Declared;
use crate::artifact::MOST_DEVICES;
use crate::hlo::Module;
use crate::hlo::groups::{AxisPart, mesh_groups};
use pest::Parser;
use pest::iterators::{Pair, Pairs};

#[derive(pest_derive::Parser)]
#[grammar = "../grammar/sdy.pest"]
struct Grammar;

/// The meshes that a module names.
pub struct Meshes(Vec<(String, NamedMesh)>);

#[derive(Clone)]
struct NamedMesh {
    names: Vec<String>,
    sizes: Vec<i64>,
    /// Without them, they count from 0.
    devices: Option<Vec<i64>>,
}

/// One array's sharding as it is written.
pub struct Written {
    mesh: NamedMesh,
    dims: Vec<Vec<AxisPart>>,
    open: Vec<bool>,
    /// Whether the devices hold terms of a sum, and not copies.
    pub is_unreduced: bool,
}

impl Meshes {
    /// `None` for a module that is not in Shardy's form.
    pub fn of(module: &Module) -> Result<Option<Self>, String> {
        let Some(text) = module.frontend_attributes.get("xla.sdy.meshes") else { return Ok(None) };
        let named = |pair: Pair<Rule>| {
            let mesh = parts(&pair.clone().into_inner(), Rule::mesh).next().expect("a part that the grammar requires");
            Ok((name(&pair).to_owned(), NamedMesh::read(&mesh)?))
        };
        let pairs = parse(Rule::meshes, text, "module's xla.sdy.meshes")?;
        parts(&pairs, Rule::named_mesh).map(named).collect::<Result<_, String>>().map(|all| Some(Self(all)))
    }

    pub const fn none() -> Self {
        Self(Vec::new())
    }

    /// For each mesh, an array with a dimension for each axis.
    pub fn spanning_arrays(&self) -> impl Iterator<Item = Declared> {
        self.0.iter().filter_map(|(_, mesh)| {
            let dims = (0..mesh.sizes.len()).map(|axis| vec![AxisPart { axis, factor: None }]).collect();
            Written { mesh: mesh.clone(), dims, open: Vec::new(), is_unreduced: false }.declared().ok()
        })
    }

    /// Reads an `sdy.sharding`, or each of an `sdy.sharding_per_value`.
    pub fn read(&self, text: &str) -> Result<Vec<Written>, String> {
        parts(&parse(Rule::shardings, text, "sharding")?, Rule::sharding).map(|pair| self.written(&pair)).collect()
    }

    fn written(&self, sharding: &Pair<Rule>) -> Result<Written, String> {
        let inner = sharding.clone().into_inner();
        let mesh = match parts(&inner, Rule::mesh).next() {
            Some(inline) => NamedMesh::read(&inline)?,
            None => (self.0.iter().find(|(known, _)| known == name(sharding)).map(|(_, mesh)| mesh.clone()))
                .ok_or_else(|| format!("the module's xla.sdy.meshes lacks @{}", name(sharding)))?,
        };
        let part = |pair: Pair<Rule>| {
            let factor =
                if let [slower, size] = Vec::from_iter(numbers(&pair))[..] { Some((slower, size)) } else { None };
            Ok(AxisPart { axis: mesh.axis(name(&pair))?, factor })
        };
        let dimensions = || parts(&inner, Rule::dimension).map(Pair::into_inner);
        Ok(Written {
            dims: dimensions().map(|dim| parts(&dim, Rule::axis).map(part).collect()).collect::<Result<_, String>>()?,
            open: dimensions().map(|dim| parts(&dim, Rule::open).next().is_some()).collect(),
            is_unreduced: parts(&inner, Rule::other_axes).any(|axes| name(&axes) != "replicated"),
            mesh,
        })
    }
}

impl NamedMesh {
    fn read(mesh: &Pair<Rule>) -> Result<Self, String> {
        let inner = mesh.clone().into_inner();
        let sizes: Vec<i64> = parts(&inner, Rule::mesh_axis).flat_map(|axis| numbers(&axis)).collect();
        if !(1..=MOST_DEVICES as i64).contains(&sizes.iter().fold(1, |count: i64, &size| count.saturating_mul(size))) {
            return Err(format!("a mesh must have 1 to {MOST_DEVICES} devices"));
        }
        let names = parts(&inner, Rule::mesh_axis).map(|axis| name(&axis).to_owned()).collect();
        Ok(Self { names, sizes, devices: parts(&inner, Rule::device_ids).next().map(|ids| numbers(&ids).collect()) })
    }

    fn axis(&self, name: &str) -> Result<usize, String> {
        self.names.iter().position(|known| known == name).ok_or_else(|| format!("its mesh has no axis {name:?}"))
    }

    fn groups(&self, parts: &[AxisPart]) -> Result<Vec<Vec<i64>>, String> {
        mesh_groups(&self.sizes, self.devices.clone(), parts)
    }
}

impl Written {
    pub fn declared(&self) -> Result<Declared, String> {
        let groups = self.mesh.groups(&self.dims.concat())?;
        let holders = (0..groups[0].len()).flat_map(|tile| groups.iter().map(move |group| group[tile]));
        let size = |part: &AxisPart| part.factor.map_or(self.mesh.sizes[part.axis], |(_, size)| size);
        let tiles = self.dims.iter().map(|parts| parts.iter().map(size).product()).collect();
        Declared::new(tiles, &Vec::from_iter(holders), self.open.clone())
    }

    /// Keeps only the axes that an `sdy.manual_axes` names, and gives the groups of devices that differ along those.
    pub fn keep_manual(&mut self, manual_axes: &str) -> Result<Vec<Vec<i64>>, String> {
        let names = parts(&parse(Rule::manual_axes, manual_axes, "manual axes")?, Rule::string);
        let axes: Vec<usize> =
            names.map(|it| self.mesh.axis(it.as_str().trim_matches('"'))).collect::<Result<_, _>>()?;
        self.dims.iter_mut().for_each(|parts| parts.retain(|part| axes.contains(&part.axis)));
        self.mesh.groups(&Vec::from_iter(axes.into_iter().map(|axis| AxisPart { axis, factor: None })))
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

fn numbers<'t>(pair: &Pair<'t, Rule>) -> impl Iterator<Item = i64> + use<'t> {
    parts(&pair.clone().into_inner(), Rule::number).map(|number| number.as_str().parse().unwrap_or(i64::MAX))
}
