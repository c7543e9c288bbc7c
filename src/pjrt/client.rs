//! The client, its devices and their memories. All are the host's, and differ only in name.

use super::abi::{Header, NamedValue, Out, Span};
use super::compiler::Compiler;
use super::hooks::Hooks;
use crate::artifact::MOST_DEVICES;
use crate::runtime::device::{self, CacheLimits, CachingAllocator, DeviceList, HostAllocator};
use anyhow::{Context, Result, ensure};
use std::collections::BTreeMap;
use std::ffi::{OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Mutex, OnceLock, PoisonError};

pub const PLATFORM: &str = "xla_aot";

/// Those of JAX's own CPU devices. The first is the default.
const MEMORY_KINDS: [&str; 3] = ["device", "pinned_host", "unpinned_host"];

/// Where every array and all scratch lie. The limits are guesses: enough for a train step of a model of some size, whose
/// small arrays the C library reuses well enough.
pub static HOST: LazyLock<device::Device> = LazyLock::new(|| {
    let limits = CacheLimits { least_block_bytes: 16 << 10, most_blocks: 1024, most_bytes: 512 << 20 };
    device::Device::host(Arc::new(CachingAllocator::new(HostAllocator, limits)))
});

/// That many devices, as the runtime sees them.
pub fn host_devices(count: usize) -> DeviceList {
    DeviceList::new(vec![HOST.clone(); count])
}

pub struct Client {
    pub devices: &'static [&'static Device],
    pub memories: Vec<&'static Memory>,
    pub compiler: Compiler,
    pub hooks: Hooks,
}

/// It is its own description too. Devices and memories are never freed, since buffers may outlive their client.
pub struct Device {
    pub id: c_int,
    /// What Python's `str` and `repr` give.
    pub name: String,
    pub text: String,
    pub memories: [&'static Memory; MEMORY_KINDS.len()],
}

#[repr(C)]
pub struct Memory {
    functions: &'static MemoryFunctions,
    pub id: c_int,
    pub text: String,
    /// Those of its client, of which it belongs to one.
    all_devices: &'static OnceLock<Vec<&'static Device>>,
    /// What the caller has attached to it: the address of each datum, by that of its key.
    user_data: Mutex<BTreeMap<usize, usize>>,
}

#[repr(C)]
struct MemoryFunctions {
    struct_size: usize,
    extension_start: usize,
    instance_size: usize,
    get_user_data: extern "C" fn(&Memory, usize) -> usize,
    /// The last argument would free the datum with the memory.
    set_user_data: extern "C" fn(&Memory, usize, usize, *const c_void),
}

static MEMORY_FUNCTIONS: MemoryFunctions = {
    extern "C" fn get_user_data(memory: &Memory, key: usize) -> usize {
        memory.user_data.lock().unwrap_or_else(PoisonError::into_inner).get(&key).copied().unwrap_or(0)
    }
    extern "C" fn set_user_data(memory: &Memory, key: usize, datum: usize, _: *const c_void) {
        memory.user_data.lock().unwrap_or_else(PoisonError::into_inner).insert(key, datum);
    }
    let (struct_size, instance_size) = (size_of::<MemoryFunctions>(), size_of::<&MemoryFunctions>());
    MemoryFunctions { struct_size, extension_start: 0, instance_size, get_user_data, set_user_data }
};

impl Memory {
    pub fn kind_id(&self) -> c_int {
        self.id % MEMORY_KINDS.len() as c_int
    }

    pub fn kind(&self) -> &'static str {
        MEMORY_KINDS[self.kind_id() as usize]
    }

    /// As a list of one.
    pub fn device(&self) -> &'static [&'static Device] {
        let devices = self.all_devices.get().expect("the client is made");
        &devices[self.id as usize / MEMORY_KINDS.len()..][..1]
    }
}

impl Device {
    /// `None` is the default.
    pub fn memory(&self, kind: Option<&str>) -> Result<&'static Memory> {
        let Some(kind) = kind else { return Ok(self.memories[0]) };
        self.memories
            .into_iter()
            .find(|memory| memory.kind() == kind)
            .with_context(|| format!("there is no {kind} memory"))
    }
}

