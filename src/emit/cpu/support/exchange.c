// Exchanges between devices, through the hooks in the options.

#include "support.h"

// `table` has room for the address of each array.
INTERNAL int xla_aot_start_exchange(struct call *call, const struct exchange *exchange, void **table) {
  if (!call->options.start_exchange || !call->options.end_exchange) return fail(call, XLA_AOT_ERROR_HOOK_MISSING);
  uint64_t first_operand = exchange->sent_count + exchange->received_count;
  uint64_t arrays = first_operand + exchange->fixed.operand_count;
  for (uint64_t array = 0; array < arrays; array++) table[array] = address(call, exchange->locations[array]);
  struct route route = exchange->routes[call->device];
  xla_aot_exchange own = exchange->fixed;
  own.target_count = exchange->sent_count ? route.target_count : 0;
  own.source_count = exchange->received_count ? route.source_count : 0;
  own.targets = exchange->peers + route.first_target;
  own.sources = exchange->peers + route.first_source;
  own.sent = (const void *const *)table;
  own.received = table + exchange->sent_count;
  own.operands = own.sent + first_operand;
  xla_aot_restore_float_mode(call->callers_float_mode);
  return finish_hook(call, call->options.start_exchange(call->options.context, &own));
}

INTERNAL int xla_aot_end_exchange(struct call *call, uint64_t id) {
  xla_aot_restore_float_mode(call->callers_float_mode);
  return finish_hook(call, call->options.end_exchange(call->options.context, id));
}
