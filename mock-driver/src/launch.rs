//! Launching a kernel in the emulator.

use crate::api::{Result, export, require, valid};
use crate::driver::{Context, Handle, driver};
use crate::memory::Place;
use crate::module::Function;
use crate::stream::Work;
use cudarc::driver::sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
use cudarc::driver::sys::CUlaunchConfig;
use cudarc::driver::sys::CUresult::*;
use std::ffi::c_void;
use std::slice;
use xla_aot_emulator::{Launch, Parameter, Region};

/// A copy of a parameter's value.
struct Value {
    bytes: Vec<u8>,
    /// If it is the address of the context's memory.
    place: Option<Place>,
}

impl Value {
    fn new(context: &Context, bytes: &[u8]) -> Self {
        let place = bytes.try_into().ok().and_then(|address| context.place(u64::from_le_bytes(address), 0).ok());
        Self { bytes: bytes.into(), place }
    }

    fn describe(&self, context: &Context) -> String {
        let known = self.place.map(|place| place.to_string()).or_else(|| context.tensor_maps.get(&self.bytes).cloned());
        // As an array with no elements may have any address, there is no more to say of one.
        known.unwrap_or_else(|| format!("({} bytes)", self.bytes.len()))
    }
}

/// Whether the launch may start before the one before it ends. No other attribute is modelled.
///
/// # Safety
/// The configuration has as many attributes as it says.
unsafe fn overlaps(config: &CUlaunchConfig) -> Result<bool> {
    if config.numAttrs == 0 {
        return Ok(false);
    }
    // SAFETY: the caller's promise.
    let attribute = unsafe { &*config.attrs };
    valid(config.numAttrs == 1 && attribute.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)?;
    // SAFETY: the id says that this member is the value.
    Ok(unsafe { attribute.value.programmaticStreamSerializationAllowed } != 0)
}

/// The kernel may use the allocation of each address that it is given, from that address on.
fn run(function: &Function, grid: [u32; 3], block: [u32; 3], values: &[Value]) -> Result {
    let (mut memory, mut parameters) = (Vec::new(), Vec::new());
    for (number, Value { bytes, place }) in values.iter().enumerate() {
        parameters.push(if place.is_some() { Parameter::Pointer(memory.len()) } else { Parameter::Bytes(bytes) });
        memory.extend(place.map(|place| Region {
            address: place.address(),
            host: place.host() as u64,
            bytes: place.bytes_left() as u64,
            is_writable: true,
            name: format!("parameter {number}"),
        }));
    }
    let launch = Launch { grid, block, shared_bytes: function.shared_bytes, parameters: &parameters, memory: &memory };
    // SAFETY: the host's memory of an allocation is never freed. As on a GPU, it is for the caller to order the work
    // of streams that share it.
    unsafe { function.ptx.launch(&function.symbol, &launch) }.map_err(|error| {
        eprintln!("the mock GPU faults: {error:#}");
        CUDA_ERROR_LAUNCH_FAILED
    })
}

export! {
    fn cuLaunchKernelEx(config: &CUlaunchConfig, function: Handle, values: *const *const u8, extra: *const c_void) {
        let mut driver = driver();
        let context = driver.current()?;
        let stream = context.stream(config.hStream.addr())?;
        let function = context.functions.get(&function).cloned().ok_or(CUDA_ERROR_INVALID_HANDLE)?;
        let grid = [config.gridDimX, config.gridDimY, config.gridDimZ];
        let block = [config.blockDimX, config.blockDimY, config.blockDimZ];
        // A real driver allows less than was asked for, and 48 KB unasked. But xla-aot asks for just what it uses.
        valid(extra.is_null() && config.sharedMemBytes == function.shared_bytes)?;
        valid(function.ptx.check_sizes(&function.symbol, grid, block).is_ok())?;
        // SAFETY: the caller's promise.
        let overlaps = unsafe { overlaps(config) }?;
        require(!overlaps || context.capability >= 90, CUDA_ERROR_NOT_SUPPORTED)?;
        // SAFETY: the caller gives the address of a value for each parameter.
        let value = |(at, &bytes)| Value::new(context, unsafe { slice::from_raw_parts(*values.add(at), bytes) });
        let values = Vec::from_iter(function.parameter_sizes.iter().enumerate().map(value));

        let text = format!(
            "launch {} on {grid:?} x {block:?} with {} shared bytes{}: {}",
            function.symbol,
            function.shared_bytes,
            if overlaps { ", overlapping" } else { "" },
            Vec::from_iter(values.iter().map(|value| value.describe(context))).join(" ")
        );
        let allocations = values.iter().filter_map(|value| Some(value.place?.allocation.handle));
        let uses = Vec::from_iter(allocations.chain([function.module]));
        stream.enqueue(Work::new(text, &uses, move || run(&function, grid, block, &values)))
    }
}
