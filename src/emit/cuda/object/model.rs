//! `xla_aot_model`, and the function of each entry.

use super::Writer;
use super::build::Products;
use crate::artifact::{Architecture, CudaBuild, Entry, Signature};
use crate::runtime::cuda::cublas;
use anyhow::Result;
use inkwell::values::{BasicValueEnum, StructValue};

/// Above that of any GPU.
const MOST_CAPABILITY: u32 = 1000;

impl<'c> Writer<'c, '_> {
    pub(super) fn define_model(self, scratch_bytes: u64) -> Result<()> {
        let Self { tables, layout, manifest, cuda, .. } = self;
        let products = Vec::from_iter(cuda.builds.iter().map(Products::of));
        let mut numbers = 0..;
        for (position, entry) in manifest.entries.iter().enumerate() {
            let signatures = entry.routine_signatures().into_iter().zip(&mut numbers);
            let routines = signatures.map(|(signature, number)| self.routine(&signature, number, &products));
            let table = self.entry(entry, &Vec::from_iter(routines));
            tables.define_entry(position, entry, table)?;
        }

        let mut codes = Vec::new();
        for (number, (build, products)) in cuda.builds.iter().zip(&products).enumerate() {
            let table = self.build(number, build, products);
            codes.extend(build.architectures.iter().map(|&it| (it, self.code(it, build, table))));
        }
        codes.sort_by_key(|&(architecture, _)| architecture);
        let names = Vec::from_iter(codes.iter().map(|(architecture, _)| architecture.to_string()));
        let model = tables
            .record(layout.sizeof_model)
            .pointer(layout.model_architectures, tables.c_string(names.join(", ").as_bytes()))
            .integer(layout.model_code_count, codes.len() as u64)
            .pointer(layout.model_codes, tables.array_of(codes.into_iter().rev().map(|(_, code)| code)))
            .integer(layout.model_scratch_bytes, scratch_bytes)
            .integer(layout.model_planned_bytes, manifest.scratch_bytes)
            .integer(layout.model_workspace_bytes, cublas::WORKSPACE_BYTES)
            .integer(layout.model_workspace_alignment, cublas::WORKSPACE_ALIGNMENT);
        tables.define_data("xla_aot_model", model.finish());
        Ok(())
    }

    /// A `struct code`. `table` is the address of the build's.
    fn code(self, architecture: Architecture, build: &CudaBuild, table: BasicValueEnum<'c>) -> StructValue<'c> {
        let (Self { tables, layout, .. }, name) = (self, &self.manifest.name);
        let most = |runs_on: fn(Architecture, u32) -> bool| {
            let capabilities = architecture.capability..MOST_CAPABILITY;
            capabilities.rev().find(|&it| runs_on(architecture, it)).expect("code runs on its own capability").into()
        };
        let cubins: Option<Vec<_>> = build.cubin_files(name, architecture).map(|file| self.file(&file)).collect();
        tables
            .record(layout.sizeof_code)
            .pointer(layout.code_architecture, tables.c_string(architecture.to_string().as_bytes()))
            .pointer(layout.code_build, table)
            .integer(layout.code_least_capability, architecture.capability.into())
            .integer(layout.code_most_cubin_capability, most(Architecture::cubin_runs_on))
            .integer(layout.code_most_ptx_capability, most(Architecture::ptx_runs_on))
            .pointer_or_null(layout.code_cubins, cubins.map(|cubins| tables.array_of(cubins.into_iter())))
            .pointer_or_null(layout.code_ptx, self.file(&architecture.ptx_file(name)))
            .finish()
    }

    /// The address of a `struct routine`. `products` are those of each build.
    fn routine(self, signature: &Signature, number: usize, products: &[Products]) -> BasicValueEnum<'c> {
        let Self { tables, layout, cuda, .. } = self;
        let steps = cuda.builds.iter().zip(products).map(|(build, it)| self.steps(&build.routines[number], it));
        let shapes = signature.spaces().map(|array| signature.shape_of(array).expect("one of its arrays"));
        let is_empty = Vec::from_iter(shapes.map(|shape| u8::from(shape.buffer_size() == 0)));
        let (parameters, results) = is_empty.split_at(signature.parameters.len());
        let record = tables
            .record(layout.sizeof_routine)
            .pointer(layout.routine_steps, tables.array_of(steps))
            .pointer(layout.routine_is_empty_parameter, tables.c_string(parameters))
            .pointer(layout.routine_is_empty_result, tables.c_string(results));
        tables.constant(record.finish())
    }

    /// The address of a `struct entry`.
    fn entry(self, entry: &Entry, routines: &[BasicValueEnum<'c>]) -> BasicValueEnum<'c> {
        let Self { tables, layout, .. } = self;
        let (run, details) = match &entry.ranges {
            None => ("xla_aot_run_routine", routines[0]),
            Some(ranges) => ("xla_aot_dispatch", tables.ranges(entry, ranges, routines)),
        };
        let record = tables
            .record(layout.sizeof_entry)
            .pointer(layout.entry_run, self.function(run))
            .pointer(layout.entry_details, details)
            .integer(layout.entry_parameter_count, entry.signature.parameters.len() as u64)
            .integer(layout.entry_result_count, entry.signature.results.len() as u64);
        tables.constant(record.finish())
    }
}
