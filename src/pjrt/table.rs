//! The table of the API's functions, and those of its extensions, in the order of XLA's headers.

use super::abi::{Counted, Header, NamedValue, Out, Query, Span, destroy};
use super::buffer::{self, Buffer};
use super::client::{self, Client, Device, Memory, NoAttributes, PLATFORM};
use super::executable::{self, Handle};
use super::layouts::{self, Layout};
use super::status::{self, Error, Event, Status, Unimplemented};
use anyhow::Result;
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::Ordering;

/// That of the header from which the table was made.
const API_VERSION: [c_int; 2] = [0, 114];

/// There is only one.
const PROCESS: c_int = 0;

type Function = unsafe extern "C" fn(*mut c_void) -> Status;

/// Makes a [`Function`] of one that takes its struct of arguments and gives a `Result`.
macro_rules! function {
    ($work:expr) => {{
        unsafe extern "C" fn call(args: *mut c_void) -> Status {
            let work = $work;
            // SAFETY: the caller gives the struct of the function at this place in the table.
            status::status(|| work(unsafe { &mut *args.cast() }))
        }
        call
    }};
}

/// Makes a [`Function`] whose struct has a handle of that type, and then room for the answer.
macro_rules! getter {
    ($ty:ty, $handle:pat => $answer:expr) => {{
        unsafe extern "C" fn call(args: *mut c_void) -> Status {
            // SAFETY: the caller gives the struct of the function at this place in the table.
            let args = unsafe { &mut *args.cast::<Query<$ty, _>>() };
            status::status(|| args.answer_with(|$handle| Ok($answer)))
        }
        call
    }};
}

/// A name alone is a function that we lack.
macro_rules! functions {
    ($($name:ident $(= $function:expr)?,)*) => { [$(functions!(@ $name $($function)?),)*] };
    (@ $name:ident $function:expr) => { $function };
    (@ $name:ident) => { function!(|_: &mut Header| Err(Unimplemented(concat!("PJRT_", stringify!($name))).into())) };
}

const NOTHING: Function = function!(|_: &mut Header| Ok(()));

#[repr(C)]
struct Api {
    header: Header,
    version: Version,
    functions: [Function; 138],
}

#[repr(C)]
struct Version(Header, [c_int; 2]);

#[repr(C)]
struct Extension<const N: usize> {
    struct_size: usize,
    /// Its `PJRT_Extension_Type`.
    kind: c_int,
    next: *const c_void,
    functions: [Function; N],
}

// SAFETY: the tables point only to each other, and nothing writes them.
unsafe impl Sync for Api {}
// SAFETY: likewise.
unsafe impl<const N: usize> Sync for Extension<N> {}

#[unsafe(export_name = "GetPjrtApi")]
extern "C" fn get_api() -> &'static Api {
    &API
}

#[repr(C)]
struct Attributes(Header, Out<Span<'static, NamedValue<'static>>>);

/// The caller writes modules in a version of StableHLO between these, which are those that the compiler reads.
fn attributes(args: &mut Attributes) -> Result<()> {
    static VERSIONS: [NamedValue; 2] = [
        NamedValue::integers("stablehlo_minimum_version", &[0, 9, 0]),
        NamedValue::integers("stablehlo_current_version", &[1, 25, 0]),
    ];
    args.1.write(Span::of(&VERSIONS));
    Ok(())
}

