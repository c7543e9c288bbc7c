//! Proves, before anything runs, that a host program stays within its memory and writes only what it may.

use crate::array::ElementType;
use crate::artifact::{
    CUDA_ALIGNMENT, Callee, CudaBuild, CudaKernel, Entry, Exchange, Manifest, Matmul, Route, Signature, Slice, Space,
    Step, Transfer,
};
use anyhow::{Context, Result, bail, ensure};

pub fn program(manifest: &Manifest, build: &CudaBuild, constant_bytes: u64, devices: usize) -> Result<()> {
    for kernel in &build.kernels {
        kernel.check_limits(&build.architectures)?;
        for (number, map) in kernel.tensor_maps.iter().enumerate() {
            map.check(&kernel.arguments).with_context(|| format!("tensor map {number} of kernel {}", kernel.symbol))?;
        }
    }
    let signatures = manifest.entries.iter().flat_map(Entry::routine_signatures);
    let (signatures, kernels, scratch_bytes) = (Vec::from_iter(signatures), &build.kernels, manifest.scratch_bytes);
    ensure!(signatures.len() == build.routines.len(), "it has the wrong number of routines");
    signatures.iter().zip(&build.routines).try_for_each(|(signature, steps)| {
        Checker { kernels, signature, scratch_bytes, constant_bytes, devices, trips: 1 }.steps(steps)
    })
}

fn transferred(Transfer { shape, .. }: &Transfer) -> Result<u64> {
    ensure!(shape.is_sound(), "an array has the sizes {:?}", shape.dims);
    Ok(shape.buffer_size() as u64)
}

struct Checker<'a> {
    kernels: &'a [CudaKernel],
    signature: &'a Signature,
    scratch_bytes: u64,
    constant_bytes: u64,
    devices: usize,
    /// Of the innermost `repeat`.
    trips: u64,
}

