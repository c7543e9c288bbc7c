//! Tests of devices and their arrays, and the allocator that other tests load their models with.

mod arrays;
#[cfg(feature = "compiler")]
mod executables;
mod guard_pages;

pub use guard_pages::GuardPages;

use super::DeviceArray;
use super::device::{Device, DeviceList, HostAllocator};
use super::sharding::Sharding;
use crate::array::{Array, ArrayShape, ElementType};
use anyhow::Result;
use std::sync::Arc;

fn host_ranks(size: usize) -> DeviceList {
    DeviceList::new(vec![Device::host(Arc::new(HostAllocator)); size])
}

fn shape(dims: &[i64]) -> ArrayShape {
    ArrayShape::new(ElementType::U8, dims.to_vec())
}

fn array(dims: &[i64], elements: &[u8]) -> Array {
    Array::from_bytes(shape(dims), elements.to_vec())
}

fn upload(array: &Array, sharding: Sharding, devices: &DeviceList) -> Result<DeviceArray> {
    Ok(DeviceArray::upload([(array, &Arc::new(sharding))], devices)?.remove(0))
}
