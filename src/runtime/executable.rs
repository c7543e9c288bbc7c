//! An artifact loaded onto devices, whatever its target and however many they are.

use super::backend::{Backend, Frame};
use super::bound_shards;
use super::collectives::Communicator;
use super::device::{Device, DeviceList, Memory};
use super::device_array::{DeviceArray, upload_shards};
use super::execute_options::ExecuteOptions;
use super::host_io::HostIo;
use super::load::load_backend;
use super::load_options::LoadOptions;
use super::prototype::Prototype;
use super::sharding::Sharding;
use super::workers::Workers;
use crate::array::Array;
use crate::artifact::{Artifact, Entry, Manifest, Signature, Space, is_symbolic, symbolic_shape};
use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

enum Backends {
    /// A model for one device runs on the caller's thread.
    One(Box<dyn Backend>),
    /// Each local rank has its backend on a worker thread.
    Several(Workers),
}

/// The scratch on each local device, once a call has needed it.
type Scratch = Option<Vec<Memory>>;

/// One entry of a loaded artifact. Clones, and the other entries, share all that is loaded.
#[derive(Clone)]
pub struct Executable {
    loaded: Arc<Loaded>,
    prototype: Arc<Prototype>,
}

struct Loaded {
    manifest: Manifest,
    /// By execution stream. A call holds the lock of its own throughout.
    scratch: Mutex<BTreeMap<i64, Arc<Mutex<Scratch>>>>,
    backends: Backends,
    /// For each entry and each of its tiled weights, the shard on each local device.
    bound_shards: Vec<Vec<Vec<Memory>>>,
    devices: DeviceList,
}

pub struct Execution {
    /// None if the status is a failure.
    pub results: Vec<DeviceArray>,
    /// With `fill_status`, how the model ended.
    pub status: Option<Result<()>>,
    /// How long the model itself ran.
    pub time: Duration,
}

/// The memory of a call.
struct Call {
    prototype: Arc<Prototype>,
    /// One for each local device.
    frames: Arc<[Frame]>,
    /// For each result, its shard on each local device.
    results: Vec<Vec<Memory>>,
}

/// A call whose memory is set up once, to be executed any number of times.
pub struct BoundCall<'a> {
    executable: &'a Executable,
    call: Call,
    /// For each result, the argument that it overwrites.
    overwritten: Vec<Option<Array>>,
}

impl Executable {
    /// Loads onto the devices that the options choose, and gives the first entry.
    pub fn load(artifact: &Artifact, options: &LoadOptions) -> Result<Self> {
        Self::load_on(artifact, options.open_devices(&artifact.manifest)?, options)
    }

    /// Loads onto devices that the caller has opened. The options that choose devices are not read.
    pub fn load_on(artifact: &Artifact, devices: DeviceList, options: &LoadOptions) -> Result<Self> {
        let manifest = &artifact.manifest;
        let (given, wanted) = (devices.size(), manifest.device_count().unwrap_or(1));
        ensure!(given == wanted, "the number of devices is {given}, but the model is for {wanted}");
        let bound_shards = bound_shards::upload(artifact, &devices)?;
        let backends = match manifest.device_count() {
            None => Backends::One(load_backend(artifact, &devices.local()[0], options, None)?),
            Some(_) => {
                let communicators = options.collectives.connect(given);
                let (artifact, options) = (artifact.without_shards(), options.clone());
                let load = move |device: &Device, communicator: Arc<Communicator>| {
                    load_backend(&artifact, device, &options, Some(communicator))
                };
                Backends::Several(Workers::start(&devices, communicators, load)?)
            }
        };
        let loaded =
            Arc::new(Loaded { manifest: manifest.clone(), scratch: Mutex::default(), backends, bound_shards, devices });
        Ok(Self { loaded, prototype: Arc::new(Prototype::of(0, &manifest.entries[0])) })
    }

    pub fn manifest(&self) -> &Manifest {
        &self.loaded.manifest
    }

    /// The entry at that position in the manifest.
    pub fn entry(&self, position: usize) -> Self {
        let prototype = Arc::new(Prototype::of(position, &self.manifest().entries[position]));
        Self { loaded: self.loaded.clone(), prototype }
    }

    fn described(&self) -> &Entry {
        &self.manifest().entries[self.prototype.selection.entry]
    }

    /// With the global shapes, and with ranges the greatest.
    pub fn signature(&self) -> &Signature {
        &self.prototype.signature
    }

    /// How an array is to lie on the devices, if that parameter can take it in some call.
    fn sharding_for(&self, index: usize, array: &Array) -> Result<Arc<Sharding>> {
        let sizes = self.described().ranges.as_ref().map_or(&[][..], |ranges| ranges.sizes_of(Space::Parameter(index)));
        if !is_symbolic(sizes) {
            self.signature().check_argument(index, array)?;
            return Ok(self.prototype.shardings.parameters[index].clone());
        }
        let (parameter, shape) = (&self.signature().parameters[index], array.shape());
        ensure!(
            shape.ty == parameter.shape.ty && shape.rank() == sizes.len(),
            "parameter {index} ({}: {}) cannot take {shape}",
            parameter.name,
            symbolic_shape(parameter.shape.ty, sizes)
        );
        Ok(Arc::new(Sharding::replicated(shape.clone())))
    }

