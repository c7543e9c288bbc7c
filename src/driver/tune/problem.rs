//! A fusion that can be scheduled in several ways, as a module of its own with inputs to time it on.

use super::key::{Key, named_dot};
use crate::array::{Array, ArrayShape, Scalar, Shape, random_array};
use crate::hlo::{
    Alias, Builder, Computation, ComputationId, ContractionFusion, FusionKind, FusionSpec, Module, Op, Operands,
    updated_operands,
};
use crate::lower::{Fusion, Lowered, Schedule};
use crate::machine::Machine;
use crate::options::Flags;
use crate::runtime::POISON;
use fastrand::Rng;
use rustc_hash::FxHashSet;

const SHORTLIST: usize = 12;

pub struct Candidate {
    pub schedule: Schedule,
    pub lowered: Lowered,
}

pub struct Problem {
    /// Its entry only calls `fusion`. Each result starts as a parameter, so that one that is never written shows.
    pub module: Module,
    pub fusion: FusionSpec,
    pub key: Key,
    /// At least two. The first is the one that is taken without tuning.
    pub schedules: Vec<Schedule>,
}

impl Problem {
    pub fn of(whole: &Module, spec: &FusionSpec, machine: Machine, flags: &Flags) -> Option<Self> {
        let schedules = Some(Fusion::new(whole, spec, machine, flags).schedules()).filter(|all| all.len() > 1)?;
        let mut module = Module::new("fusion");
        let mut fusion = FusionSpec::new(copy_unnamed(whole, spec.body, &mut module), spec.kind.clone());
        // With sizes in ranges, it is timed at the bounds.
        for inst in &mut module[fusion.body].insts {
            if let (Op::Size(size), Some(ranges)) = (&inst.op, &whole.ranges) {
                inst.op = Op::Constant(Array::scalar(
                    inst.shape.array().ty,
                    Scalar::Int(size.most(&ranges.dimensions).into()),
                ));
            }
        }
        if let FusionKind::Contraction(ContractionFusion { counters: Some(counters), .. }) = &mut fusion.kind {
            // Timing repeats the first trip.
            counters.operands.iter_mut().flatten().for_each(|operand| operand.step = 0);
        }
        module.entry = fusion.body;
        let key = Key::of(&module, &fusion, &machine);
        add_caller(&mut module, &fusion);
        Some(Self { module, fusion, key, schedules })
    }

    fn computation(&self) -> &Computation {
        &self.module[self.fusion.body]
    }

    /// As one of its schedules, or by default.
    pub fn lower(&self, machine: Machine, flags: &Flags, schedule: Option<Schedule>) -> Lowered {
        Fusion::new(&self.module, &self.fusion, machine, flags).lower(schedule)
    }

    /// What candidates are checked against: a plain loop for each element, which shares no tiling with any schedule.
    /// Such loops would compute an attention's scores again for each column, so that is checked against `mma.sync`.
    pub fn lower_as_reference(&self, machine: Machine, flags: &Flags) -> Lowered {
        if self.is_attention() {
            return self.lower(machine, flags, Some(Schedule::CudaAttention));
        }
        let spec = FusionSpec::new(self.fusion.body, FusionKind::Loop);
        Fusion::new(&self.module, &spec, machine, flags).lower(None)
    }

    fn is_attention(&self) -> bool {
        matches!(self.fusion.kind, FusionKind::Attention(_))
    }

    /// The shortlist, or all. Of schedules that come to the same kernels, only the first.
    pub fn candidates(&self, machine: Machine, flags: &Flags) -> Vec<Candidate> {
        let lower = |&schedule: &Schedule| Candidate { schedule, lowered: self.lower(machine, flags, Some(schedule)) };
        let mut seen = FxHashSet::default();
        let is_new = |Candidate { lowered, .. }: &Candidate| {
            seen.insert(Vec::from_iter(lowered.launches.iter().map(|launch| launch.kernel.clone())))
        };
        let most = if flags.xla_gpu_exhaustive_tiling_search { usize::MAX } else { SHORTLIST };
        self.schedules.iter().map(lower).filter(is_new).take(most).collect()
    }

    /// Zeros, unless they are to be `random`.
    pub fn arguments(&self, random: bool) -> Vec<Array> {
        let (fused, mut rng) = (self.computation(), Rng::with_seed(0));
        let argument = |(number, shape): (usize, &Shape)| {
            let shape = shape.array().clone();
            let counter = self.fusion.kind.counters().and_then(|counters| *counters.operands.get(number)?);
            match counter {
                Some(counter) => Array::from_values(shape, [Scalar::Int(counter.start.into())]),
                None if number >= fused.parameters.len() => {
                    Array::from_bytes(shape.clone(), vec![POISON; shape.byte_size()])
                }
                None if random => self.random_operand(shape, &mut rng),
                None => Array::zeroed(shape),
            }
        };
        self.module.entry().parameter_shapes().enumerate().map(argument).collect()
    }

    /// Floats have two bits of mantissa, so that sums are exact in any order and a step in the epilogue falls alike
    /// for every candidate. They are scaled to make sums of about 4, since the comparison is blind to small ones.
    fn random_operand(&self, shape: ArrayShape, rng: &mut Rng) -> Array {
        if shape.ty.float_format().is_none_or(|format| format.sign_bit() == 0 || shape.ty.bits() < 8) {
            return random_array(&shape, rng);
        }
        let contraction = named_dot(self.computation(), &self.fusion.kind).contraction;
        let Operands { lhs, rhs } = contraction.shapes.map(ArrayShape::element_count);
        // Scales and variances, which must not make NaN of everything.
        let is_small = shape.element_count() < lhs.min(rhs).min(contraction.result.element_count());
        // Small scores would give every key about the same weight, and outputs near zero.
        let scale = if self.is_attention() { 1.0 } else { 0.5_f64.powi((contraction.sizes().k.ilog2() / 4) as i32) };
        let values =
            if is_small { vec![0.5, 1.0, 2.0] } else { [-3.0, -2.0, -1.0, 1.0, 2.0, 3.0].map(|x| x * scale).into() };
        let count = shape.element_count();
        Array::from_values(shape, (0..count).map(|_| Scalar::Float(values[rng.usize(..values.len())])))
    }
}

fn copy_unnamed(from: &Module, id: ComputationId, to: &mut Module) -> ComputationId {
    let mut computation = Computation { name: String::new(), ..from[id].clone() };
    for inst in &mut computation.insts {
        inst.origin = Default::default();
        inst.op.callees_mut().into_iter().for_each(|callee| *callee = copy_unnamed(from, *callee, to));
    }
    to.add(computation)
}

fn add_caller(module: &mut Module, fusion: &FusionSpec) {
    let callee = module[fusion.body].clone();
    let updated = updated_operands(&callee[callee.root]).len();
    let mut b = Builder::new(module);
    let operands = Vec::from_iter(callee.parameter_shapes().map(|shape| b.parameter(shape.clone())));
    let mut aliases = Vec::new();
    for (result, shape) in callee.result_shape().arrays().into_iter().enumerate() {
        // Parameters are all that there is so far, so an id is a parameter's number.
        let parameter = if result < updated { result } else { b.parameter(shape.clone()).index() };
        aliases.push(Alias { result, parameter });
    }
    let root = b.push(Op::Fusion(Box::new(fusion.clone())), &operands, callee.result_shape().clone());
    let entry = b.finish("main", root);
    (module.entry, module.aliases) = (module.add(entry), aliases);
}
