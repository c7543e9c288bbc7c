//! Makes this thread flush denormals, as kernels do. The Rust that runs meanwhile must not compute with floats.

use std::arch::asm;

/// Restores the floating-point mode when dropped.
pub struct Flushing {
    before: Mode,
}

impl Flushing {
    pub fn start() -> Self {
        let before = mode();
        set_mode(before | FLUSH);
        Self { before }
    }

    /// Runs `work`, which may compute with floats, in the mode from before.
    pub fn except<T>(&self, work: impl FnOnce() -> T) -> T {
        set_mode(self.before);
        // Opaque, so that none of its arithmetic moves across the changes of mode.
        let result = std::hint::black_box(std::hint::black_box(work)());
        set_mode(self.before | FLUSH);
        result
    }
}

impl Drop for Flushing {
    fn drop(&mut self) {
        set_mode(self.before);
    }
}

cfg_select! {
    target_arch = "x86_64" => {
        type Mode = u32;

        /// MXCSR's FTZ and DAZ.
        const FLUSH: Mode = 1 << 15 | 1 << 6;

        fn mode() -> Mode {
            let mut mode = 0;
            // SAFETY: this writes four bytes to `mode`.
            unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut mode, options(nostack)) };
            mode
        }

        fn set_mode(mode: Mode) {
            // SAFETY: the value differs from one read earlier only in how denormals are treated.
            unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const mode, options(nostack)) };
        }
    }
    target_arch = "aarch64" => {
        type Mode = u64;

        /// FPCR's FZ.
        const FLUSH: Mode = 1 << 24;

        fn mode() -> Mode {
            let mode;
            // SAFETY: this only reads a register.
            unsafe { asm!("mrs {}, fpcr", out(reg) mode, options(nostack)) };
            mode
        }

        fn set_mode(mode: Mode) {
            // SAFETY: the value differs from one read earlier only in how denormals are treated.
            unsafe { asm!("msr fpcr, {}", in(reg) mode, options(nostack)) };
        }
    }
}
