/* The command line of a standalone executable: a subset of `xla-aot run`. */

#define _POSIX_C_SOURCE 200809L

#include "runner.h"

#include "model-header.h"

#include <errno.h>
#include <getopt.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <sys/time.h>

struct entry {
  const char *name;
  size_t parameter_count, result_count, dimension_count;
  struct port *parameters, *results;
  const struct key *keys;
  /* With ranges: finds the sizes from each parameter's array, and gives the ports their real sizes. */
  void (*measure)(const struct stored *const *given, int64_t *sizes);
  int (*run)(const int64_t *sizes, const void *const *args, void *const *results, void *scratch,
             const xla_aot_options *options);
};

/* The one that runs. */
static const struct entry *entry;

void fail(int status, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fputs("error: ", stderr);
  vfprintf(stderr, format, arguments);
  fputs("\n", stderr);
  va_end(arguments);
  exit(status);
}

void *allocate(size_t bytes) {
  /* Nothing is freed, so the block's own start need not be kept. Not every system has posix_memalign. */
  char *block = bytes <= SIZE_MAX - XLA_AOT_SCRATCH_ALIGNMENT ? calloc(1, bytes + XLA_AOT_SCRATCH_ALIGNMENT) : NULL;
  if (!block) fail(MACHINE_LACKS, "out of memory");
  return block + -(uintptr_t)block % XLA_AOT_SCRATCH_ALIGNMENT;
}

__attribute__((noreturn)) static void refuse(size_t index, const struct stored *array) {
  const struct port *port = &entry->parameters[index];
  char dims[24 * MAX_RANK] = "";
  for (size_t axis = 0; axis < array->rank; axis++) {
    sprintf(dims + strlen(dims), "%s%lld", axis ? "," : "", (long long)array->dims[axis]);
  }
  fail(BAD_INPUT, "parameter %" PRI_SIZE " (%s: %s, NumPy's %s) cannot take %s[%s] from %s", index, port->name, port->shape,
       port->dtype, array->dtype, dims, array->file);
}

/* The size of a dimension, given that one of a parameter's is `slope` times it plus `offset`. */
static inline int64_t solve(const struct stored *const *given, size_t index, size_t axis, int64_t slope, int64_t offset,
                            const char *name, long long least, long long most) {
  const struct stored *array = given[index];
  if (array->rank != entry->parameters[index].rank || !slope || (array->dims[axis] - offset) % slope) refuse(index, array);
  long long size = (array->dims[axis] - offset) / slope;
  if (least <= size && size <= most) return size;
  fail(BAD_INPUT, "the dimension %s is %lld, but the model is compiled for %s=%lld..%lld", name, size, name, least, most);
}

static inline void resize(struct port *port, const int64_t *dims) {
  for (size_t axis = 0; axis < port->rank; axis++) {
    if (dims[axis] < 0 || dims[axis] > port->bounds[axis]) fail(BAD_INPUT, "the model does not take these sizes");
    if (port->bounds[axis]) port->buffer_bytes = port->buffer_bytes / port->bounds[axis] * dims[axis];
    port->bounds[axis] = dims[axis];
  }
}

/* Written for each model: MODEL(x) for the header's names, and the table `entries`, whose last row has no name. */
#include "model-table.h"

static const struct entry *entry_named(const char *name) {
  if (!name && !entries[1].name) return entries;
  if (!name) fail(BAD_INPUT, "the model has several entries; choose one with --entry, which --help lists");
  for (const struct entry *each = entries; each->name; each++) {
    if (strcmp(each->name, name) == 0) return each;
  }
  fail(BAD_INPUT, "the model has no entry \"%s\"; --help lists them", name);
}

static void print_help(const char *program) {
  printf("Usage: %s [--input FILE]... --output FILE [--entry NAME] [--threads N] [--seed N] [--bench]\n\n"
         "  -i, --input FILE   A .npy or a .npz. Arrays with a name go to that parameter, and the others fill the rest in order\n"
         "  -o, --output FILE  A .npz for arr_0, arr_1, ..., or a .npy for a single result\n"
         "      --entry NAME   Which entry to run, if the model has several\n"
         "      --threads N    How many threads to use [default: one for each CPU that the process may use]\n"
         "      --seed N       The seed of the model's rng instructions [default: 0]\n"
         "      --bench        Repeat the call for about a second, and print how long one takes\n\n",
         program);
  for (const struct entry *each = entries; each->name; each++) {
    if (entries[1].name) printf("%sentry %s\n", each > entries ? "\n" : "", each->name);
    for (size_t index = 0; index < each->parameter_count; index++) {
      printf("parameter %" PRI_SIZE " (%s: %s)\n", index, each->parameters[index].name, each->parameters[index].shape);
    }
    for (size_t index = 0; index < each->result_count; index++) printf("result %" PRI_SIZE " (%s)\n", index, each->results[index].shape);
  }
}

