//! The GPU's memory, and the work that copies and fills it.

use crate::api::{Out, Result, export, give, valid};
use crate::driver::{Context, Handle, driver};
use crate::libraries::announce;
use crate::stream::{Stream, Work};
use cudarc::driver::sys::CUDA_MEMCPY2D;
use cudarc::driver::sys::CUmemorytype::CU_MEMORYTYPE_DEVICE;
use cudarc::driver::sys::CUresult::*;
use std::alloc::{self, Layout};
use std::{fmt, ptr};

/// A device address is the host's with this bit flipped, so that the host faults if it uses one. `mock.h` has it too.
const DEVICE: u64 = 1 << 47;
const ALIGNMENT: usize = 256;

/// Its host memory is never freed, so that no two have the same address and stale work harms nothing.
#[derive(Clone, Copy)]
pub struct Allocation {
    pub handle: Handle,
    address: u64,
    bytes: usize,
}

/// An address within an allocation.
#[derive(Clone, Copy)]
pub struct Place {
    pub allocation: Allocation,
    offset: usize,
}

impl Place {
    pub fn address(self) -> u64 {
        self.allocation.address + self.offset as u64
    }

    pub fn host(self) -> usize {
        (self.address() ^ DEVICE) as usize
    }

    pub fn bytes_left(self) -> usize {
        self.allocation.bytes - self.offset
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "@{}+{}", self.allocation.handle, self.offset)
    }
}

impl Context {
    /// Refuses bytes that are not all in one of this context's allocations.
    pub fn place(&self, address: u64, bytes: usize) -> Result<Place> {
        let (_, &allocation) = self.allocations.range(..=address).next_back().ok_or(CUDA_ERROR_INVALID_VALUE)?;
        let offset = (address - allocation.address) as usize;
        valid(offset.saturating_add(bytes) <= allocation.bytes).map(|()| Place { allocation, offset })
    }
}

/// Rows of `bytes`, which start `pitch` bytes apart.
fn rows(address: u64, pitch: usize, bytes: usize, count: usize) -> Result<Place> {
    valid(bytes > 0 && count > 0 && pitch >= bytes)?;
    driver().current()?.place(address, (count - 1) * pitch + bytes)
}

/// Each side is an address of the host's and a pitch.
///
/// # Safety
/// The rows stay allocated until the work has run.
unsafe fn copy(text: String, places: &[Place], from: [usize; 2], to: [usize; 2], bytes: usize, count: usize) -> Work {
    Work::new(text, &Vec::from_iter(places.iter().map(|it| it.allocation.handle)), move || {
        for row in 0..count {
            let [from, to] =
                [from, to].map(|[start, pitch]| ptr::with_exposed_provenance_mut::<u8>(start + row * pitch));
            // SAFETY: the promise above.
            unsafe { from.copy_to(to, bytes) };
        }
        Ok(())
    })
}

fn copy_within(from: (u64, usize), to: (u64, usize), bytes: usize, count: usize, stream: Handle) -> Result {
    let (source, target) = (rows(from.0, from.1, bytes, count)?, rows(to.0, to.1, bytes, count)?);
    valid(from.0.abs_diff(to.0) >= bytes as u64)?;
    let text = format!("copy {count} x {bytes} bytes from {source} by {} to {target} by {}", from.1, to.1);
    // SAFETY: the rows lie within allocations.
    let work = unsafe { copy(text, &[source, target], [source.host(), from.1], [target.host(), to.1], bytes, count) };
    Stream::find(stream)?.enqueue(work)
}

fn copy_with_host(is_upload: bool, device: u64, host: usize, bytes: usize, stream: Handle) -> Result {
    let (place, stream) = (rows(device, bytes, bytes, 1)?, Stream::find(stream)?);
    valid(host != 0 && driver().current()?.place(host as u64, 0).is_err())?;
    stream.refuse_capture()?;
    let (verb, from, to) = if is_upload { ("upload", host, place.host()) } else { ("download", place.host(), host) };
    // SAFETY: the caller keeps its memory until it has waited for the stream.
    stream.enqueue(unsafe { copy(format!("{verb} {bytes} bytes at {place}"), &[place], [from, 0], [to, 0], bytes, 1) })
}

