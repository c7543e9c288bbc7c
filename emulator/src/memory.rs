//! The state spaces of a launch. Every access is checked here: for bounds, alignment, permission and races.
//!
//! The top 16 bits of a generic address are a tag. It tells the state space, or else the region from whose pointer the
//! address was computed, so that running over into a neighbour is caught. With no tag, any region will do.

use crate::kernel::Kernel;
use crate::races::{Accessor, Checker, Flags, History, PAGE_BYTES, Race, Semantics, Shadow};
use crate::registers::{LANES, Mask, Row, first_lane, lanes, lanes_where};
use crate::types::Space;
use crate::{Launch, POISON, Parameter, Region, block};
use anyhow::{Context, Result, anyhow, bail, ensure};
use std::{ptr, slice};

/// As on sm_90, where the system has the first kilobyte.
pub const SHARED_START: u32 = 1024;
/// The most that any GPU has.
pub const SHARED_LIMIT: u32 = 228 << 10;
pub const LOCAL_LIMIT: u32 = 512 << 10;
pub const PARAMETER_LIMIT: usize = 32_764;

const TAG_SHIFT: u32 = 48;
const WINDOWS: [(Space, u64); 3] = [(Space::Shared, 0xfff0), (Space::Local, 0xfff1), (Space::Parameter, 0xfff2)];
const MAX_REGIONS: usize = 0xffe0;

/// An address that belongs to the region of that number.
pub fn tagged(region: usize, address: u64) -> u64 {
    (region as u64 + 1) << TAG_SHIFT | address
}

/// What `cvta` adds to an address in `space`. It lies amid its tag's addresses, so that strays keep the tag.
pub fn generic_base(space: Space) -> u64 {
    WINDOWS.iter().find(|&&(known, _)| known == space).map_or(0, |&(_, tag)| tag << TAG_SHIFT | 1 << (TAG_SHIFT - 1))
}

/// Bytes of the emulator's own, as aligned as any access needs.
#[derive(Default)]
pub struct Buffer(Vec<Row>);

impl Buffer {
    pub fn poison(&mut self, bytes: usize) {
        self.0.clear();
        self.0.resize(bytes.div_ceil(size_of::<Row>()), Row([u32::from_ne_bytes([POISON; 4]); LANES]));
    }

    pub fn address(&mut self) -> u64 {
        self.0.as_mut_ptr().expose_provenance() as u64
    }
}

/// A range of addresses and the host's memory behind it.
#[derive(Clone, Copy)]
struct Window<'a> {
    space: Space,
    name: &'a str,
    start: u64,
    bytes: u64,
    host: u64,
    /// How far apart the lanes' copies of it lie.
    lane_stride: u64,
    is_writable: bool,
    /// Whether some threads may write it and others see it.
    can_race: bool,
}

impl Window<'_> {
    #[inline(always)]
    fn holds(&self, address: u64, bytes: u64) -> bool {
        (bytes <= self.bytes) & (address.wrapping_sub(self.start) <= self.bytes.wrapping_sub(bytes))
    }
}

/// One access by each of some lanes.
#[derive(Clone, Copy)]
pub struct Access<'a> {
    pub space: Space,
    pub addresses: &'a [u64; LANES],
    pub mask: Mask,
    /// A power of two, to which the addresses must be aligned.
    pub bytes: usize,
    pub semantics: Semantics,
    pub by: Accessor<'a>,
    /// The number of lane 0's thread.
    pub first_thread: usize,
}

pub struct Memory<'a> {
    grid: [u32; 3],
    /// The kernel's variables, then the launch's regions.
    regions: Vec<Window<'a>>,
    /// The region in which the last address with no tag lay.
    last_region: usize,
    parameters: Buffer,
    parameter_bytes: usize,
    shared: Buffer,
    shared_bytes: usize,
    /// Of each thread of the block.
    local: Buffer,
    local_bytes: usize,
    threads: usize,
    shadow: Shadow,
    pub history: History,
    pub flags: Flags,
    /// How many instructions have written to memory.
    pub writes: u64,
}

