//! MPI's own all-gather, all-reduce and reduce-scatter, and the communicators that they run on.
//!
//! The small arrays of a collective are packed, so that they take one call between them.

use super::request::{EAGER_LIMIT, LONGEST_MESSAGE, Request, chunks};
use crate::array::ElementType;
use crate::artifact::{Reducer, Reduction};
use crate::runtime::collectives::transport::{Segment, pack, unpack};
use crate::runtime::collectives::{Buffers, Collective, Operation};
use anyhow::Result;
use mpi_sys::*;
use std::collections::BTreeMap;
use std::ffi::c_int;

/// MPI's type and operation, if together they give HLO's results.
fn in_mpi(Reduction { reducer, ty, .. }: Reduction) -> Option<(MPI_Datatype, MPI_Op)> {
    use ElementType::*;
    use Reducer::*;
    // SAFETY: this reads constants.
    unsafe {
        let datatype = match (reducer, ty) {
            // MPI has no 16-bit floats, and its minimum and maximum may lose a NaN.
            (Add | Multiply, F32) => RSMPI_FLOAT,
            (Add | Multiply, F64) => RSMPI_DOUBLE,
            // Unsigned, so that they wrap. Open MPI's sums of narrower integers saturate.
            (Add | Multiply | And | Or | Xor, S32 | U32) => RSMPI_UINT32_T,
            (Add | Multiply | And | Or | Xor, S64 | U64) => RSMPI_UINT64_T,
            (And | Or | Xor, Pred | S8 | U8) => RSMPI_UINT8_T,
            (And | Or | Xor, S16 | U16) => RSMPI_UINT16_T,
            // Releases of both Open MPI and MPICH have compared unsigned integers as if they were signed.
            (Minimum | Maximum, Pred | S8) => RSMPI_INT8_T,
            (Minimum | Maximum, S16) => RSMPI_INT16_T,
            (Minimum | Maximum, S32) => RSMPI_INT32_T,
            (Minimum | Maximum, S64) => RSMPI_INT64_T,
            _ => return None,
        };
        let op = match reducer {
            Add => RSMPI_SUM,
            Multiply => RSMPI_PROD,
            Minimum => RSMPI_MIN,
            Maximum => RSMPI_MAX,
            And => RSMPI_BAND,
            Or => RSMPI_BOR,
            Xor => RSMPI_BXOR,
        };
        Some((datatype, op))
    }
}

/// The communicator of each group that this process is in.
#[derive(Default)]
pub struct Groups(BTreeMap<Vec<usize>, MPI_Comm>);

// SAFETY: as for a `Request`.
unsafe impl Send for Groups {}

impl Groups {
    /// Waits for every process, each of which must give the same groups in the same order.
    pub fn join(groups: &[Vec<usize>], rank: usize) -> Self {
        // SAFETY: MPI has started, each call is given variables for its results, and members are ranks of the world.
        unsafe {
            // Making a communicator sends tagged messages on its parent, which must not meet the transport's.
            let (mut parent, mut everyone) = (RSMPI_COMM_NULL, RSMPI_GROUP_NULL);
            MPI_Comm_dup(RSMPI_COMM_WORLD, &mut parent);
            MPI_Comm_group(parent, &mut everyone);
            let join = |group: &Vec<usize>| {
                let ranks = Vec::from_iter(group.iter().map(|&member| member as c_int));
                let (mut members, mut communicator) = (RSMPI_GROUP_NULL, RSMPI_COMM_NULL);
                MPI_Group_incl(everyone, ranks.len() as c_int, ranks.as_ptr(), &mut members);
                MPI_Comm_create_group(parent, members, 0, &mut communicator);
                MPI_Group_free(&mut members);
                (group.clone(), communicator)
            };
            let joined = groups.iter().filter(|group| group.contains(&rank)).map(join).collect();
            MPI_Group_free(&mut everyone);
            MPI_Comm_free(&mut parent);
            Self(joined)
        }
    }

    pub fn leave(&mut self) {
        for mut communicator in std::mem::take(&mut self.0).into_values() {
            // SAFETY: `join` made it, and it is not used again.
            unsafe { MPI_Comm_free(&mut communicator) };
        }
    }

    pub fn offer(&self, operation: Operation, group: &[usize], part_bytes: &[u64]) -> bool {
        // An all-reduce can be cut anywhere. The others need their parts one after another.
        let can_be_counted = matches!(operation, Operation::AllReduce(_))
            || part_bytes.iter().all(|&bytes| bytes <= (LONGEST_MESSAGE / group.len().max(1)) as u64);
        can_be_counted && operation.reduction().is_none_or(|it| in_mpi(it).is_some()) && self.0.contains_key(group)
    }

