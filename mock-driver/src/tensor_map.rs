//! Encoding a tensor map, which the emulator does as its own instructions read one.

use crate::api::{export, require, valid};
use crate::driver::driver;
use cudarc::driver::sys::CUresult::*;
use std::slice;
use xla_aot_emulator::TensorMap;

export! {
    fn cuTensorMapEncodeTiled(
        encoded: *mut [u8; TensorMap::BYTES],
        data_type: u32,
        rank: u32,
        address: u64,
        dims: *const u64,
        strides: *const u64,
        box_dims: *const u32,
        element_strides: *const u32,
        interleave: u32,
        swizzle: u32,
        l2_promotion: u32,
        oob_fill: u32,
    ) {
        let mut driver = driver();
        let context = driver.current()?;
        require(context.capability >= 90, CUDA_ERROR_NOT_SUPPORTED)?;
        valid((1..=5).contains(&rank) && encoded.addr().is_multiple_of(TensorMap::ALIGNMENT))?;
        let rank = rank as usize;
        // SAFETY: the caller's lists are as long as the rank asks.
        let map = unsafe {
            TensorMap {
                data_type,
                address,
                dims: slice::from_raw_parts(dims, rank).into(),
                strides: slice::from_raw_parts(strides, rank - 1).into(),
                box_dims: slice::from_raw_parts(box_dims, rank).into(),
                element_strides: slice::from_raw_parts(element_strides, rank).into(),
                interleave,
                swizzle,
                l2_promotion,
                oob_fill,
            }
        };
        let bytes = map.encode().map_err(|_| CUDA_ERROR_INVALID_VALUE)?;
        let description = format!("{:?} at {}", TensorMap { address: 0, ..map }, context.place(address, 0)?);
        context.tensor_maps.insert(bytes.into(), description);
        // SAFETY: the caller has room for a map.
        unsafe { encoded.write(bytes) };
        Ok(())
    }
}
