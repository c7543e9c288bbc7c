//! Executables: a program, with the devices that it runs on and the callbacks that it reaches.

use super::abi::{BufferType, Counted, Header, Lent, NamedValue, Out, Span, StringList, Strings, slice_at};
use super::buffer::Buffer;
use super::client::{Client, Device, Memory};
use super::compiler::Request;
use super::disk_cache::DiskCache;
use super::hooks::PythonCallbacks;
use super::layouts::Layout;
use super::program::{Port, Program};
use super::proto::{self, CompileOptions, DeviceAssignment, MLIR_FORMAT, PartitionDevices, SerializedExecutable};
use super::status::{DONE, Event};
use crate::artifact::{BoundaryValue, Bundle, KernelWork, checksum};
use crate::runtime::HostIo;
use anyhow::{Context, Result, ensure};
use prost::Message;
use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

/// The API has one handle for a loaded executable and another for what describes it. Both are this.
pub type Handle = Arc<Executable>;

pub struct Executable {
    pub program: Arc<Program>,
    /// Without the overrides, which have had their effect.
    options: CompileOptions,
    pub replicas: usize,
    pub partitions: usize,
    /// Replica by replica. A portable executable has none.
    pub devices: Vec<&'static Device>,
    /// The replica and the partition of each.
    pub logical_ids: Vec<[c_int; 2]>,
    callbacks: Arc<PythonCallbacks>,
    pub is_deleted: AtomicBool,
    /// The answers to which the caller keeps pointers.
    pub parameters: Described,
    pub results: Described,
    costs: [NamedValue<'static>; 2],
    fingerprint: OnceLock<String>,
}

/// The parameters or the results, as lists.
pub struct Described {
    pub types: Vec<BufferType>,
    all_dims: Vec<i64>,
    ranks: Vec<usize>,
    #[expect(clippy::vec_box, reason = "the API takes a list of pointers")]
    pub layouts: Vec<Box<Layout>>,
    pub memory_kinds: Strings,
    /// A program for one device has none.
    shardings: Option<Strings>,
}

/// The count of the arrays, the sizes of all of them, and the rank of each.
#[repr(C)]
pub struct Dimensions(usize, *const i64, *const usize);

impl Described {
    fn of(values: &[BoundaryValue], ports: &[Port], is_sharded: bool) -> Self {
        let sharding = |value: &BoundaryValue| proto::Sharding::from(&value.tiling).encode_to_vec();
        Self {
            types: ports.iter().map(|port| port.shape.ty).collect(),
            all_dims: ports.iter().flat_map(|port| port.shape.dims()).copied().collect(),
            ranks: ports.iter().map(|port| port.shape.dims().len()).collect(),
            layouts: ports.iter().map(|port| Layout::row_major(port.shape.dims())).collect(),
            memory_kinds: values.iter().map(|value| value.memory_kind.as_deref().unwrap_or("device")).collect(),
            shardings: (is_sharded && !values.is_empty()).then(|| values.iter().map(sharding).collect()),
        }
    }

    pub fn dimensions(&self) -> Dimensions {
        Dimensions(self.ranks.len(), self.all_dims.as_ptr(), self.ranks.as_ptr())
    }

    pub fn shardings(&self) -> StringList<'_> {
        self.shardings.as_ref().map_or(StringList::NULL, Strings::list)
    }
}

impl Executable {
    fn new(client: &Client, program: Arc<Program>, options: CompileOptions, keys: Vec<u64>) -> Result<Box<Handle>> {
        let build = options.build.clone().unwrap_or_default();
        let [replicas, partitions] = [build.replicas, build.partitions].map(|count| count.max(1) as usize);
        let count = replicas.saturating_mul(partitions);
        ensure!(
            count <= client.devices.len(),
            "the program is for {count} devices, but there are {}",
            client.devices.len()
        );
        program.check_devices(count)?;
        let ranks = 0..if options.is_portable { 0 } else { count };
        let logical_ids = Vec::from_iter(ranks.map(|rank| [rank / partitions, rank % partitions]));
        let device = |&[replica, partition]: &[usize; 2]| match &build.assignment {
            Some(assignment) => {
                let id = assignment.by_partition.get(partition).and_then(|devices| devices.by_replica.get(replica));
                client.device(*id.context("the device assignment is too small")?)
            }
            None => client.device((replica * partitions + partition) as i64),
        };
        let work = &program.executable().manifest().entries[0].work;
        let total = |figure: fn(&KernelWork) -> u64| work.iter().map(|kernel| figure(kernel) as f32).sum();
        Ok(Box::new(Arc::new(Self {
            options: CompileOptions { overrides: Default::default(), ..options },
            replicas,
            partitions,
            devices: logical_ids.iter().map(device).collect::<Result<_>>()?,
            logical_ids: logical_ids.iter().map(|ids| ids.map(|id| id as c_int)).collect(),
            callbacks: Arc::new(PythonCallbacks { hooks: client.hooks, keys }),
            is_deleted: AtomicBool::new(false),
            parameters: Described::of(&program.boundary.parameters, &program.parameters, count > 1),
            results: Described::of(&program.boundary.results, &program.results, count > 1),
            costs: [
                NamedValue::float("flops", total(KernelWork::total_flops)),
                NamedValue::float("bytes accessed", total(KernelWork::total_bytes)),
            ],
            fingerprint: OnceLock::new(),
            program,
        })))
    }