impl Checker<'_> {
    fn steps(&self, steps: &[Step]) -> Result<()> {
        steps.iter().enumerate().try_for_each(|(index, step)| self.step(step).with_context(|| format!("step {index}")))
    }

    fn step(&self, step: &Step) -> Result<()> {
        match step {
            Step::Launch { kernel, args } => {
                self.launch(self.kernels.get(*kernel).with_context(|| format!("there is no kernel {kernel}"))?, args)
            }
            Step::Copy { from, to } => {
                self.read(from, to.bytes)?;
                self.write(to, from.bytes)?;
                let is_apart = from.space != to.space || from.offset.abs_diff(to.offset) >= from.bytes;
                ensure!(is_apart || from == to, "a copy overlaps its source");
                Ok(())
            }
            Step::Matmul(call) => self.matmul(call),
            Step::Repeat { count, body } => Self { trips: *count, ..*self }.steps(body),
            Step::While { condition, predicate, body } => {
                self.read(predicate, 1)?;
                self.steps(condition)?;
                self.steps(body)
            }
            Step::Branch { selector, branches } => {
                self.read(selector, size_of::<i32>() as u64)?;
                ensure!(!branches.is_empty(), "a branch has nothing to choose from");
                branches.iter().try_for_each(|branch| self.steps(branch))
            }
            Step::Seed { to } => self.set_words(to, size_of::<u64>() as u64),
            Step::DeviceNumber { to } => self.set_words(to, size_of::<u32>() as u64),
            Step::StartExchange(exchange) => self.exchange(exchange),
            Step::EndExchange { .. } => self.has_peers(),
            Step::Receive { channel: _, arrays } => {
                arrays.iter().try_for_each(|array| self.write(&array.slice, transferred(array)?))
            }
            Step::Send { channel: _, arrays } => {
                arrays.iter().try_for_each(|array| self.read(&array.slice, transferred(array)?))
            }
            Step::HostCall(call) => {
                ensure!(matches!(call.callee, Callee::Callback(_)), "a handler of XLA's FFI can only run on the CPU");
                call.arrays().try_for_each(|array| transferred(array).map(drop))?;
                call.operands
                    .iter()
                    .flatten()
                    .try_for_each(|array| self.read(&array.slice, array.shape.byte_size() as u64))?;
                call.results
                    .iter()
                    .flatten()
                    .try_for_each(|array| self.write(&array.slice, array.shape.byte_size() as u64))?;
                call.sizes.iter().try_for_each(|sizes| self.read(sizes, sizes.bytes))
            }
            Step::CustomCall(call) => bail!("the custom call {:?} can only run on the CPU", call.symbol),
        }
    }

    fn set_words(&self, to: &Slice, needed: u64) -> Result<()> {
        ensure!(to.offset.is_multiple_of(size_of::<u32>() as u64), "a number is not aligned");
        self.write(to, needed)
    }

    fn has_peers(&self) -> Result<()> {
        ensure!(self.devices > 1, "there is no other device to exchange data with");
        Ok(())
    }

    fn exchange(&self, exchange: &Exchange) -> Result<()> {
        let Exchange { part_bytes, sent, received, operands, .. } = exchange;
        ensure!(
            [sent, received].iter().all(|arrays| [0, part_bytes.len()].contains(&arrays.len())),
            "an exchange lacks arrays"
        );
        let parts = exchange.route.most_sources() as u64;
        let sent_parts = if exchange.is_split { parts } else { 1 };
        ensure!(!exchange.is_split || matches!(exchange.route, Route::Groups(_)), "only groups exchange parts");
        sent.iter()
            .zip(part_bytes)
            .try_for_each(|(slice, bytes)| self.read(slice, bytes.saturating_mul(sent_parts)))?;
        received
            .iter()
            .zip(part_bytes)
            .try_for_each(|(slice, bytes)| self.write(slice, bytes.saturating_mul(parts)))?;
        operands.iter().zip(part_bytes).try_for_each(|(slice, bytes)| self.read(slice, bytes.saturating_mul(parts)))?;
        let splits_elements = |ty: ElementType| part_bytes.iter().any(|bytes| bytes % ty.bytes() as u64 != 0);
        ensure!(!exchange.reduction.is_some_and(|it| splits_elements(it.ty)), "a reduction has part of an element");
        self.has_peers()
    }

    fn launch(&self, kernel: &CudaKernel, slices: &[Slice]) -> Result<()> {
        let (symbol, wanted, given) = (&kernel.symbol, kernel.arguments.len(), slices.len());
        ensure!(wanted == given, "kernel {symbol} takes {wanted} arguments, but is given {given}");
        for (index, (argument, slice)) in kernel.arguments.iter().zip(slices).enumerate() {
            let access = if argument.written { Self::write } else { Self::read };
            access(self, slice, argument.bytes).with_context(|| format!("argument {index} of kernel {symbol}"))?;
            ensure!(
                CUDA_ALIGNMENT.is_multiple_of(argument.alignment)
                    && slice.offset.is_multiple_of(argument.alignment.into()),
                "argument {index} of kernel {symbol} is not aligned to {} bytes",
                argument.alignment
            );
        }
        Ok(())
    }

    fn matmul(&self, call: &Matmul) -> Result<()> {
        let Matmul { gemm, slices } = call;
        ensure!(gemm.is_supported(), "cuBLASLt does not take these sizes, types and layouts");
        for (number, (matrix, [rows, columns])) in gemm.matrices().into_iter().enumerate() {
            let name = ["A", "B", "D"][number];
            let moved = i128::from(matrix.trip_stride) * i128::from(self.trips.saturating_sub(1));
            let [first, last] = [moved.min(0), moved.max(0)].map(|moved| i128::from(matrix.offset) + moved);
            ensure!(first >= 0, "matrix {name} starts before its slice");
            let span = i128::from(gemm.batches - 1) * i128::from(matrix.batch_stride)
                + i128::from(columns - 1) * i128::from(matrix.leading)
                + i128::from(rows);
            let needed = last.saturating_add(span).saturating_mul(matrix.ty.bytes() as i128);
            let access = if name == "D" { Self::write } else { Self::read };
            access(self, &slices[number], needed.try_into().unwrap_or(u64::MAX))
                .with_context(|| format!("matrix {name}"))?;
            ensure!(call.alignments()[number] as usize >= matrix.ty.bytes(), "matrix {name} is not aligned");
        }
        let [a, b, d] = slices;
        ensure!(!a.overlaps(*d) && !b.overlaps(*d), "a product overlaps one of its factors");
        Ok(())
    }

    fn size(&self, space: Space) -> Option<u64> {
        let signature = self.signature;
        Some(match space {
            Space::Parameter(index) => signature.parameters.get(index)?.shape.buffer_size() as u64,
            Space::Result(index) => signature.results.get(index)?.shape.buffer_size() as u64,
            Space::Constants => self.constant_bytes,
            Space::Scratch => self.scratch_bytes,
        })
    }

    fn read(&self, &Slice { space, offset, bytes }: &Slice, needed: u64) -> Result<()> {
        let size = self.size(space).with_context(|| format!("there is no {space:?}"))?;
        ensure!(
            offset.checked_add(bytes).is_some_and(|end| end <= size),
            "{bytes} bytes at offset {offset} are outside {space:?}, which has {size}"
        );
        ensure!(bytes >= needed, "a slice has {bytes} bytes where {needed} are needed");
        Ok(())
    }

    fn write(&self, slice: &Slice, needed: u64) -> Result<()> {
        ensure!(matches!(slice.space, Space::Result(_) | Space::Scratch), "{:?} may not be written", slice.space);
        self.read(slice, needed)
    }
}
