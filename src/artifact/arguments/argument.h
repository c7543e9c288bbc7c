#ifndef XLA_AOT_ARGUMENT_H
#define XLA_AOT_ARGUMENT_H

#include <stddef.h>
#include <stdint.h>

/* A row of a model's table of arguments. */
typedef struct xla_aot_argument {
  const char *name;
  const char *const *keys; /* What a checkpoint may call it. A null pointer ends the list. */
  const char *type;        /* HLO's name for the element type, such as "f32". */
  size_t rank;
  const int64_t *dims;     /* For each dimension, its size or bound. */
  size_t is_dynamic;       /* Whether a size may differ from call to call. */
  size_t bytes;            /* With the greatest sizes. */
  size_t alignment;
} xla_aot_argument;

#endif /* XLA_AOT_ARGUMENT_H */
