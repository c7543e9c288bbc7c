//! Serialises what a rank has sent to its host, so that every MPI process can have the outfeed of all.
//!
//! Each array is two fields: its channel and shape in JSON, and then its bytes. Each field follows its length.

use crate::array::ArrayShape;
use crate::runtime::buffer;
use crate::runtime::host_io::HostIo;
use anyhow::{Context, Result};

pub fn encode(host: &HostIo) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    for (channel, arrays) in host.sent() {
        for array in arrays {
            for field in [&serde_json::to_vec(&(channel, array.shape()))?[..], array.bytes()] {
                bytes.extend(field.len().to_le_bytes());
                bytes.extend(field);
            }
        }
    }
    Ok(bytes)
}

/// A host like `own`, but that has been sent the arrays of another process.
pub fn decode(own: &HostIo, mut bytes: &[u8]) -> Result<HostIo> {
    let mut host = own.without_sent();
    while !bytes.is_empty() {
        let (channel, shape): (Option<i64>, ArrayShape) = serde_json::from_slice(take_field(&mut bytes)?)?;
        host.send(channel, buffer::decode(&shape, take_field(&mut bytes)?.to_vec())?)?;
    }
    Ok(host)
}

fn take_field<'a>(bytes: &mut &'a [u8]) -> Result<&'a [u8]> {
    let split =
        bytes.split_first_chunk().and_then(|(length, rest)| rest.split_at_checked(usize::from_le_bytes(*length)));
    let (field, rest) = split.context("a message is cut short")?;
    *bytes = rest;
    Ok(field)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::array::{Array, ElementType};

    #[test]
    fn sent_arrays_reach_another_process_unless_the_message_is_cut() {
        let mut host = HostIo::default();
        for (channel, bytes) in [(None, vec![1, 2]), (Some(7), vec![]), (None, vec![3])] {
            host.send(channel, Array::from_bytes(ArrayShape::new(ElementType::U8, [bytes.len() as i64]), bytes))
                .unwrap();
        }
        let bytes = encode(&host).unwrap();
        assert_eq!(decode(&HostIo::default(), &bytes).unwrap().sent(), host.sent());
        assert_eq!(decode(&host, &bytes[..bytes.len() - 1]).unwrap_err().to_string(), "a message is cut short");
    }
}