static uint64_t parse_number(const char *option, const char *text) {
  char *end;
  errno = 0;
  uint64_t number = strtoull(text, &end, 10);
  if (errno || *text < '0' || *text > '9' || *end) fail(BAD_INPUT, "%s takes a whole number, not %s", option, text);
  return number;
}

static void give(const struct stored **given, size_t index, const struct stored *array) {
  if (given[index]) {
    fail(BAD_INPUT, "%s gives parameter %" PRI_SIZE " (%s) a second time", array->file, index, entry->parameters[index].name);
  }
  given[index] = array;
}

static size_t parameter_named(const struct stored *array) {
  for (const struct key *key = entry->keys; key->text; key++) {
    if (strcmp(array->key, key->text) != 0) continue;
    if (key->matches == 1) return key->parameter;
    fail(BAD_INPUT, "%s has the key \"%s\", but several parameters share that name", array->file, array->key);
  }
  fail(BAD_INPUT, "%s has the key \"%s\", which names no parameter; --help lists them", array->file, array->key);
}

static void give_in_order(const struct stored **given, const struct stored_list *file) {
  size_t unnamed = 0, open = 0;
  for (size_t item = 0; item < file->count; item++) unnamed += !file->items[item].key;
  for (size_t position = 0; position < unnamed; position++) {
    const struct stored *array = file->items, *end = array + file->count;
    while (array < end && (array->key || array->position != position)) array++;
    if (array == end) fail(BAD_INPUT, "%s has no arr_%" PRI_SIZE, file->items->file, position);
    while (open < entry->parameter_count && given[open]) open++;
    if (open == entry->parameter_count) fail(BAD_INPUT, "too many inputs: no parameter is left for %s", array->file);
    give(given, open, array);
  }
}

/* The array for each parameter, or NULL. */
static const struct stored **place_inputs(const struct stored_list *files, size_t count) {
  const struct stored **given = allocate(entry->parameter_count * sizeof *given);
  for (size_t file = 0; file < count; file++) {
    for (size_t item = 0; item < files[file].count; item++) {
      const struct stored *array = &files[file].items[item];
      if (array->key) give(given, parameter_named(array), array);
    }
  }
  for (size_t file = 0; file < count; file++) give_in_order(given, &files[file]);
  return given;
}

static void check_all_given(const struct stored *const *given) {
  for (size_t index = 0; index < entry->parameter_count; index++) {
    const struct port *port = &entry->parameters[index];
    if (!given[index]) fail(BAD_INPUT, "too few inputs: give parameter %" PRI_SIZE " (%s: %s) with --input", index, port->name, port->shape);
  }
}

static bool is_same_file(const char *first, const char *second) {
#ifdef _WIN32
  /* Its `stat` numbers no files. */
  char paths[2][4096];
  return _fullpath(paths[0], first, sizeof *paths) && _fullpath(paths[1], second, sizeof *paths) && !strcasecmp(paths[0], paths[1]);
#else
  struct stat a, b;
  if (stat(first, &a) || stat(second, &b)) return false;
  /* Nor does semihosting's. */
  return a.st_ino ? a.st_dev == b.st_dev && a.st_ino == b.st_ino : strcmp(first, second) == 0;
#endif
}

/* As with `xla-aot run`, the results may replace an input only if they are its next version. */
static void check_output(const char *output, const struct stored_list *file) {
  if (!file->count || !is_same_file(output, file->items->file)) return;
  for (const struct stored *array = file->items; array < file->items + file->count; array++) {
    if (array->key || array->position >= entry->result_count || !to_buffer(array, &entry->results[array->position])) {
      fail(BAD_INPUT, "cannot write %s: that would overwrite %s, which this command reads", output, array->file);
    }
  }
}

static void fail_at_callback(void *context, const char *kind, const char *message) {
  (void)context, (void)kind;
  fail(BAD_INPUT, "%s", message);
}

