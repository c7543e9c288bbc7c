// The layout of the tables that both targets have.

#include "layout.h"
#include "hooks.h"
#include "ranges.h"

NUMBER(size_floordiv, SIZE_FLOORDIV) NUMBER(size_mod, SIZE_MOD) NUMBER(size_min, SIZE_MIN_OF) NUMBER(size_max, SIZE_MAX_OF)
NUMBER(size_dimension, SIZE_DIMENSION)

#define PADDED(member) MEMBER(padded, struct padded, member)
NUMBER(sizeof_padded, sizeof(struct padded))
PADDED(is_result) PADDED(index) PADDED(offset) PADDED(element_bytes) PADDED(rank) PADDED(bounds) PADDED(sizes)

#define VARIANT(member) MEMBER(variant, struct variant, member)
NUMBER(sizeof_variant, sizeof(struct variant))
VARIANT(routine) VARIANT(least) VARIANT(most) VARIANT(arrays) VARIANT(array_count)
VARIANT(sizes_offset) VARIANT(addresses_offset)

#define RANGES(member) MEMBER(ranges, struct ranges, member)
NUMBER(sizeof_ranges, sizeof(struct ranges))
RANGES(dimension_count) RANGES(parameter_count) RANGES(result_count) RANGES(most_rank)
RANGES(constraint_count) RANGES(constraints) RANGES(variant_count) RANGES(variants)

#define TRANSFER(member) MEMBER(transfer, xla_aot_transfer, member)
NUMBER(sizeof_transfer, sizeof(xla_aot_transfer))
TRANSFER(channel) TRANSFER(index) TRANSFER(count) TRANSFER(bytes)
TRANSFER(type) TRANSFER(rank) TRANSFER(dims) TRANSFER(is_dynamic)

#define LOCATION(member) MEMBER(location, struct location, member)
NUMBER(sizeof_location, sizeof(struct location))
LOCATION(space) LOCATION(index) LOCATION(offset)
NUMBER(space_parameter, PARAMETER) NUMBER(space_result, RESULT)
NUMBER(space_scratch, SCRATCH) NUMBER(space_constants, CONSTANTS)

#define HOST_ARRAY(member) MEMBER(host_array, struct host_array, member)
NUMBER(sizeof_host_array, sizeof(struct host_array))
HOST_ARRAY(type) HOST_ARRAY(ffi_type) HOST_ARRAY(element_bytes) HOST_ARRAY(rank) HOST_ARRAY(dims) HOST_ARRAY(alias)

#define HOST_CALL(member) MEMBER(host_call, struct host_call, member)
NUMBER(sizeof_host_call, sizeof(struct host_call))
HOST_CALL(name) HOST_CALL(operand_count) HOST_CALL(result_count) HOST_CALL(arrays)
HOST_CALL(index) HOST_CALL(line) HOST_CALL(file) HOST_CALL(unserved) HOST_CALL(handler) HOST_CALL(attributes)

#define FFI(name, member) MEMBER(ffi_##name, struct ffi_##name, member)
NUMBER(sizeof_ffi_string, sizeof(struct ffi_string)) FFI(string, bytes) FFI(string, length)
NUMBER(sizeof_ffi_scalar, sizeof(struct ffi_scalar)) FFI(scalar, type) FFI(scalar, value)
NUMBER(sizeof_ffi_array, sizeof(struct ffi_array)) FFI(array, type) FFI(array, count) FFI(array, values)
NUMBER(sizeof_ffi_attributes, sizeof(struct ffi_attributes))
FFI(attributes, size) FFI(attributes, count) FFI(attributes, kinds) FFI(attributes, names) FFI(attributes, values)
NUMBER(ffi_kind_array, FFI_ARRAY) NUMBER(ffi_kind_dictionary, FFI_DICTIONARY)
NUMBER(ffi_kind_scalar, FFI_SCALAR) NUMBER(ffi_kind_string, FFI_STRING) NUMBER(ffi_token_type, FFI_TOKEN_TYPE)
