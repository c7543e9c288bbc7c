//! The structs of `artifact/common.h`, and hooks that lead to a [`HostIo`] and a [`Communicator`].

use crate::array::{Array, ArrayShape, ElementType};
use crate::artifact::{self, CallbackKind, Location, Reducer, Reduction};
use crate::runtime::buffer;
use crate::runtime::collectives::{Communicator, ExchangeStart};
use crate::runtime::host_io::HostIo;
use anyhow::{Context, Result, anyhow, ensure};
use std::ffi::{CStr, c_char, c_int, c_void};
use std::slice;

#[repr(C)]
struct Transfer {
    channel: i64,
    index: usize,
    count: usize,
    bytes: usize,
    ty: *const c_char,
    rank: usize,
    dims: *const i64,
    is_dynamic: *const u8,
}

#[repr(C)]
struct Exchange {
    name: *const c_char,
    signature: u64,
    id: u64,
    channel: usize,
    overlaps: usize,
    is_split: usize,
    array_count: usize,
    part_bytes: *const u64,
    target_count: usize,
    source_count: usize,
    targets: *const u32,
    sources: *const u32,
    sent: *const u64,
    received: *const u64,
}

/// The whole struct, which an object has if its manifest lists groups. An earlier one ends with `base`.
#[repr(C)]
struct ReducingExchange {
    base: Exchange,
    reducer: usize,
    ty: *const c_char,
    identity: u64,
    is_first_half: usize,
    operand_count: usize,
    operands: *const u64,
}

impl ReducingExchange {
    fn reduction(&self) -> Option<Reduction> {
        let reducer = Reducer::ALL.into_iter().find(|&reducer| reducer as usize == self.reducer)?;
        // SAFETY: only an object makes an exchange, and with a reducer it gives a terminated name.
        let ty = ElementType::from_name(unsafe { CStr::from_ptr(self.ty) }.to_str().ok()?)?;
        Some(Reduction { reducer, ty, identity: self.identity, is_first_half: self.is_first_half != 0 })
    }
}

#[repr(C)]
struct Buffer {
    ty: *const c_char,
    rank: usize,
    dims: *const i64,
    bytes: usize,
    data: *mut u8,
}

#[repr(C)]
struct Callback {
    index: u64,
    kind: *const c_char,
    file: *const c_char,
    line: usize,
    operand_count: usize,
    result_count: usize,
    operands: *const Buffer,
    results: *const Buffer,
}

type Hook = unsafe extern "C" fn(*mut c_void, &Transfer, *mut u8) -> c_int;

#[repr(C)]
pub struct Options {
    size: usize,
    threads: usize,
    seed: u64,
    context: *mut c_void,
    parallel_for: *const c_void,
    infeed: Hook,
    outfeed: Hook,
    host_recv: Hook,
    host_send: Hook,
    custom_call_failed: unsafe extern "C" fn(*mut c_void, *const c_char, *const c_char),
    device: usize,
    start_exchange: unsafe extern "C" fn(*mut c_void, *const Exchange) -> c_int,
    end_exchange: unsafe extern "C" fn(*mut c_void, u64) -> c_int,
    callback: unsafe extern "C" fn(*mut c_void, &Callback) -> c_int,
}

/// The hooks' context.
pub struct Host<'a> {
    pub io: &'a mut HostIo,
    pub communicator: Option<&'a Communicator>,
    /// Why the call failed, if a hook knows.
    pub failure: Option<anyhow::Error>,
}

impl Options {
    /// Enough to ask for the size of the scratch.
    pub fn new(threads: usize) -> Self {
        Self {
            size: size_of::<Self>(),
            threads,
            seed: 0,
            context: std::ptr::null_mut(),
            parallel_for: std::ptr::null(),
            infeed: receive::<false>,
            outfeed: send::<false>,
            host_recv: receive::<true>,
            host_send: send::<true>,
            custom_call_failed,
            device: 0,
            start_exchange,
            end_exchange,
            callback,
        }
    }

    pub fn with_host(self, host: &mut Host) -> Self {
        let device = host.communicator.map_or(0, |communicator| communicator.rank);
        Self { seed: host.io.seed, device, context: std::ptr::from_mut(host).cast(), ..self }
    }
}

impl Transfer {
    fn shape(&self) -> Result<ArrayShape> {
        // SAFETY: only an object makes a transfer, with a terminated name and two arrays of its rank.
        let (name, dims, is_dynamic) = unsafe {
            let name = CStr::from_ptr(self.ty);
            (name, slice::from_raw_parts(self.dims, self.rank), slice::from_raw_parts(self.is_dynamic, self.rank))
        };
        let ty = ElementType::from_name(name.to_str()?).with_context(|| format!("{name:?} is not an element type"))?;
        let dynamic_dims = (0..self.rank).filter(|&dim| is_dynamic[dim] != 0).collect();
        let shape = ArrayShape { ty, dims: dims.to_vec(), dynamic_dims };
        ensure!(shape.buffer_size() == self.bytes, "the model transfers {shape} in {} bytes", self.bytes);
        Ok(shape)
    }
}

/// # Safety
/// `context` comes from [`Options::with_host`], whose host is still alive and not otherwise in use.
unsafe fn with_host(context: *mut c_void, act: impl FnOnce(&mut Host) -> Result<()>) -> c_int {
    // SAFETY: as the caller promises.
    let host = unsafe { &mut *context.cast::<Host>() };
    host.failure = act(host).err();
    host.failure.is_some().into()
}

