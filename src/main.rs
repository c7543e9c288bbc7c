use std::alloc::{GlobalAlloc, Layout, System};
use std::io::Write;

/// The system's allocator, except that running out of memory gives exit status 3, where Rust would abort.
struct ExitWhenExhausted;

#[global_allocator]
static ALLOCATOR: ExitWhenExhausted = ExitWhenExhausted;

fn or_exit(block: *mut u8, bytes: usize) -> *mut u8 {
    if block.is_null() {
        // Standard error is unbuffered, so this allocates nothing.
        writeln!(std::io::stderr(), "error: out of memory: cannot allocate {bytes} bytes").ok();
        // SAFETY: `_exit` has no preconditions. Unlike `exit`, it runs no handlers, which might allocate.
        unsafe { libc::_exit(3) }
    }
    block
}

// SAFETY: every request goes to `System` unchanged, and nothing here unwinds.
unsafe impl GlobalAlloc for ExitWhenExhausted {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        or_exit(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        or_exit(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: the caller keeps the same contract, and `block` came from `System`.
        or_exit(unsafe { System.realloc(block, layout, bytes) }, bytes)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the same contract, and `block` came from `System`.
        unsafe { System.dealloc(block, layout) }
    }
}

/// Defines functions that inkwell mentions and we never call. The real ones would link all of LLVM's back ends, whose
/// constructors run at every start, and its interpreter, which needs libffi.
macro_rules! unused_initialisers {
    ($($name:ident)*) => {$(
        // SAFETY: the linker takes a library's definition only if there is no other.
        #[unsafe(no_mangle)]
        extern "C" fn $name() {
            unreachable!("{} is not linked", stringify!($name))
        }
    )*};
}

unused_initialisers! {
    LLVM_InitializeAllAsmParsers LLVM_InitializeAllAsmPrinters LLVM_InitializeAllDisassemblers
    LLVM_InitializeAllTargetInfos LLVM_InitializeAllTargetMCs LLVM_InitializeAllTargets
    LLVM_InitializeNativeAsmParser LLVM_InitializeNativeAsmPrinter LLVM_InitializeNativeDisassembler
    LLVM_InitializeNativeTarget LLVMLinkInInterpreter LLVMLinkInMCJIT
}

fn main() -> std::process::ExitCode {
    // A write past `ulimit -f` then fails as on a full disk, and does not kill the process.
    // SAFETY: ignoring a signal installs no handler.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
    // Growing the heap in small steps takes a few hundredths of the time to compile.
    #[cfg(target_env = "gnu")]
    for parameter in [libc::M_TOP_PAD, libc::M_MMAP_THRESHOLD] {
        // SAFETY: no other thread is allocating yet.
        unsafe { libc::mallopt(parameter, 8 << 20) };
    }
    xla_aot::command_line()
}
