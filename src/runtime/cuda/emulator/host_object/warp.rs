//! The instructions that a warp executes as one. The positions of elements are those in the PTX ISA's sections
//! "Matrix Fragments for mma.m16n8k8", "m16n8k16 with floating point type" and "m16n8k32", and in "ldmatrix".

use super::abi::{Instruction, Registers};
use crate::array::ElementType;

pub const WARP: usize = 32;

/// The registers of each lane.
pub type Lanes<'a> = [&'a mut Registers; WARP];

/// # Safety
/// Operands that are addresses are those of as much memory as the instruction reads.
pub unsafe fn execute(instruction: Instruction, lanes: &mut Lanes) {
    let float = |bits: u32| f32::from_bits(bits);
    match instruction {
        Instruction::Shuffle => shuffle(lanes),
        // SAFETY: the caller's promise.
        Instruction::LoadMatrices | Instruction::LoadTransposedMatrices => unsafe {
            load_matrices(lanes, instruction == Instruction::LoadTransposedMatrices)
        },
        Instruction::MultiplyF16 => {
            let format = ElementType::F16.float_format().expect("a float type");
            multiply(lanes, &HALVES, |bits| format.decode(bits.into()) as f32)
        }
        Instruction::MultiplyBf16 => multiply(lanes, &HALVES, |bits| float(bits << 16)),
        // The hardware ignores the bits that TF32 lacks.
        Instruction::MultiplyTf32 => multiply(lanes, &WORDS, |bits| float(bits & !0x1fff)),
        Instruction::MultiplyS8 => multiply(lanes, &BYTES, |bits| i32::from(bits as i8)),
        _ => unreachable!("{instruction:?} is not a warp's"),
    }
}

fn shuffle(lanes: &mut Lanes) {
    let offered: [u64; WARP] = std::array::from_fn(|lane| lanes[lane][1]);
    for (lane, registers) in lanes.iter_mut().enumerate() {
        // The hardware reads five bits of the distance.
        registers[0] = offered[lane ^ (registers[2] as usize % WARP)];
    }
}

/// Each eight lanes name the rows of one matrix. Each four lanes then get a row of every matrix, or else a column.
///
/// # Safety
/// Each lane's operand is the address of 16 bytes.
unsafe fn load_matrices(lanes: &mut Lanes, transposed: bool) {
    let rows: [[u16; 8]; WARP] =
        // SAFETY: the caller's promise.
        std::array::from_fn(|lane| unsafe { super::pointer(lanes[lane][0]).cast::<[u16; 8]>().read_unaligned() });
    for (lane, registers) in lanes.iter_mut().enumerate() {
        let (line, first) = (lane / 4, lane % 4 * 2);
        for (matrix, register) in rows.chunks(8).zip(registers.iter_mut()) {
            let element = |at: usize| u64::from(if transposed { matrix[at][line] } else { matrix[line][at] });
            *register = element(first) | element(first + 1) << 16;
        }
    }
}

/// The row and column of a lane's element `i`, given the ISA's `groupID` and `threadID_in_group`.
type Position = fn(group: usize, thread: usize, i: usize) -> (usize, usize);

/// How the factors A and B of one type lie in registers: four for A, then two for B.
struct Fragments {
    bits: usize,
    a: Position,
    b: Position,
}

const HALVES: Fragments = Fragments {
    bits: 16,
    a: |group, thread, i| {
        (if matches!(i, 0..2 | 4..6) { group } else { group + 8 }, thread * 2 + (i & 1) + if i < 4 { 0 } else { 8 })
    },
    b: |group, thread, i| (thread * 2 + (i & 1) + if i < 2 { 0 } else { 8 }, group),
};

const WORDS: Fragments = Fragments {
    bits: 32,
    a: |group, thread, i| (if matches!(i, 0 | 2) { group } else { group + 8 }, if i < 2 { thread } else { thread + 4 }),
    b: |group, thread, i| (if i == 0 { thread } else { thread + 4 }, group),
};

const BYTES: Fragments = Fragments {
    bits: 8,
    a: |group, thread, i| {
        (if matches!(i, 0..4 | 8..12) { group } else { group + 8 }, thread * 4 + (i & 3) + if i < 8 { 0 } else { 16 })
    },
    b: |group, thread, i| (thread * 4 + (i & 3) + if i < 4 { 0 } else { 16 }, group),
};

/// Of C and D, for every type.
const SUMS: Position = |group, thread, i| (if i < 2 { group } else { group + 8 }, thread * 2 + (i & 1));

trait Number: Copy + Default {
    /// Adds the products of `lhs` and `rhs` to the number with these bits.
    fn accumulate(sum: u32, lhs: &[Self], rhs: &[Self]) -> u32;
}

impl Number for f32 {
    /// The products are exact, and the ISA leaves the order and rounding of their sum open.
    fn accumulate(sum: u32, lhs: &[Self], rhs: &[Self]) -> u32 {
        let (mut sum, mut at) = (f32::from_bits(sum) as f64, 0);
        // Not an iterator, which makes unoptimised builds several times slower.
        while at < lhs.len() {
            sum += lhs[at] as f64 * rhs[at] as f64;
            at += 1;
        }
        (sum as f32).to_bits()
    }
}

impl Number for i32 {
    fn accumulate(sum: u32, lhs: &[Self], rhs: &[Self]) -> u32 {
        sum.wrapping_add_signed(lhs.iter().zip(rhs).map(|(lhs, rhs)| lhs * rhs).sum())
    }
}

fn multiply<T: Number>(lanes: &mut Lanes, fragments: &Fragments, decode: impl Fn(u32) -> T) {
    let (bits, per_register) = (fragments.bits, 32 / fragments.bits);
    let (mut rows, mut columns) = ([[T::default(); 32]; 16], [[T::default(); 32]; 8]);
    for (lane, registers) in lanes.iter().enumerate() {
        let element = |first: usize, i: usize| {
            decode((registers[first + i / per_register] >> (i % per_register * bits) & ((1 << bits) - 1)) as u32)
        };
        for i in 0..4 * per_register {
            let (row, column) = (fragments.a)(lane >> 2, lane % 4, i);
            rows[row][column] = element(0, i);
        }
        for i in 0..2 * per_register {
            let (row, column) = (fragments.b)(lane >> 2, lane % 4, i);
            columns[column][row] = element(4, i);
        }
    }
    let depth = 8 * per_register;
    for (lane, registers) in lanes.iter_mut().enumerate() {
        for i in 0..4 {
            let (row, column) = SUMS(lane >> 2, lane % 4, i);
            registers[i] = T::accumulate(registers[6 + i] as u32, &rows[row][..depth], &columns[column]).into();
        }
    }
}
