//! Buffers: one device's part of an array, dense and row-major.

use super::abi::{BufferType, Header, Out, Span};
use super::client::{Client, Device, HOST, Memory};
use super::layouts::MemoryLayout;
use super::status::{BUFFER_IS_GONE, BUFFER_IS_GONE_MESSAGE, DONE, Event};
use super::strides::{self, dense_strides};
use crate::array::ArrayShape;
use crate::runtime::device::{self, pointer};
use anyhow::{Context, Result, ensure};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// An array's shape, or a token's, as the API tells it. The buffers that a program gives for one result share it.
pub struct BufferShape {
    pub ty: BufferType,
    /// A token has none.
    pub array: Option<ArrayShape>,
}

impl BufferShape {
    pub fn of(array: Option<ArrayShape>) -> Arc<Self> {
        Arc::new(Self { ty: BufferType::of(array.as_ref().map(|array| array.ty)), array })
    }

    fn read(ty: BufferType, dims: &[i64]) -> Result<Arc<Self>> {
        let array = ty.element_type()?.map(|ty| ArrayShape::new(ty, dims));
        ensure!(array.iter().all(ArrayShape::is_sound), "an array cannot have the sizes {dims:?}");
        Ok(Self::of(array))
    }

    pub fn dims(&self) -> &[i64] {
        self.array.as_ref().map_or(&[], |array| &array.dims)
    }

    pub fn bytes(&self) -> usize {
        self.array.as_ref().map_or(0, ArrayShape::byte_size)
    }

    fn width(&self) -> usize {
        self.array.as_ref().map_or(0, |array| array.ty.bytes())
    }

    fn strides(&self) -> Vec<i64> {
        dense_strides(self.dims(), (0..self.dims().len()).rev(), self.width())
    }
}

/// Its bytes never change. A call overwrites them only after the buffer has given up the one handle that there is on them.
pub struct Buffer {
    pub shape: Arc<BufferShape>,
    pub memory: &'static Memory,
    handles: Mutex<Handles>,
}

struct Handles {
    /// Until it is deleted or donated.
    own: Option<device::Memory>,
    /// One for each reader outside the API, such as a NumPy array.
    external: Vec<device::Memory>,
}

impl Buffer {
    pub fn new(shape: Arc<BufferShape>, memory: &'static Memory, bytes: device::Memory) -> Box<Self> {
        Box::new(Self { shape, memory, handles: Mutex::new(Handles { own: Some(bytes), external: Vec::new() }) })
    }

    fn handles(&self) -> MutexGuard<'_, Handles> {
        self.handles.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn bytes(&self) -> Result<device::Memory> {
        self.handles().own.clone().context(BUFFER_IS_GONE_MESSAGE)
    }

    pub fn delete(&self) {
        self.handles().own = None;
    }

    pub fn is_deleted(&self) -> bool {
        self.handles().own.is_none()
    }

    pub fn ready_event(&self) -> &'static Event {
        if self.is_deleted() { &BUFFER_IS_GONE } else { &DONE }
    }

    pub fn address(&self) -> Result<u64> {
        let handles = self.handles();
        Ok(handles.own.as_ref().or(handles.external.last()).context(BUFFER_IS_GONE_MESSAGE)?.address())
    }

    pub fn add_reader(&self) -> Result<()> {
        let bytes = self.bytes()?;
        self.handles().external.push(bytes);
        Ok(())
    }

    pub fn remove_reader(&self) -> Result<()> {
        self.handles().external.pop().map(drop).context("the buffer has no external reference")
    }

    fn copy_to(&self, memory: &'static Memory) -> Result<Box<Self>> {
        let (from, to) = (self.bytes()?, HOST.allocate(self.shape.bytes())?);
        // SAFETY: both have that many bytes, and the second is fresh.
        unsafe { pointer(to.address()).copy_from_nonoverlapping(pointer(from.address()), self.shape.bytes()) };
        Ok(Self::new(self.shape.clone(), memory, to))
    }
}

/// Where a new buffer goes. The caller names a memory, or else a device.
#[repr(C)]
struct Destination {
    device: Option<&'static Device>,
    memory: Option<&'static Memory>,
}

impl Destination {
    fn memory(&self) -> Result<&'static Memory> {
        self.memory.or(self.device.map(|device| device.memories[0])).context("no device is given for the buffer")
    }
}

