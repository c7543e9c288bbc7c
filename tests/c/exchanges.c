// The model total gives each of three devices the sums of all devices' two arrays, of which the first is large.
// It runs with hooks that only move bytes, and with hooks that reduce on the way.

#include "check.h"
#include "total.h"
#include <pthread.h>
#include <string.h>

enum { DEVICES = 3, LARGE = 20000, SMALL = 5 };

static struct device {
  char scratch[total_SCRATCH_BYTES_FOR(1)] __attribute__((aligned(64)));
  int32_t large[LARGE], small[SMALL], large_total[LARGE], small_total[SMALL];
  const xla_aot_exchange *exchange;
  int moved, reduced;
} devices[DEVICES];
static pthread_barrier_t barrier;
static int reduces;

static void move(const xla_aot_exchange *own, size_t device) {
  for (size_t array = 0; array < own->array_count; array++) {
    size_t bytes = own->part_bytes[array];
    for (size_t k = 0; k < own->source_count; k++) {
      const char *sent = devices[own->sources[k]].exchange->sent[array];
      memcpy((char *)own->received[array] + k * bytes, sent + (own->is_split ? device * bytes : 0), bytes);
    }
  }
}

static void reduce(const xla_aot_exchange *own) {
  CHECK(own->reducer == XLA_AOT_ADD && strcmp(own->type, "s32") == 0 && !own->is_split);
  for (size_t array = 0; array < own->array_count; array++) {
    size_t part = own->part_bytes[array] / sizeof(int32_t), all = part * own->source_count;
    int has_operand = array < own->operand_count;
    int32_t *received = own->received[array];
    for (size_t i = 0; i < all; i++) received[i] = (int32_t)own->identity;
    for (size_t k = 0; k < own->source_count; k++) {
      const xla_aot_exchange *theirs = devices[own->sources[k]].exchange;
      const int32_t *terms = has_operand ? theirs->operands[array] : theirs->sent[array];
      for (size_t i = 0; i < (has_operand ? all : part); i++) received[i] += terms[i];
    }
  }
}

// All devices run the same exchanges in the same order, so each can be done at its start.
static int start(void *context, const xla_aot_exchange *exchange) {
  struct device *device = context;
  if (reduces && exchange->is_first_half) return 0;
  device->exchange = exchange;
  pthread_barrier_wait(&barrier);
  if (reduces) {
    reduce(exchange), device->reduced++;
  } else {
    move(exchange, (size_t)(device - devices)), device->moved++;
  }
  pthread_barrier_wait(&barrier);
  return 0;
}

static int end(void *context, uint64_t id) {
  (void)context, (void)id;
  return 0;
}

static void *run(void *context) {
  struct device *device = context;
  xla_aot_options options = XLA_AOT_DEFAULT_OPTIONS;
  options.threads = 1;
  options.context = device;
  options.device = (size_t)(device - devices);
  options.start_exchange = start;
  options.end_exchange = end;
  int32_t weight = (int32_t)options.device + 1;
  for (int i = 0; i < LARGE; i++) device->large[i] = weight * i, device->large_total[i] = -1;
  for (int i = 0; i < SMALL; i++) device->small[i] = weight - i, device->small_total[i] = -1;
  const void *args[] = {device->large, device->small};
  void *results[] = {device->large_total, device->small_total};
  CHECK(total_run(args, results, device->scratch, &options) == XLA_AOT_OK);
  for (int i = 0; i < LARGE; i++) CHECK(device->large_total[i] == 6 * i);
  for (int i = 0; i < SMALL; i++) CHECK(device->small_total[i] == 6 - 3 * i);
  return NULL;
}

int main(void) {
  pthread_barrier_init(&barrier, NULL, DEVICES);
  for (reduces = 0; reduces < 2; reduces++) {
    pthread_t threads[DEVICES];
    for (int n = 0; n < DEVICES; n++) CHECK(pthread_create(&threads[n], NULL, run, &devices[n]) == 0);
    for (int n = 0; n < DEVICES; n++) pthread_join(threads[n], NULL);
  }
  CHECK(devices[0].moved == 2 && devices[0].reduced == 1);
  puts("passed");
}
