// For each layout.c, which tells the compiler how the structs that it generates are laid out, so that the headers are
// the only place that says so. No object holds such a file: build.rs compiles it for each triple, and makes each
// constant a field of the Rust struct `Layout`.

#define NUMBER(name, value) const uint64_t name = value;
// Its offset and its size.
#define MEMBER(prefix, type, member) \
  const uint64_t prefix##_##member[2] = {offsetof(type, member), sizeof(((type *)0)->member)};
