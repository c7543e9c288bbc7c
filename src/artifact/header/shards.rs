//! The run function of an entry with bound shards, which also takes the device's file of them.
//!
//! The object's function takes the shards as further arguments. It has another name, so that a program that knows
//! nothing of shards can neither be compiled nor linked, and never passes too few.

use super::Section;
use crate::artifact::{BoundShards, string_literal};
use std::fmt;

impl Section<'_> {
    /// `symbol` is the object's function, and `rest` the parameters that every run function has.
    pub(super) fn function_with_shards(
        &self,
        f: &mut fmt::Formatter,
        shards: &BoundShards,
        symbol: &str,
        rest: &str,
    ) -> fmt::Result {
        let (name, given, bytes) = (self.name, self.signature.parameters.len(), shards.file_bytes);
        let (devices, weights) = (shards.files.len(), shards.weights.len());
        let files = String::from_iter(shards.files.iter().map(|file| format!("\n    {},", string_literal(file))));
        let offsets = String::from_iter(shards.weights.iter().map(|weight| format!("\n    {},", weight.offset)));
        let copy_args =
            String::from_iter((given > 0).then(|| format!("\n  for (at = 0; at < {given}; at++) all[at] = args[at];")));
        write!(
            f,
            r#"static inline int {name}_run(const void *shards, size_t shards_bytes,
    {rest});

/* Each device holds only its shards of the bound weights. They are in the artifact's file of this name, or null if
   there is no such device. Read or map all of it at a multiple of 8, and give that to each of the device's calls.
   Anything else gives XLA_AOT_ERROR_SHARDS. One file serves every entry of the model. */
static inline const char *{name}_shards_file(size_t device) {{
  static const char *const files[] = {{{files}
  }};
  return device < {devices} ? files[device] : NULL;
}}
#define {name}_SHARDS_BYTES ((size_t){bytes})
#ifndef XLA_AOT_ERROR_SHARDS
#define XLA_AOT_ERROR_SHARDS 18
#endif

/* Only for {name}_run. */
int {symbol}({rest});

static inline int {name}_run(const void *shards, size_t shards_bytes,
    {rest}) {{
  static const size_t offsets[] = {{{offsets}
  }};
  const void *all[{given} + {weights}];
  const int has_device = options && options->size >= offsetof(xla_aot_options, device) + sizeof options->device;
  const char *file = {name}_shards_file(has_device ? options->device : 0), *start = (const char *)shards;
  size_t at = 0;
  if (!file) return XLA_AOT_ERROR_DEVICE;
  if (!shards || (uintptr_t)shards % 8 || shards_bytes != {name}_SHARDS_BYTES) return XLA_AOT_ERROR_SHARDS;
  /* A file starts with its own name. */
  do {{
    if (start[at] != file[at]) return XLA_AOT_ERROR_SHARDS;
  }} while (file[at++]);
  (void)args;{copy_args}
  for (at = 0; at < {weights}; at++) all[{given} + at] = start + offsets[at];
  return {symbol}(all, results, scratch, options);
}}

"#
        )
    }
}
