// What the support code needs of Linux and Android, but for threads.
//
// The CPUs that a process may keep busy are those of its affinity mask, or fewer if its cgroups have a quota. Rust's
// `available_parallelism`, which the runtime asks, counts alike.

#include "linux.h"
#include "platform.h"

int sched_getaffinity(int process, size_t bytes, uint64_t *mask);

enum { AT_FDCWD = -100, O_RDONLY_CLOEXEC = 02000000 };
enum { LIST_BYTES = 4096, PATH_BYTES = LIST_BYTES + 64 };
#define UNLIMITED (~(size_t)0)

#ifndef __ANDROID__
// Leaves the start of a file in `text`, which is empty if it cannot be read. Unlike `read`, `syscall` is no point at
// which a thread can be cancelled.
OUTLINED void read_file(const char *path, char *text, size_t bytes) {
  long file = syscall(SYS_OPENAT, (long)AT_FDCWD, path, (long)O_RDONLY_CLOEXEC), length = 0;
  if (file >= 0) {
    length = syscall(SYS_READ, file, text, bytes - 1);
    syscall(SYS_CLOSE, file);
  }
  text[length > 0 ? length : 0] = 0;
}

// Returns the new end of the string.
OUTLINED char *append(char *end, const char *text) {
  while ((*end = *text++)) end++;
  return end;
}

// A number of a file in the folder that `path` names up to `end`, after so many `spaces`. It is 0 for "max" and "-1".
OUTLINED size_t read_number(char *path, char *end, const char *name, int spaces) {
  char text[64], *at = text;
  append(end, name);
  read_file(path, text, sizeof text);
  while (spaces && *at) spaces -= *at++ == ' ';
  size_t number = 0;
  while (*at >= '0' && *at <= '9') number = 10 * number + (*at++ - '0');
  return number;
}

// The least quota of a cgroup and its ancestors, in whole CPUs. A container may see its own cgroup as the root, so a
// folder that does not exist is passed over.
static size_t quota_of_cgroup(const char *cgroup, int is_v2) {
  char path[PATH_BYTES], *root = append(path, is_v2 ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu");
  size_t least = UNLIMITED;
  for (char *end = append(root, cgroup);;) {
    size_t quota = read_number(path, end, is_v2 ? "/cpu.max" : "/cpu.cfs_quota_us", 0);
    size_t period = quota ? read_number(path, end, is_v2 ? "/cpu.max" : "/cpu.cfs_period_us", is_v2) : 0;
    if (period) least = MIN(least, quota / period);
    if (end == root) return least;
    do end--;
    while (end > root && *end != '/');
  }
}

// Each line is "ID:CONTROLLERS:CGROUP". That of version 2 has no controllers.
static size_t cpus_in_quota(void) {
  char list[LIST_BYTES];
  read_file("/proc/self/cgroup", list, sizeof list);
  size_t least = UNLIMITED;
  for (char *at = list; *at;) {
    const char *cgroup = 0;
    int colons = 0, is_v2 = 0, has_cpu = 0;
    for (; *at && *at != '\n'; at++) {
      if (cgroup || (*at != ':' && *at != ',')) continue;
      if (*at == ':' && ++colons == 2) cgroup = at + 1;
      if (cgroup) is_v2 = at[-1] == ':';
      else has_cpu |= at[1] == 'c' && at[2] == 'p' && at[3] == 'u' && (at[4] == ',' || at[4] == ':');
    }
    if (*at) *at++ = 0;
    size_t quota = cgroup && (is_v2 || has_cpu) ? quota_of_cgroup(cgroup, is_v2) : UNLIMITED;
    least = MIN(least, quota);
  }
  return least;
}
#endif

size_t xla_aot_available_cpus(void) {
  uint64_t mask[128];
#ifdef __ANDROID__
  // An app has no quota, and its attempts to read these files would be logged as violations.
  size_t count = 0, quota = UNLIMITED;
#else
  size_t count = 0, quota = cpus_in_quota();
#endif
  if (sched_getaffinity(0, sizeof mask, mask) == 0) {
    for (size_t word = 0; word < 128; word++) {
      for (uint64_t bits = mask[word]; bits; bits &= bits - 1) count++;
    }
  }
  return count && quota ? MIN(count, quota) : 1;
}

#if defined(__aarch64__) || defined(__arm__)
unsigned long getauxval(unsigned long key);

void xla_aot_hwcaps(unsigned long words[2]) {
  enum { AT_HWCAP = 16, AT_HWCAP2 = 26 };
  words[0] = getauxval(AT_HWCAP);
  words[1] = getauxval(AT_HWCAP2);
}
#endif