static double seconds_now(void) {
  struct timeval time;
  gettimeofday(&time, NULL);
  return time.tv_sec + time.tv_usec * 1e-6;
}

/* The clock may be coarse, so it times rounds of calls. */
static void benchmark(const int64_t *sizes, const void **args, void **results, void *scratch, const xla_aot_options *options) {
  enum { ROUNDS = 5 };
  double times[ROUNDS];
  long calls = 0;
  for (int round = 0; round < ROUNDS; round++) {
    long count = 0;
    double start = seconds_now(), spent = 0;
    for (; spent < 1.0 / ROUNDS; spent = seconds_now() - start) {
      for (long batch = count / 8 + 1; batch--; count++) entry->run(sizes, args, results, scratch, options);
    }
    int place = round;
    for (; place && times[place - 1] > spent / count; place--) times[place] = times[place - 1];
    times[place] = spent / count;
    calls += count;
  }
  printf("median %.6fms over %ld calls in %d rounds\n", times[ROUNDS / 2] * 1e3, calls, ROUNDS);
}

int main(int argc, char **argv) {
  static const struct option known[] = {
      {"input", required_argument, NULL, 'i'}, {"output", required_argument, NULL, 'o'},
      {"threads", required_argument, NULL, 't'}, {"seed", required_argument, NULL, 's'},
      {"entry", required_argument, NULL, 'e'}, {"bench", no_argument, NULL, 'b'},
      {"help", no_argument, NULL, 'h'}, {NULL, 0, NULL, 0}};
  xla_aot_options options = XLA_AOT_DEFAULT_OPTIONS;
  struct stored_list *files = allocate(argc * sizeof *files);
  size_t file_count = 0;
  bool is_timed = false;
  const char *output = NULL, *entry_name = NULL;
  for (int option; (option = getopt_long(argc, argv, "i:o:h", known, NULL)) != -1;) {
    switch (option) {
      case 'i': read_arrays(optarg, &files[file_count++]); break;
      case 'o': output = optarg; break;
      case 'e': entry_name = optarg; break;
      case 't': options.threads = parse_number("--threads", optarg); break;
      case 's': options.seed = parse_number("--seed", optarg); break;
      case 'b': is_timed = true; break;
      case 'h': print_help(argv[0]); return 0;
      default: return BAD_INPUT;
    }
  }
  if (optind < argc) fail(BAD_INPUT, "unexpected argument %s; give arrays with --input", argv[optind]);
  entry = entry_named(entry_name);
  if (!output) fail(BAD_INPUT, "name a file for the results with --output");
  if (has_suffix(output, ".npy") && entry->result_count != 1) {
    fail(BAD_INPUT, "a .npy holds one array, not %" PRI_SIZE "; name a .npz", entry->result_count);
  }

  const struct stored **given = place_inputs(files, file_count);
  int64_t *sizes = allocate(entry->dimension_count * sizeof *sizes);
  if (entry->dimension_count) check_all_given(given);
  entry->measure(given, sizes);
  const void **args = allocate(entry->parameter_count * sizeof *args);
  for (size_t index = 0; index < entry->parameter_count; index++) {
    if (given[index] && !(args[index] = to_buffer(given[index], &entry->parameters[index]))) refuse(index, given[index]);
  }
  check_all_given(given);
  for (size_t file = 0; file < file_count; file++) check_output(output, &files[file]);
  void **buffers = allocate(entry->result_count * sizeof *buffers);
  for (size_t index = 0; index < entry->result_count; index++) buffers[index] = allocate(entry->results[index].buffer_bytes);
  options.custom_call_failed = fail_at_callback;
  void *scratch = allocate(MODEL(scratch_bytes)(&options));
  int status = entry->run(sizes, args, buffers, scratch, &options);
  if (status == XLA_AOT_ERROR_CPU) fail(MACHINE_LACKS, "this CPU lacks instructions that the model was compiled for");
  if (status == XLA_AOT_ERROR_HOOK_MISSING) fail(BAD_INPUT, "the model exchanges arrays while it runs; use xla-aot run, with no runner");
  if (status != XLA_AOT_OK) fail(BAD_INPUT, "the model failed with the error code %d", status);
  if (is_timed) benchmark(sizes, args, buffers, scratch, &options);
  write_arrays(output, entry->results, buffers, entry->result_count);
  return 0;
}
