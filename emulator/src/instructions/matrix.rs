//! The tensor cores' instructions for one warp.
//!
//! A register holds part of a matrix of 8 rows of 16 bytes: each four lanes hold a row. Larger fragments are several
//! such matrices, as in the ISA's sections "Matrix Fragments for mma.m16n8k8", "m16n8k16" and "m16n8k32".

use crate::decode::Decoder;
use crate::float::{Format, Rounding, f16_to_f32};
use crate::kernel::Flow;
use crate::registers::{ALL_LANES, LANES, Register, Registers, per_lane};
use crate::types::{Kind, Space, Type};
use anyhow::{Result, bail, ensure};

const ROW_BYTES: usize = 16;

/// Of a matrix of 8 by 8 elements of 16 bits.
#[inline(always)]
fn transpose(words: &[u32; LANES]) -> [u32; LANES] {
    let element = |row: usize, column: usize| words[row * 4 + column / 2] >> (column % 2 * 16) & 0xffff;
    per_lane(|lane| element(lane % 4 * 2, lane / 4) | element(lane % 4 * 2 + 1, lane / 4) << 16)
}

/// `ldmatrix` and `stmatrix`. Each eight lanes give the addresses of the rows of one matrix.
pub fn transfer(d: &mut Decoder) -> Result<()> {
    ["sync", "aligned", "m8n8", "b16"].into_iter().try_for_each(|name| d.require(name))?;
    let count: usize = d.require_one_of(&["x1", "x2", "x4"])?[1..].parse()?;
    let (is_transposed, space, givers) = (d.flag("trans"), d.space(), ALL_LANES >> (LANES - 8 * count));
    ensure!(matches!(space, Space::Shared | Space::Generic), "it takes only shared memory");
    let is_load = d.opcode == "ldmatrix";
    let (registers, address) = if is_load {
        (d.destinations(Type::B32, count)?, d.address(space)?)
    } else {
        let address = d.address(space)?;
        (d.sources(Type::B32, count)?, address)
    };
    d.emit(
        #[inline(always)]
        move |warp, block, mask| {
            if !warp.has_gathered(ALL_LANES, mask)? {
                return Ok(Flow::Blocked);
            }
            let (addresses, mut matrices) = (address.get(&warp.registers), [[0u32; LANES]; 4]);
            let orient = |words: &[u32; LANES]| if is_transposed { transpose(words) } else { *words };
            let access = warp.access(address.space, &addresses, ROW_BYTES, givers);
            if is_load {
                block.memory.load(&access, |lane, row| {
                    let words = &mut matrices.as_flattened_mut()[lane * 4..][..4];
                    words
                        .iter_mut()
                        .zip(row.as_chunks().0)
                        .for_each(|(word, &bytes)| *word = u32::from_le_bytes(bytes));
                })?;
                registers
                    .iter()
                    .zip(&matrices)
                    .for_each(|(to, words)| warp.registers.set_row(to.low, &orient(words), mask));
            } else {
                registers
                    .iter()
                    .zip(&mut matrices)
                    .for_each(|(from, words)| *words = orient(warp.registers.row(from.low)));
                block.memory.store(&access, |lane, row| {
                    let words = &matrices.as_flattened()[lane * 4..][..4];
                    row.as_chunks_mut().0.iter_mut().zip(words).for_each(|(bytes, word)| *bytes = word.to_le_bytes());
                })?;
            }
            Ok(Flow::Next)
        },
    );
    Ok(())
}

/// The value of the element of a factor that starts at bit `shift` of each word. Tensor cores keep denormals.
#[inline(always)]
pub fn factors(ty: Type, words: &[u32; LANES], shift: u32) -> [f32; LANES] {
    match ty.kind {
        Kind::Float(Format::F16) => per_lane(|lane| f16_to_f32(words[lane] >> shift)),
        Kind::Float(Format::BF16) => per_lane(|lane| f32::from_bits(words[lane] >> shift << 16)),
        // The hardware ignores the bits that TF32 lacks.
        Kind::Float(Format::TF32) => per_lane(|lane| f32::from_bits(words[lane] & !0x1fff)),
        Kind::Float(format) => per_lane(|lane| format.decode(u64::from(words[lane] >> shift & 0xff)) as f32),
        Kind::Signed => per_lane(|lane| f32::from((words[lane] >> shift) as i8)),
        _ => per_lane(|lane| f32::from((words[lane] >> shift) as u8)),
    }
}

pub const MAX_DEPTH: usize = 32;

