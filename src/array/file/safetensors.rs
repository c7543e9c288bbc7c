//! The `.safetensors` format of model checkpoints.

use super::ArraySet;
use crate::array::bytes::Bytes;
use crate::array::{Array, ArrayShape, ElementType};
use anyhow::{Context, Result, bail};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

pub fn view(file: &Bytes) -> Result<ArraySet> {
    let mut tensors = SafeTensors::deserialize(file).context("it is damaged, or is not a .safetensors")?.tensors();
    tensors.sort_by(|(left, _), (right, _)| left.cmp(right));
    let mut set = ArraySet::default();
    for (name, tensor) in tensors {
        let array = to_array(file, &tensor).with_context(|| format!("its tensor {name:?}"))?;
        set.named.push((name, array.into()));
    }
    Ok(set)
}

fn to_array(file: &Bytes, tensor: &TensorView) -> Result<Array> {
    let ty = match tensor.dtype() {
        Dtype::BOOL => ElementType::Pred,
        Dtype::I8 => ElementType::S8,
        Dtype::I16 => ElementType::S16,
        Dtype::I32 => ElementType::S32,
        Dtype::I64 => ElementType::S64,
        Dtype::U8 => ElementType::U8,
        Dtype::U16 => ElementType::U16,
        Dtype::U32 => ElementType::U32,
        Dtype::U64 => ElementType::U64,
        Dtype::F4 => ElementType::F4E2M1Fn,
        Dtype::F8_E4M3 => ElementType::F8E4M3Fn,
        Dtype::F8_E4M3FNUZ => ElementType::F8E4M3Fnuz,
        Dtype::F8_E5M2 => ElementType::F8E5M2,
        Dtype::F8_E5M2FNUZ => ElementType::F8E5M2Fnuz,
        Dtype::F8_E8M0 => ElementType::F8E8M0Fnu,
        Dtype::F16 => ElementType::F16,
        Dtype::BF16 => ElementType::Bf16,
        Dtype::F32 => ElementType::F32,
        Dtype::F64 => ElementType::F64,
        Dtype::C64 => ElementType::C64,
        other => bail!("its dtype is {other}, and HLO has no such type"),
    };
    let shape =
        ArrayShape::checked(ty, tensor.shape().iter().map(|&size| size as u64)).context("its shape is too large")?;
    let bytes = match ty {
        // Two to a byte, the first in the low half, as in PyTorch's `float4_e2m1fn_x2`.
        ElementType::F4E2M1Fn => Bytes::Owned(tensor.data().iter().flat_map(|pair| [pair & 0xf, pair >> 4]).collect()),
        _ => {
            let start = tensor.data().as_ptr().addr() - file.as_ptr().addr();
            file.slice(start..start + tensor.data().len())
        }
    };
    Ok(Array::new(shape, bytes))
}