static API: Api = Api {
    header: Header::of::<Api>((&raw const LAYOUTS).cast()),
    version: Version(Header::of::<Version>(ptr::null()), API_VERSION),
    functions: functions! {
        Error_Destroy = function!(destroy::<Error>),
        Error_Message = getter!(Error, error => Span::text(&error.message)),
        Error_GetCode = getter!(Error, error => error.code),
        Plugin_Initialize = NOTHING,
        Plugin_Attributes = function!(attributes),
        Event_Destroy = NOTHING,
        Event_IsReady = getter!(Event, _ => true),
        Event_Error = function!(status::event_outcome),
        Event_Await = function!(status::event_outcome),
        Event_OnReady = function!(status::on_ready),
        Client_Create = function!(client::create),
        Client_Destroy = function!(destroy::<Client>),
        Client_PlatformName = getter!(Client, _ => Span::text(PLATFORM)),
        Client_ProcessIndex = getter!(Client, _ => PROCESS),
        Client_PlatformVersion = getter!(Client, _ => Span::text(concat!("xla-aot ", env!("CARGO_PKG_VERSION")))),
        Client_Devices = getter!(Client, client => Span::of(client.devices)),
        Client_AddressableDevices = getter!(Client, client => Span::of(client.devices)),
        Client_LookupDevice = function!(client::look_up),
        Client_LookupAddressableDevice = function!(client::look_up),
        Client_AddressableMemories = getter!(Client, client => Span::of(&client.memories)),
        Client_Compile = function!(executable::compile),
        Client_DefaultDeviceAssignment = function!(client::default_assignment),
        Client_BufferFromHostBuffer = function!(buffer::from_host),
        DeviceDescription_Id = getter!(Device, device => device.id),
        DeviceDescription_ProcessIndex = getter!(Device, _ => PROCESS),
        DeviceDescription_Attributes = getter!(Device, _ => Counted::<NamedValue>::of(&[])),
        DeviceDescription_Kind = getter!(Device, _ => Span::text("cpu")),
        DeviceDescription_DebugString = getter!(Device, device => Span::text(&device.name)),
        DeviceDescription_ToString = getter!(Device, device => Span::text(&device.text)),
        Device_GetDescription = getter!(Device, device => device),
        Device_IsAddressable = getter!(Device, _ => true),
        Device_LocalHardwareId = getter!(Device, device => device.id),
        Device_AddressableMemories = getter!(Device, device => Span::of(&device.memories)),
        Device_DefaultMemory = getter!(Device, device => device.memories[0]),
        Device_MemoryStats,
        Memory_Id = getter!(Memory, memory => memory.id),
        Memory_Kind = getter!(Memory, memory => Span::text(memory.kind())),
        Memory_DebugString = getter!(Memory, memory => Span::text(&memory.text)),
        Memory_ToString = getter!(Memory, memory => Span::text(&memory.text)),
        Memory_AddressableByDevices = getter!(Memory, memory => Span::of(memory.device())),
        Executable_Destroy = function!(destroy::<Handle>),
        Executable_Name = getter!(Handle, it => Span::text(&it.program.boundary.name)),
        Executable_NumReplicas = getter!(Handle, it => it.replicas),
        Executable_NumPartitions = getter!(Handle, it => it.partitions),
        Executable_NumOutputs = getter!(Handle, it => it.results.types.len()),
        Executable_SizeOfGeneratedCodeInBytes = getter!(Handle, it => it.program.bundle.len() as i64),
        Executable_GetCostAnalysis = getter!(Handle, it => it.costs()),
        Executable_OutputMemoryKinds = getter!(Handle, it => it.results.memory_kinds.list()),
        Executable_OptimizedProgram = function!(executable::code),
        Executable_Serialize = getter!(Handle, it => it.serialize()?),
        LoadedExecutable_Destroy = function!(destroy::<Handle>),
        LoadedExecutable_GetExecutable = getter!(Handle, it => Box::new(it.clone())),
        LoadedExecutable_AddressableDevices = getter!(Handle, it => Span::of(&it.devices)),
        LoadedExecutable_Delete = getter!(Handle, it => it.is_deleted.store(true, Ordering::Relaxed)),
        LoadedExecutable_IsDeleted = getter!(Handle, it => it.is_deleted.load(Ordering::Relaxed)),
        LoadedExecutable_Execute = function!(executable::execute),
        Executable_DeserializeAndLoad = function!(executable::deserialize),
        LoadedExecutable_Fingerprint = getter!(Handle, it => it.fingerprint()),
        Buffer_Destroy = function!(destroy::<Buffer>),
        Buffer_ElementType = getter!(Buffer, buffer => buffer.shape.ty),
        Buffer_Dimensions = getter!(Buffer, buffer => Span::of(buffer.shape.dims())),
        Buffer_UnpaddedDimensions = getter!(Buffer, buffer => Span::of(buffer.shape.dims())),
        Buffer_DynamicDimensionIndices = getter!(Buffer, _ => Span::<usize>::of(&[])),
        Buffer_GetMemoryLayout,
        Buffer_OnDeviceSizeInBytes = getter!(Buffer, buffer => buffer.shape.bytes()),
        Buffer_Device = getter!(Buffer, buffer => buffer.memory.device()[0]),
        Buffer_Memory = getter!(Buffer, buffer => buffer.memory),
        Buffer_Delete = getter!(Buffer, buffer => buffer.delete()),
        Buffer_IsDeleted = getter!(Buffer, buffer => buffer.is_deleted()),
        Buffer_CopyToDevice = function!(buffer::copy_to_device),
        Buffer_ToHostBuffer = function!(buffer::to_host),
        Buffer_IsOnCpu = getter!(Buffer, _ => true),
        Buffer_ReadyEvent = getter!(Buffer, buffer => buffer.ready_event()),
        Buffer_UnsafePointer = getter!(Buffer, buffer => buffer.address()?),
        Buffer_IncreaseExternalReferenceCount = getter!(Buffer, buffer => buffer.add_reader()?),
        Buffer_DecreaseExternalReferenceCount = getter!(Buffer, buffer => buffer.remove_reader()?),
        Buffer_OpaqueDeviceMemoryDataPointer = getter!(Buffer, buffer => buffer.address()?),
        CopyToDeviceStream_Destroy,
        CopyToDeviceStream_AddChunk,
        CopyToDeviceStream_TotalBytes,
        CopyToDeviceStream_GranuleSize,
        CopyToDeviceStream_CurrentBytes,
        TopologyDescription_Create,
        TopologyDescription_Destroy,
        TopologyDescription_PlatformName,
        TopologyDescription_PlatformVersion,
        TopologyDescription_GetDeviceDescriptions,
        TopologyDescription_Serialize,
        TopologyDescription_Attributes,
        Compile,
        Executable_OutputElementTypes = getter!(Handle, it => Span::of(&it.results.types)),
        Executable_OutputDimensions = getter!(Handle, it => it.results.dimensions()),
        Buffer_CopyToMemory = function!(buffer::copy_to_memory),
        Client_CreateViewOfDeviceBuffer,
        Executable_Fingerprint = getter!(Handle, it => it.fingerprint()),
        Client_TopologyDescription,
        Executable_GetCompiledMemoryStats = getter!(Handle, it => it.memory_statistics()),
        Memory_Kind_Id = getter!(Memory, memory => memory.kind_id()),
        ExecuteContext_Create,
        ExecuteContext_Destroy,
        Buffer_CopyRawToHost,
        AsyncHostToDeviceTransferManager_Destroy,
        AsyncHostToDeviceTransferManager_TransferData,
        Client_CreateBuffersForAsyncHostToDevice,
        AsyncHostToDeviceTransferManager_RetrieveBuffer,
        AsyncHostToDeviceTransferManager_Device,
        AsyncHostToDeviceTransferManager_BufferCount,
        AsyncHostToDeviceTransferManager_BufferSize,
        AsyncHostToDeviceTransferManager_SetBufferError,
        AsyncHostToDeviceTransferManager_AddMetadata,
        Client_DmaMap,
        Client_DmaUnmap,
        Client_CreateUninitializedBuffer = function!(buffer::uninitialized),
        Client_UpdateGlobalProcessInfo,
        TopologyDescription_Deserialize,
        Client_CreateAliasBuffer,
        Client_FulfillAliasBuffer,
        LoadedExecutable_GetDeviceAssignment = getter!(Handle, it => it.assignment()),
        Client_CreateErrorBuffer,
        AsyncHostToDeviceTransferManager_TransferLiteral,
        Buffer_CopyRawToHostFuture,
        Device_PoisonExecution,
        Device_CreateAsyncTrackingEvent,
        AsyncTrackingEvent_Destroy,
        Executable_GetCompileOptions = getter!(Handle, it => it.options()),
        Buffer_DonateWithControlDependency,
        Event_Create,
        Event_Set,
        Device_GetAttributes = getter!(Device, _ => NoAttributes::default()),
        Client_Load,
        LoadedExecutable_AddressableDeviceLogicalIds = getter!(Handle, it => Span::of(&it.logical_ids)),
        Buffer_Bitcast,
        Error_ForEachPayload = NOTHING,
        TopologyDescription_Fingerprint,
        Executable_ParameterMemoryKinds = getter!(Handle, it => it.parameters.memory_kinds.list()),
        Device_ClearMemoryStats,
        TopologyDescription_MakeCanonicalShapeForMemorySpace,
        TopologyDescription_GetMemorySpaceKindIds,
    },
};