/// A factor by depth, then by its row of A or column of B. `GROUPS` registers lie side by side, and the next go deeper.
#[inline(always)]
pub fn unpack<const GROUPS: usize>(
    registers: &Registers,
    fragment: &[Register],
    ty: Type,
) -> [[[f32; 8]; GROUPS]; MAX_DEPTH] {
    let (mut factor, per_word) = ([[[0.0; 8]; GROUPS]; MAX_DEPTH], (32 / ty.bits) as usize);
    for (number, register) in fragment.iter().enumerate() {
        for element in 0..per_word {
            let values = factors(ty, registers.row(register.low), element as u32 * ty.bits);
            for thread in 0..4 {
                let depth = (number / GROUPS * 4 + thread) * per_word + element;
                factor[depth][number % GROUPS] = std::array::from_fn(|line| values[line * 4 + thread]);
            }
        }
    }
    factor
}

/// The arithmetic of a warp's product of 16 by 8.
#[derive(Clone, Copy)]
pub struct Product {
    result: Type,
    saturates: bool,
}

impl Product {
    pub fn new(d: &mut Decoder, result: Type, [lhs, rhs]: [Type; 2]) -> Result<Self> {
        let is_valid = |factor: Type| match (factor.kind, factor.bits) {
            (Kind::Signed | Kind::Unsigned, 8) => result == Type::S32,
            (Kind::Float(Format::BF16), 16) | (Kind::Float(Format::TF32), 32) => result == Type::F32,
            (Kind::Float(Format::F16), 16) | (Kind::Float(_), 8) => matches!(result, Type::F32 | Type::F16),
            _ => false,
        };
        ensure!(is_valid(lhs) && is_valid(rhs) && lhs.bits == rhs.bits, "it does not take these types");
        Ok(Self { result, saturates: result == Type::S32 && d.flag("satfinite") })
    }

    /// Sets `to` to `a` times `b` plus `c`. The factors are by depth.
    #[inline(always)]
    pub fn add<'b>(
        self,
        registers: &mut Registers,
        a: &[[[f32; 8]; 2]],
        b: impl Fn(usize) -> &'b [f32; 8],
        c: &[Register],
        to: &[Register],
    ) {
        let Self { result, saturates } = self;
        // The products are exact, and the ISA leaves the order and rounding of their sum open.
        let mut products = [[0f64; 8]; 16];
        for (k, a) in a.iter().enumerate() {
            let b = b(k);
            for (row, &a) in products.iter_mut().zip(a.as_flattened()) {
                *row = std::array::from_fn(|column| f64::from(a).mul_add(b[column].into(), row[column]));
            }
        }
        // A lane has two neighbours in one row, and the two that lie eight rows below them.
        let product = |element: usize, lane: usize| products.as_flattened()[element / 2 * 64 + lane * 2 + element % 2];
        let mut results = [[0; LANES]; 4];
        for (number, (words, c)) in results.iter_mut().zip(c).enumerate() {
            let c = registers.row(c.low);
            *words = match result {
                Type::F32 => {
                    per_lane(|lane| ((f64::from(f32::from_bits(c[lane])) + product(number, lane)) as f32).to_bits())
                }
                Type::S32 => per_lane(|lane| {
                    let (c, product) = (c[lane] as i32, product(number, lane) as i32);
                    (if saturates { c.saturating_add(product) } else { c.wrapping_add(product) }) as u32
                }),
                _ => per_lane(|lane| {
                    let sum =
                        |half: usize| f64::from(f16_to_f32(c[lane] >> (16 * half))) + product(2 * number + half, lane);
                    let [low, high] = [0, 1].map(|half| Format::F16.encode(sum(half), Rounding::NearestEven) as u32);
                    low | high << 16
                }),
            };
        }
        to.iter().zip(&results).for_each(|(to, words)| registers.set_row(to.low, words, ALL_LANES));
    }
}

/// `mma`, with a result of 16 by 8.
pub fn multiply(d: &mut Decoder) -> Result<()> {
    ["sync", "aligned", "row", "col"].into_iter().try_for_each(|name| d.require(name))?;
    let depth: usize = d.require_one_of(&["m16n8k4", "m16n8k8", "m16n8k16", "m16n8k32"])?["m16n8k".len()..].parse()?;
    let [result, lhs, rhs, addend] = [d.ty()?, d.ty()?, d.ty()?, d.ty()?];
    let product = Product::new(d, result, [lhs, rhs])?;
    ensure!(addend == result, "it does not take these types");
    let words @ (1 | 2) = depth * lhs.bytes() as usize / ROW_BYTES else { bail!("the shape does not fit the type") };
    let sums = result.bytes() as usize;
    let to = d.destinations(Type::B32, sums)?;
    let (a, b, c) = (d.sources(Type::B32, 2 * words)?, d.sources(Type::B32, words)?, d.sources(Type::B32, sums)?);
    d.emit(
        #[inline(always)]
        move |warp, _, mask| {
            if !warp.has_gathered(ALL_LANES, mask)? {
                return Ok(Flow::Blocked);
            }
            let registers = &mut warp.registers;
            let (a, b) = (unpack::<2>(registers, &a, lhs), unpack::<1>(registers, &b, rhs));
            product.add(registers, &a[..depth], |k| &b[k][0], &c, &to);
            Ok(Flow::Next)
        },
    );
    Ok(())
}