impl<'a> Memory<'a> {
    /// # Safety
    /// The launch's regions and the kernel's variables are as [`crate::Module::launch`] asks, while this lives.
    pub unsafe fn new(kernel: &'a Kernel, launch: &Launch<'a>, checks_global_races: bool) -> Result<Self> {
        let mut regions = windows(kernel.variables.iter().chain(launch.memory))?;
        regions.iter_mut().for_each(|region| region.can_race &= checks_global_races);
        let shared_end = u64::from(kernel.dynamic_shared) + u64::from(launch.shared_bytes);
        ensure!(shared_end <= SHARED_LIMIT.into(), "no GPU has so much shared memory");
        let mut memory = Self {
            grid: launch.grid,
            regions,
            last_region: 0,
            parameters: Buffer::default(),
            parameter_bytes: kernel.parameters.last().map_or(0, |last| last.end),
            shared: Buffer::default(),
            shared_bytes: shared_end as usize - SHARED_START as usize,
            local: Buffer::default(),
            local_bytes: (kernel.local_bytes as usize).next_multiple_of(16),
            threads: launch.block.iter().product::<u32>() as usize,
            shadow: Shadow::default(),
            history: History::new(!kernel.uses_async_proxy),
            flags: Flags::default(),
            writes: 0,
        };
        let (wanted, given) = (kernel.parameters.len(), launch.parameters.len());
        ensure!(wanted == given, "it takes {wanted} parameters, but is given {given}");
        memory.parameters.poison(memory.parameter_bytes);
        for (number, (place, parameter)) in kernel.parameters.iter().zip(launch.parameters).enumerate() {
            let bytes = match *parameter {
                Parameter::Bytes(bytes) => bytes,
                Parameter::Pointer(region) => {
                    let found = launch.memory.get(region).with_context(|| format!("there is no region {region}"))?;
                    &tagged(kernel.variables.len() + region, found.address).to_le_bytes()
                }
            };
            let (wanted, given) = (place.len(), bytes.len());
            ensure!(wanted == given, "parameter {number} has {wanted} bytes, but is given {given}");
            // SAFETY: the buffer reaches to the end of the last parameter.
            unsafe { host_bytes(memory.parameters.address() + place.start as u64, wanted) }.copy_from_slice(bytes);
        }
        Ok(memory)
    }

    pub fn start_block(&mut self) {
        self.shared.poison(self.shared_bytes);
        self.local.poison(self.local_bytes * self.threads);
        self.history.start_block(self.threads.div_ceil(LANES));
        self.flags.start_block();
    }

    pub fn parameters(&mut self) -> &[u8] {
        // SAFETY: the buffer has that many bytes, and is borrowed for as long as the slice.
        unsafe { host_bytes(self.parameters.address(), self.parameter_bytes) }
    }