unsafe extern "C" fn receive<const HAS_CHANNEL: bool>(
    context: *mut c_void,
    transfer: &Transfer,
    data: *mut u8,
) -> c_int {
    // SAFETY: the object passes the options' context, and data of the transfer's length.
    unsafe {
        with_host(context, |Host { io, .. }| {
            let shape = transfer.shape()?;
            let array = io.receive(HAS_CHANNEL.then_some(transfer.channel), &shape)?;
            slice::from_raw_parts_mut(data, transfer.bytes).copy_from_slice(&buffer::encode(&shape, &array));
            Ok(())
        })
    }
}

unsafe extern "C" fn send<const HAS_CHANNEL: bool>(context: *mut c_void, transfer: &Transfer, data: *mut u8) -> c_int {
    // SAFETY: the object passes the options' context, and data of the transfer's length.
    unsafe {
        with_host(context, |Host { io, .. }| {
            let array = buffer::decode(&transfer.shape()?, slice::from_raw_parts(data, transfer.bytes).to_vec())?;
            io.send(HAS_CHANNEL.then_some(transfer.channel), array)
        })
    }
}

unsafe extern "C" fn custom_call_failed(context: *mut c_void, symbol: *const c_char, message: *const c_char) {
    // SAFETY: the object passes the options' context, and two terminated strings.
    unsafe {
        let [symbol, message] = [symbol, message].map(|text| CStr::from_ptr(text).to_string_lossy());
        with_host(context, |_| Err(anyhow!("the custom call {symbol} failed: {message}")));
    }
}

unsafe extern "C" fn callback(context: *mut c_void, call: &Callback) -> c_int {
    // SAFETY: the object passes the options' context, terminated strings, and lists and data of the lengths that it gives.
    unsafe {
        let text = |text| CStr::from_ptr(text).to_string_lossy();
        let shape = |buffer: &Buffer| -> Result<ArrayShape> {
            let ty = ElementType::from_name(&text(buffer.ty)).context("a callback has an unknown element type")?;
            Ok(ArrayShape::new(ty, slice::from_raw_parts(buffer.dims, buffer.rank)))
        };
        let read = |buffer: &Buffer| {
            buffer::decode(&shape(buffer)?, slice::from_raw_parts(buffer.data, buffer.bytes).to_vec())
        };
        let kind = CallbackKind::NAMED.into_iter().find(|kind| kind.name() == text(call.kind));
        let callback = artifact::Callback {
            index: call.index,
            kind: kind.unwrap_or(CallbackKind::Callback),
            location: (call.line > 0).then(|| Location { file: text(call.file).into(), line: call.line as u32 }),
        };
        let operands = slice::from_raw_parts(call.operands, call.operand_count);
        let results = slice::from_raw_parts(call.results, call.result_count);
        with_host(context, |Host { io, .. }| {
            let operands: Vec<Array> = operands.iter().map(read).collect::<Result<_>>()?;
            let shapes: Vec<ArrayShape> = results.iter().map(shape).collect::<Result<_>>()?;
            for (array, result) in io.call_back(&callback, operands, &shapes)?.iter().zip(results) {
                slice::from_raw_parts_mut(result.data, result.bytes).copy_from_slice(array.bytes());
            }
            Ok(())
        })
    }
}

const NO_PEERS: &str = "the model exchanges data, but its manifest has no devices";

unsafe extern "C" fn start_exchange(context: *mut c_void, pointer: *const Exchange) -> c_int {
    // SAFETY: the object passes the options' context, and lists of the lengths that the exchange gives. Its plan keeps
    // the arrays until the end, and the call's memory outlives a failure.
    unsafe {
        let exchange = &*pointer;
        let peers = |list, count| slice::from_raw_parts(list, count).iter().map(|&peer: &u32| peer as usize).collect();
        let arrays = |list, peers: usize| slice::from_raw_parts(list, if peers > 0 { exchange.array_count } else { 0 });
        let start = ExchangeStart {
            name: &CStr::from_ptr(exchange.name).to_string_lossy(),
            signature: exchange.signature,
            id: exchange.id,
            channel: exchange.channel as u32,
            is_split: exchange.is_split != 0,
            overlaps: exchange.overlaps != 0,
            part_bytes: slice::from_raw_parts(exchange.part_bytes, exchange.array_count),
            targets: peers(exchange.targets, exchange.target_count),
            sources: peers(exchange.sources, exchange.source_count),
            sent: arrays(exchange.sent, exchange.target_count),
            received: arrays(exchange.received, exchange.source_count),
            reduction: None,
            operands: &[],
        };
        with_host(context, |host| {
            let communicator = host.communicator.context(NO_PEERS)?;
            if !communicator.has_groups() {
                return communicator.start(&start);
            }
            let whole = &*pointer.cast::<ReducingExchange>();
            let operands = slice::from_raw_parts(whole.operands, whole.operand_count);
            communicator.start(&ExchangeStart { reduction: whole.reduction(), operands, ..start })
        })
    }
}

unsafe extern "C" fn end_exchange(context: *mut c_void, id: u64) -> c_int {
    // SAFETY: the object passes the options' context.
    unsafe { with_host(context, |host| host.communicator.context(NO_PEERS)?.end(id)) }
}
