//! The fields of XLA's `xla_data.proto` that a module's meaning depends on. Enums are kept as their numbers.

use prost::Message;

#[derive(Clone, PartialEq, Message)]
pub struct ShapeProto {
    #[prost(int32, tag = "2")]
    pub element_type: i32,
    #[prost(int64, repeated, tag = "3")]
    pub dimensions: Vec<i64>,
    #[prost(message, repeated, tag = "4")]
    pub elements: Vec<ShapeProto>,
    #[prost(message, optional, tag = "5")]
    pub layout: Option<LayoutProto>,
    #[prost(bool, repeated, tag = "6")]
    pub is_dynamic: Vec<bool>,
}

#[derive(Clone, PartialEq, Message)]
pub struct LayoutProto {
    #[prost(int64, repeated, tag = "1")]
    pub minor_to_major: Vec<i64>,
    #[prost(bytes, repeated, tag = "6")]
    pub tiles: Vec<Vec<u8>>,
    #[prost(int64, tag = "7")]
    pub element_bits: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct ProgramShape {
    #[prost(message, repeated, tag = "1")]
    pub parameters: Vec<ShapeProto>,
    #[prost(message, optional, tag = "2")]
    pub result: Option<ShapeProto>,
    #[prost(string, repeated, tag = "3")]
    pub parameter_names: Vec<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct OpMetadata {
    #[prost(string, tag = "2")]
    pub op_name: String,
    #[prost(bytes, tag = "3")]
    pub source_file: Vec<u8>,
    #[prost(int32, tag = "4")]
    pub source_line: i32,
    #[prost(int32, tag = "15")]
    pub stack_frame_id: i32,
}

/// Bytes, or their position in the module's table.
#[derive(Clone, PartialEq, Message)]
pub struct Payload {
    #[prost(bytes, optional, tag = "1")]
    pub value: Option<Vec<u8>>,
    #[prost(int64, optional, tag = "2")]
    pub id: Option<i64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Literal {
    #[prost(message, optional, tag = "1")]
    pub shape: Option<ShapeProto>,
    #[prost(bool, repeated, tag = "2")]
    pub preds: Vec<bool>,
    #[prost(int32, repeated, tag = "4")]
    pub s32s: Vec<i32>,
    #[prost(int64, repeated, tag = "5")]
    pub s64s: Vec<i64>,
    #[prost(uint32, repeated, tag = "6")]
    pub u32s: Vec<u32>,
    #[prost(uint64, repeated, tag = "7")]
    pub u64s: Vec<u64>,
    #[prost(float, repeated, tag = "8")]
    pub f32s: Vec<f32>,
    #[prost(double, repeated, tag = "9")]
    pub f64s: Vec<f64>,
    #[prost(message, repeated, tag = "10")]
    pub elements: Vec<Literal>,
    #[prost(float, repeated, tag = "12")]
    pub c64s: Vec<f32>,
    #[prost(double, repeated, tag = "18")]
    pub c128s: Vec<f64>,
    #[prost(bytes, tag = "3")]
    pub u8s: Vec<u8>,
    #[prost(bytes, tag = "11")]
    pub f16s: Vec<u8>,
    #[prost(bytes, tag = "13")]
    pub bf16s: Vec<u8>,
    #[prost(bytes, tag = "15")]
    pub s8s: Vec<u8>,
    #[prost(bytes, tag = "16")]
    pub u16s: Vec<u8>,
    #[prost(bytes, tag = "17")]
    pub s16s: Vec<u8>,
    #[prost(bytes, tag = "19")]
    pub f8e5m2s: Vec<u8>,
    #[prost(bytes, tag = "20")]
    pub f8e4m3fns: Vec<u8>,
    #[prost(bytes, tag = "21")]
    pub s4s: Vec<u8>,
    #[prost(bytes, tag = "22")]
    pub u4s: Vec<u8>,
    #[prost(bytes, tag = "23")]
    pub f8e4m3b11fnuzs: Vec<u8>,
    #[prost(bytes, tag = "24")]
    pub f8e5m2fnuzs: Vec<u8>,
    #[prost(bytes, tag = "25")]
    pub f8e4m3fnuzs: Vec<u8>,
    #[prost(bytes, tag = "26")]
    pub s2s: Vec<u8>,
    #[prost(bytes, tag = "27")]
    pub u2s: Vec<u8>,
    #[prost(bytes, tag = "28")]
    pub f8e4m3s: Vec<u8>,
    #[prost(bytes, tag = "29")]
    pub f8e3m4s: Vec<u8>,
    #[prost(bytes, tag = "32")]
    pub f4e2m1fns: Vec<u8>,
    #[prost(bytes, tag = "33")]
    pub f8e8m0fnus: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Window {
    #[prost(message, repeated, tag = "1")]
    pub dimensions: Vec<WindowDimension>,
}

#[derive(Clone, PartialEq, Message)]
pub struct WindowDimension {
    #[prost(int64, tag = "1")]
    pub size: i64,
    #[prost(int64, tag = "2")]
    pub stride: i64,
    #[prost(int64, tag = "3")]
    pub pad_low: i64,
    #[prost(int64, tag = "4")]
    pub pad_high: i64,
    #[prost(int64, tag = "5")]
    pub window_dilation: i64,
    #[prost(int64, tag = "6")]
    pub base_dilation: i64,
    #[prost(bool, tag = "7")]
    pub reversed: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct Padding {
    #[prost(message, repeated, tag = "1")]
    pub dimensions: Vec<PaddingDimension>,
}

#[derive(Clone, PartialEq, Message)]
pub struct PaddingDimension {
    #[prost(int64, tag = "1")]
    pub low: i64,
    #[prost(int64, tag = "2")]
    pub high: i64,
    #[prost(int64, tag = "3")]
    pub interior: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct ConvolutionDims {
    #[prost(int64, tag = "3")]
    pub kernel_input: i64,
    #[prost(int64, tag = "4")]
    pub kernel_output: i64,
    #[prost(int64, repeated, tag = "6")]
    pub kernel_spatial: Vec<i64>,
    #[prost(int64, tag = "7")]
    pub input_batch: i64,
    #[prost(int64, tag = "8")]
    pub input_feature: i64,
    #[prost(int64, tag = "9")]
    pub output_batch: i64,
    #[prost(int64, tag = "10")]
    pub output_feature: i64,
    #[prost(int64, repeated, tag = "11")]
    pub input_spatial: Vec<i64>,
    #[prost(int64, repeated, tag = "12")]
    pub output_spatial: Vec<i64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct DotDims {
    #[prost(int64, repeated, tag = "1")]
    pub lhs_contracting: Vec<i64>,
    #[prost(int64, repeated, tag = "2")]
    pub rhs_contracting: Vec<i64>,
    #[prost(int64, repeated, tag = "3")]
    pub lhs_batch: Vec<i64>,
    #[prost(int64, repeated, tag = "4")]
    pub rhs_batch: Vec<i64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct RaggedDotDims {
    #[prost(message, optional, tag = "1")]
    pub dot: Option<DotDims>,
    #[prost(int64, repeated, tag = "2")]
    pub lhs_ragged: Vec<i64>,
    #[prost(int64, repeated, tag = "3")]
    pub rhs_group: Vec<i64>,
}

/// A scatter's dimension numbers have the same fields.
#[derive(Clone, PartialEq, Message)]
pub struct GatherDims {
    #[prost(int64, repeated, tag = "1")]
    pub window: Vec<i64>,
    #[prost(int64, repeated, tag = "2")]
    pub collapsed: Vec<i64>,
    #[prost(int64, repeated, tag = "3")]
    pub indexed: Vec<i64>,
    #[prost(int64, tag = "4")]
    pub index_vector_dim: i64,
    #[prost(int64, repeated, tag = "5")]
    pub operand_batch: Vec<i64>,
    #[prost(int64, repeated, tag = "6")]
    pub indices_batch: Vec<i64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct PrecisionConfig {
    #[prost(int32, repeated, tag = "1")]
    pub operands: Vec<i32>,
    #[prost(int32, tag = "2")]
    pub algorithm: i32,
}

#[derive(Clone, PartialEq, Message)]
pub struct TriangularSolveOptions {
    #[prost(bool, tag = "1")]
    pub left_side: bool,
    #[prost(bool, tag = "2")]
    pub lower: bool,
    #[prost(bool, tag = "3")]
    pub unit_diagonal: bool,
    #[prost(int32, tag = "4")]
    pub transpose: i32,
}

#[derive(Clone, PartialEq, Message)]
pub struct CholeskyOptions {
    #[prost(bool, tag = "1")]
    pub lower: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct ShuffleMode {
    #[prost(message, optional, tag = "1")]
    pub rotate: Option<Rotate>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Rotate {
    #[prost(int64, repeated, tag = "1")]
    pub shifts: Vec<i64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct SourceTarget {
    #[prost(int64, tag = "1")]
    pub source: i64,
    #[prost(int64, tag = "2")]
    pub target: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct ReplicaGroup {
    #[prost(int64, repeated, tag = "1")]
    pub devices: Vec<i64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct DeviceList {
    #[prost(message, repeated, tag = "1")]
    pub groups: Vec<ReplicaGroup>,
}

#[derive(Clone, PartialEq, Message)]
pub struct IotaGroups {
    #[prost(int64, tag = "1")]
    pub group_count: i64,
    #[prost(int64, tag = "2")]
    pub group_size: i64,
    #[prost(int64, repeated, tag = "3")]
    pub sizes: Vec<i64>,
    #[prost(int64, repeated, tag = "4")]
    pub permutation: Vec<i64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct MeshGroups {
    #[prost(message, optional, tag = "1")]
    pub mesh: Option<Mesh>,
    #[prost(message, repeated, tag = "2")]
    pub axes: Vec<AxisRef>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Mesh {
    #[prost(message, repeated, tag = "1")]
    pub axes: Vec<MeshAxis>,
    #[prost(int64, repeated, tag = "2")]
    pub devices: Vec<i64>,
    #[prost(message, optional, tag = "3")]
    pub iota: Option<IotaTransform>,
}

#[derive(Clone, PartialEq, Message)]
pub struct MeshAxis {
    #[prost(int64, tag = "2")]
    pub size: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct IotaTransform {
    #[prost(int64, repeated, tag = "1")]
    pub sizes: Vec<i64>,
    #[prost(int64, repeated, tag = "2")]
    pub permutation: Vec<i64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct AxisRef {
    #[prost(int64, tag = "1")]
    pub axis: i64,
    #[prost(message, optional, tag = "2")]
    pub factor: Option<SubAxis>,
}

#[derive(Clone, PartialEq, Message)]
pub struct SubAxis {
    #[prost(int64, tag = "1")]
    pub slower: i64,
    #[prost(int64, tag = "2")]
    pub size: i64,
}