fn fill<T>(to: u64, pitch: usize, value: T, width: usize, count: usize, stream: Handle) -> Result
where
    T: Copy + fmt::Display + Send + Sync + 'static,
{
    valid((to as usize | pitch).is_multiple_of(size_of::<T>()))?;
    let place = rows(to, pitch, width * size_of::<T>(), count)?;
    let text = format!("set {count} x {width} of {} bytes at {place} by {pitch} to {value}", size_of::<T>());
    Stream::find(stream)?.enqueue(Work::new(text, &[place.allocation.handle], move || {
        for row in 0..count {
            let start = ptr::with_exposed_provenance_mut::<T>(place.host() + row * pitch);
            // SAFETY: the rows are aligned, and lie within an allocation.
            (0..width).for_each(|at| unsafe { start.add(at).write(value) });
        }
        Ok(())
    }))
}

export! {
    fn cuMemAlloc_v2(address: Out<u64>, bytes: usize) {
        announce(c"cuMemAlloc_v2");
        valid(bytes > 0)?;
        let mut driver = driver();
        let handle = driver.new_handle();
        let context = driver.current()?;
        context.check_captures()?;
        // With room after it, so that its end is no address of the next.
        let layout = Layout::from_size_align(bytes.saturating_add(1), ALIGNMENT).map_err(|_| CUDA_ERROR_OUT_OF_MEMORY)?;
        // SAFETY: the size is not zero.
        let host = ptr::NonNull::new(unsafe { alloc::alloc(layout) }).ok_or(CUDA_ERROR_OUT_OF_MEMORY)?;
        // SAFETY: these bytes were just allocated. Unwritten, they then read as NaN or -1.
        unsafe { host.write_bytes(0xff, bytes) };
        let allocation = Allocation { handle, address: host.as_ptr().expose_provenance() as u64 ^ DEVICE, bytes };
        context.allocations.insert(allocation.address, allocation);
        give(address, allocation.address)
    }

    fn cuMemFree_v2(address: u64) {
        announce(c"cuMemFree_v2");
        let mut driver = driver();
        let context = driver.current()?;
        context.check_captures()?;
        context.check_unused(context.allocations.get(&address).ok_or(CUDA_ERROR_INVALID_VALUE)?.handle)?;
        context.allocations.remove(&address);
        Ok(())
    }

    fn cuMemcpyHtoDAsync_v2(to: u64, from: usize, bytes: usize, stream: Handle) {
        copy_with_host(true, to, from, bytes, stream)
    }

    fn cuMemcpyDtoHAsync_v2(to: usize, from: u64, bytes: usize, stream: Handle) {
        copy_with_host(false, from, to, bytes, stream)
    }

    fn cuMemcpyDtoDAsync_v2(to: u64, from: u64, bytes: usize, stream: Handle) {
        copy_within((from, bytes), (to, bytes), bytes, 1, stream)
    }

    // Only copies within the GPU are modelled.
    fn cuMemcpy2DAsync_v2(it: &CUDA_MEMCPY2D, stream: Handle) {
        valid([it.srcMemoryType, it.dstMemoryType] == [CU_MEMORYTYPE_DEVICE; 2])?;
        valid([it.srcXInBytes, it.srcY, it.dstXInBytes, it.dstY] == [0; 4])?;
        copy_within((it.srcDevice, it.srcPitch), (it.dstDevice, it.dstPitch), it.WidthInBytes, it.Height, stream)
    }

    fn cuMemsetD8Async(to: u64, value: u8, count: usize, stream: Handle) {
        fill(to, count, value, count, 1, stream)
    }

    fn cuMemsetD16Async(to: u64, value: u16, count: usize, stream: Handle) {
        fill(to, count * size_of::<u16>(), value, count, 1, stream)
    }

    fn cuMemsetD32Async(to: u64, value: u32, count: usize, stream: Handle) {
        fill(to, count * size_of::<u32>(), value, count, 1, stream)
    }

    fn cuMemsetD2D32Async(to: u64, pitch: usize, value: u32, width: usize, count: usize, stream: Handle) {
        fill(to, pitch, value, width, count, stream)
    }
}
