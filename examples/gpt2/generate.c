/* Continues a prompt with GPT-2's most likely tokens.   Usage: generate VOCABULARY PROMPT COUNT */

#include "gpt2.h"
#include "tokenizer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static int fail(const char *message) {
  fprintf(stderr, "generate: %s\n", message);
  return 1;
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec * 1e-9;
}

int main(int argc, char **argv) {
  if (argc != 4) return fail("usage: generate VOCABULARY PROMPT COUNT");
  if (!load_vocabulary(argv[1])) return fail("cannot read the vocabulary");
  const int cache_dims[] = gpt2_decode_DIMS_OF_cache_0_0, context = cache_dims[1];
  int32_t *tokens = calloc(strlen(argv[2]) + context, sizeof *tokens);
  int known = encode(argv[2], tokens), count = atoi(argv[3]);
  if (known < 1 || count < 2 || count > context - known) {
    return fail("give a prompt and a count of 2 or more that fit in the cache together");
  }

  /* Both entries work on one cache. It is donated: each array is also its own result, and is updated in place. */
  enum { CACHE_ARRAYS = gpt2_decode_RESULT_COUNT - 1 };
  static _Alignas(64) float cache[CACHE_ARRAYS][gpt2_decode_ELEMENTS_OF_cache_0_0];
  const void *prefill_args[gpt2_prefill_ARG_COUNT], *decode_args[gpt2_decode_ARG_COUNT];
  void *prefill_results[gpt2_prefill_RESULT_COUNT], *decode_results[gpt2_decode_RESULT_COUNT];
  for (int array = 0; array < CACHE_ARRAYS; array++) {
    prefill_args[gpt2_prefill_INDEX_OF_cache_0_0 + array] = cache[array];
    prefill_results[gpt2_prefill_RESULT_INDEX_OF_cache_0_0 + array] = cache[array];
    decode_args[gpt2_decode_INDEX_OF_cache_0_0 + array] = cache[array];
    decode_results[gpt2_decode_RESULT_INDEX_OF_cache_0_0 + array] = cache[array];
  }
  void *scratch = aligned_alloc(XLA_AOT_SCRATCH_ALIGNMENT, gpt2_scratch_bytes(NULL));

  const gpt2_prefill_sizes sizes = {.n = known};
  prefill_args[gpt2_prefill_INDEX_OF_tokens] = tokens;
  prefill_results[gpt2_prefill_RESULT_INDEX_OF_token] = &tokens[known];
  double start = now();
  int status = gpt2_prefill_run(&sizes, prefill_args, prefill_results, scratch, NULL);
  if (status != XLA_AOT_OK) return fail(status == XLA_AOT_ERROR_SIZES ? "the prompt is too long" : "the prefill failed");
  double prefilled = now();
  for (int index = 0; index <= known; index++) print_token(tokens[index]);

  for (int32_t position = known; position < known + count - 1; position++) {
    decode_args[gpt2_decode_INDEX_OF_token] = &tokens[position];
    decode_args[gpt2_decode_INDEX_OF_position] = &position;
    decode_results[gpt2_decode_RESULT_INDEX_OF_token] = &tokens[position + 1];
    if (gpt2_decode_run(decode_args, decode_results, scratch, NULL) != XLA_AOT_OK) return fail("decoding failed");
    print_token(tokens[position + 1]);
    fflush(stdout);
  }
  double decoded = now();

  printf("\ntokens:");
  for (int index = 0; index < known + count; index++) printf(" %d", tokens[index]);
  printf("\n");
  fprintf(stderr, "xla-aot: %.0f ms to load the weights and read %d tokens, then %.1f tokens a second\n",
          (prefilled - start) * 1e3, known, (count - 1) / (decoded - prefilled));
  return 0;
}
