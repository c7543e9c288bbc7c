//! What the header of a CUDA object says of its functions.

use super::{Section, comment};
use crate::artifact::{CallbackKind, Callee, CudaManifest, Step};
use std::fmt;
use std::ops::Range;

/// What the kernels are for.
pub(super) fn processor(cuda: &CudaManifest) -> String {
    comment(&Vec::from_iter(cuda.architectures().into_iter().map(String::from)).join(", "))
}

/// The functions that serve all entries.
pub(super) fn functions(f: &mut fmt::Formatter, name: &str) -> fmt::Result {
    write!(
        f,
        r#"/* Each function that gives a status works in the calling thread's current CUDA context, which cudaSetDevice chooses.
   If there is none, it makes the first GPU's primary context current. It opens libcuda.so.1 if that is not yet done. */

/* Loads the kernels and uploads the constants, unless the context has them. The first run in a context does so too. */
int {name}_load(void);

/* Waits for the context's work, and frees what was loaded into it. No other call of the model may be under way in that
   context, and a graph that holds one must not be launched again. A later run loads the model anew. */
int {name}_unload(void);

/* Why the calling thread's last failure in this model happened. The text lasts until its next. */
const char *{name}_last_error(void);

"#
    )
}

/// The end of the comment on the run functions.
pub(super) const CALL: &str = "

   The two tables are in the host's memory. The arrays and scratch are in the GPU's, and each array is aligned to 16
   bytes. A call queues its work on options->stream and returns, so a fault may only show when you wait for that stream.
   After an error, what was queued still runs. A call itself waits for the stream only to read the choice of a
   conditional or the condition of a while loop, and round a hook, which is given copies in the host's memory.";

/// Whether the host waits for the GPU at this step, even if the options have no hook.
fn waits(step: &Step) -> bool {
    match step {
        Step::Launch { .. } | Step::Matmul(_) | Step::Copy { .. } | Step::Repeat { .. } => false,
        Step::Seed { .. } | Step::DeviceNumber { .. } => false,
        Step::HostCall(call) => !matches!(&call.callee, Callee::Callback(it) if it.kind == CallbackKind::DebugPrint),
        _ => true,
    }
}

impl Section<'_> {
    /// `routines` are the numbers of the entry's.
    pub(super) fn capture(&self, f: &mut fmt::Formatter, cuda: &CudaManifest, routines: Range<usize>) -> fmt::Result {
        let routines = cuda.builds.iter().flat_map(|build| &build.routines[routines.clone()]);
        let is_capturable = !routines.flat_map(|steps| Step::all(steps)).any(waits);
        writeln!(f, "/* Whether a call without hooks never waits, so that it can be captured in a CUDA graph. */")?;
        writeln!(f, "#define {}_IS_CAPTURABLE {}", self.name, u8::from(is_capturable))
    }
}
