// Linux's numbers, for the C library's `syscall`.

#if defined(__x86_64__)
enum { SYS_FUTEX = 202, SYS_OPENAT = 257, SYS_READ = 0, SYS_CLOSE = 3 };
#elif defined(__arm__)
enum { SYS_FUTEX = 240, SYS_OPENAT = 322, SYS_READ = 3, SYS_CLOSE = 6 };
#else
enum { SYS_FUTEX = 98, SYS_OPENAT = 56, SYS_READ = 63, SYS_CLOSE = 57 };
#endif

long syscall(long number, ...);
