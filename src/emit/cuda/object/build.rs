//! What is loaded of a build: its kernels, its constants and its calls of cuBLASLt.

use super::Writer;
use crate::artifact::{Compute, CudaBuild, CudaKernel, Gemm, Matmul, TensorMap};
use crate::runtime::cuda::{cublas, tensor_map};
use inkwell::values::{BasicValueEnum, StructValue};
use rustc_hash::FxHashMap;

/// A product with its matrices' alignments, which is what cuBLASLt makes a plan for.
type Product = (Gemm, [u32; 3]);

/// A build's distinct products, numbered in the order of their first uses.
#[derive(Default)]
pub struct Products {
    listed: Vec<Product>,
    numbers: FxHashMap<Product, u64>,
}

impl Products {
    pub fn of(build: &CudaBuild) -> Self {
        let mut products = Self::default();
        for product in build.matmuls().into_iter().map(|call| (call.gemm, call.alignments())) {
            products.numbers.entry(product).or_insert_with(|| {
                products.listed.push(product);
                products.listed.len() as u64 - 1
            });
        }
        products
    }

    pub fn number(&self, call: &Matmul) -> u64 {
        self.numbers[&(call.gemm, call.alignments())]
    }
}

impl<'c> Writer<'c, '_> {
    /// The address of a `struct build`.
    pub(super) fn build(self, number: usize, build: &CudaBuild, products: &Products) -> BasicValueEnum<'c> {
        let (Self { tables, layout, .. }, products) = (self, &products.listed);
        let parts = build.cubin_files(&self.manifest.name, build.architectures[0]).count();
        let constants = build.constants.as_ref();
        let record = tables
            .record(layout.sizeof_build)
            .integer(layout.build_number, number as u64)
            .integer(layout.build_part_count, parts as u64)
            .integer(layout.build_kernel_count, build.kernels.len() as u64)
            .pointer(layout.build_kernels, tables.array_of(build.kernels.iter().map(|kernel| self.kernel(kernel))))
            .integer(layout.build_product_count, products.len() as u64)
            .pointer(layout.build_products, tables.array_of(products.iter().map(|product| self.product(product))))
            .integer(layout.build_constant_bytes, constants.map_or(0, |file| self.files[file].len() as u64))
            .pointer_or_null(layout.build_constants, constants.and_then(|file| self.file(file)))
            .pointer_or_null(layout.build_library, products.first().map(|_| tables.declare_data("xla_aot_cublas")));
        tables.constant(record.finish())
    }

    fn kernel(self, kernel: &CudaKernel) -> StructValue<'c> {
        let Self { tables, layout, .. } = self;
        let maps = &kernel.tensor_maps;
        let map_table = maps.first().map(|_| tables.array_of(maps.iter().map(|map| self.tensor_map(map))));
        tables
            .record(layout.sizeof_kernel)
            .pointer(layout.kernel_symbol, tables.c_string(kernel.symbol.as_bytes()))
            .integer(layout.kernel_part, kernel.part as u64)
            .integer(layout.kernel_blocks, kernel.blocks.into())
            .integer(layout.kernel_threads, kernel.threads.into())
            .integer(layout.kernel_shared_bytes, kernel.shared_bytes.into())
            .integer(layout.kernel_argument_count, kernel.arguments.len() as u64)
            .integer(layout.kernel_overlaps_previous, kernel.overlaps_previous.into())
            .integer(layout.kernel_tensor_map_count, maps.len() as u64)
            .pointer_or_null(layout.kernel_tensor_maps, map_table)
            .finish()
    }

    fn tensor_map(self, map: &TensorMap) -> StructValue<'c> {
        let Self { tables, layout, .. } = self;
        let (data_type, swizzle, l2_promotion) = tensor_map::modes(map);
        let box_dims = Vec::from_iter(map.box_dims.iter().map(|&size| size.into()));
        tables
            .record(layout.sizeof_tensor_map)
            .integer(layout.tensor_map_argument, map.argument as u64)
            .integer(layout.tensor_map_offset, map.offset)
            .integer(layout.tensor_map_type, data_type as u64)
            .integer(layout.tensor_map_rank, map.dims.len() as u64)
            .integer(layout.tensor_map_swizzle, swizzle as u64)
            .integer(layout.tensor_map_l2_promotion, l2_promotion as u64)
            .integers(layout.tensor_map_dims, &at_most_rank(&map.dims))
            .integers(layout.tensor_map_strides, &at_most_rank(&map.strides))
            .integers(layout.tensor_map_box, &at_most_rank(&box_dims))
            .finish()
    }

    fn product(self, (gemm, alignments): &Product) -> StructValue<'c> {
        let Self { tables, layout, .. } = self;
        let matrices = gemm.matrices().into_iter().zip(alignments).map(|((matrix, [rows, columns]), &alignment)| {
            let bytes = |elements: i64| (elements * matrix.ty.bytes() as i64) as u64;
            tables
                .record(layout.sizeof_matrix)
                .integer(layout.matrix_type, cublas::data_type(matrix.ty) as u64)
                .integer(layout.matrix_is_transposed, matrix.transposed.into())
                .integer(layout.matrix_alignment, alignment.into())
                .integer(layout.matrix_rows, rows as u64)
                .integer(layout.matrix_columns, columns as u64)
                .integer(layout.matrix_leading, matrix.leading as u64)
                .integer(layout.matrix_batch_stride, matrix.batch_stride as u64)
                .integer(layout.matrix_offset, bytes(matrix.offset))
                .integer(layout.matrix_trip_stride, bytes(matrix.trip_stride))
                .finish()
        });
        let (compute_type, scale_type) = cublas::compute_types(gemm.compute);
        let one = match gemm.compute {
            Compute::F32 | Compute::Tf32 => 1_f32.to_bits().into(),
            Compute::F64 => 1_f64.to_bits(),
            Compute::S32 => 1,
        };
        tables
            .record(layout.sizeof_product)
            .pointer(layout.product_description, tables.c_string(cublas::describe(gemm).as_bytes()))
            .integer(layout.product_compute_type, compute_type as u64)
            .integer(layout.product_scale_type, scale_type as u64)
            .integer(layout.product_batches, gemm.batches as u64)
            .integer(layout.product_one, one)
            .pointer(layout.product_matrices, tables.array_of(matrices))
            .finish()
    }
}

/// With zeros up to `MOST_TENSOR_RANK`.
fn at_most_rank(values: &[u64]) -> [u64; 5] {
    std::array::from_fn(|at| values.get(at).copied().unwrap_or(0))
}