static LAYOUTS: Extension<7> = Extension {
    struct_size: size_of::<Extension<7>>(),
    kind: 4,
    next: (&raw const SHARDINGS).cast(),
    functions: functions! {
        Layouts_MemoryLayout_Destroy = function!(destroy::<Layout>),
        Layouts_MemoryLayout_Serialize = getter!(Layout, layout => layout.serialize()),
        Layouts_PJRT_Client_GetDefaultLayout = function!(layouts::default_layout),
        Layouts_PJRT_Buffer_MemoryLayout = getter!(Buffer, buffer => Layout::row_major(buffer.shape.dims())),
        Layouts_PJRT_Topology_GetDefaultLayout,
        Layouts_PJRT_Executable_GetOutputLayouts = getter!(Handle, it => Counted::of(&it.results.layouts)),
        Layouts_PJRT_Executable_GetParameterLayouts = getter!(Handle, it => Counted::of(&it.parameters.layouts)),
    },
};

static SHARDINGS: Extension<2> = Extension {
    struct_size: size_of::<Extension<2>>(),
    kind: 19,
    next: ptr::null(),
    functions: functions! {
        Shardings_PJRT_Executable_ParameterShardings = getter!(Handle, it => it.parameters.shardings()),
        Shardings_PJRT_Executable_OutputShardings = getter!(Handle, it => it.results.shardings()),
    },
};