#[repr(C)]
pub struct FromHost<'a> {
    header: Header,
    client: &'a Client,
    data: *const u8,
    ty: BufferType,
    dims: Span<'a, i64>,
    byte_strides: Span<'a, i64>,
    semantics: std::ffi::c_int,
    destination: Destination,
    layout: Option<&'a MemoryLayout<'a>>,
    done_with_data: Out<&'static Event>,
    buffer: Out<Box<Buffer>>,
}

/// It always copies, so that a later change to the caller's array cannot reach the buffer.
pub fn from_host(args: &mut FromHost) -> Result<()> {
    let shape = BufferShape::read(args.ty, args.dims.get())?;
    args.layout.iter().try_for_each(|layout| layout.check_is_row_major())?;
    let (bytes, own_strides) = (HOST.allocate(shape.bytes())?, shape.strides());
    let given_strides = if args.byte_strides.get().is_empty() { &own_strides } else { args.byte_strides.get() };
    if shape.bytes() > 0 {
        let to = (pointer(bytes.address()), &own_strides[..]);
        // SAFETY: the caller's array has these strides, and the memory is fresh.
        unsafe { strides::copy(shape.dims(), shape.width(), (args.data, given_strides), to) };
    }
    args.buffer.write(Buffer::new(shape, args.destination.memory()?, bytes));
    args.done_with_data.write(&DONE);
    Ok(())
}

#[repr(C)]
pub struct Uninitialized<'a> {
    header: Header,
    client: &'a Client,
    dims: Span<'a, i64>,
    ty: BufferType,
    layout: Option<&'a MemoryLayout<'a>>,
    destination: Destination,
    buffer: Out<Box<Buffer>>,
}

/// It holds zeros, so that it shows nothing of an earlier array.
pub fn uninitialized(args: &mut Uninitialized) -> Result<()> {
    let shape = BufferShape::read(args.ty, args.dims.get())?;
    args.layout.iter().try_for_each(|layout| layout.check_is_row_major())?;
    let bytes = HOST.allocate(shape.bytes())?;
    // SAFETY: the memory is fresh, and has that many bytes.
    unsafe { pointer(bytes.address()).write_bytes(0, shape.bytes()) };
    args.buffer.write(Buffer::new(shape, args.destination.memory()?, bytes));
    Ok(())
}

#[repr(C)]
pub struct ToHost<'a> {
    header: Header,
    buffer: &'a Buffer,
    layout: Option<&'a MemoryLayout<'a>>,
    /// If it is null, the caller only asks for the size.
    to: *mut u8,
    room: usize,
    done: Out<&'static Event>,
}

pub fn to_host(args: &mut ToHost) -> Result<()> {
    let shape = &args.buffer.shape;
    if args.to.is_null() {
        args.room = shape.bytes();
        return Ok(());
    }
    ensure!(args.room >= shape.bytes(), "the buffer has {} bytes, but there is room for {}", shape.bytes(), args.room);
    let (bytes, own_strides) = (args.buffer.bytes()?, shape.strides());
    let wanted_strides = match args.layout {
        Some(layout) => {
            dense_strides(shape.dims(), layout.minor_to_major(shape.dims().len())?.into_iter(), shape.width())
        }
        None => own_strides.clone(),
    };
    let from = (pointer(bytes.address()).cast_const(), &own_strides[..]);
    // SAFETY: the caller gives room for a dense array, and the handle keeps the buffer's bytes.
    unsafe { strides::copy(shape.dims(), shape.width(), from, (args.to, &wanted_strides)) };
    args.done.write(&DONE);
    Ok(())
}

#[repr(C)]
pub struct CopyTo<'a, Place: 'static> {
    header: Header,
    buffer: &'a Buffer,
    place: &'static Place,
    copy: Out<Box<Buffer>>,
}

pub fn copy_to_device(args: &mut CopyTo<Device>) -> Result<()> {
    args.copy.write(args.buffer.copy_to(args.place.memories[0])?);
    Ok(())
}

pub fn copy_to_memory(args: &mut CopyTo<Memory>) -> Result<()> {
    args.copy.write(args.buffer.copy_to(args.place)?);
    Ok(())
}
