//! IFRT's proto for the options of an execution (`xla/python/ifrt/execute_options.proto`).

use super::{CustomOption, ExecuteOptions};
use anyhow::{Context, Result, ensure};
use prost::Message;
use std::collections::BTreeMap;

#[derive(Message)]
struct OptionsProto {
    #[prost(int32, tag = "3")]
    launch_id: i32,
    #[prost(int32, repeated, tag = "7")]
    non_donatable_input_indices: Vec<i32>,
    #[prost(bool, tag = "9")]
    fill_status: bool,
    #[prost(message, optional, tag = "10")]
    custom_options: Option<MapProto>,
    #[prost(int64, tag = "11")]
    execution_stream_id: i64,
    #[prost(int32, tag = "12")]
    version_number: i32,
}

#[derive(Message)]
struct MapProto {
    #[prost(btree_map = "string, message", tag = "1")]
    attributes: BTreeMap<String, ValueProto>,
    #[prost(int32, tag = "2")]
    version_number: i32,
}

#[derive(PartialEq, Message)]
struct ValueProto {
    #[prost(oneof = "CustomOptionProto", tags = "1, 2, 3, 4, 5")]
    value: Option<CustomOptionProto>,
}

#[derive(PartialEq, prost::Oneof)]
enum CustomOptionProto {
    #[prost(bytes, tag = "1")]
    String(Vec<u8>),
    #[prost(bool, tag = "2")]
    Bool(bool),
    #[prost(sfixed64, tag = "3")]
    Int(i64),
    #[prost(message, tag = "4")]
    Ints(ListProto),
    #[prost(float, tag = "5")]
    Float(f32),
}

#[derive(PartialEq, Message)]
struct ListProto {
    #[prost(sfixed64, repeated, tag = "1")]
    elements: Vec<i64>,
}

impl ExecuteOptions {
    /// The options as a binary `xla.ifrt.ExecuteOptionsProto`.
    pub fn to_proto(&self) -> Vec<u8> {
        let value = |option: &CustomOption| match option.clone() {
            CustomOption::String(bytes) => CustomOptionProto::String(bytes),
            CustomOption::Bool(truth) => CustomOptionProto::Bool(truth),
            CustomOption::Int(number) => CustomOptionProto::Int(number),
            CustomOption::Ints(elements) => CustomOptionProto::Ints(ListProto { elements }),
            CustomOption::Float(number) => CustomOptionProto::Float(number),
        };
        let entries =
            self.custom_options.iter().map(|(key, option)| (key.clone(), ValueProto { value: Some(value(option)) }));
        let indices = self.non_donatable_input_indices.iter();
        OptionsProto {
            launch_id: self.launch_id,
            non_donatable_input_indices: indices.map(|&index| index.try_into().unwrap_or(i32::MAX)).collect(),
            fill_status: self.fill_status,
            custom_options: (!self.custom_options.is_empty())
                .then(|| MapProto { attributes: entries.collect(), version_number: 0 }),
            execution_stream_id: self.execution_stream_id,
            version_number: 0,
        }
        .encode_to_vec()
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self> {
        let proto = OptionsProto::decode(bytes).context("not a binary ExecuteOptionsProto")?;
        let MapProto { attributes, version_number } = proto.custom_options.unwrap_or_default();
        for version in [proto.version_number, version_number] {
            ensure!(version == 0, "the execute options have version {version}, and only 0 is known");
        }
        let option = |(key, ValueProto { value })| {
            let option = match value.with_context(|| format!("the custom option {key:?} has no value"))? {
                CustomOptionProto::String(bytes) => CustomOption::String(bytes),
                CustomOptionProto::Bool(truth) => CustomOption::Bool(truth),
                CustomOptionProto::Int(number) => CustomOption::Int(number),
                CustomOptionProto::Ints(list) => CustomOption::Ints(list.elements),
                CustomOptionProto::Float(number) => CustomOption::Float(number),
            };
            Ok((key, option))
        };
        let index = |index: i32| index.try_into().ok().with_context(|| format!("there is no parameter {index}"));
        Ok(Self {
            launch_id: proto.launch_id,
            non_donatable_input_indices: proto
                .non_donatable_input_indices
                .into_iter()
                .map(index)
                .collect::<Result<_>>()?,
            fill_status: proto.fill_status,
            custom_options: attributes.into_iter().map(option).collect::<Result<_>>()?,
            execution_stream_id: proto.execution_stream_id,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Encoded by hand from the field numbers and types in IFRT's two proto files.
    #[test]
    fn the_proto_has_ifrts_tags() {
        let entry = |key: u8, value: &[u8]| {
            [&[0x0a, value.len() as u8 + 5, 0x0a, 1, key, 0x12, value.len() as u8], value].concat()
        };
        let map = [
            entry(b'b', &[0x10, 1]),
            entry(b'f', &[0x2d, 0, 0, 0xc0, 0x3f]),
            entry(b'i', &[0x19, 0xfe, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff]),
            entry(b'l', &[0x22, 10, 0x0a, 8, 3, 0, 0, 0, 0, 0, 0, 0]),
            entry(b's', &[0x0a, 1, b'x']),
        ]
        .concat();
        let bytes = [&[0x18, 5, 0x3a, 2, 0, 2, 0x48, 1, 0x52, map.len() as u8], &map[..], &[0x58, 0xac, 2]].concat();
        let custom = [
            ("b", CustomOption::Bool(true)),
            ("f", CustomOption::Float(1.5)),
            ("i", CustomOption::Int(-2)),
            ("l", CustomOption::Ints(vec![3])),
            ("s", CustomOption::String(b"x".into())),
        ];
        let options = ExecuteOptions {
            launch_id: 5,
            non_donatable_input_indices: [0, 2].into(),
            fill_status: true,
            custom_options: custom.map(|(key, value)| (key.into(), value)).into(),
            execution_stream_id: 300,
        };
        assert_eq!(options.to_proto(), bytes);
        // With `untuple_result`, which is passed over.
        assert_eq!(ExecuteOptions::decode(&[&[0x10, 0], &bytes[..]].concat()).unwrap(), options);
    }

    #[test]
    fn another_version_is_refused() {
        for bytes in [&[0x60, 1][..], &[0x52, 2, 0x10, 1]] {
            assert!(ExecuteOptions::decode(bytes).unwrap_err().to_string().contains("version 1"));
        }
    }
}
