//! Small kernels written in PTX. Expected values come from the PTX ISA, from IEEE 754 and from the crate `half`.

mod control;
mod faults;
mod floats;
mod integers;
mod races;
mod warps;

use anyhow::Result;
use xla_aot_emulator::{Launch, Module, Parameter, Region};

/// The kernel's body starts on this line.
const FIRST_LINE: usize = 5;

/// A kernel with a read-only region `input` and a region `output`, whose addresses are in `%in` and `%out`.
///
/// `%t` and `%b` are the numbers of the thread and the block. `shared` is 4096 bytes, and the thread's word of each
/// memory is at `%my_in`, `%my_out` and `%my_shared`.
#[derive(Clone, Copy)]
struct Kernel<'a> {
    declarations: &'a str,
    body: &'a str,
    grid: [u32; 3],
    block: [u32; 3],
}

fn kernel(threads: u32, body: &str) -> Kernel<'_> {
    Kernel { declarations: "", body, grid: [1; 3], block: [threads, 1, 1] }
}

#[derive(Clone, Copy)]
#[repr(align(32))]
struct Aligned([u32; 8]);

impl Kernel<'_> {
    fn blocks(self, count: u32) -> Self {
        Self { grid: [count, 1, 1], ..self }
    }

    fn text(self) -> String {
        let Self { declarations, body, .. } = self;
        format!(
            ".version 8.1\n.target sm_90\n.address_size 64 .extern .shared .align 16 .b8 shared[]; {declarations}\n\
            .entry k(.param .u64 input, .param .u64 output) {{ \
            .reg .pred %p<8>; .reg .b16 %h<8>; .reg .b32 %r<32>, %t, %b, %my_shared; \
            .reg .b64 %d<8>, %in, %out, %my_in, %my_out; \
            ld.param.u64 %in, [input]; ld.param.u64 %out, [output]; mov.u32 %t, %tid.x; mov.u32 %b, %ctaid.x; \
            mad.wide.u32 %my_in, %t, 4, %in; mad.wide.u32 %my_out, %t, 4, %out; mad.lo.u32 %my_shared, %t, 4, shared;\n\
            {body}\n}}"
        )
    }

    /// The output, which starts as zeros. It lies right after the input.
    fn try_run(self, input: &[u32], outputs: usize) -> Result<Vec<u32>> {
        let start = input.len().next_multiple_of(8);
        let mut memory = vec![Aligned([0; 8]); (start + outputs).div_ceil(8)];
        memory.iter_mut().flat_map(|words| &mut words.0).zip(input).for_each(|(word, &given)| *word = given);
        let base = memory.as_mut_ptr().expose_provenance();
        let regions = [("input", 0, input.len()), ("output", start, outputs)].map(|(name, start, words)| {
            let (address, bytes) = ((base + 4 * start) as u64, 4 * words as u64);
            Region { address, host: address, bytes, is_writable: name == "output", name: name.into() }
        });
        let parameters = &[Parameter::Pointer(0), Parameter::Pointer(1)];
        let launch = Launch { grid: self.grid, block: self.block, shared_bytes: 4096, parameters, memory: &regions };
        // SAFETY: both regions are within `memory`.
        unsafe { Module::parse(self.text())?.launch("k", &launch) }?;
        Ok(memory.iter().flat_map(|words| words.0).skip(start).take(outputs).collect())
    }

    /// The input counts from 0 to 1023.
    #[track_caller]
    fn run(self, outputs: usize) -> Vec<u32> {
        self.try_run(&Vec::from_iter(0..1024), outputs).unwrap()
    }

    /// The output has 256 words.
    #[track_caller]
    fn fails(self, expected: &str) {
        let error = format!("{:#}", self.try_run(&Vec::from_iter(0..1024), 256).expect_err(self.body));
        assert!(error.contains(expected), "{error}\nlacks: {expected}\nfor: {}", self.body);
    }
}

/// Runs `body` once for each operand, which is in `%d1`, `%r1` and `%h1`. The result is whichever of `%d0`, `%r0`,
/// `%h0` and `%p0` the body names.
fn map(body: &str, operands: &[u64]) -> Vec<u64> {
    let widenings =
        [("%r0", "cvt.u64.u32 %d0, %r0;"), ("%h0", "cvt.u64.u16 %d0, %h0;"), ("%p0", "selp.b64 %d0, 1, 0, %p0;")];
    let widen = widenings.iter().find(|(name, _)| body.contains(name)).map_or("", |(_, widen)| widen);
    let body = format!(
        "mad.lo.u32 %t, %b, 32, %t; setp.ge.u32 %p7, %t, {}; @%p7 ret; \
        mad.wide.u32 %my_in, %t, 8, %in; mad.wide.u32 %my_out, %t, 8, %out; \
        ld.global.b64 %d1, [%my_in]; cvt.u32.u64 %r1, %d1; cvt.u16.u64 %h1, %d1; {body}; {widen} st.global.b64 [%my_out], %d0;",
        operands.len()
    );
    let input = Vec::from_iter(operands.iter().flat_map(|&bits| [bits as u32, (bits >> 32) as u32]));
    let output = kernel(32, &body).blocks(operands.len().div_ceil(32) as u32).try_run(&input, input.len()).unwrap();
    output.chunks(2).map(|words| u64::from(words[0]) | u64::from(words[1]) << 32).collect()
}

#[track_caller]
fn check(cases: &[(&str, u64)]) {
    let wrong = |&(body, expected): &(&str, u64)| {
        let found = map(body, &[0])[0];
        (found != expected).then(|| format!("{body} gives {found:#x}, not {expected:#x}"))
    };
    let wrong = Vec::from_iter(cases.iter().filter_map(wrong));
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
