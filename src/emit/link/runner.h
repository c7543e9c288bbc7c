/* A standalone executable: main.c, arrays.c and a table that describes the model. It needs only C99 and libc. */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

/* newlib is usually built without C99's %zu. */
#ifdef __NEWLIB__
#define PRI_SIZE "u"
#else
#define PRI_SIZE "zu"
#endif

/* NumPy's limit. */
#define MAX_RANK 64

/* A parameter or a result. */
struct port {
  const char *name;
  const char *shape; /* As HLO writes it. */
  const char *dtype; /* As NumPy writes it, such as "<f4". */
  size_t bits;       /* Of an element's value: 1 for pred. */
  size_t rank;
  int64_t *bounds; /* With ranges, these become the real sizes. */
  const char *dynamic; /* '1' for each dimension that may be below its bound, else '0'. */
  size_t buffer_bytes;
};

/* What a file may call a parameter. */
struct key {
  const char *text;
  size_t parameter;
  size_t matches; /* How many parameters have this key. */
};

/* An array as a file holds it. */
struct stored {
  const char *file;
  char *key;       /* Its name in a .npz, or NULL if it goes by its order. */
  size_t position; /* Among its file's arrays without a key. */
  char dtype[16];
  bool is_fortran;
  size_t rank;
  int64_t dims[MAX_RANK];
  const unsigned char *data;
};

struct stored_list {
  struct stored *items;
  size_t count;
};

/* The statuses are xla-aot's. */
enum { BAD_INPUT = 2, MACHINE_LACKS = 3 };

/* main.c */
__attribute__((noreturn, format(printf, 2, 3))) void fail(int status, const char *format, ...);
/* Zeroed, and aligned for scratch. */
void *allocate(size_t bytes);

/* arrays.c */
bool has_suffix(const char *text, const char *suffix);
/* Appends the arrays of a .npy or a .npz. */
void read_arrays(const char *path, struct stored_list *list);
/* The buffer that the model takes, or NULL if the array does not suit the port. */
void *to_buffer(const struct stored *array, const struct port *port);
void write_arrays(const char *path, const struct port *ports, void *const *buffers, size_t count);
