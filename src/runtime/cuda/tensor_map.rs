//! Has the driver encode a tensor map.

use crate::artifact::TensorMap;
use cudarc::driver::result::DriverError;
use cudarc::driver::sys::{self, CUtensorMapDataType as DataType, CUtensorMapSwizzle as Swizzle};
use std::ptr;

/// The driver's names for the type of the map's elements and for its swizzle, and how much the L2 cache is to fetch.
pub fn modes(map: &TensorMap) -> (DataType, Swizzle, sys::CUtensorMapL2promotion) {
    let data_type = match map.element_bytes {
        _ if map.rounds_to_tf32 => DataType::CU_TENSOR_MAP_DATA_TYPE_TFLOAT32,
        1 => DataType::CU_TENSOR_MAP_DATA_TYPE_UINT8,
        2 => DataType::CU_TENSOR_MAP_DATA_TYPE_UINT16,
        _ => DataType::CU_TENSOR_MAP_DATA_TYPE_UINT32,
    };
    let swizzle = match map.swizzle_bytes {
        0 => Swizzle::CU_TENSOR_MAP_SWIZZLE_NONE,
        32 => Swizzle::CU_TENSOR_MAP_SWIZZLE_32B,
        64 => Swizzle::CU_TENSOR_MAP_SWIZZLE_64B,
        _ => Swizzle::CU_TENSOR_MAP_SWIZZLE_128B,
    };
    (data_type, swizzle, sys::CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B)
}

/// `address` is that of the map's argument.
///
/// # Safety
/// The map has passed [`TensorMap::check`].
pub unsafe fn encode(map: &TensorMap, address: u64) -> Result<sys::CUtensorMap, DriverError> {
    let (data_type, swizzle, l2_promotion) = modes(map);
    let mut encoded = sys::CUtensorMap { opaque: [0; _] };
    // SAFETY: by the check, each list is as long as the rank asks, which is at most 5. The driver only reads them, and
    // does not follow the address.
    unsafe {
        sys::cuTensorMapEncodeTiled(
            &mut encoded,
            data_type,
            map.dims.len() as u32,
            ptr::without_provenance_mut((address + map.offset) as usize),
            map.dims.as_ptr(),
            map.strides.as_ptr(),
            map.box_dims.as_ptr(),
            [1; 5].as_ptr(),
            sys::CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
            swizzle,
            l2_promotion,
            sys::CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
    }
    .result()
    .map(|()| encoded)
}
