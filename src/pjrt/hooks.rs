//! Calls into the Python package, whose `_plugin_hooks.py` has the other side of these types.
//!
//! jaxlib hands Python's callbacks and FFI handlers only to the platforms that it knows by name. So the package gives
//! the client two functions, and gives each compilation a key for each of the module's callbacks.

use super::abi::Span;
use crate::array::{Array, ArrayShape};
use crate::artifact::Callback;
use crate::runtime::Callbacks;
use anyhow::{Context, Result, bail};
use std::mem::transmute;

/// An operand, which is only read, or a result to fill. It is dense and row-major.
#[repr(C)]
struct HookArray<'a> {
    /// HLO's name for it.
    ty: Span<'a, u8>,
    dims: Span<'a, i64>,
    data: *const u8,
}

/// Keeps the message of an exception, which lasts only until this returns.
type Fail = extern "C" fn(&mut Option<String>, Span<u8>);

/// Takes a callback's key, its operands and its results. It returns whether it has filled those.
type CallBack = unsafe extern "C" fn(u64, &Span<HookArray>, &Span<HookArray>, Fail, &mut Option<String>) -> bool;

/// Gives the address of the function that is registered for a custom call's target, or 0.
type FindTarget = unsafe extern "C" fn(&Span<u8>) -> usize;

#[derive(Clone, Copy, Debug)]
pub struct Hooks {
    call_back: Option<CallBack>,
    find_target: Option<FindTarget>,
}

impl Hooks {
    /// # Safety
    /// Each is 0, or the address of a function of its type, which any thread may call until the process ends.
    pub unsafe fn at(call_back: i64, find_target: i64) -> Self {
        // SAFETY: the caller's promise, and a null function is `None`.
        unsafe {
            Self {
                call_back: transmute::<usize, Option<CallBack>>(call_back as usize),
                find_target: transmute::<usize, Option<FindTarget>>(find_target as usize),
            }
        }
    }

    pub fn target(&self, name: &str) -> Result<usize> {
        // SAFETY: as `at` was promised.
        let address = self.find_target.map_or(0, |find| unsafe { find(&Span::text(name)) });
        // XLA's partitioner consumes these, so no handler is missing.
        if ["InspectSharding", "CustomSPMDPartitioning"].contains(&name) {
            bail!(
                "{name} calls into XLA's partitioner, which the xla_aot plugin does not use; write it with shard_map"
            );
        }
        if address == 0 {
            bail!("No FFI handler registered for {name}; call jax.ffi.register_ffi_target for the platform cpu");
        }
        Ok(address)
    }
}

/// The callbacks of one executable.
#[derive(Debug)]
pub struct PythonCallbacks {
    pub hooks: Hooks,
    /// By their indices in the module.
    pub keys: Vec<u64>,
}

impl Callbacks for PythonCallbacks {
    fn receive(&self, _: usize, _: Option<i64>, _: &ArrayShape) -> Result<Array> {
        bail!("the xla_aot plugin has no infeed or host channels")
    }

    fn send(&self, _: usize, _: Option<i64>, _: Array) -> Result<()> {
        bail!("the xla_aot plugin has no outfeed or host channels")
    }

    fn call_back(
        &self,
        _: usize,
        callback: &Callback,
        operands: &[Array],
        results: &[ArrayShape],
    ) -> Result<Option<Vec<Array>>> {
        extern "C" fn fail(failure: &mut Option<String>, message: Span<u8>) {
            *failure = Some(String::from_utf8_lossy(message.get()).into_owned());
        }
        fn describe(shape: &ArrayShape, data: *const u8) -> HookArray<'_> {
            HookArray { ty: Span::text(shape.ty.name()), dims: Span::of(&shape.dims), data }
        }
        let known = self.hooks.call_back.zip(self.keys.get(callback.index as usize));
        let (call_back, &key) = known.context("its Python function is not known to this executable")?;
        let mut arrays = Vec::from_iter(results.iter().cloned().map(Array::zeroed));
        let given = Vec::from_iter(operands.iter().map(|array| describe(array.shape(), array.bytes().as_ptr())));
        let room =
            results.iter().zip(&mut arrays).map(|(shape, array)| describe(shape, array.bytes_mut().as_mut_ptr()));
        let (room, mut failure) = (Vec::from_iter(room), None);
        // SAFETY: as `Hooks::at` was promised, and the arrays outlive the call.
        if unsafe { call_back(key, &Span::of(&given), &Span::of(&room), fail, &mut failure) } && failure.is_none() {
            return Ok(Some(arrays));
        }
        bail!(failure.unwrap_or_else(|| "it was interrupted".into()))
    }
}
