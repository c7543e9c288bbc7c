//! Versions of a fusion that take an operand in panels, and what they cost.

use super::layout::Layout;
use super::sources::{Source, sources};
use crate::hlo::{ContractionFusion, Dot, FusionKind, FusionSpec, Module, Op, Operand, Panels, Tiles};
use crate::lower::{Fusion, fusion_cycles, panel_width, tile_widths};
use crate::machine::Machine;
use crate::options::Flags;
use crate::passes::rewrite::rewrite_computation;
use rustc_hash::FxHashMap;

/// A copy of a fusion that takes one of its parameters in panels.
#[derive(Clone)]
pub struct Version {
    pub spec: FusionSpec,
    pub parameter: usize,
    pub layout: Layout,
}

/// Makes and costs each version of one module's fusions once.
pub struct Versions<'a> {
    machine: Machine,
    flags: &'a Flags,
    /// Whether layouts may be those of a processor with wider vectors.
    is_following: bool,
    best: FxHashMap<(FusionSpec, Vec<bool>), Option<Version>>,
    made: FxHashMap<(FusionSpec, usize, Layout), FusionSpec>,
    /// The parameter that each version was the first to take in panels.
    packed: FxHashMap<FusionSpec, usize>,
    cycles: FxHashMap<FusionSpec, f64>,
}

impl<'a> Versions<'a> {
    pub fn new(machine: Machine, flags: &'a Flags, is_following: bool) -> Self {
        let (best, made, packed, cycles) = Default::default();
        Self { machine, flags, is_following, best, made, packed, cycles }
    }

    /// The version of a contraction with the fewest cycles, which may still be slower than the fusion as it is.
    /// `is_fixed` says which of its parameters could be packed ahead.
    pub fn best(&mut self, module: &mut Module, spec: &FusionSpec, is_fixed: Vec<bool>) -> Option<Version> {
        if !self.may_take_panels(module, spec) || !is_fixed.contains(&true) {
            return None;
        }
        let key = (spec.clone(), is_fixed);
        if !self.best.contains_key(&key) {
            let versions = Operand::BOTH.map(|operand| self.with_own_panels(module, spec, operand, &key.1));
            let costs = versions.into_iter().flatten().map(|it| (self.cycles(module, &it.spec), it));
            let best = costs.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, version)| version);
            self.best.insert(key.clone(), best);
        }
        self.best[&key].clone()
    }

    /// With its [scales](Self::scales) in panels too.
    pub fn cycles(&mut self, module: &mut Module, spec: &FusionSpec) -> f64 {
        if let Some(&known) = self.cycles.get(spec) {
            return known;
        }
        let scales = self.scales(module, spec).into_iter();
        let whole =
            scales.fold(spec.clone(), |spec, (parameter, layout)| self.reading(module, &spec, parameter, &layout));
        let estimate = fusion_cycles(Fusion::new(module, &whole, self.machine, self.flags));
        *self.cycles.entry(spec.clone()).or_insert(estimate)
    }

    /// If a version has an operand in panels: the other parameters that it is made of, each with panels to match.
    pub fn scales(&self, module: &Module, spec: &FusionSpec) -> Vec<(usize, Layout)> {
        let Some(Panels { operand, width }) = spec.kind.panels() else { return Vec::new() };
        let others =
            self.sources(module, spec, operand).into_iter().filter(|it| Some(&it.parameter) != self.packed.get(spec));
        others.map(|source| (source.parameter, source.in_panels(width))).collect()
    }

    fn sources(&self, module: &Module, spec: &FusionSpec, operand: Operand) -> Vec<Source> {
        sources(
            &module[spec.body],
            &Fusion::new(module, spec, self.machine, self.flags).contraction().contraction,
            operand,
        )
    }

    fn may_take_panels(&self, module: &Module, spec: &FusionSpec) -> bool {
        let slides = |dot: Dot| self.machine.tiles_of(&dot.contraction) == Some(Tiles::Sliding);
        self.machine.skeletons.prepacked_operands
            && matches!(spec.kind, FusionKind::Contraction(ContractionFusion { panels: None, .. }))
            && !Dot::last_in(&module[spec.body]).is_some_and(slides)
    }

    /// The version that takes `parameter` in panels of any layout.
    pub fn reading(&mut self, module: &mut Module, spec: &FusionSpec, parameter: usize, layout: &Layout) -> FusionSpec {
        let key = (spec.clone(), parameter, layout.clone());
        if let Some(known) = self.made.get(&key) {
            return known.clone();
        }
        let panels = self.panels(module, spec, parameter, layout);
        let kind = panels.map_or(spec.kind.clone(), |panels| {
            FusionKind::Contraction(ContractionFusion { panels: Some(panels), counters: None })
        });
        let body = module.add(module[spec.body].clone());
        rewrite_computation(module, body, |b, inst, _| {
            (inst.op == Op::Parameter(parameter)).then(|| {
                let shape = inst.shape.array();
                let panels = b.push(inst.op.clone(), &[], layout.packed_shape(shape.ty));
                let operand = layout.view(b, panels, shape.ty);
                b.reshape(operand, &shape.dims)
            })
        });
        let version = FusionSpec::new(body, kind);
        self.packed.extend(panels.map(|_| (version.clone(), parameter)));
        self.made.entry(key).or_insert(version).clone()
    }

    /// The operand whose tiles can read `parameter` in place, if it lies in `layout`.
    fn panels(&self, module: &Module, spec: &FusionSpec, parameter: usize, layout: &Layout) -> Option<Panels> {
        let (fusion, width) = (Fusion::new(module, spec, self.machine, self.flags), layout.width);
        if !self.may_take_panels(module, spec) {
            return None;
        }
        let operand = Operand::BOTH.into_iter().rfind(|&operand| {
            let largest = self.sources(module, spec, operand).into_iter().next();
            largest.is_some_and(|source| source.parameter == parameter && source.in_panels(width) == *layout)
        })?;
        if !self.is_following {
            return tile_widths(fusion).contains(&width).then_some(Panels { operand, width });
        }
        // A narrower tile reads its part of each of a panel's rows.
        let own = panel_width(fusion, operand);
        let dividing = tile_widths(fusion).into_iter().filter(|tile| width % tile == 0);
        dividing.min_by_key(|tile| tile.abs_diff(own)).map(|width| Panels { operand, width })
    }

    /// The version that takes `operand` in the panels that suit it best, if it is made of a fixed parameter.
    fn with_own_panels(
        &mut self,
        module: &mut Module,
        spec: &FusionSpec,
        operand: Operand,
        is_fixed: &[bool],
    ) -> Option<Version> {
        let fusion = Fusion::new(module, spec, self.machine, self.flags);
        let contraction = fusion.contraction().contraction;
        let source = self.sources(module, spec, operand).into_iter().next().filter(|it| is_fixed[it.parameter])?;
        let width = panel_width(fusion, operand);
        // Padding must not multiply the size of a constant.
        if 2 * contraction.sizes().free(operand) <= width {
            return None;
        }
        let (parameter, layout) = (source.parameter, source.in_panels(width));
        Some(Version { spec: self.reading(module, spec, parameter, &layout), parameter, layout })
    }
}
