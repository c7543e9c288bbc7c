//! The steps for instructions that call out to the host.

use crate::array::Shape;
use crate::artifact::{Argument, Callee, CustomCall, Handler, HostCall, Slice, Step, Transfer};
use crate::hlo::custom_call::{Interface, SEED_TARGET};
use crate::hlo::{Computation, CustomCallApi, CustomCallSpec, Inst, Op, Origin, ops};

/// `reads` and `writes` hold the arrays of the operands and of the result, depth first.
pub fn host_step(computation: &Computation, inst: &Inst, reads: &[Slice], writes: &[Slice]) -> Step {
    let transfers = |slices: &[Slice]| {
        inst.origin
            .transferred
            .iter()
            .zip(slices)
            .map(|(shape, &slice)| Transfer { shape: shape.clone(), slice })
            .collect()
    };
    match &inst.op {
        Op::Infeed => Step::Receive { channel: None, arrays: transfers(writes) },
        Op::Recv(channel) => Step::Receive { channel: Some(channel.id.unwrap_or(0)), arrays: transfers(writes) },
        Op::Outfeed => Step::Send { channel: None, arrays: transfers(reads) },
        Op::Send(channel) => Step::Send { channel: Some(channel.id.unwrap_or(0)), arrays: transfers(reads) },
        Op::PartitionId => Step::DeviceNumber { to: writes[0] },
        Op::CustomCall(spec) if spec.target == SEED_TARGET => Step::Seed { to: writes[0] },
        Op::CustomCall(spec) if let Some(interface) = &spec.interface => {
            Step::HostCall(Box::new(typed_call(spec, interface, &inst.origin, reads, writes)))
        }
        Op::CustomCall(spec) => {
            let mut reads = reads.iter().copied();
            Step::CustomCall(Box::new(CustomCall {
                symbol: spec.target.clone(),
                returns_status: spec.api != CustomCallApi::Original,
                opaque: (spec.api == CustomCallApi::StatusReturningUnified).then(|| spec.config.clone()),
                operands: inst
                    .operands
                    .iter()
                    .map(|&operand| argument(&computation[operand].shape, &mut reads))
                    .collect(),
                result: argument(&inst.shape, &mut writes.iter().copied()),
            }))
        }
        op @ (Op::Exchange(_) | ops!(Plumbing | InKernel | Fusion | ControlFlow | Removed)) => {
            unreachable!("{} is no call of one step", op.name())
        }
    }
}

fn typed_call(
    spec: &CustomCallSpec,
    interface: &Interface,
    origin: &Origin,
    reads: &[Slice],
    writes: &[Slice],
) -> HostCall {
    let buffers = |leaves: &[Shape], slices: &[Slice]| {
        let mut slices = slices.iter();
        let buffer = |leaf: &Shape| {
            Some(Transfer { shape: leaf.as_array()?.clone(), slice: *slices.next().expect("a slice for each array") })
        };
        leaves.iter().map(buffer).filter(|buffer| buffer.is_some() || !spec.is_callback()).collect()
    };
    let callee = if spec.is_callback() {
        Callee::Callback(spec.callback(origin))
    } else {
        let attributes = crate::import::read_ffi_attributes(&spec.config).expect("attributes that were checked");
        Callee::Handler(Handler { symbol: spec.target.clone(), attributes, aliases: interface.aliases.clone() })
    };
    let (operands, results) = (buffers(&interface.operands, reads), buffers(&interface.results, writes));
    HostCall { callee, operands, results, sizes: reads.last().copied().filter(|_| spec.shape_operands > 0) }
}

fn argument(shape: &Shape, slices: &mut impl Iterator<Item = Slice>) -> Argument {
    match shape {
        Shape::Array(_) => Argument::Array(slices.next().expect("a slice for each array")),
        Shape::Token => Argument::Array(super::arena::Arena::NOWHERE),
        Shape::Tuple(elements) => Argument::Tuple(elements.iter().map(|element| argument(element, slices)).collect()),
    }
}