    /// The window that holds an access. `first_thread` is the one whose local memory comes first in it.
    #[inline(always)]
    fn window(&mut self, space: Space, address: u64, bytes: u64, first_thread: usize) -> Result<Window<'a>> {
        let tag = address >> TAG_SHIFT;
        let (space, base) = match WINDOWS.iter().find(|&&(_, known)| space == Space::Generic && known == tag) {
            Some(&(space, _)) => (space, generic_base(space)),
            None => (space, 0),
        };
        let own = |name, start: u32, bytes: usize, host| {
            let (start, bytes) = (base + u64::from(start), bytes as u64);
            let (is_writable, can_race) = (space != Space::Parameter, space == Space::Shared);
            Window { space, name, start, bytes, host, lane_stride: 0, is_writable, can_race }
        };
        let window = match space {
            Space::Shared => own("shared memory", SHARED_START, self.shared_bytes, self.shared.address()),
            Space::Parameter => own("the parameters", 0, self.parameter_bytes, self.parameters.address()),
            Space::Local => {
                let host = self.local.address() + (first_thread * self.local_bytes) as u64;
                Window { lane_stride: self.local_bytes as u64, ..own("local memory", 0, self.local_bytes, host) }
            }
            Space::Generic | Space::Global | Space::Constant => match (tag as usize).checked_sub(1) {
                Some(number) if number < self.regions.len() => {
                    Window { start: tagged(number, self.regions[number].start), ..self.regions[number] }
                }
                _ => self.search(address, bytes)?,
            },
        };
        ensure!(window.holds(address, bytes), "goes outside the bounds of {}", window.name);
        Ok(window)
    }

    /// Of regions that overlap, one that is writable is preferred.
    #[inline(never)]
    fn search(&mut self, address: u64, bytes: u64) -> Result<Window<'a>> {
        let is_best = |region: &Window| region.holds(address, bytes) && region.is_writable == region.can_race;
        if !self.regions.get(self.last_region).is_some_and(is_best) {
            let holders = self.regions.iter().enumerate().filter(|(_, region)| region.holds(address, bytes));
            let Some((number, _)) = holders.max_by_key(|(_, region)| region.is_writable) else {
                let distance =
                    |region: &&Window| address.abs_diff(address.clamp(region.start, region.start + region.bytes));
                match self.regions.iter().min_by_key(distance) {
                    Some(nearest) => bail!("goes outside the bounds of {}, which is the nearest", nearest.name),
                    None => bail!("uses global memory, of which the launch has none"),
                }
            };
            self.last_region = number;
        }
        Ok(self.regions[self.last_region])
    }

    /// The window of the first lane of `mask`, and all of those lanes that lie in it.
    #[inline(always)]
    fn group(&mut self, access: &Access, mask: Mask, is_write: bool) -> Result<(Window<'a>, Mask)> {
        let (addresses, bytes) = (access.addresses, access.bytes as u64);
        let blame = |mask, error: anyhow::Error| anyhow!("thread {} {error}", access.first_thread + first_lane(mask));
        let window = self.window(access.space, addresses[first_lane(mask)], bytes, access.first_thread);
        let window = window.and_then(|window| self.permit(window, is_write)).map_err(|error| blame(mask, error))?;
        // With no lane astray, as is usual, one pass tells so.
        let (mut strays, last) = (0, window.bytes - bytes);
        for address in addresses {
            let offset = address.wrapping_sub(window.start);
            strays |= (offset | last.wrapping_sub(offset)) & 1 << 63 | address & (bytes - 1);
        }
        if strays == 0 {
            return Ok((window, mask));
        }
        let group = mask & lanes_where(|lane| window.holds(addresses[lane], bytes));
        let misaligned = group & lanes_where(|lane| addresses[lane] & (bytes - 1) != 0);
        if misaligned != 0 {
            return Err(blame(misaligned, anyhow!("uses a misaligned address in {}", window.name)));
        }
        Ok((window, group))
    }

    #[inline(always)]
    fn permit(&mut self, window: Window<'a>, is_write: bool) -> Result<Window<'a>> {
        ensure!(window.is_writable || !is_write, "writes to {}, which is read-only", window.name);
        ensure!(!self.history.is_full(), "synchronises more often than the emulator can count in one launch");
        self.writes += u64::from(is_write);
        Ok(window)
    }

    /// Gives `take` each lane and the bytes that it reads.
    #[inline(always)]
    pub fn load(&mut self, access: &Access, mut take: impl FnMut(usize, &[u8])) -> Result<()> {
        let mut left = access.mask;
        while left != 0 {
            let (window, group) = self.group(access, left, false)?;
            let host = |lane| window.host + (access.addresses[lane] - window.start) + lane as u64 * window.lane_stride;
            if window.can_race {
                self.check_loads(access, &window, group)?;
            }
            for lane in (0..LANES).filter(|lane| group & 1 << lane != 0) {
                // SAFETY: the window holds these bytes, and nothing writes them meanwhile.
                take(lane, unsafe { slice::from_raw_parts(pointer(host(lane)), access.bytes) });
            }
            left &= !group;
        }
        Ok(())
    }

    #[inline(never)]
    fn check_loads(&mut self, access: &Access, window: &Window, group: Mask) -> Result<()> {
        let mut checker = Checker::new(&mut self.history, &access.by, access.semantics, window.space == Space::Shared);
        for lane in lanes(group) {
            let (thread, offset) = (access.first_thread + lane, access.addresses[lane] - window.start);
            for cell in self.shadow.cells(window.host + offset, access.bytes as u64).0 {
                if let Err(race) = checker.read(cell, thread as u16) {
                    return Err(self.describe(&race, window, offset, thread, &access.by, "reads"));
                }
            }
        }
        Ok(())
    }

    /// Has `change` turn the bytes that each lane finds into those that it leaves, one lane after another.
    #[inline(always)]
    pub fn store(&mut self, access: &Access, mut change: impl FnMut(usize, &mut [u8])) -> Result<()> {
        let mut left = access.mask;
        while left != 0 {
            let (window, group) = self.group(access, left, true)?;
            let is_shared = window.space == Space::Shared;
            let mut checker = Checker::new(&mut self.history, &access.by, access.semantics, is_shared);
            for lane in lanes(group) {
                let (thread, offset) = (access.first_thread + lane, access.addresses[lane] - window.start);
                let host = window.host + offset + lane as u64 * window.lane_stride;
                // SAFETY: the window holds these bytes and is writable, and nothing else uses them meanwhile.
                let bytes = unsafe { host_bytes(host, access.bytes) };
                let old = &mut [0; MAX_ACCESS_BYTES][..access.bytes];
                old.copy_from_slice(bytes);
                change(lane, bytes);
                if window.can_race
                    && let Err(race) = check_store(&mut self.shadow, &mut checker, host, [old, bytes], thread)
                {
                    return Err(self.describe(&race, &window, offset, thread, &access.by, "writes"));
                }
            }
            left &= !group;
        }
        Ok(())
    }

    /// Reads a range of any length and alignment, for a thread or for an agent that works on its behalf.
    pub fn read(&mut self, space: Space, address: u64, bytes: &mut [u8], thread: usize, by: &Accessor) -> Result<()> {
        let (window, offset) = self.range(space, address, bytes.len(), thread, false)?;
        // SAFETY: the window holds the range, and nothing writes it meanwhile.
        bytes.copy_from_slice(unsafe { slice::from_raw_parts(pointer(window.host + offset), bytes.len()) });
        let mut checker = Checker::new(&mut self.history, by, Semantics::Weak, window.space == Space::Shared);
        for (at, length) in pages(window.host + offset, bytes.len()).filter(|_| window.can_race) {
            for cell in self.shadow.cells(window.host + offset + at as u64, length as u64).0 {
                if let Err(race) = checker.read(cell, thread as u16) {
                    return Err(self.describe(&race, &window, offset, thread, by, "reads"));
                }
            }
        }
        Ok(())
    }

    /// The counterpart of [`Self::read`].
    pub fn write(&mut self, space: Space, address: u64, bytes: &[u8], thread: usize, by: &Accessor) -> Result<()> {
        let (window, offset) = self.range(space, address, bytes.len(), thread, true)?;
        let host = window.host + offset;
        // SAFETY: the window holds the range and is writable, and nothing else uses it meanwhile.
        let old = unsafe { host_bytes(host, bytes.len()) };
        let mut checker = Checker::new(&mut self.history, by, Semantics::Weak, window.space == Space::Shared);
        for (at, length) in pages(host, bytes.len()).filter(|_| window.can_race) {
            let parts = [&old[at..at + length], &bytes[at..at + length]];
            if let Err(race) = check_store(&mut self.shadow, &mut checker, host + at as u64, parts, thread) {
                return Err(self.describe(&race, &window, offset, thread, by, "writes"));
            }
        }
        old.copy_from_slice(bytes);
        Ok(())
    }

    /// The window of a range, and the range's offset in it.
    fn range(
        &mut self,
        space: Space,
        address: u64,
        bytes: usize,
        thread: usize,
        is_write: bool,
    ) -> Result<(Window<'a>, u64)> {
        assert!(thread < self.threads);
        let window = self.window(space, address, bytes as u64, thread).and_then(|it| self.permit(it, is_write));
        window.map(|window| (window, address - window.start)).map_err(|error| anyhow!("thread {thread} {error}"))
    }

    /// What tells an address apart from all others, in whichever way it was reached.
    pub fn identity(&mut self, space: Space, address: u64, thread: usize) -> Result<u64> {
        self.range(space, address, 1, thread, false).map(|(window, offset)| window.host + offset)
    }

    #[cold]
    fn describe(
        &self,
        race: &Race,
        window: &Window,
        offset: u64,
        thread: usize,
        by: &Accessor,
        verb: &str,
    ) -> anyhow::Error {
        let party = |thread: usize, agent: Option<_>| match agent.map_or("", |agent| self.history.agent_name(agent)) {
            "" => format!("thread {thread}"),
            name => format!("the {name} of thread {thread}"),
        };
        let (this, mut other) = (party(thread, Some(by.agent)), party(race.thread.into(), race.agent));
        if let Some(number) = race.block {
            other += &format!(" of block {}", block::name(number as u64, self.grid));
        } else if !race.is_write && usize::from(race.thread) == thread && other == this {
            other = "another thread".into();
        }
        let did = if race.is_write { "wrote" } else { "read" };
        let why = match race.agent.map_or("", |agent| self.history.agent_name(agent)) {
            _ if race.is_non_coherent => "and the read is ld.global.nc, which may miss the launch's writes",
            _ if race.block.is_some() => "in the same launch",
            _ if self.history.is_async(by.agent) && race.agent.is_some_and(|agent| !self.history.is_async(agent)) => {
                "with no barrier and fence.proxy.async between"
            }
            "" => "with no barrier between",
            _ => "with no wait and barrier between",
        };
        anyhow!("race: {this} {verb} byte {offset} of {}, which {other} {did}, {why}", window.name)
    }
}

