//! What a dispatcher knows of an entry with ranges.

use super::Tables;
use crate::artifact::{Entry, Factor, Function, Padded, Ranges, Size, Space, Variant};
use inkwell::values::{BasicValueEnum, StructValue};

impl<'c> Tables<'c, '_> {
    /// The address of a `struct ranges`. There is the address of a routine for each of the entry's variants.
    pub fn ranges(self, entry: &Entry, ranges: &Ranges, routines: &[BasicValueEnum<'c>]) -> BasicValueEnum<'c> {
        let variants = entry.variants.iter().zip(routines);
        let variants = variants.map(|(variant, &routine)| self.variant(entry, ranges, variant, routine));
        let most_rank = ranges.parameters.iter().chain(&ranges.results).map(Vec::len).max().unwrap_or(0);
        let layout = self.layout;
        let record = self
            .record(layout.sizeof_ranges)
            .integer(layout.ranges_dimension_count, ranges.dimensions.len() as u64)
            .integer(layout.ranges_parameter_count, ranges.parameters.len() as u64)
            .integer(layout.ranges_result_count, ranges.results.len() as u64)
            .integer(layout.ranges_most_rank, most_rank as u64)
            .integer(layout.ranges_constraint_count, ranges.constraints.len() as u64)
            .pointer(layout.ranges_constraints, self.sizes(ranges, ranges.constraints.iter().map(|it| &it.holds)))
            .integer(layout.ranges_variant_count, entry.variants.len() as u64)
            .pointer(layout.ranges_variants, self.array_of(variants));
        self.constant(record.finish())
    }

    fn variant(
        self,
        entry: &Entry,
        ranges: &Ranges,
        variant: &Variant,
        routine: BasicValueEnum<'c>,
    ) -> StructValue<'c> {
        let arrays = variant.padded.iter().map(|padded| self.padded(entry, ranges, padded));
        let layout = self.layout;
        self.record(layout.sizeof_variant)
            .pointer(layout.variant_routine, routine)
            .pointer(layout.variant_least, self.numbers(variant.dimensions.iter().map(|it| it.least)))
            .pointer(layout.variant_most, self.numbers(variant.dimensions.iter().map(|it| it.most)))
            .integer(layout.variant_array_count, variant.padded.len() as u64)
            .pointer(layout.variant_arrays, self.array_of(arrays))
            .integer(layout.variant_sizes_offset, variant.sizes_offset)
            .integer(layout.variant_addresses_offset, variant.addresses_offset())
            .finish()
    }

    fn padded(self, entry: &Entry, ranges: &Ranges, Padded { array, bounds, offset }: &Padded) -> StructValue<'c> {
        let (Space::Parameter(index) | Space::Result(index)) = *array else { unreachable!("{array:?} is not padded") };
        let ty = entry.signature.shape_of(*array).expect("one of the entry's arrays").ty;
        let layout = self.layout;
        self.record(layout.sizeof_padded)
            .integer(layout.padded_is_result, matches!(array, Space::Result(_)).into())
            .integer(layout.padded_index, index as u64)
            .integer(layout.padded_offset, *offset)
            .integer(layout.padded_element_bytes, ty.bytes() as u64)
            .integer(layout.padded_rank, bounds.len() as u64)
            .pointer(layout.padded_bounds, self.numbers(bounds.iter().copied()))
            .pointer(layout.padded_sizes, self.sizes(ranges, ranges.sizes_of(*array).iter()))
            .finish()
    }

    /// The address of their code, one after another.
    fn sizes<'s>(self, ranges: &Ranges, sizes: impl Iterator<Item = &'s Size>) -> BasicValueEnum<'c> {
        let mut code = Vec::new();
        sizes.for_each(|size| self.encode(ranges, size, &mut code));
        self.numbers(code.into_iter())
    }

    /// `ranges.h` describes the code.
    fn encode(self, ranges: &Ranges, size: &Size, code: &mut Vec<i64>) {
        let layout = self.layout;
        code.push(size.terms().count() as i64);
        for (coefficient, factors) in size.terms() {
            code.extend([coefficient, factors.len() as i64]);
            for factor in factors {
                match factor {
                    Factor::Dimension(name) => {
                        let position = ranges.position(name).expect("one of the dimensions");
                        code.push(layout.size_dimension as i64 + position as i64);
                    }
                    Factor::Call(function, arguments) => {
                        code.push(match function {
                            Function::FloorDiv => layout.size_floordiv,
                            Function::Mod => layout.size_mod,
                            Function::Min => layout.size_min,
                            Function::Max => layout.size_max,
                        } as i64);
                        arguments.iter().for_each(|argument| self.encode(ranges, argument, code));
                    }
                }
            }
        }
    }
}
