//! Expands the compact forms of replica groups into lists of devices.

use crate::array::row_major_strides;
use crate::hlo::value::to_dims;

const DEVICE_LIMIT: i64 = 1 << 22;

fn device_count(sizes: &[i64]) -> Result<i64, String> {
    let count = sizes.iter().fold(1, |count: i64, &size| count.saturating_mul(size.max(0)));
    if (1..=DEVICE_LIMIT).contains(&count) {
        Ok(count)
    } else {
        Err(format!("the sizes {sizes:?} must give 1 to {DEVICE_LIMIT} devices"))
    }
}

/// Every sum of a multiple of each stride, the last changing fastest. Each axis is a size and a stride.
pub(super) fn offsets(axes: impl IntoIterator<Item = (i64, i64)>) -> Vec<i64> {
    axes.into_iter().fold(vec![0], |outer, (size, stride)| {
        outer.into_iter().flat_map(|base| (0..size).map(move |step| base + step * stride)).collect()
    })
}

/// The numbers from 0, reshaped to `sizes`, transposed and flattened. No permutation means no transpose.
pub fn iota_devices(sizes: &[i64], permutation: &[i64]) -> Result<Vec<i64>, String> {
    let count = device_count(sizes)?;
    if permutation.is_empty() {
        return Ok((0..count).collect());
    }
    let permutation = to_dims(permutation)?;
    if permutation.len() != sizes.len() || !(0..sizes.len()).all(|dim| permutation.contains(&dim)) {
        return Err(format!("{permutation:?} is not a permutation of {} dimensions", sizes.len()));
    }
    let strides = row_major_strides(sizes);
    Ok(offsets(permutation.into_iter().map(|dim| (sizes[dim], strides[dim]))))
}

pub fn split(devices: &[i64], group_count: i64, group_size: i64) -> Result<Vec<Vec<i64>>, String> {
    if device_count(&[group_count, group_size])? != devices.len() as i64 {
        return Err(format!("{} devices do not make {group_count} groups of {group_size}", devices.len()));
    }
    Ok(devices.chunks(group_size as usize).map(<[i64]>::to_vec).collect())
}

/// An axis of a mesh, or a factor of it.
#[derive(Clone, Copy)]
pub struct AxisPart {
    pub axis: usize,
    /// The product of the axis's slower factors, and the size of this one.
    pub factor: Option<(i64, i64)>,
}

/// Each group has the devices that differ only along `parts`. Without `devices`, the mesh counts from 0.
pub fn mesh_groups(sizes: &[i64], devices: Option<Vec<i64>>, parts: &[AxisPart]) -> Result<Vec<Vec<i64>>, String> {
    let count = device_count(sizes)?;
    let devices = devices.unwrap_or_else(|| (0..count).collect());
    if devices.len() as i64 != count {
        return Err(format!("the mesh has {count} places, but {} devices", devices.len()));
    }
    let strides = row_major_strides(sizes);
    let mut axes: Vec<(i64, i64)> = Vec::new();
    for &AxisPart { axis, factor } in parts {
        let whole = *sizes.get(axis).ok_or("the mesh has no such axis")?;
        let (slower, size) = factor.unwrap_or((1, whole));
        let covered = device_count(&[slower, size])?;
        if whole % covered != 0 {
            return Err(format!("({slower}){size} is not a part of an axis of size {whole}"));
        }
        let stride = strides[axis] * (whole / covered);
        let apart =
            |&(other_size, other): &(i64, i64)| other % (stride * size) == 0 || stride % (other * other_size) == 0;
        if !axes.iter().all(apart) {
            return Err("the axes overlap".into());
        }
        axes.push((size, stride));
    }
    let members = offsets(axes.iter().copied());
    let firsts = (0..count).filter(|place| axes.iter().all(|(size, stride)| place / stride % size == 0));
    Ok(firsts.map(|first| members.iter().map(|offset| devices[(first + offset) as usize]).collect()).collect())
}
