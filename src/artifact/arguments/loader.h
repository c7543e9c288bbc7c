/* Maps .safetensors files onto the arguments of models that xla-aot has compiled. For C99 and C++, on POSIX.

     xla_aot_weights weights = XLA_AOT_NO_WEIGHTS;
     const void *args[model_ARG_COUNT] = {[model_INDEX_OF_x] = x};
     if (xla_aot_weights_map(&weights, "model.safetensors") || xla_aot_weights_bind(&weights, model_arguments(), args)) {
       fprintf(stderr, "%s\n", weights.error);
     }

   Each returns 0, or else 1 with the cause in weights.error. One thread at a time may use the weights with them.

   xla_aot_weights_map adds a file's tensors, so call it for each shard of a checkpoint. The file is never written,
   and must not change while it is mapped.

   xla_aot_weights_bind fills every argument that is still null, with the tensor that `xla-aot compile --bind` would
   choose. Set your inputs first. Spare tensors are ignored. Any number of entries and models can share the weights;
   if one updates a donated tensor in place, the others see that.

   A tensor is used where it lies, unless it is misaligned, is f16 or bf16 for an f32 argument, or is pred or f4.
   Those are converted into memory of their own, once.

   xla_aot_weights_unmap frees it all. Call it after a failure too. The arguments that were bound then dangle, so to load
   other weights, start again from args with only your inputs set. */

#ifndef XLA_AOT_WEIGHTS_H
#define XLA_AOT_WEIGHTS_H

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct xla_aot_weights {
  char error[1024];
  /* The rest is the loader's own. */
  struct xla_aot_mapping *files;
  struct xla_aot_tensor *tensors; /* Sorted by name. */
  size_t count;
} xla_aot_weights;

#define XLA_AOT_NO_WEIGHTS {"", NULL, NULL, 0}

/* From here on, names that end in an underscore are private. */

struct xla_aot_mapping {
  struct xla_aot_mapping *next;
  unsigned char *bytes;
  size_t length;
  char *path, *header; /* Copies. The tensors' strings are decoded in place in the header. */
};

struct xla_aot_tensor {
  const struct xla_aot_mapping *file;
  const char *name, *dtype;
  const char *shape; /* Such as "2,3". */
  uint64_t elements, begin, end;
  unsigned char *data;
  void *copy, *widened;
  const xla_aot_argument *taker; /* In the current xla_aot_weights_bind. */
};

#ifdef __GNUC__
__attribute__((format(printf, 2, 3)))
#endif
static inline int xla_aot_fail_(xla_aot_weights *weights, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(weights->error, sizeof weights->error, format, arguments);
  va_end(arguments);
  /* A name from a file must not move the cursor. */
  for (char *at = weights->error; *at; at++) {
    if ((unsigned char)*at < ' ' || *at == 127) *at = '?';
  }
  return 1;
}

/* HLO's name for a dtype, and the bits that the file gives to an element. Null if HLO has no such type. */
static inline const char *xla_aot_type_(const char *dtype, unsigned *bits) {
  static const struct { const char *dtype, *type; unsigned bits; } types[] = {
    {"BOOL", "pred", 8}, {"I8", "s8", 8}, {"I16", "s16", 16}, {"I32", "s32", 32}, {"I64", "s64", 64}, {"U8", "u8", 8},
    {"U16", "u16", 16}, {"U32", "u32", 32}, {"U64", "u64", 64}, {"F4", "f4e2m1fn", 4}, {"F8_E4M3", "f8e4m3fn", 8},
    {"F8_E4M3FNUZ", "f8e4m3fnuz", 8}, {"F8_E5M2", "f8e5m2", 8}, {"F8_E5M2FNUZ", "f8e5m2fnuz", 8},
    {"F8_E8M0", "f8e8m0fnu", 8}, {"F16", "f16", 16}, {"BF16", "bf16", 16}, {"F32", "f32", 32}, {"F64", "f64", 64},
    {"C64", "c64", 64}};
  for (size_t index = 0; index < sizeof types / sizeof *types; index++) {
    if (strcmp(dtype, types[index].dtype)) continue;
    *bits = types[index].bits;
    return types[index].type;
  }
  return NULL;
}

/* The header is JSON. Each of these reads a part of it at *at and moves on, or else gives 0 or null. */

static inline int xla_aot_take_(char **at, char sign) {
  *at += strspn(*at, " \t\r\n");
  if (**at != sign) return 0;
  *at += sign != 0;
  return 1;
}

