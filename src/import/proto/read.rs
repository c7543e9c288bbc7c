//! Reads a module from its message.

use super::annotations::OpSharding;
use super::arrays::{read_literal, read_shape};
use super::data::{MeshGroups, Payload, ProgramShape};
use super::fields::locate;
use super::messages::{ComputationProto, HloProto, Instruction, ModuleProto};
use super::metadata::{read_call_stacks, read_metadata};
use crate::hlo::groups::{self, AxisPart};
use crate::hlo::listing::AliasPaths;
use crate::hlo::value::{AttributeValue, Kind, in_range};
use crate::hlo::{ComputationId, Diagnostic, Diagnostics, Op, Origin};
use crate::import::ElidedConstants;
use crate::import::decode::{Attributes, Fault, decode};
use crate::import::findings::Findings;
use crate::import::metadata::CallStacks;
use crate::import::raw::{Action, EntryLayout, Layout, RawComputation, RawInst, RawModule};
use prost::Message;
use rustc_hash::FxHashMap;

/// Neither message names itself, but only one of them gives computations when decoded.
fn decode_module(bytes: &[u8]) -> Result<ModuleProto, Diagnostic> {
    let has_code = |module: &ModuleProto| !module.computations.is_empty();
    let wrapped = HloProto::decode(bytes).ok().and_then(|wrapper| wrapper.module).filter(has_code);
    wrapped.or_else(|| ModuleProto::decode(bytes).ok().filter(has_code)).ok_or_else(|| {
        Diagnostic::new(None, "this is neither HLO text nor StableHLO, a file of jax.export or a whole HLO proto")
            .help("text must be UTF-8, a proto must be neither compressed nor cut short, and each file of weights needs its own --bind")
    })
}

pub fn read(bytes: &[u8], elided: ElidedConstants) -> Result<RawModule, Diagnostics> {
    let ModuleProto {
        name,
        computations,
        entry_id,
        aliases,
        donors,
        frontend_attributes,
        payloads,
        program_shape,
        stack_frame_index,
        ..
    } = decode_module(bytes)?;
    let positions: FxHashMap<i64, i64> = computations.iter().map(|computation| computation.id).zip(0..).collect();
    let entry =
        *positions.get(&entry_id).ok_or_else(|| Diagnostic::new(None, "the entry computation does not exist"))?;
    let call_stacks = read_call_stacks(&stack_frame_index.unwrap_or_default());
    let mut reader = Reader { positions, payloads, call_stacks, findings: Findings::new(elided) };
    let computations = computations.into_iter().map(|computation| reader.read_computation(computation)).collect();
    let aliases = aliases.unwrap_or_default().entries.into_iter().map(|entry| AliasPaths {
        result: entry.result,
        parameter: entry.parameter,
        within_parameter: entry.within_parameter,
    });
    let donors = donors.unwrap_or_default().entries.into_iter();
    let module = RawModule {
        entry_layout: program_shape.as_ref().and_then(entry_layout),
        donors: donors.map(|entry| [vec![entry.parameter], entry.within_parameter].concat()).collect(),
        aliases: aliases.collect(),
        frontend_attributes: frontend_attributes.unwrap_or_default().map,
        ..RawModule::new(name, computations, ComputationId(entry as u32))
    };
    reader.findings.conclude(module)
}

/// It only leads to a warning, so one that cannot be read is left out.
fn entry_layout(ProgramShape { parameters, result, .. }: &ProgramShape) -> Option<EntryLayout> {
    let parameters = parameters.iter().map(read_shape).collect::<Result<_, _>>().ok()?;
    Some(EntryLayout { parameters, result: read_shape(result.as_ref()?).ok() })
}

struct Reader {
    /// Of the computations, by id.
    positions: FxHashMap<i64, i64>,
    payloads: Vec<Vec<u8>>,
    call_stacks: CallStacks,
    findings: Findings,
}

/// Newer ids keep their computation's in the upper half, which references to them may leave out.
fn local(id: i64) -> u32 {
    id as u32
}

