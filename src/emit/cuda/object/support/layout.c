// The layout of the structs that the compiler generates.

#include "../../../tables/layout.h"
#include "support.h"

#define STEP(member) MEMBER(step, struct step, member)
NUMBER(sizeof_step, sizeof(struct step))
STEP(run) STEP(number) STEP(locations) STEP(details)

#define STEPS(member) MEMBER(steps, struct steps, member)
NUMBER(sizeof_steps, sizeof(struct steps))
STEPS(count) STEPS(first)

#define TENSOR_MAP(member) MEMBER(tensor_map, struct tensor_map, member)
NUMBER(sizeof_tensor_map, sizeof(struct tensor_map))
TENSOR_MAP(argument) TENSOR_MAP(offset) TENSOR_MAP(type) TENSOR_MAP(rank) TENSOR_MAP(swizzle) TENSOR_MAP(l2_promotion)
TENSOR_MAP(dims) TENSOR_MAP(strides) TENSOR_MAP(box)

#define KERNEL(member) MEMBER(kernel, struct kernel, member)
NUMBER(sizeof_kernel, sizeof(struct kernel))
KERNEL(symbol) KERNEL(part) KERNEL(blocks) KERNEL(threads) KERNEL(shared_bytes) KERNEL(argument_count)
KERNEL(tensor_map_count) KERNEL(overlaps_previous) KERNEL(tensor_maps)

#define PRODUCT(member) MEMBER(product, struct product, member)
NUMBER(sizeof_product, sizeof(struct product))
PRODUCT(description) PRODUCT(compute_type) PRODUCT(scale_type) PRODUCT(batches) PRODUCT(one) PRODUCT(matrices)

#define MATRIX(member) MEMBER(matrix, struct matrix, member)
NUMBER(sizeof_matrix, sizeof(struct matrix))
MATRIX(type) MATRIX(is_transposed) MATRIX(alignment) MATRIX(rows) MATRIX(columns) MATRIX(leading) MATRIX(batch_stride)
MATRIX(offset) MATRIX(trip_stride)

#define BUILD(member) MEMBER(build, struct build, member)
NUMBER(sizeof_build, sizeof(struct build))
BUILD(number) BUILD(part_count) BUILD(kernel_count) BUILD(product_count) BUILD(constant_bytes) BUILD(kernels)
BUILD(products) BUILD(constants) BUILD(library)

#define CODE(member) MEMBER(code, struct code, member)
NUMBER(sizeof_code, sizeof(struct code))
CODE(architecture) CODE(build) CODE(least_capability) CODE(most_cubin_capability) CODE(most_ptx_capability) CODE(cubins)
CODE(ptx)

#define ROUTINE(member) MEMBER(routine, struct routine, member)
NUMBER(sizeof_routine, sizeof(struct routine))
ROUTINE(steps) ROUTINE(is_empty_parameter) ROUTINE(is_empty_result)

#define ENTRY(member) MEMBER(entry, struct entry, member)
NUMBER(sizeof_entry, sizeof(struct entry))
ENTRY(run) ENTRY(details) ENTRY(parameter_count) ENTRY(result_count)

#define MODEL(member) MEMBER(model, struct model, member)
NUMBER(sizeof_model, sizeof(struct model))
MODEL(architectures) MODEL(code_count) MODEL(codes) MODEL(scratch_bytes) MODEL(planned_bytes) MODEL(workspace_bytes)
MODEL(workspace_alignment)