    /// # Safety
    /// It was [offered](Self::offer), and its memory is its own until it has [finished](Running::try_finish).
    pub unsafe fn start(&self, Collective { operation, group, arrays }: &Collective) -> Running {
        let (&operation, communicator) = (operation, self.0[group]);
        // How many parts each array has on either side.
        let (sent_parts, received_parts) = match operation {
            Operation::AllGather => (1, group.len()),
            Operation::AllReduce(_) => (1, 1),
            Operation::ReduceScatter(_) => (group.len(), 1),
        };
        let mut room = LONGEST_MESSAGE;
        let (small, large): (Vec<Buffers>, Vec<Buffers>) = arrays.iter().partition(|array| {
            let bytes = array.sent.bytes.max(array.received.bytes);
            bytes < EAGER_LIMIT && room.checked_sub(bytes).inspect(|&rest| room = rest).is_some()
        });
        let unpack_to = interleaved(small.iter().map(|array| array.received), received_parts);

        // SAFETY: the caller's promise. Only an all-reduce has more than one chunk, and a request owns what is packed.
        unsafe {
            let mut requests = Vec::new();
            if !small.is_empty() {
                let mut buffer = pack(&interleaved(small.iter().map(|array| array.sent), sent_parts));
                let sent_bytes = buffer.len();
                buffer.resize(sent_bytes + sent_bytes / sent_parts * received_parts, 0);
                let (sent, received) = buffer.split_at_mut(sent_bytes);
                let handle = call(operation, Segment::of(sent), Segment::of_mut(received), communicator);
                requests.push(Request { handle, buffer });
            }
            for (sent, received) in large.iter().flat_map(|array| chunks(array.sent).zip(chunks(array.received))) {
                requests.push(Request { handle: call(operation, sent, received, communicator), buffer: Vec::new() });
            }
            if let Some(reduction) = operation.reduction() {
                arrays.iter().for_each(|array| fill(array.padding, reduction));
            }
            Running { requests, unpack_to }
        }
    }
}

/// The first part of each array, then the second of each, and so on.
fn interleaved(arrays: impl Iterator<Item = Segment> + Clone, parts: usize) -> Vec<Segment> {
    let each = |part: usize| {
        arrays.clone().map(move |Segment { address, bytes }| Segment {
            address: address + (part * (bytes / parts)) as u64,
            bytes: bytes / parts,
        })
    };
    (0..parts).flat_map(each).collect()
}

/// # Safety
/// The segments suit the operation and the communicator, are no longer than an `int` counts, and outlive the request.
unsafe fn call(operation: Operation, sent: Segment, received: Segment, communicator: MPI_Comm) -> MPI_Request {
    let (from, to) = (sent.pointer().cast(), received.pointer().cast());
    // SAFETY: the caller's promise.
    unsafe {
        let mut handle = RSMPI_REQUEST_NULL;
        let Some(reduction) = operation.reduction() else {
            let count = sent.bytes as c_int;
            MPI_Iallgather(from, count, RSMPI_UINT8_T, to, count, RSMPI_UINT8_T, communicator, &mut handle);
            return handle;
        };
        let (datatype, op) = in_mpi(reduction).expect("a reduction that was offered");
        let reduce = if let Operation::AllReduce(_) = operation { MPI_Iallreduce } else { MPI_Ireduce_scatter_block };
        reduce(from, to, (received.bytes / reduction.ty.bytes()) as c_int, datatype, op, communicator, &mut handle);
        handle
    }
}

/// # Safety
/// The segment can be written.
unsafe fn fill(padding: Segment, Reduction { ty, identity, .. }: Reduction) {
    // SAFETY: the caller's promise.
    let bytes = unsafe { std::slice::from_raw_parts_mut(padding.pointer(), padding.bytes) };
    // Whole elements, eight bytes at a time.
    let word: [u8; 8] = std::array::from_fn(|byte| identity.to_le_bytes()[byte % ty.bytes()]);
    let (words, rest) = bytes.as_chunks_mut();
    words.fill(word);
    rest.copy_from_slice(&word[..rest.len()]);
}

/// A collective that has started.
pub struct Running {
    /// If any arrays are packed, the first has them. Its buffer ends with what they receive.
    requests: Vec<Request>,
    unpack_to: Vec<Segment>,
}

impl Running {
    /// Whether all of the results are in place.
    ///
    /// # Safety
    /// The collective's memory is still its own.
    pub unsafe fn try_finish(&mut self) -> Result<bool> {
        if !self.requests.iter_mut().all(Request::is_complete) {
            return Ok(false);
        }
        let packed = self.requests.first().map_or(&[][..], |request| &request.buffer);
        let bytes: usize = self.unpack_to.iter().map(|segment| segment.bytes).sum();
        // SAFETY: the caller's promise.
        unsafe { unpack(&packed[packed.len() - bytes..], &self.unpack_to) }.map(|()| true)
    }
}