fn make_devices(count: usize) -> &'static [&'static Device] {
    let all_devices = &*Box::leak(Box::default());
    let device = |id: usize| {
        let memory = |kind: usize| {
            &*Box::leak(Box::new(Memory {
                functions: &MEMORY_FUNCTIONS,
                id: (id * MEMORY_KINDS.len() + kind) as c_int,
                text: format!("XlaAotMemory(device={id}, kind={})", MEMORY_KINDS[kind]),
                all_devices,
                user_data: Mutex::default(),
            }))
        };
        let (text, memories) = (format!("XlaAotDevice(id={id})"), std::array::from_fn(memory));
        &*Box::leak(Box::new(Device { id: id as c_int, name: format!("{PLATFORM}:{id}"), text, memories }))
    };
    all_devices.get_or_init(|| (0..count).map(device).collect())
}

impl Client {
    pub fn device(&self, id: i64) -> Result<&'static Device> {
        let found = usize::try_from(id).ok().and_then(|id| self.devices.get(id));
        found
            .copied()
            .with_context(|| format!("there is no device {id}, as the number of devices is {}", self.devices.len()))
    }
}

#[repr(C)]
pub struct Create<'a> {
    header: Header,
    options: Span<'a, NamedValue<'a>>,
    key_value_store: [usize; 4],
    client: Out<Box<Client>>,
}

/// The options are `command`, the path of `xla-aot`; `devices`, their number; and those of [`Hooks`].
pub fn create(args: &mut Create) -> Result<()> {
    let option = |name: &str| args.options.get().iter().find(|option| option.is_named(name));
    let integer = |name: &str| option(name).and_then(NamedValue::as_integer);
    let command = option("command").and_then(NamedValue::as_text);
    let command = command.context("the plugin is not told where the compiler is; let the package xla_aot load it")?;
    let count = integer("devices").unwrap_or(1);
    ensure!((1..=MOST_DEVICES as i64).contains(&count), "the number of devices must be from 1 to {MOST_DEVICES}");
    let compiler = Compiler::new(PathBuf::from(OsStr::from_bytes(command)))?;
    // SAFETY: whoever gives these options vouches for them.
    let hooks = unsafe { Hooks::at(integer("call_back").unwrap_or(0), integer("find_target").unwrap_or(0)) };
    let devices = make_devices(count as usize);
    let memories = devices.iter().flat_map(|device| device.memories).collect();
    args.client.write(Box::new(Client { devices, memories, compiler, hooks }));
    Ok(())
}

#[repr(C)]
pub struct Lookup<'a> {
    header: Header,
    client: &'a Client,
    id: c_int,
    device: Out<&'static Device>,
}

pub fn look_up(args: &mut Lookup) -> Result<()> {
    args.device.write(args.client.device(args.id.into())?);
    Ok(())
}

#[repr(C)]
pub struct DefaultAssignment<'a> {
    header: Header,
    client: &'a Client,
    replicas: c_int,
    partitions: c_int,
    room: usize,
    ids: *mut c_int,
}

pub fn default_assignment(args: &mut DefaultAssignment) -> Result<()> {
    let count = i64::from(args.replicas) * i64::from(args.partitions);
    args.client.device(count - 1)?;
    ensure!(count as usize <= args.room, "there is no room for {count} devices");
    // SAFETY: the caller gives that much room.
    (0..count as usize).for_each(|id| unsafe { args.ids.add(id).write(id as c_int) });
    Ok(())
}

/// A device has no attributes, but the caller still gives them back.
#[repr(C)]
pub struct NoAttributes(Span<'static, NamedValue<'static>>, usize, extern "C" fn(usize));

impl Default for NoAttributes {
    fn default() -> Self {
        extern "C" fn give_back(_: usize) {}
        Self(Span::of(&[]), 0, give_back)
    }
}
