//! The fields that we use of the messages in XLA's `compile_options.proto` and `xla_data.proto`.

use crate::artifact::Tiling;
use prost::{Message, Oneof};
use std::collections::BTreeMap;

#[derive(Clone, Message)]
pub struct CompileOptions {
    #[prost(message, optional, tag = "3")]
    pub build: Option<BuildOptions>,
    /// Whether each call chooses the device.
    #[prost(bool, tag = "4")]
    pub is_portable: bool,
    /// The `compiler_options` of `jax.jit`, and those that the Python package adds.
    #[prost(btree_map = "string, message", tag = "7")]
    pub overrides: BTreeMap<String, Override>,
}

#[derive(Clone, Message)]
pub struct BuildOptions {
    #[prost(int64, tag = "4")]
    pub replicas: i64,
    #[prost(int64, tag = "5")]
    pub partitions: i64,
    #[prost(message, optional, tag = "9")]
    pub assignment: Option<DeviceAssignment>,
}

#[derive(Clone, Message)]
pub struct DeviceAssignment {
    #[prost(int32, tag = "1")]
    pub replicas: i32,
    #[prost(int32, tag = "2")]
    pub partitions: i32,
    #[prost(message, repeated, tag = "3")]
    pub by_partition: Vec<PartitionDevices>,
}

#[derive(Clone, Message)]
pub struct PartitionDevices {
    #[prost(int64, repeated, tag = "1")]
    pub by_replica: Vec<i64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Override {
    #[prost(oneof = "OverrideValue", tags = "1, 2, 3, 4")]
    value: Option<OverrideValue>,
}

#[derive(Clone, PartialEq, Oneof)]
enum OverrideValue {
    #[prost(string, tag = "1")]
    Text(String),
    #[prost(bool, tag = "2")]
    Switch(bool),
    #[prost(int64, tag = "3")]
    Integer(i64),
    #[prost(double, tag = "4")]
    Float(f64),
}

impl Override {
    /// As on a command line.
    pub fn text(&self) -> String {
        match &self.value {
            None => String::new(),
            Some(OverrideValue::Text(text)) => text.clone(),
            Some(OverrideValue::Switch(switch)) => switch.to_string(),
            Some(OverrideValue::Integer(integer)) => integer.to_string(),
            Some(OverrideValue::Float(float)) => float.to_string(),
        }
    }
}

/// `OpSharding`. The default is replicated.
#[derive(Message)]
pub struct Sharding {
    #[prost(int32, tag = "1")]
    kind: i32,
    #[prost(int64, repeated, tag = "3")]
    tiles: Vec<i64>,
    #[prost(int64, repeated, tag = "4")]
    devices: Vec<i64>,
    #[prost(bool, tag = "6")]
    last_dim_counts_copies: bool,
}

impl From<&Tiling> for Sharding {
    fn from(tiling: &Tiling) -> Self {
        const TILED: i32 = 3;
        if tiling.is_whole() {
            return Self::default();
        }
        let copies = Some(tiling.copies() as i64).filter(|&copies| copies > 1);
        Self {
            kind: TILED,
            tiles: tiling.tiles.iter().copied().chain(copies).collect(),
            devices: tiling.holders.iter().map(|&device| device as i64).collect(),
            last_dim_counts_copies: copies.is_some(),
        }
    }
}

/// Ours: an executable as it is serialised.
#[derive(Message)]
pub struct SerializedExecutable {
    #[prost(bytes, tag = "1")]
    pub bundle: Vec<u8>,
    #[prost(bytes, tag = "2")]
    pub module: Vec<u8>,
    #[prost(message, optional, tag = "3")]
    pub options: Option<CompileOptions>,
}

/// `HloModuleProtoWithConfig` is the other format that the API has for a program.
pub const MLIR_FORMAT: &str = "mlir";