    /// For each sharding, memory for a shard on each local device.
    fn allocate<'a>(&self, shardings: impl IntoIterator<Item = &'a Arc<Sharding>>) -> Result<Vec<Vec<Memory>>> {
        self.loaded
            .devices
            .allocate(&Vec::from_iter(shardings.into_iter().map(|sharding| sharding.shard.buffer_size())))
    }

    /// What a call needs on each device.
    pub fn scratch_bytes(&self) -> usize {
        match &self.loaded.backends {
            Backends::One(backend) => backend.scratch_bytes(),
            Backends::Several(workers) => workers.scratch_bytes,
        }
    }

    fn allocate_scratch(&self) -> Result<Vec<Memory>> {
        self.loaded.devices.local().iter().map(|device| device.allocate(self.scratch_bytes())).collect()
    }

    /// Puts arrays on the devices, sharded as the parameters from `first` on are.
    pub fn upload(&self, first: usize, arrays: &[Array]) -> Result<Vec<DeviceArray>> {
        let shardings = (first..=usize::MAX).zip(arrays).map(|(index, array)| self.sharding_for(index, array));
        DeviceArray::upload(arrays.iter().zip(&shardings.collect::<Result<Vec<_>>>()?), &self.loaded.devices)
    }

    /// Under MPI all processes must call this together. The first gets the arrays, and the others an empty list.
    pub fn download(&self, results: &[DeviceArray]) -> Result<Vec<Array>> {
        let download = |result: &DeviceArray| match &self.loaded.backends {
            Backends::One(_) => result.download().map(Some),
            Backends::Several(workers) => {
                workers.gather(result.download_shards()?)?.map(|shards| result.sharding.assemble(shards)).transpose()
            }
        };
        let named = |(index, result)| download(result).with_context(|| format!("result {index}")).transpose();
        results.iter().enumerate().filter_map(named).collect()
    }

    /// The shards of an argument, if it suits that parameter and lies on these devices.
    fn shards_of(&self, prototype: &Prototype, index: usize, argument: &DeviceArray) -> Result<Vec<Memory>> {
        let (given, wanted) = (&argument.sharding, &prototype.shardings.parameters[index]);
        let parameter = || prototype.signature.describe(index);
        ensure!(given.global == wanted.global, "{} cannot take {}", parameter(), given.global);
        let shards = argument.shards().with_context(parameter)?;
        ensure!(
            argument.devices == self.loaded.devices && given == wanted,
            "{} is given a buffer that lies on other devices, or is cut differently; download it and upload it again",
            parameter()
        );
        Ok(shards)
    }

    /// Donates the arguments that results alias, except those that are `kept`. If they are refused, none is.
    fn prepare(&self, arguments: &[&DeviceArray], kept: impl Fn(usize) -> bool, scratch: &[Memory]) -> Result<Call> {
        self.signature().check_count(arguments.len())?;
        let prototype = match &self.described().ranges {
            None => self.prototype.clone(),
            Some(ranges) => Arc::new(self.prototype.sized(ranges, arguments.iter().map(|it| &it.sharding.global))?),
        };
        let shards = arguments.iter().enumerate().map(|(index, argument)| self.shards_of(&prototype, index, argument));
        let mut parameters: Vec<Vec<Memory>> = shards.collect::<Result<_>>()?;
        // A buffer that is given twice is also read as another parameter.
        let mut counts: FxHashMap<*const DeviceArray, usize> = FxHashMap::default();
        arguments.iter().for_each(|&argument| *counts.entry(argument).or_default() += 1);
        let may_donate = |index: usize| !kept(index) && counts[&std::ptr::from_ref(arguments[index])] == 1;
        let donors: Vec<_> =
            self.signature().results.iter().map(|result| result.alias.filter(|&alias| may_donate(alias))).collect();
        let without_donor = prototype.shardings.results.iter().zip(&donors).filter(|(_, donor)| donor.is_none());
        let mut fresh = self.allocate(without_donor.map(|(sharding, _)| sharding))?.into_iter();

        donors.iter().flatten().for_each(|&donor| arguments[donor].donate());
        let mut results = Vec::with_capacity(donors.len());
        for (sharding, donor) in prototype.shardings.results.iter().zip(donors) {
            results.push(match donor {
                None => fresh.next().expect("memory for each such result"),
                Some(donor) if parameters[donor].iter_mut().all(Memory::is_unique) => parameters[donor].clone(),
                // Another call is reading it.
                Some(_) => self.allocate([sharding])?.remove(0),
            });
        }
        parameters.extend_from_slice(&self.loaded.bound_shards[prototype.selection.entry]);
        let frame = |(device, scratch): (usize, &Memory)| {
            let own = |arrays: &[Vec<Memory>]| arrays.iter().map(|shards| shards[device].clone()).collect();
            Frame::new(own(&parameters), own(&results), scratch.clone())
        };
        Ok(Call { prototype, frames: scratch.iter().enumerate().map(frame).collect(), results })
    }

    /// # Safety
    /// Nothing else uses the call's results or its scratch. After a failure a device may still be writing them.
    unsafe fn launch(&self, call: &Call, host: &mut HostIo) -> Result<()> {
        let selection = &call.prototype.selection;
        let is_stacked = self.described().devices.as_ref().is_some_and(|devices| devices.tilings.is_none());
        // SAFETY: the caller's promise, and `prepare` made the frames for these devices and this signature.
        unsafe {
            match &self.loaded.backends {
                Backends::One(backend) => backend.execute(selection, &call.frames[0].addresses, host, None),
                Backends::Several(workers) => workers.execute(selection.clone(), &call.frames, is_stacked, host),
            }
        }
    }

    fn results_of(&self, call: Call) -> Vec<DeviceArray> {
        let array = |(sharding, shards)| DeviceArray::from_shards(sharding, self.loaded.devices.clone(), shards);
        call.prototype.shardings.results.iter().cloned().zip(call.results).map(array).collect()
    }

    pub fn execute(
        &self,
        arguments: &[&DeviceArray],
        options: &ExecuteOptions,
        host: &mut HostIo,
    ) -> Result<Execution> {
        options.check(self.signature().parameters.len())?;
        options.apply_to(host)?;
        let stream = (self.loaded.scratch.lock().unwrap_or_else(PoisonError::into_inner))
            .entry(options.execution_stream_id)
            .or_default()
            .clone();
        let mut kept_scratch = stream.lock().unwrap_or_else(PoisonError::into_inner);
        // It is put back only after a success.
        let scratch = kept_scratch.take().map_or_else(|| self.allocate_scratch(), Ok)?;
        let call = self.prepare(arguments, |index| options.non_donatable_input_indices.contains(&index), &scratch)?;
        let start = Instant::now();
        // SAFETY: the scratch is this stream's, and no other handle on the results exists. A failure drops both.
        let (outcome, time) = (unsafe { self.launch(&call, host) }, start.elapsed());
        match outcome {
            Ok(()) => {
                *kept_scratch = Some(scratch);
                Ok(Execution { results: self.results_of(call), status: options.fill_status.then_some(Ok(())), time })
            }
            Err(error) if options.fill_status => Ok(Execution { results: Vec::new(), status: Some(Err(error)), time }),
            Err(error) => Err(error),
        }
    }

    /// As [`Self::execute`] with the default options, but on no stream. So calls may nest or overlap, and a model keeps
    /// no scratch between them.
    #[cfg(feature = "c-library")]
    pub fn execute_with_own_scratch(&self, arguments: &[&DeviceArray], host: &mut HostIo) -> Result<Vec<DeviceArray>> {
        let call = self.prepare(arguments, |_| false, &self.allocate_scratch()?)?;
        // SAFETY: the scratch is fresh, and no other handle on the results exists. A failure drops both.
        unsafe { self.launch(&call, host) }.map(|()| self.results_of(call))
    }

    #[cfg(feature = "c-library")]
    pub fn shardings(&self) -> &super::sharding::Shardings {
        &self.prototype.shardings
    }

    pub fn upload_all(&self, arguments: &[Array]) -> Result<Vec<DeviceArray>> {
        self.signature().check_count(arguments.len())?;
        self.upload(0, arguments)
    }

    pub fn run(&self, arguments: &[Array], host: &mut HostIo) -> Result<Vec<Array>> {
        let arguments = self.upload_all(arguments)?;
        self.download(&self.execute(&Vec::from_iter(&arguments), &ExecuteOptions::default(), host)?.results)
    }

    pub fn bind(&self, arguments: &[Array]) -> Result<BoundCall<'_>> {
        let call = self.prepare(&Vec::from_iter(&self.upload_all(arguments)?), |_| false, &self.allocate_scratch()?)?;
        let overwritten =
            self.signature().results.iter().map(|result| Some(arguments[result.alias?].clone())).collect();
        Ok(BoundCall { executable: self, call, overwritten })
    }
}

impl BoundCall<'_> {
    /// Returns how long the model itself ran. After a failure, the call is only fit to be dropped.
    pub fn execute(&mut self, host: &mut HostIo) -> Result<Duration> {
        let Self { executable, call, overwritten } = self;
        for ((result, shards), argument) in executable.signature().results.iter().zip(&call.results).zip(&*overwritten)
        {
            if let Some((parameter, argument)) = result.alias.zip(argument.as_ref()) {
                let sharding = &call.prototype.shardings.parameters[parameter];
                // SAFETY: all of the memory is this call's own.
                unsafe { upload_shards(argument, sharding, &executable.loaded.devices, shards) }?;
            }
        }
        let start = Instant::now();
        // SAFETY: likewise.
        unsafe { executable.launch(call, host) }.map(|()| start.elapsed())
    }

    /// The results of the last execution.
    pub fn results(self) -> Result<Vec<Array>> {
        self.executable.download(&self.executable.results_of(self.call))
    }
}
