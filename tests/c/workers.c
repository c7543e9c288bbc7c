// On any platform with threads: the models axpy and gram share one pool, whose workers sleep and are woken again.

#include "axpy.h"
#include "check.h"
#include "gram.h"

#ifdef _WIN32
#include <windows.h>

#include <tlhelp32.h>

static int count_threads(void) {
  HANDLE snapshot = CreateToolhelp32Snapshot(TH32CS_SNAPTHREAD, 0);
  THREADENTRY32 thread = {.dwSize = sizeof thread};
  int count = 0;
  for (BOOL is_there = Thread32First(snapshot, &thread); is_there; is_there = Thread32Next(snapshot, &thread)) {
    count += thread.th32OwnerProcessID == GetCurrentProcessId();
  }
  CloseHandle(snapshot);
  return count;
}

static void let_workers_sleep(void) { Sleep(5); }
#else
#include <dirent.h>
#include <unistd.h>

static int count_threads(void) {
  DIR *folder = opendir("/proc/self/task");
  int count = 0;
  for (struct dirent *entry; (entry = readdir(folder));) count += entry->d_name[0] != '.';
  closedir(folder);
  return count;
}

static void let_workers_sleep(void) { usleep(5000); }
#endif

enum { THREADS = 3, ROUNDS = 20 };

static _Alignas(XLA_AOT_SCRATCH_ALIGNMENT) char scratch[axpy_SCRATCH_BYTES_FOR(THREADS) + gram_SCRATCH_BYTES_FOR(THREADS)];
static float x[axpy_ARG0_ELEMENTS], y[axpy_ARG0_ELEMENTS], a[70][301], product[70][70];

int main(void) {
  xla_aot_options options = XLA_AOT_DEFAULT_OPTIONS;
  options.threads = THREADS;
  for (int i = 0; i < axpy_ARG0_ELEMENTS; i++) x[i] = i % 100;
  int before = count_threads();
  for (int round = 1; round <= ROUNDS; round++) {
    for (int i = 0; i < 70 * 301; i++) a[i / 301][i % 301] = i / 301 + round;
    CHECK(axpy_run((const void *[]){x, y}, (void *[]){y}, scratch, &options) == XLA_AOT_OK);
    CHECK(gram_run((const void *[]){a}, (void *[]){product}, scratch, &options) == XLA_AOT_OK);
    for (int i = 0; i < 70 * 70; i++) CHECK(product[i / 70][i % 70] == 301 * (i / 70 + round) * (i % 70 + round));
    if (round % 2) let_workers_sleep();
  }
  for (int i = 0; i < axpy_ARG0_ELEMENTS; i++) CHECK(y[i] == 2 * ROUNDS * x[i]);
  CHECK(count_threads() == before + THREADS - 1);
  puts("passed");
}
