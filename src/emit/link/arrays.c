/* NumPy's files, and the buffers of a model. All of the architectures are little-endian. */

#define _POSIX_C_SOURCE 200809L

#include "runner.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* Windows has no quotas. */
#ifndef EDQUOT
#define EDQUOT ENOSPC
#endif

enum { LOCAL_HEADER = 0x04034b50, CENTRAL_HEADER = 0x02014b50, END_OF_DIRECTORY = 0x06054b50 };

bool has_suffix(const char *text, const char *suffix) {
  size_t length = strlen(text), wanted = strlen(suffix);
  return length >= wanted && strcasecmp(text + length - wanted, suffix) == 0;
}

static size_t width_of(const char *dtype) { return strtoul(dtype + 2, NULL, 10); }

static uint32_t crc32(uint32_t crc, const unsigned char *bytes, size_t length) {
  static uint32_t table[256];
  for (uint32_t byte = 0; byte < 256 && !table[255]; byte++) {
    table[byte] = byte;
    for (int bit = 0; bit < 8; bit++) table[byte] = table[byte] >> 1 ^ (table[byte] & 1 ? 0xedb88320 : 0);
  }
  crc = ~crc;
  while (length--) crc = table[(crc ^ *bytes++) & 0xff] ^ crc >> 8;
  return ~crc;
}

/* Where the element at `position` of a row-major array of `dims` is, in one with the sizes `within`. */
static size_t place(size_t position, size_t rank, const int64_t *dims, const int64_t *within, bool is_fortran) {
  size_t offset = 0, stride = 1;
  for (size_t axis = rank; axis--; position /= dims[axis]) {
    size_t index = position % dims[axis];
    offset = is_fortran ? offset * within[axis] + index : offset + index * stride;
    stride *= within[axis];
  }
  return offset;
}

static size_t element_count(size_t rank, const int64_t *dims) {
  size_t count = 1;
  while (rank--) count *= dims[rank];
  return count;
}

struct reader {
  const char *file;
  const unsigned char *next, *end;
};

static void check(const struct reader *reader, bool holds) {
  if (!holds) fail(BAD_INPUT, "cannot read %s: it is damaged, or is not an array of numbers", reader->file);
}

static const unsigned char *take(struct reader *reader, size_t bytes) {
  check(reader, bytes <= (size_t)(reader->end - reader->next));
  reader->next += bytes;
  return reader->next - bytes;
}

static size_t take_number(struct reader *reader, size_t bytes) {
  size_t number = 0;
  memcpy(&number, take(reader, bytes), bytes);
  return number;
}

static char *take_text(struct reader *reader, size_t length) {
  const unsigned char *text = take(reader, length);
  return memcpy(allocate(length + 1), text, length);
}

/* What follows `key` in the Python dictionary that heads a .npy. */
static char *value_of(const struct reader *reader, char *header, const char *key) {
  char *found = strstr(header, key);
  check(reader, found);
  found += strlen(key);
  return found + strspn(found, "'\": (");
}

static struct stored read_npy(struct reader *reader) {
  struct stored array = {.file = reader->file};
  check(reader, memcmp(take(reader, 6), "\x93NUMPY", 6) == 0);
  size_t major_version = *take(reader, 2);
  char *header = take_text(reader, take_number(reader, major_version == 1 ? 2 : 4));
  check(reader, sscanf(value_of(reader, header, "descr"), "%15[<>|a-zA-Z0-9]", array.dtype) == 1);
  array.is_fortran = *value_of(reader, header, "fortran_order") == 'T';
  size_t bytes = width_of(array.dtype);
  check(reader, bytes > 0);
  for (char *next = value_of(reader, header, "shape"); *next != ')'; next += strspn(next, ", ")) {
    check(reader, array.rank < MAX_RANK && *next >= '0' && *next <= '9');
    array.dims[array.rank] = strtoll(next, &next, 10);
    check(reader, !__builtin_mul_overflow(bytes, array.dims[array.rank++], &bytes));
  }
  array.data = take(reader, bytes);
  return array;
}

static void append(struct stored_list *list, struct stored array) {
  list->items = realloc(list->items, (list->count + 1) * sizeof array);
  if (!list->items) fail(MACHINE_LACKS, "out of memory");
  list->items[list->count++] = array;
}