impl Reader {
    fn read_computation(&mut self, proto: ComputationProto) -> RawComputation {
        let (mut insts, mut positions) = (Vec::new(), FxHashMap::default());
        for (position, mut inst) in proto.instructions.into_iter().enumerate() {
            let mut origin = Origin {
                name: std::mem::take(&mut inst.name),
                sharding: inst.sharding.take().and_then(OpSharding::read),
                frontend_attributes: inst.frontend_attributes.take().unwrap_or_default().map,
                ..Origin::default()
            };
            read_metadata(inst.metadata.take().unwrap_or_default()).add_to(&mut origin, &self.call_stacks);
            match self.read_instruction(&mut inst, &origin, &positions) {
                Ok(inst) => insts.push(inst),
                Err(why) => self.findings.faults.push(Diagnostic::about(&inst.opcode, &origin, &proto.name, why)),
            }
            positions.insert(local(inst.id), position);
        }
        let root = positions.get(&local(proto.root_id)).copied();
        let no_root = || Diagnostic::new(None, format!("the root of `{}` does not exist", proto.name));
        self.findings.faults.extend(root.is_none().then(no_root));
        RawComputation { name: proto.name, insts, root: root.unwrap_or_default() }
    }

    fn read_instruction(
        &mut self,
        inst: &mut Instruction,
        origin: &Origin,
        earlier: &FxHashMap<u32, usize>,
    ) -> Result<RawInst, String> {
        let find = |&id: &i64| {
            earlier.get(&local(id)).copied().ok_or_else(|| format!("instruction {id} is not defined before this use"))
        };
        let operands = inst.operand_ids.iter().map(find).collect::<Result<_, _>>()?;
        inst.control_predecessor_ids.iter().try_for_each(|id| find(id).map(drop))?;
        for id in &mut inst.callee_ids {
            *id = *self.positions.get(id).ok_or_else(|| format!("computation {id} does not exist"))?;
        }
        match inst.backend_config_payload.take() {
            Some(Payload { value: Some(value), .. }) => inst.backend_config = value,
            Some(Payload { id: Some(id), .. }) => {
                inst.backend_config =
                    self.payloads.get(id as usize).ok_or("its backend_config does not exist")?.clone();
            }
            _ => {}
        }
        let declared = read_shape(inst.shape.as_ref().ok_or("it has no shape")?)?;
        let opcode = inst.opcode.clone();
        let action = match (opcode.as_str(), inst.literal.take()) {
            ("parameter", _) => Action::Op(Op::Parameter(in_range(inst.parameter_number)?)),
            ("constant", Some(literal)) => Action::Constant(read_literal(literal, &declared.shape)?),
            ("constant", None) => {
                let arrays =
                    declared.shape.arrays().into_iter().map(|shape| self.findings.elided_constant(shape, origin));
                Action::Constant(arrays.filter_map(Result::transpose).collect::<Result<_, _>>()?)
            }
            _ => match decode(&opcode, inst, Some(&declared.shape)) {
                Err(Fault::UnknownOpcode) => self.findings.unknown_opcode(&opcode, origin),
                decoded => decoded.map_err(|fault| fault.describe())?,
            },
        };
        Ok(RawInst { origin: origin.clone(), opcode, action, operands, declared: Some(declared) })
    }
}

impl Attributes for Instruction {
    fn take(&mut self, name: &'static str, _: Kind) -> Result<Option<AttributeValue>, String> {
        let groups = match (name, &self.iota_groups, &self.mesh_groups) {
            ("replica_groups", Some(iota), _) => groups::split(
                &groups::iota_devices(&iota.sizes, &iota.permutation)?,
                iota.group_count,
                iota.group_size,
            )?,
            ("replica_groups", _, Some(mesh)) => mesh_groups(mesh)?,
            ("replica_groups", ..) if self.device_list.is_none() => {
                self.replica_groups.iter().map(|group| group.devices.clone()).collect()
            }
            _ => return Ok(locate(self, name).get()),
        };
        Ok(Some(AttributeValue::Groups(groups)))
    }

    fn operand_layouts(&mut self) -> Result<Option<Vec<Layout>>, String> {
        let layouts = self.operand_layouts.iter().map(|shape| Ok(read_shape(shape)?.layout));
        self.constrain_layout.then(|| layouts.collect()).transpose()
    }
}

fn mesh_groups(MeshGroups { mesh, axes }: &MeshGroups) -> Result<Vec<Vec<i64>>, String> {
    let mesh = mesh.as_ref().ok_or("the mesh is missing")?;
    let sizes: Vec<i64> = mesh.axes.iter().map(|axis| axis.size).collect();
    let devices = match &mesh.iota {
        Some(iota) => Some(groups::iota_devices(&iota.sizes, &iota.permutation)?),
        None => Some(mesh.devices.clone()).filter(|devices| !devices.is_empty()),
    };
    let parts = axes.iter().map(|part| AxisPart {
        axis: part.axis as usize,
        factor: part.factor.as_ref().map(|factor| (factor.slower, factor.size)),
    });
    groups::mesh_groups(&sizes, devices, &parts.collect::<Vec<_>>())
}
