// What the support code of both targets starts from.
//
// That code includes no header of the C library, so that clang compiles it for any platform without that system's
// headers. The compiler learns from each layout.c where the members of the structs lie.

#pragma once

#include "../../artifact/common.h"

#define INTERNAL __attribute__((visibility("hidden")))
#define OUTLINED __attribute__((noinline)) static
#if HAS_THREADS
#define LOAD(place, order) __atomic_load_n(&(place), __ATOMIC_##order)
#define STORE(place, value, order) __atomic_store_n(&(place), value, __ATOMIC_##order)
#else
#define LOAD(place, order) (place)
#define STORE(place, value, order) ((place) = (value))
#endif
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

// Where an array lies.
struct location {
  enum { PARAMETER, RESULT, SCRATCH, CONSTANTS } space;
  uint32_t index;  // Of the parameter or the result.
  uint64_t offset;
};
