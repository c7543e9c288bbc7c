// What the stand-in driver in mock-driver/ shares with the mocks of libraries that work on its stream.

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS = 0 };

// Flipped in device addresses, so that the host faults if it uses one.
#define DEVICE (UINT64_C(1) << 47)
#define HOST(address) ((void *)((address) ^ DEVICE))

#define REQUIRE(condition, status) do { if (!(condition)) return status; } while (0)
#define MAY_FAIL() do { int status = planned_failure(__func__); REQUIRE(!status, status); } while (0)

// A library's live objects, which count as leaked when the context is released.
extern _Atomic int mock_objects;

// If it is set, the driver calls it at the start of each function that may wait for all of a real GPU's work.
extern void (*mock_on_synchronizing_call)(const char *function);

int planned_failure(const char *function);

// Has the stream call `run` with a copy of the arguments.
int mock_enqueue(void *stream, void (*run)(const void *), const void *arguments, size_t bytes);
