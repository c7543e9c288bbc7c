//! Writes a module as a message that XLA reads.

use super::annotations::{FrontendAttributes, OpSharding};
use super::arrays::{write_literal, write_shape};
use super::data::{OpMetadata, ProgramShape};
use super::fields::locate;
use super::messages::{AliasEntry, Aliases, ComputationProto, Instruction, ModuleProto};
use crate::hlo::listing::{AliasPaths, Line, ListedComputation, Listing};
use crate::hlo::{Computation, Module, Op};
use prost::Message;

const MAY_ALIAS: i32 = 1;

/// A binary `HloModuleProto`. That message has no place for the counts of replicas and partitions.
pub fn to_proto(module: &Module) -> Vec<u8> {
    let listing = Listing::of(module);
    let mut computations: Vec<ComputationProto> = Vec::new();
    // Older versions of XLA want instructions' ids to be unique in the whole module.
    let mut first_id = 0;
    for (id, listed) in (0..).zip(&listing.computations) {
        let instructions = (first_id..).zip(&listed.lines).map(|(id, line)| instruction(id, first_id, line, listed));
        computations.push(ComputationProto {
            name: listed.name.clone(),
            instructions: instructions.collect(),
            program_shape: Some(program_shape(listed.computation)),
            id,
            root_id: first_id + listed.root as i64,
        });
        first_id += listed.lines.len() as i64;
    }
    let entries = listing.aliases.into_iter().map(|AliasPaths { result, parameter, within_parameter }| AliasEntry {
        result,
        parameter,
        within_parameter,
        kind: MAY_ALIAS,
    });
    let entry = computations.last().expect("the entry computation");
    let proto = ModuleProto {
        name: listing.name,
        entry_name: entry.name.clone(),
        entry_id: entry.id,
        program_shape: entry.program_shape.clone(),
        aliases: Some(Aliases { entries: entries.collect() }),
        frontend_attributes: FrontendAttributes::of(&module.frontend_attributes),
        stack_frame_index: None,
        donors: None,
        payloads: Vec::new(),
        computations,
    };
    proto.encode_to_vec()
}

fn program_shape(computation: &Computation) -> ProgramShape {
    ProgramShape {
        parameters: computation.parameter_shapes().map(write_shape).collect(),
        result: Some(write_shape(computation.result_shape())),
        parameter_names: (0..computation.parameters.len()).map(|number| format!("p{number}")).collect(),
    }
}

fn instruction(id: i64, first_id: i64, line: &Line, computation: &ListedComputation) -> Instruction {
    let mut inst = Instruction {
        id,
        name: line.name.clone(),
        opcode: line.opcode.into(),
        shape: Some(write_shape(&line.shape)),
        operand_ids: line.operands.iter().map(|&operand| first_id + operand as i64).collect(),
        metadata: line.inst.origin.op_name.clone().map(|op_name| OpMetadata { op_name, ..OpMetadata::default() }),
        sharding: line.sharding().map(OpSharding::of),
        frontend_attributes: FrontendAttributes::of(&line.inst.origin.frontend_attributes),
        ..Instruction::default()
    };
    for attribute in &line.attributes {
        locate(&mut inst, attribute.name).set(attribute.value.clone()).expect("a value that the message can hold");
    }
    match &line.inst.op {
        Op::Parameter(number) => inst.parameter_number = *number as i64,
        Op::Constant(array) => inst.literal = Some(write_literal(array)),
        Op::Outfeed => inst.outfeed_shape = Some(write_shape(&computation.lines[line.operands[0]].shape)),
        // Text defaults to a stable order of ties, and messages do not.
        Op::TopK { .. } => inst.is_stable = true,
        _ => {}
    }
    inst
}
