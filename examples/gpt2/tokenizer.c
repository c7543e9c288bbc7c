#include "tokenizer.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

/* The most tokens that there may be. Those that the file lacks are empty. */
enum { VOCABULARY = 50257 };

static struct {
  unsigned char length;
  char bytes[255];
} vocabulary[VOCABULARY];

int load_vocabulary(const char *path) {
  FILE *file = fopen(path, "rb");
  if (!file) return 0;
  int count = 0;
  while (count < VOCABULARY && fread(&vocabulary[count].length, 1, 1, file) &&
         fread(vocabulary[count].bytes, vocabulary[count].length, 1, file)) {
    count++;
  }
  fclose(file);
  return count >= 256; /* Each byte must have a token. */
}

void print_token(int32_t token) { fwrite(vocabulary[token].bytes, 1, vocabulary[token].length, stdout); }

/* VOCABULARY if there is no such token. */
static int32_t find(const char *bytes, int length) {
  int32_t token = 0;
  while (token < VOCABULARY && (vocabulary[token].length != length || memcmp(vocabulary[token].bytes, bytes, length))) token++;
  return token;
}

static enum class { SPACE, LETTER, DIGIT, OTHER } class_of(unsigned char c) {
  return isspace(c) ? SPACE : isalpha(c) || c > 127 ? LETTER : isdigit(c) ? DIGIT : OTHER;
}

/* Tokens merge only within a word: a contraction, or a run of one class with the space before it. */
static int word_length(const char *text) {
  static const char *const contractions[] = {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d", NULL};
  for (const char *const *word = contractions; *word; word++) {
    if (strncmp(text, *word, strlen(*word)) == 0) return strlen(*word);
  }
  int length = text[0] == ' ' && text[1] && class_of(text[1]) != SPACE;
  enum class class = class_of(text[length]);
  while (text[length] && class_of(text[length]) == class) length++;
  return length - (class == SPACE && length > 1 && text[length]);
}

/* A token's number is its rank, so the pair that makes the lowest merges first. */
static int encode_word(const char *word, int length, int32_t *tokens) {
  for (int index = 0; index < length; index++) tokens[index] = find(word + index, 1);
  for (int count = length;; count--) {
    int32_t best = VOCABULARY;
    int place = 0;
    for (int index = 0, start = 0; index + 1 < count; start += vocabulary[tokens[index++]].length) {
      int32_t merged = find(word + start, vocabulary[tokens[index]].length + vocabulary[tokens[index + 1]].length);
      if (merged < best) best = merged, place = index;
    }
    if (best == VOCABULARY) return count;
    tokens[place] = best;
    memmove(&tokens[place + 1], &tokens[place + 2], (count - place - 2) * sizeof *tokens);
  }
}

int encode(const char *text, int32_t *tokens) {
  int count = 0;
  for (int length; *text; text += length) {
    length = word_length(text);
    count += encode_word(text, length, tokens + count);
  }
  return count;
}