static inline int xla_aot_number_(char **at, uint64_t *number) {
  *at += strspn(*at, " \t\r\n");
  const char *start = *at;
  for (*number = 0; **at >= '0' && **at <= '9'; ++*at) {
    if (*number >= UINT64_MAX / 10) return 0;
    *number = *number * 10 + (uint64_t)(**at - '0');
  }
  return *at != start && (*start != '0' || *at == start + 1);
}

/* \uXXXX */
static inline unsigned long xla_aot_code_unit_(char **at) {
  char digits[5] = "";
  if (strncmp(*at, "\\u", 2)) return 0;
  for (int index = 0; index < 4; index++) {
    if (!(digits[index] = (*at)[2 + index]) || !strchr("0123456789abcdefABCDEF", digits[index])) return 0;
  }
  *at += 6;
  return strtoul(digits, NULL, 16);
}

/* \uXXXX, or a surrogate pair of them, which is written to *out as UTF-8. */
static inline int xla_aot_code_point_(char **at, char **out) {
  static const unsigned char leads[] = {0, 0xc0, 0xe0, 0xf0};
  unsigned long code = xla_aot_code_unit_(at);
  if (code >> 10 == 0xd800 >> 10) {
    unsigned long low = xla_aot_code_unit_(at);
    if (low >> 10 != 0xdc00 >> 10) return 0;
    code = 0x10000 + ((code & 1023) << 10) + (low & 1023);
  }
  if (!code) return 0;
  int further = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  *(*out)++ = (char)(leads[further] | code >> 6 * further);
  while (further--) *(*out)++ = (char)(0x80 | (code >> 6 * further & 63));
  return 1;
}