/* Each member says how long it is, so the archive is read from the front, without its directory. */
static void read_npz(struct reader *reader, struct stored_list *list) {
  size_t signature;
  while ((signature = take_number(reader, 4)) == LOCAL_HEADER) {
    take(reader, 2);
    size_t flags = take_number(reader, 2), method = take_number(reader, 2);
    if (method != 0 || flags & 9) {
      fail(BAD_INPUT, "cannot read %s: it is compressed or streamed; save it to a file with numpy.savez", reader->file);
    }
    take(reader, 4);
    size_t crc = take_number(reader, 4);
    take(reader, 8);
    size_t name_length = take_number(reader, 2), extra_length = take_number(reader, 2);
    char *key = take_text(reader, name_length);
    take(reader, extra_length);
    const unsigned char *start = reader->next;
    struct stored array = read_npy(reader);
    check(reader, crc32(0, start, reader->next - start) == crc);
    if (has_suffix(key, ".npy")) key[strlen(key) - 4] = 0;
    int length = 0;
    if (sscanf(key, "arr_%" PRI_SIZE "%n", &array.position, &length) != 1 || key[length]) array.key = key;
    append(list, array);
  }
  check(reader, signature == CENTRAL_HEADER || signature == END_OF_DIRECTORY);
}

void read_arrays(const char *path, struct stored_list *list) {
  bool is_archive = has_suffix(path, ".npz");
  if (!is_archive && !has_suffix(path, ".npy")) fail(BAD_INPUT, "%s is neither a .npy nor a .npz", path);
  FILE *file = fopen(path, "rb");
  if (!file) fail(BAD_INPUT, "cannot read %s: %s", path, strerror(errno));
  unsigned char *bytes = NULL;
  size_t length = 0;
  while (!feof(file)) {
    size_t room = length + 65536;
    if (!(bytes = realloc(bytes, length + room))) fail(MACHINE_LACKS, "out of memory");
    length += fread(bytes + length, 1, room, file);
    if (ferror(file)) fail(BAD_INPUT, "cannot read %s: %s", path, strerror(errno));
  }
  fclose(file);
  struct reader reader = {path, bytes, bytes + length};
  if (is_archive) {
    read_npz(&reader, list);
  } else {
    append(list, read_npy(&reader));
    check(&reader, reader.next == reader.end);
  }
}

static bool is_dynamic(const struct port *port) { return strchr(port->dynamic, '1'); }

static bool admits(const struct port *port, size_t rank, const int64_t *dims) {
  bool fits = rank == port->rank;
  for (size_t axis = 0; fits && axis < rank; axis++) {
    int64_t bound = port->bounds[axis];
    fits = port->dynamic[axis] == '1' ? dims[axis] >= 0 && dims[axis] <= bound : dims[axis] == bound;
  }
  return fits;
}

void *to_buffer(const struct stored *array, const struct port *port) {
  bool is_swapped = array->dtype[0] == '>';
  /* ml_dtypes saves float8_e5m2, alone of its types, as a float of one byte. */
  bool is_e5m2 = strcmp(array->dtype + 1, "f1") == 0 && strncmp(port->shape, "f8e5m2[", 7) == 0;
  bool is_of_type = is_e5m2 || strcmp(array->dtype + 1, port->dtype + 1) == 0;
  if (is_swapped || !is_of_type || !admits(port, array->rank, array->dims)) return NULL;
  size_t rank = port->rank, width = width_of(port->dtype), count = element_count(rank, array->dims);
  unsigned char *buffer = allocate(port->buffer_bytes);
  if (array->is_fortran || is_dynamic(port)) {
    for (size_t position = 0; position < count; position++) {
      size_t from = place(position, rank, array->dims, array->dims, array->is_fortran);
      memcpy(buffer + place(position, rank, array->dims, port->bounds, false) * width, array->data + from * width, width);
    }
  } else {
    memcpy(buffer, array->data, count * width);
  }
  size_t padded_bytes = element_count(rank, port->bounds) * width;
  /* Compiled code counts on the spare bits of a byte being clear. */
  for (size_t byte = 0; port->bits < 8 && byte < padded_bytes; byte++) {
    buffer[byte] = port->bits == 1 ? buffer[byte] != 0 : buffer[byte] & ((1 << port->bits) - 1);
  }
  for (size_t axis = 0; is_dynamic(port) && axis < rank; axis++) {
    int32_t size = (int32_t)array->dims[axis];
    memcpy(buffer + padded_bytes + axis * sizeof size, &size, sizeof size);
  }
  return buffer;
}

/* A result as the contents of a .npy. */
struct npy {
  unsigned char *bytes;
  size_t length;
  uint32_t crc;
};

