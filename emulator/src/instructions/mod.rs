//! The meaning of each instruction, as the PTX ISA gives it. A function here decodes one, and emits its steps.

mod approximate;
mod arithmetic;
mod atomic;
mod barrier;
mod bits;
mod compare;
mod convert;
mod copy;
mod exchange;
mod integer;
mod lanewise;
mod load;
pub mod matrix;
mod moves;

pub use atomic::Fences;
pub use barrier::Barriers;
pub use copy::Copies;

use crate::decode::Decoder;
use crate::hopper::{mbarrier, proxy, warpgroup, wgmma};
use crate::registers::first_lane;
use anyhow::{Result, bail};

pub fn decode(d: &mut Decoder) -> Result<()> {
    let opcode = d.opcode;
    match opcode {
        "add" | "sub" | "mul" | "mad" | "div" | "min" | "max" | "abs" | "neg" => {
            let ty = d.ty()?;
            if ty.format().is_some() { arithmetic::decode(d, ty) } else { integer::decode(d, ty) }
        }
        "addc" | "subc" | "madc" | "rem" | "mul24" | "mad24" | "sad" => d.ty().and_then(|ty| integer::decode(d, ty)),
        "fma" | "rcp" | "sqrt" | "copysign" => d.ty().and_then(|ty| arithmetic::decode(d, ty)),
        "rsqrt" | "ex2" | "lg2" | "sin" | "cos" | "tanh" => {
            d.require("approx")?;
            d.ty().and_then(|ty| approximate::decode(d, ty, false))
        }
        "dp4a" | "dp2a" => integer::dot_product(d),
        "and" | "or" | "xor" | "not" | "cnot" | "lop3" | "shl" | "shr" | "shf" | "popc" | "clz" | "bfind" | "brev"
        | "bfe" | "bfi" | "bmsk" | "szext" | "prmt" => bits::decode(d),
        "setp" | "set" => compare::compare(d),
        "selp" => compare::select(d),
        "testp" => compare::classify(d),
        "cvt" => convert::decode(d),
        "mov" => moves::mov(d),
        "cvta" => moves::convert_address(d),
        "ld" | "ldu" => load::load(d),
        "st" => load::store(d),
        "cp" => copy::decode(d),
        "atom" | "red" => atomic::update(d),
        "fence" if d.flag("proxy") => proxy::fence(d),
        "fence" | "membar" => atomic::fence(d),
        "bar" | "barrier" => barrier::decode(d),
        "shfl" => exchange::shuffle(d),
        "vote" => exchange::vote(d),
        "redux" => exchange::reduce(d),
        "elect" => exchange::elect(d),
        "activemask" => exchange::active_mask(d),
        "ldmatrix" | "stmatrix" => matrix::transfer(d),
        "mma" => matrix::multiply(d),
        "wgmma" => wgmma::decode(d),
        "mbarrier" => mbarrier::decode(d),
        "setmaxnreg" => warpgroup::set_registers(d),
        // Launches never overlap here.
        "griddepcontrol" => d.require_one_of(&["wait", "launch_dependents"]).map(drop),
        "prefetch" => load::prefetch(d),
        "nanosleep" => d.ty().and_then(|ty| d.source(ty)).map(drop),
        "trap" => {
            d.emit(|warp, _, mask| bail!("thread {} traps", warp.thread(first_lane(mask))));
            Ok(())
        }
        _ => bail!("the instruction is unknown"),
    }
}
