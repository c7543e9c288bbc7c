// The layout of the structs that generated code reads and fills.

#include "../../tables/layout.h"
#include "support.h"

#define CALL(member) MEMBER(call, struct call, member)
CALL(args) CALL(results) CALL(scratch) CALL(constants) CALL(workspace) CALL(seed) CALL(device)

#define MODEL(member) MEMBER(model, struct model, member)
NUMBER(sizeof_model, sizeof(struct model))
MODEL(arena_bytes) MODEL(workspace_bytes) MODEL(devices) MODEL(constants) MODEL(levels) MODEL(level_count)

NUMBER(sizeof_pace, sizeof(struct pace))

#define ROUTE(member) MEMBER(route, struct route, member)
NUMBER(sizeof_route, sizeof(struct route))
ROUTE(first_target) ROUTE(target_count) ROUTE(first_source) ROUTE(source_count)

#define EXCHANGE(member) MEMBER(exchange, struct exchange, member)
NUMBER(sizeof_exchange, sizeof(struct exchange))
EXCHANGE(routes) EXCHANGE(peers) EXCHANGE(locations) EXCHANGE(sent_count) EXCHANGE(received_count)
// The members of `fixed`, with their offsets in the whole of `struct exchange`.
#define FIXED(member) \
  const uint64_t exchange_##member[2] = {offsetof(struct exchange, fixed.member), sizeof(((xla_aot_exchange *)0)->member)};
FIXED(name) FIXED(signature) FIXED(id) FIXED(channel) FIXED(overlaps) FIXED(is_split) FIXED(array_count) FIXED(part_bytes)
FIXED(reducer) FIXED(type) FIXED(identity) FIXED(is_first_half) FIXED(operand_count)
