//! Reads and runs the cases that make_cases.py wrote.

use anyhow::{Result, ensure};
use half::f16;
use serde::Deserialize;
use std::io::{Cursor, Read};
use xla_aot_emulator::{Launch, Module, Parameter, Region, TensorMap};
use zip::ZipArchive;

fn archive() -> ZipArchive<Cursor<&'static [u8]>> {
    ZipArchive::new(Cursor::new(&include_bytes!("cases.zip")[..])).unwrap()
}

fn file(name: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    archive().by_name(name).unwrap().read_to_end(&mut bytes).unwrap();
    bytes
}

pub fn names() -> Vec<String> {
    serde_json::from_slice(&file("names.json")).unwrap()
}

#[derive(Deserialize)]
pub struct Map {
    pub data_type: u32,
    pub swizzle: u32,
    dims: Vec<u64>,
    strides: Vec<u64>,
    box_dims: Vec<u32>,
    /// The parameters that follow the map.
    scalars: Vec<Vec<u8>>,
}

impl Map {
    fn encode(&self, address: u64) -> Result<[u8; TensorMap::BYTES]> {
        let Self { data_type, swizzle, .. } = *self;
        let (dims, strides, box_dims) = (self.dims.clone(), self.strides.clone(), self.box_dims.clone());
        let element_strides = vec![1; dims.len()];
        TensorMap { data_type, address, dims, strides, box_dims, element_strides, swizzle, ..TensorMap::default() }
            .encode()
    }
}

#[derive(Deserialize)]
pub struct Array {
    size: usize,
    count: usize,
    seed: u32,
    palette: Vec<u32>,
    /// Over 1 if the array is a matrix that is column-major.
    column_length: usize,
    pub map: Option<Map>,
}

/// As aligned as a region must be.
#[derive(Clone, Copy)]
#[repr(align(32))]
struct Chunk([u8; 32]);

impl Array {
    fn bytes(&self) -> usize {
        self.count * self.size
    }

    fn contents(&self) -> Vec<Chunk> {
        let element = |at: usize| {
            let index = at % self.column_length * (self.count / self.column_length) + at / self.column_length;
            let mixed = (index as u32 + (self.seed << 24)).wrapping_mul(0x9e37_79b1);
            let mixed = (mixed ^ mixed >> 15).wrapping_mul(0x85eb_ca6b);
            self.palette[(mixed >> 16) as usize % self.palette.len()].to_le_bytes().into_iter().take(self.size)
        };
        let mut bytes = Vec::from_iter((0..self.count).flat_map(element));
        bytes.resize(bytes.len().next_multiple_of(size_of::<Chunk>()), 0);
        bytes.as_chunks().0.iter().copied().map(Chunk).collect()
    }
}

#[derive(Deserialize)]
pub struct Case {
    #[serde(skip)]
    pub ptx: String,
    kernel: String,
    grid: [u32; 3],
    threads: u32,
    shared_bytes: u32,
    /// The last is the result.
    pub arrays: Vec<Array>,
    result: String,
    f16_tolerance: Option<f32>,
}

impl Case {
    pub fn named(name: &str) -> Self {
        let ptx = String::from_utf8(file(&format!("{name}.ptx"))).unwrap();
        Self { ptx, ..serde_json::from_slice(&file(&format!("{name}.json"))).unwrap() }
    }

    /// Replaces some text wherever it stands in the PTX.
    pub fn with(self, from: &str, to: &str) -> Self {
        assert!(self.ptx.contains(from), "the PTX has no {from}");
        Self { ptx: self.ptx.replace(from, to), ..self }
    }

    fn run(&self) -> Result<Vec<u8>> {
        let mut buffers = Vec::from_iter(self.arrays.iter().map(Array::contents));
        let memory = Vec::from_iter(buffers.iter_mut().enumerate().map(|(number, buffer)| Region {
            address: (number as u64 + 1) << 32,
            host: buffer.as_mut_ptr().expose_provenance() as u64,
            bytes: self.arrays[number].bytes() as u64,
            is_writable: number == self.arrays.len() - 1,
            name: format!("array {number}"),
        }));
        let maps = self
            .arrays
            .iter()
            .zip(&memory)
            .map(|(array, region)| array.map.as_ref().map(|it| it.encode(region.address)));
        let maps = maps.map(Option::transpose).collect::<Result<Vec<_>>>()?;
        let mut parameters = Vec::new();
        for (number, (array, map)) in self.arrays.iter().zip(&maps).enumerate() {
            parameters.push(map.as_ref().map_or(Parameter::Pointer(number), |map| Parameter::Bytes(map)));
            parameters.extend(array.map.iter().flat_map(|map| &map.scalars).map(|bytes| Parameter::Bytes(bytes)));
        }
        // Triton's two scratch buffers, which these kernels do not use.
        parameters.extend([Parameter::Bytes(&[0; 8]); 2]);
        let Self { grid, threads, shared_bytes, .. } = *self;
        let launch = Launch { grid, block: [threads, 1, 1], shared_bytes, parameters: &parameters, memory: &memory };
        // SAFETY: the regions are the buffers, which nothing else uses until the launch is over.
        unsafe { Module::parse(&self.ptx)?.launch(&self.kernel, &launch) }?;
        let result = buffers.len() - 1;
        Ok(buffers[result].iter().flat_map(|chunk| chunk.0).take(self.arrays[result].bytes()).collect())
    }

    /// Fails on a fault, and on a result that is not NumPy's.
    pub fn check(&self) -> Result<()> {
        let (found, expected, size) = (self.run()?, file(&self.result), self.arrays.last().unwrap().size);
        assert_eq!(found.len(), expected.len());
        let value = |bytes: &[u8]| f16::from_le_bytes(bytes.try_into().unwrap()).to_f32();
        for (index, (found, expected)) in found.chunks(size).zip(expected.chunks(size)).enumerate() {
            let is_close = self.f16_tolerance.is_some_and(|most| (value(found) - value(expected)).abs() <= most);
            ensure!(
                found == expected || is_close,
                "wrong result: element {index} has the bytes {found:?}, not {expected:?}"
            );
        }
        Ok(())
    }
}