    pub fn costs(&self) -> Counted<'_, NamedValue<'static>> {
        Counted::of(&self.costs)
    }

    pub fn fingerprint(&self) -> Span<'_, u8> {
        Span::text(self.fingerprint.get_or_init(|| checksum(&self.program.bundle)))
    }

    /// It has no bytes if the executable is portable.
    pub fn assignment(&self) -> Lent {
        let ids =
            |partition| self.devices.iter().skip(partition).step_by(self.partitions).map(|it| it.id.into()).collect();
        let assignment = DeviceAssignment {
            replicas: self.replicas as i32,
            partitions: self.partitions as i32,
            by_partition: (0..self.partitions)
                .map(|partition| PartitionDevices { by_replica: ids(partition) })
                .collect(),
        };
        Lent::of(if self.devices.is_empty() { Vec::new() } else { assignment.encode_to_vec() })
    }

    pub fn options(&self) -> Lent {
        Lent::of(self.options.encode_to_vec())
    }

    pub fn serialize(&self) -> Result<Lent> {
        ensure!(self.callbacks.keys.is_empty(), "an executable with Python callbacks cannot be serialised");
        let (bundle, module) = (self.program.bundle.clone(), self.program.module.clone());
        Ok(Lent::of(SerializedExecutable { bundle, module, options: Some(self.options.clone()) }.encode_to_vec()))
    }

    /// The members of `PJRT_Executable_GetCompiledMemoryStats_Args`. All the memory counts as the device's.
    pub fn memory_statistics(&self) -> [i64; 12] {
        let executable = self.program.executable();
        let signature = &executable.manifest().entries[0].signature;
        let arguments: usize = signature.parameters.iter().map(|parameter| parameter.shape.byte_size()).sum();
        let results = signature.results.iter().map(|result| (result.shape.byte_size(), result.alias.is_some()));
        let aliased: usize = results.clone().filter_map(|(bytes, is_aliased)| is_aliased.then_some(bytes)).sum();
        let (results, scratch) = (results.map(|(bytes, _)| bytes).sum::<usize>(), executable.scratch_bytes());
        let peak = arguments + results - aliased + scratch;
        [self.program.bundle.len(), arguments, results, aliased, scratch, 0, 0, 0, 0, 0, peak, peak].map(|it| it as i64)
    }
}

/// `PJRT_Program`.
#[repr(C)]
pub struct Code<'a> {
    header: Header,
    start: *mut u8,
    length: usize,
    format: Span<'a, u8>,
}

#[repr(C)]
pub struct Compile<'a> {
    header: Header,
    client: &'a Client,
    code: &'a Code<'a>,
    options: Span<'a, u8>,
    executable: Out<Box<Handle>>,
}

/// Among the overrides, the Python package gives the callbacks' keys and the cache's settings. The rest are XLA's flags.
pub fn compile(args: &mut Compile) -> Result<()> {
    let format = args.code.format.to_str()?;
    ensure!(format == MLIR_FORMAT, "the xla_aot plugin compiles MLIR, but is given {format}");
    let mut options = CompileOptions::decode(args.options.get()).context("cannot read the options")?;
    let mut take = |name: &str| options.overrides.remove(name).map(|value| value.text());
    let keys =
        take("xla_aot_callbacks").unwrap_or_default().split_whitespace().map(str::parse).collect::<Result<_, _>>()?;
    let disk_cache = match take("xla_aot_cache_folder").zip(take("xla_aot_cache_bytes")) {
        Some((folder, bytes)) => Some(DiskCache { folder: folder.into(), most_bytes: bytes.parse()? }),
        None => None,
    };
    let flags = options.overrides.iter().map(|(name, value)| format!("{name}={}", value.text())).collect();
    // SAFETY: the caller gives that many bytes.
    let module = unsafe { slice_at(args.code.start, args.code.length) };
    let program = args.client.compiler.program(&Request { module, flags, disk_cache }, args.client.hooks)?;
    args.executable.write(Executable::new(args.client, program, options, keys)?);
    Ok(())
}

