// Prints axpy's default number of threads on a mock machine, which has 64 CPUs and the files under ./root.
// It is linked with --wrap for both functions.

#define _GNU_SOURCE
#include "axpy.h"
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static int open_files;

int __wrap_sched_getaffinity(int process, size_t bytes, void *mask) {
  (void)process;
  memset(mask, 0, bytes);
  memset(mask, 0xff, 64 / 8);
  return 0;
}

long __wrap_syscall(long number, ...) {
  va_list list;
  va_start(list, number);
  long file = va_arg(list, long), result = -1;
  if (number == SYS_openat) {
    char path[8192];
    snprintf(path, sizeof path, "root%s", va_arg(list, char *));
    result = open(path, va_arg(list, long));
    open_files += result >= 0;
  } else if (number == SYS_read) {
    char *text = va_arg(list, char *);
    result = read(file, text, va_arg(list, size_t));
  } else if (number == SYS_close) {
    result = close(file);
    open_files--;
  }
  va_end(list);
  return result;
}

int main(void) {
  size_t bytes = axpy_scratch_bytes(NULL), threads = 1;
  while (axpy_SCRATCH_BYTES_FOR(threads) < bytes) threads++;
  printf("%zu\n", threads);
  return open_files;
}