static inline const char *xla_aot_string_(char **at) {
  static const char escapes[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
  if (!xla_aot_take_(at, '"')) return NULL;
  char *start = *at, *out = start;
  while (**at != '"') {
    if ((unsigned char)**at < ' ') return NULL;
    if (**at != '\\') {
      *out++ = *(*at)++;
    } else if ((*at)[1] && strchr(escapes, (*at)[1])) {
      *out++ = meanings[strchr(escapes, (*at)[1]) - escapes];
      *at += 2;
    } else if (!xla_aot_code_point_(at, &out)) {
      return NULL;
    }
  }
  ++*at;
  *out = 0;
  return start;
}

/* Any value, up to the comma or the brace after it. Only its strings and its nesting are checked. */
static inline int xla_aot_skip_(char **at) {
  size_t depth = 0;
  while (depth || !strchr(",]}", **at)) {
    if (!**at) return 0;
    if (**at == '"') {
      while (*++*at != '"') {
        if (**at == '\\') ++*at;
        if (!**at) return 0;
      }
    }
    if (**at == '{' || **at == '[') depth++;
    if (**at == '}' || **at == ']') depth--;
    ++*at;
  }
  return 1;
}

static inline int xla_aot_shape_(char **at, struct xla_aot_tensor *tensor) {
  if (!xla_aot_take_(at, '[')) return 0;
  char *start = *at, *out = start;
  tensor->elements = 1;
  if (!xla_aot_take_(at, ']')) {
    do {
      uint64_t size;
      if (!xla_aot_number_(at, &size)) return 0;
      /* It saturates where its bits can still be counted. No file is that long. */
      tensor->elements = size && tensor->elements > (UINT64_MAX >> 7) / size ? UINT64_MAX >> 7 : tensor->elements * size;
    } while (xla_aot_take_(at, ','));
    if (!xla_aot_take_(at, ']')) return 0;
  }
  for (const char *in = start; *in != ']'; in++) {
    if (*in > ' ') *out++ = *in;
  }
  *out = 0;
  tensor->shape = start;
  return 1;
}

static inline int xla_aot_fields_(char **at, struct xla_aot_tensor *tensor) {
  int has_offsets = 0;
  if (!xla_aot_take_(at, '{')) return 0;
  do {
    const char *key = xla_aot_string_(at);
    if (!key || !xla_aot_take_(at, ':')) return 0;
    if (!strcmp(key, "dtype")) {
      if (!(tensor->dtype = xla_aot_string_(at))) return 0;
    } else if (!strcmp(key, "shape")) {
      if (!xla_aot_shape_(at, tensor)) return 0;
    } else if (!strcmp(key, "data_offsets")) {
      has_offsets = xla_aot_take_(at, '[') && xla_aot_number_(at, &tensor->begin) && xla_aot_take_(at, ',') &&
                    xla_aot_number_(at, &tensor->end) && xla_aot_take_(at, ']');
      if (!has_offsets) return 0;
    } else if (!xla_aot_skip_(at)) {
      return 0;
    }
  } while (xla_aot_take_(at, ','));
  return tensor->dtype && tensor->shape && has_offsets && xla_aot_take_(at, '}');
}

/* Adds the header's tensors to the weights. */
static inline int xla_aot_read_header_(xla_aot_weights *weights, const struct xla_aot_mapping *file, size_t length) {
  char *at = file->header;
  size_t capacity = weights->count;
  int is_valid = xla_aot_take_(&at, '{');
  if (is_valid && !xla_aot_take_(&at, '}')) {
    do {
      struct xla_aot_tensor tensor = {file, xla_aot_string_(&at), NULL, NULL, 0, 0, 0, NULL, NULL, NULL, NULL};
      is_valid = tensor.name && xla_aot_take_(&at, ':');
      if (is_valid && !strcmp(tensor.name, "__metadata__")) {
        is_valid = xla_aot_skip_(&at);
      } else if (is_valid && (is_valid = xla_aot_fields_(&at, &tensor))) {
        if (weights->count == capacity) {
          void *grown = realloc(weights->tensors, (capacity = 2 * capacity + 16) * sizeof tensor);
          if (!grown) return xla_aot_fail_(weights, "there is no memory for the tensors of %s", file->path);
          weights->tensors = (struct xla_aot_tensor *)grown;
        }
        weights->tensors[weights->count++] = tensor;
      }
    } while (is_valid && xla_aot_take_(&at, ','));
    is_valid = is_valid && xla_aot_take_(&at, '}');
  }
  if (is_valid && xla_aot_take_(&at, 0) && at == file->header + length) return 0;
  return xla_aot_fail_(weights, "%s is damaged, or is not a .safetensors: its header is wrong at byte %zu", file->path,
                       (size_t)(at - file->header) + 8);
}

static inline int xla_aot_by_offset_(const void *left, const void *right) {
  const struct xla_aot_tensor *a = (const struct xla_aot_tensor *)left, *b = (const struct xla_aot_tensor *)right;
  return a->begin != b->begin ? (a->begin > b->begin) - (a->begin < b->begin) : (a->end > b->end) - (a->end < b->end);
}

static inline int xla_aot_by_name_(const void *left, const void *right) {
  return strcmp(((const struct xla_aot_tensor *)left)->name, ((const struct xla_aot_tensor *)right)->name);
}

static inline int xla_aot_is_named_(const void *name, const void *tensor) {
  return strcmp((const char *)name, ((const struct xla_aot_tensor *)tensor)->name);
}

static inline struct xla_aot_tensor *xla_aot_find_(const xla_aot_weights *weights, size_t count, const char *name) {
  void *found = count ? bsearch(name, weights->tensors, count, sizeof *weights->tensors, xla_aot_is_named_) : NULL;
  return (struct xla_aot_tensor *)found;
}

/* Checks the tensors from `first` on, which are those of `file`. They must fill it from `start`, without gap or overlap. */
static inline int xla_aot_place_(xla_aot_weights *weights, size_t first, const struct xla_aot_mapping *file, size_t start) {
  struct xla_aot_tensor *tensors = weights->tensors;
  size_t count = weights->count;
  uint64_t filled = 0;
  if (count > first) qsort(tensors + first, count - first, sizeof *tensors, xla_aot_by_offset_);
  for (size_t index = first; index < count; index++) {
    struct xla_aot_tensor *tensor = &tensors[index];
    unsigned bits;
    const char *fault = NULL;
    if (tensor->begin != filled || tensor->end < filled) {
      fault = "has offsets that leave a gap or overlap another's";
    } else if (tensor->end > file->length - start) {
      fault = "ends past the end of the file, which may have been cut short";
    } else if (xla_aot_type_(tensor->dtype, &bits) && tensor->elements * bits != (tensor->end - filled) * 8) {
      fault = "has a length that does not suit its dtype and shape";
    }
    if (fault) return xla_aot_fail_(weights, "%s is damaged: the tensor \"%s\" %s", file->path, tensor->name, fault);
    tensor->data = file->bytes + start + filled;
    filled = tensor->end;
  }
  if (filled != file->length - start) return xla_aot_fail_(weights, "%s is damaged: bytes follow its last tensor", file->path);
  if (count > first) qsort(tensors + first, count - first, sizeof *tensors, xla_aot_by_name_);
  for (size_t index = first; index < count; index++) {
    const char *name = tensors[index].name;
    if (xla_aot_find_(weights, first, name) || (index > first && !strcmp(name, tensors[index - 1].name))) {
      return xla_aot_fail_(weights, "%s gives the tensor \"%s\" a second time", file->path, name);
    }
  }
  return 0;
}

static inline int xla_aot_open_(xla_aot_weights *weights, struct xla_aot_mapping *file) {
  struct stat status;
  const char *fault = NULL;
  /* Without O_NONBLOCK, a named pipe would wait for a writer. */
  int descriptor = open(file->path, O_RDONLY | O_NONBLOCK);
  if (descriptor < 0 || fstat(descriptor, &status)) {
    fault = strerror(errno);
  } else if (!S_ISREG(status.st_mode)) {
    fault = "it is not a regular file";
  } else if (status.st_size < 8) {
    fault = "it is too short for a .safetensors";
  } else if ((off_t)(file->length = (size_t)status.st_size) != status.st_size) {
    fault = "it is too large for this machine";
  } else {
    /* Writable, so that a donated argument can be updated in place. Only the pages that are written are copied. */
    int flags = MAP_PRIVATE;
#ifdef MAP_NORESERVE
    flags |= MAP_NORESERVE; /* Or the file could not be larger than memory. */
#endif
    void *bytes = mmap(NULL, file->length, PROT_READ | PROT_WRITE, flags, descriptor, 0);
    if (bytes == MAP_FAILED) fault = strerror(errno);
    else file->bytes = (unsigned char *)bytes;
  }
  if (descriptor >= 0) close(descriptor);
  return file->bytes ? 0 : xla_aot_fail_(weights, "cannot map %s: %s", file->path, fault);
}

static inline int xla_aot_weights_map(xla_aot_weights *weights, const char *path) {
  struct xla_aot_mapping *file = (struct xla_aot_mapping *)calloc(1, sizeof *file + strlen(path) + 1);
  if (!file) return xla_aot_fail_(weights, "there is no memory to map %s", path);
  file->path = (char *)memcpy(file + 1, path, strlen(path) + 1);
  file->next = weights->files;
  weights->files = file;
  if (xla_aot_open_(weights, file)) return 1;

  uint64_t stated = 0;
  for (int index = 8; index--;) stated = stated << 8 | file->bytes[index];
  /* The format allows a header of 100 MB. */
  if (stated > file->length - 8 || stated > 100000000) {
    return xla_aot_fail_(weights, "%s is damaged, or is not a .safetensors: the length of its header is too great", path);
  }
  size_t length = (size_t)stated, first = weights->count;
  if (!(file->header = (char *)calloc(1, length + 1))) return xla_aot_fail_(weights, "there is no memory to map %s", path);
  memcpy(file->header, file->bytes + 8, length);
  if (xla_aot_read_header_(weights, file, length) || xla_aot_place_(weights, first, file, 8 + length)) {
    weights->count = first;
    return 1;
  }
  if (weights->count) qsort(weights->tensors, weights->count, sizeof *weights->tensors, xla_aot_by_name_);
  return 0;
}

/* The bits of the f32 that equals an f16. */
static inline uint32_t xla_aot_widen_f16_(uint32_t half) {
  uint32_t sign = (half & 0x8000) << 16, magnitude = half & 0x7fff, bias = 127 - 15;
  if (magnitude >= 0x7c00) return sign | 0x7f800000 | magnitude << 13;
  if (!magnitude) return sign;
  for (; magnitude < 0x400; bias--) magnitude <<= 1;
  return sign | ((magnitude << 13) + (bias << 23));
}

/* The tensor as the argument takes it, or null if there is no memory. */
static inline const void *xla_aot_data_(struct xla_aot_tensor *tensor, const char *type, const xla_aot_argument *argument) {
  const unsigned char *data = tensor->data;
  int widens = strcmp(type, argument->type) != 0, is_pred = !strcmp(type, "pred"), is_f4 = !strcmp(type, "f4e2m1fn");
  if (!widens && !is_pred && !is_f4 && (uintptr_t)data % argument->alignment == 0) return data;
  void **kept = widens ? &tensor->widened : &tensor->copy;
  if (*kept || !(*kept = malloc(argument->bytes + 1))) return *kept;
  unsigned char *out = (unsigned char *)*kept;
  size_t count = (size_t)tensor->elements;
  if (widens) {
    for (size_t index = 0; index < count; index++) {
      uint32_t half = data[2 * index] | (uint32_t)data[2 * index + 1] << 8;
      uint32_t wide = *type == 'b' ? half << 16 : xla_aot_widen_f16_(half);
      memcpy(out + 4 * index, &wide, 4);
    }
  } else if (is_pred) {
    /* Compiled code counts on 0 or 1, and files promise no such thing. */
    for (size_t index = 0; index < count; index++) out[index] = data[index] != 0;
  } else if (is_f4) {
    /* Two to a byte, the first in the low half. */
    for (size_t index = 0; index < count; index++) out[index] = data[index / 2] >> index % 2 * 4 & 15;
  } else {
    memcpy(out, data, argument->bytes);
  }
  return out;
}

static inline int xla_aot_has_shape_(const struct xla_aot_tensor *tensor, const xla_aot_argument *argument) {
  const char *rest = tensor->shape;
  for (size_t axis = 0; axis < argument->rank; axis++) {
    char *end;
    if (!*rest || strtoull(rest, &end, 10) != (uint64_t)argument->dims[axis]) return 0;
    rest = end + (*end == ',');
  }
  return !*rest;
}

static inline int xla_aot_bind_one_(xla_aot_weights *weights, const xla_aot_argument *argument, const void **arg) {
  char shape[256] = "", named[512];
  for (size_t axis = 0; axis < argument->rank; axis++) {
    size_t used = strlen(shape);
    snprintf(shape + used, sizeof shape - used, axis ? ",%lld" : "%lld", (long long)argument->dims[axis]);
  }
  snprintf(named, sizeof named, "the argument %.200s (%.20s[%s])", argument->name, argument->type, shape);
  if (argument->is_dynamic) return xla_aot_fail_(weights, "%s has sizes that vary, so set it first", named);

  struct xla_aot_tensor *tensor = NULL;
  for (const char *const *key = argument->keys; *key; key++) {
    struct xla_aot_tensor *found = xla_aot_find_(weights, weights->count, *key);
    if (found && tensor) return xla_aot_fail_(weights, "both \"%s\" and \"%s\" give %s", tensor->name, *key, named);
    if (found) tensor = found;
  }
  if (!tensor) return xla_aot_fail_(weights, "no tensor has the name of %s; if it is not a weight, set it first", named);
  if (tensor->taker) {
    return xla_aot_fail_(weights, "the tensor \"%s\" could be %s or %s", tensor->name, named, tensor->taker->name);
  }
  tensor->taker = argument;

  unsigned bits;
  const char *type = xla_aot_type_(tensor->dtype, &bits);
  int widens = type && !strcmp(argument->type, "f32") && (!strcmp(type, "f16") || !strcmp(type, "bf16"));
  if (!type || !(widens || !strcmp(type, argument->type)) || !xla_aot_has_shape_(tensor, argument)) {
    return xla_aot_fail_(weights, "%s cannot take the tensor \"%s\" (%s[%s]) from %s", named, tensor->name,
                         type ? type : tensor->dtype, tensor->shape, tensor->file->path);
  }
  *arg = xla_aot_data_(tensor, type, argument);
  return *arg ? 0 : xla_aot_fail_(weights, "there is no memory for a copy of %s", named);
}

static inline int xla_aot_weights_bind(xla_aot_weights *weights, const xla_aot_argument *arguments, const void **args) {
  for (size_t index = 0; index < weights->count; index++) weights->tensors[index].taker = NULL;
  for (size_t index = 0; arguments[index].name; index++) {
    if (!args[index] && xla_aot_bind_one_(weights, &arguments[index], &args[index])) return 1;
  }
  return 0;
}

static inline void xla_aot_weights_unmap(xla_aot_weights *weights) {
  for (size_t index = 0; index < weights->count; index++) {
    free(weights->tensors[index].copy);
    free(weights->tensors[index].widened);
  }
  free(weights->tensors);
  weights->tensors = NULL;
  weights->count = 0;
  while (weights->files) {
    struct xla_aot_mapping *file = weights->files;
    weights->files = file->next;
    if (file->bytes) munmap(file->bytes, file->length);
    free(file->header);
    free(file);
  }
}

#endif /* XLA_AOT_WEIGHTS_H */