/// Of one lane's load or store.
pub const MAX_ACCESS_BYTES: usize = 32;

#[inline(always)]
fn check_store(
    shadow: &mut Shadow,
    checker: &mut Checker,
    host: u64,
    [old, new]: [&[u8]; 2],
    thread: usize,
) -> Result<(), Box<Race>> {
    let (cells, granule) = shadow.cells(host, new.len() as u64);
    for (number, cell) in cells.iter_mut().enumerate() {
        checker
            .write(cell, thread as u16, || old[number * granule..][..granule] == new[number * granule..][..granule])?;
    }
    Ok(())
}

/// Splits a range where the shadow's pages end, into offsets and lengths.
fn pages(host: u64, bytes: usize) -> impl Iterator<Item = (usize, usize)> {
    let part = move |at: usize| {
        (at < bytes).then(|| (at, (bytes - at).min((PAGE_BYTES - (host + at as u64) % PAGE_BYTES) as usize)))
    };
    std::iter::successors(part(0), move |&(at, length)| part(at + length))
}

fn windows<'a>(regions: impl Iterator<Item = &'a Region> + Clone) -> Result<Vec<Window<'a>>> {
    for Region { address, host, bytes, name, .. } in regions.clone() {
        ensure!((address ^ host).is_multiple_of(MAX_ACCESS_BYTES as u64), "{name} is aligned otherwise on the host");
        ensure!(address.saturating_add(*bytes) < 1 << TAG_SHIFT, "{name} lies past the addresses of {TAG_SHIFT} bits");
    }
    ensure!(regions.clone().count() <= MAX_REGIONS, "there are over {MAX_REGIONS} regions of memory");
    // The start of each writable region in order, and the furthest end of those so far.
    let mut written =
        Vec::from_iter(regions.clone().filter(|it| it.is_writable).map(|it| (it.host, it.host + it.bytes)));
    written.sort_unstable();
    (1..written.len()).for_each(|at| written[at].1 = written[at].1.max(written[at - 1].1));
    let window = |&Region { address, host, bytes, is_writable, ref name }| {
        let before_end = &written[..written.partition_point(|&(start, _)| start < host + bytes)];
        let can_race = before_end.last().is_some_and(|&(_, end)| end > host);
        Window { space: Space::Global, name, start: address, bytes, host, lane_stride: 0, is_writable, can_race }
    };
    Ok(regions.map(window).collect())
}

fn pointer(host: u64) -> *mut u8 {
    ptr::with_exposed_provenance_mut(host as usize)
}

/// # Safety
/// The range is allocated and writable, and nothing else uses it while the slice lives.
#[inline(always)]
unsafe fn host_bytes<'a>(host: u64, bytes: usize) -> &'a mut [u8] {
    // SAFETY: the caller's promise.
    unsafe { slice::from_raw_parts_mut(pointer(host), bytes) }
}