#[repr(C)]
pub struct Deserialize<'a> {
    header: Header,
    client: &'a Client,
    bytes: Span<'a, u8>,
    executable: Out<Box<Handle>>,
    /// Unless it is empty, this replaces the options that were stored.
    options: Span<'a, u8>,
}

pub fn deserialize(args: &mut Deserialize) -> Result<()> {
    let read = || {
        let serialized = SerializedExecutable::decode(args.bytes.get())?;
        anyhow::Ok((Bundle::decode(&serialized.bundle)?, serialized))
    };
    let (bundle, serialized) = read().context("cannot read the serialised executable")?;
    let options = match args.options.get() {
        [] => serialized.options.unwrap_or_default(),
        given => CompileOptions::decode(given).context("cannot read the options")?,
    };
    let program = Program::load(bundle, serialized.bundle, serialized.module, args.client.hooks)?;
    args.executable.write(Executable::new(args.client, Arc::new(program), options, Vec::new())?);
    Ok(())
}

#[repr(C)]
pub struct GetCode<'a> {
    header: Header,
    executable: &'a Handle,
    code: &'a mut Code<'a>,
}

/// The API asks for the optimised program, but ours has operations that XLA cannot read. So this is the one it gave.
pub fn code(args: &mut GetCode) -> Result<()> {
    let (module, code) = (&args.executable.program.module, &mut *args.code);
    if !code.start.is_null() {
        ensure!(code.length >= module.len(), "there is no room for the program's {} bytes", module.len());
        // SAFETY: the caller gives that much room.
        unsafe { code.start.copy_from_nonoverlapping(module.as_ptr(), module.len()) };
    }
    (code.length, code.format) = (module.len(), Span::text(MLIR_FORMAT));
    Ok(())
}

/// The start of `PJRT_ExecuteOptions`.
#[repr(C)]
struct ExecuteOptions<'a> {
    header: Header,
    host_channels: [usize; 4],
    launch_id: c_int,
    kept_arguments: Span<'a, i64>,
}

#[repr(C)]
pub struct Execute<'a> {
    header: Header,
    executable: &'a Handle,
    options: &'a ExecuteOptions<'a>,
    /// For each device, a list of buffers.
    arguments: Span<'a, *const &'a Buffer>,
    argument_count: usize,
    results: *const *mut Box<Buffer>,
    /// Null if the caller wants none.
    events: *mut &'static Event,
    /// If it is set, the call is for this device alone.
    only_device: Option<&'static Device>,
}

pub fn execute(args: &mut Execute) -> Result<()> {
    let Executable { program, callbacks, is_deleted, replicas, partitions, .. } = &**args.executable;
    ensure!(!is_deleted.load(Ordering::Relaxed), "the executable has been deleted");
    let devices = if args.only_device.is_some() { args.only_device.as_slice() } else { &args.executable.devices };
    let (count, given) = (replicas * partitions, args.arguments.get().len());
    ensure!([devices.len(), given] == [count; 2], "the executable is for {count} devices, but is called on {given}");
    // SAFETY: the caller gives that many buffers for each device.
    let arguments = args.arguments.get().iter().map(|&buffers| unsafe { slice_at(buffers, args.argument_count) });
    let is_kept = |position: usize| args.options.kept_arguments.get().contains(&(position as i64));
    let results = program.call(&Vec::from_iter(arguments), is_kept, &mut HostIo::served_by(callbacks.clone()))?;
    for (position, shards) in results.into_iter().enumerate() {
        let kind = program.boundary.results[position].memory_kind.as_deref();
        for (rank, (device, bytes)) in devices.iter().zip(shards).enumerate() {
            let memory: &Memory = device.memory(kind)?;
            let buffer = Buffer::new(program.results[position].shape.clone(), memory, bytes);
            // SAFETY: the caller gives room for each device's results.
            unsafe { args.results.add(rank).read().add(position).write(buffer) };
        }
    }
    if !args.events.is_null() {
        // SAFETY: and for each device's event.
        (0..count).for_each(|rank| unsafe { args.events.add(rank).write(&DONE) });
    }
    Ok(())
}
