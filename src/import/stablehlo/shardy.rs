//! The `sdy` dialect, and the attributes that say how values lie across devices.

use super::Read;
use super::attributes::Attributes;
use super::functions::Scope;
use super::site::{Site, Translated};
use super::syntax::{self, symbol};
use super::tree::{Attribute, File, Operation};
use super::types::{Type, one_or_tuple};
use crate::array::Shape;
use crate::hlo::sharding::SHARDY_ATTRIBUTE;
use crate::hlo::{CustomCallSpec, FrontendAttributes, Op, Origin};
use crate::import::parse_sharding;
use crate::import::raw::{Placement, Placements};
use crate::import::syntax::integer;
use std::collections::BTreeMap;

/// The names and sizes of a mesh's axes, and its devices if they do not count from 0.
type Mesh = (Vec<(String, i64)>, Option<Vec<i64>>);

/// Reads `<["x"=2, "y"=2], device_ids=[3, 2, 1, 0]>`.
pub fn read_mesh(text: &str) -> Result<Mesh, String> {
    let (axes, rest) = syntax::inside(text).trim_start_matches('[').split_once(']').ok_or("expected a mesh")?;
    let axes = syntax::fields_of(axes)?.into_iter().map(|(name, size)| Ok((symbol(name), integer(size)?)));
    let devices = rest.contains('[').then(|| syntax::inside(rest).split(',').map(integer).collect()).transpose()?;
    Ok((axes.collect::<Result<_, String>>()?, devices))
}

/// The meshes as the frontend attribute in which HLO keeps them.
pub fn meshes_attribute(meshes: &BTreeMap<String, &str>) -> Option<(String, String)> {
    let listed: Vec<String> =
        meshes.iter().map(|(name, mesh)| format!("{name} = #sdy.mesh<{}>", syntax::inside(mesh))).collect();
    (!listed.is_empty()).then(|| ("xla.sdy.meshes".into(), format!("{{{}}}", listed.join(", "))))
}

/// They are only advice, so any that cannot be read are left out.
pub fn frontend_attributes(written: &[Attribute]) -> FrontendAttributes {
    let dictionaries = written.iter().filter(|attribute| attribute.0 == "mhlo.frontend_attributes");
    let fields = dictionaries.filter_map(|attribute| syntax::fields(attribute.1).ok()).flatten();
    fields.map(|(key, value)| (key.into(), symbol(value))).collect()
}

pub fn annotated(file: &File, origin: Origin, written: &[Attribute]) -> Origin {
    let find = |name: &str| written.iter().find(|attribute| attribute.0 == name).map(|it| file.resolve(it.1));
    let mut frontend_attributes = frontend_attributes(written);
    frontend_attributes.extend(find("sdy.sharding").map(|text| (SHARDY_ATTRIBUTE.into(), text.into())));
    Origin {
        sharding: find("mhlo.sharding").and_then(|text| parse_sharding(&symbol(text))),
        frontend_attributes,
        ..origin
    }
}

impl Scope<'_> {
    /// The array at `at`, with any sharding of the scope's origin. HLO pins a value so, through a custom call.
    pub fn constrained(&mut self, at: usize, shape: &Shape) -> usize {
        let is_annotated =
            self.origin.sharding.is_some() || self.origin.frontend_attributes.contains_key(SHARDY_ATTRIBUTE);
        if !is_annotated || shape.as_array().is_none_or(|array| array.rank() == 0) {
            return at;
        }
        let spec = CustomCallSpec { target: "Sharding".into(), ..CustomCallSpec::seed() };
        self.add(Op::CustomCall(Box::new(spec)), &[at], shape.clone())
    }
}

pub fn placements<'t>(file: &File<'t>, function: &Operation<'t>) -> Placements {
    let placement = |written: &[Attribute<'t>]| {
        let mut attributes = Attributes::new(file, written);
        let sharding = attributes.take("sdy.sharding").map(String::from);
        Placement { sharding, memory_kind: attributes.take("mhlo.memory_kind").map(symbol) }
    };
    let arguments = function.regions.iter().flat_map(|body| &body.arguments);
    let result = |at: usize| placement(function.result_attributes.get(at).map_or(&[], Vec::as_slice));
    Placements {
        parameters: arguments.map(|argument| placement(&argument.attributes)).collect(),
        results: (0..function.result_types.len()).map(result).collect(),
    }
}

impl Site<'_, '_, '_> {
    pub fn shardy(&mut self, name: &str) -> Translated {
        let results = match name {
            "sharding_constraint" | "reshard" => self.sharding_constraint()?,
            "propagation_barrier" | "data_flow_edge" => self.identity(),
            "sharding_group" => Vec::new(),
            "named_computation" => self.callee(0).map(|callee| self.direct(Op::Call(callee)))?,
            "manual_computation" => self.manual_computation()?,
            _ => return Ok(None),
        };
        self.attributes.ignore_rest();
        Ok(Some(results))
    }

    fn sharding_constraint(&mut self) -> Read<Vec<usize>> {
        let (written, values) = (self.attributes.text("sharding|")?, self.identity());
        let sharding = if written.starts_with('#') { written.into() } else { format!("#sdy.sharding{written}") };
        self.scope.origin.frontend_attributes.insert(SHARDY_ATTRIBUTE.into(), sharding);
        Ok(values.into_iter().zip(&self.results).map(|(at, ty)| self.scope.constrained(at, &ty.shape)).collect())
    }

    /// A `shard_map` as HLO has it: a call on tiles, between custom calls from and to the global arrays.
    fn manual_computation(&mut self) -> Read<Vec<usize>> {
        let (region, file) = (self.region(0)?, self.reader.file);
        let tiles = file.read_types(&region.arguments.iter().map(|argument| argument.ty).collect::<Vec<_>>())?;
        let (axes, wholes) = (self.attributes.text("manual_axes")?, self.results.clone());
        let axes = axes.find('{').zip(axes.rfind('}')).and_then(|(open, close)| axes.get(open..=close)).unwrap_or("{}");

        let arguments = self.edge("GlobalToLocalShape", "in_shardings", axes, &self.positions(), &tiles)?;
        let callee = self.callee(0)?;
        let returned = region.operations.last().map(|exit| file.read_types(&exit.operand_types)).transpose()?;
        self.results = returned.unwrap_or_default();
        let call = self.scope.add(Op::Call(callee), &arguments, one_or_tuple(&self.results));
        let results = self.unpack(call);
        self.edge("LocalToGlobalShape", "out_shardings", axes, &results, &wholes)
    }

    fn edge(&mut self, target: &str, key: &str, axes: &str, operands: &[usize], results: &[Type]) -> Read<Vec<usize>> {
        if results.is_empty() {
            return Ok(Vec::new());
        }
        let written = self.attributes.text(key)?;
        let shardings =
            if written.starts_with('#') { written.into() } else { format!("#sdy.sharding_per_value<{written}>") };
        let notes =
            [(format!("xla.sdy.{key}"), shardings), ("xla.sdy.manual_axes".into(), format!("#sdy<manual_axes{axes}>"))];
        let own = std::mem::replace(&mut self.scope.origin.frontend_attributes, notes.into());
        let spec =
            CustomCallSpec { target: format!("xla.sdy.{target}"), has_side_effect: true, ..CustomCallSpec::seed() };
        let call = self.scope.add(Op::CustomCall(Box::new(spec)), operands, one_or_tuple(results));
        self.scope.origin.frontend_attributes = own;
        Ok(if results.len() == 1 { vec![call] } else { self.scope.elements(call, results) })
    }
}