static struct npy to_npy(const struct port *port, const unsigned char *buffer) {
  size_t rank = port->rank, width = width_of(port->dtype);
  int64_t dims[MAX_RANK];
  char header[128 + 24 * MAX_RANK] = "\x93NUMPY\x01";
  int length = 10;
  length += sprintf(header + length, "{'descr': '%s', 'fortran_order': False, 'shape': (", port->dtype);
  for (size_t axis = 0; axis < rank; axis++) {
    int32_t size = 0;
    if (is_dynamic(port)) memcpy(&size, buffer + element_count(rank, port->bounds) * width + axis * 4, 4);
    dims[axis] = is_dynamic(port) ? size : port->bounds[axis];
    length += sprintf(header + length, "%lld, ", (long long)dims[axis]);
  }
  if (!admits(port, rank, dims)) fail(BAD_INPUT, "the sizes of a result are outside the bounds of %s", port->shape);
  length += sprintf(header + length, ")}");
  while (length % 64 != 63) header[length++] = ' ';
  header[length++] = '\n';
  uint16_t dictionary_length = (uint16_t)(length - 10);
  memcpy(header + 8, &dictionary_length, 2);

  size_t count = element_count(rank, dims);
  struct npy npy = {allocate(length + count * width), length + count * width, 0};
  unsigned char *data = (unsigned char *)memcpy(npy.bytes, header, length) + length;
  if (is_dynamic(port)) {
    for (size_t position = 0; position < count; position++) {
      memcpy(data + position * width, buffer + place(position, rank, dims, port->bounds, false) * width, width);
    }
  } else {
    memcpy(data, buffer, count * width);
  }
  npy.crc = crc32(0, npy.bytes, npy.length);
  return npy;
}

/* Writes the values, each in the number of bytes that its digit in `widths` gives. Returns their total. */
static size_t put(FILE *file, const char *widths, const uint64_t *values) {
  size_t total = 0;
  for (; *widths; widths++) total += fwrite(values++, 1, *widths - '0', file);
  return total;
}

/* A member's header, in front of its data or in the directory. The date is 1980-01-01, the first that there is.
   As with `xla-aot run`, its comment holds the result's name, if it has one. */
static size_t put_header(FILE *file, const struct npy *member, const char *result, size_t number, bool in_directory,
                         size_t offset) {
  enum { IS_UTF8 = 1 << 11 };
  char name[32];
  size_t comment_length = strlen("name=") + strlen(result);
  if (!*result || comment_length > UINT16_MAX) comment_length = 0;
  uint64_t flags = comment_length ? IS_UTF8 : 0;
  size_t name_length = sprintf(name, "arr_%" PRI_SIZE ".npy", number);
  size_t total = in_directory ? put(file, "42", (uint64_t[]){CENTRAL_HEADER, 20}) : put(file, "4", (uint64_t[]){LOCAL_HEADER});
  total += put(file, "2222244422", (uint64_t[]){20, flags, 0, 0, 33, member->crc, member->length, member->length, name_length, 0});
  if (in_directory) total += put(file, "22244", (uint64_t[]){comment_length, 0, 0, 0, offset});
  total += fwrite(name, 1, name_length, file);
  if (in_directory && comment_length) total += fprintf(file, "name=%s", result);
  return total;
}

static void put_archive(FILE *file, const struct port *ports, const struct npy *members, size_t count) {
  size_t *offsets = allocate(count * sizeof *offsets), members_bytes = 0, directory_bytes = 0;
  for (size_t number = 0; number < count; number++) {
    offsets[number] = members_bytes;
    members_bytes += put_header(file, &members[number], ports[number].name, number, false, 0);
    members_bytes += fwrite(members[number].bytes, 1, members[number].length, file);
  }
  for (size_t number = 0; number < count; number++) {
    directory_bytes += put_header(file, &members[number], ports[number].name, number, true, offsets[number]);
  }
  put(file, "42222442", (uint64_t[]){END_OF_DIRECTORY, 0, 0, count, count, directory_bytes, members_bytes, 0});
}

void write_arrays(const char *path, const struct port *ports, void *const *buffers, size_t count) {
  struct npy *members = allocate(count * sizeof *members);
  size_t total = 0;
  for (size_t number = 0; number < count; number++) {
    members[number] = to_npy(&ports[number], buffers[number]);
    total += members[number].length + strlen(ports[number].name) + 64;
  }
  bool is_archive = !has_suffix(path, ".npy");
  if (is_archive && (total >= UINT32_MAX || count >= UINT16_MAX)) {
    fail(BAD_INPUT, "this program writes a .npz of under 4 GiB and 65535 arrays; use xla-aot run");
  }
  FILE *file = fopen(path, "wb");
  if (file && is_archive) put_archive(file, ports, members, count);
  if (file && !is_archive) fwrite(members[0].bytes, 1, members[0].length, file);
  if (!file || ferror(file) || fclose(file) != 0) {
    int status = errno == ENOSPC || errno == EDQUOT ? MACHINE_LACKS : BAD_INPUT;
    fail(status, "cannot write %s: %s", path, strerror(errno));
  }
}
