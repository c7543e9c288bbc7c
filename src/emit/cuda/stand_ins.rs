//! Replaces what only NVPTX knows with the parameters of an [`abi::ThreadEntry`], calls to the emulator and plain code.

use super::calls::{nvvm_name, operand, replace_call};
use crate::emit::function::Conversion;
use crate::runtime::cuda::emulator::abi::{self, Instruction};
use anyhow::{Result, bail};
use inkwell::FloatPredicate;
use inkwell::builder::Builder;
use inkwell::llvm_sys::core::{LLVMGetCalledValue, LLVMGetInlineAsmAsmString, LLVMIsAInlineAsm};
use inkwell::module::Module;
use inkwell::types::AnyTypeEnum;
use inkwell::values::{AsValueRef, BasicValueEnum, FunctionValue, InstructionOpcode, InstructionValue, IntValue};

/// The emulator's instruction for an intrinsic of NVVM.
pub fn instruction(name: &str) -> Option<Instruction> {
    Some(match name {
        "barrier.cta.sync.aligned.all" => Instruction::Barrier,
        "shfl.sync.bfly.i32" => Instruction::Shuffle,
        "ldmatrix.sync.aligned.m8n8.x4.b16.p3" => Instruction::LoadMatrices,
        "ldmatrix.sync.aligned.m8n8.x4.trans.b16.p3" => Instruction::LoadTransposedMatrices,
        "mma.m16n8k16.row.col.f32.f32" => Instruction::MultiplyF16,
        "mma.m16n8k16.row.col.bf16" => Instruction::MultiplyBf16,
        "mma.m16n8k8.row.col.tf32" => Instruction::MultiplyTf32,
        "mma.m16n8k32.row.col.s8" => Instruction::MultiplyS8,
        "cp.async.ca.shared.global.4.s" => Instruction::Copy4,
        "cp.async.ca.shared.global.8.s" => Instruction::Copy8,
        "cp.async.cg.shared.global.16.s" => Instruction::Copy16,
        "cp.async.commit.group" => Instruction::CommitCopies,
        "cp.async.wait.group" => Instruction::AwaitCopies,
        _ => return None,
    })
}

/// Returns the number of calls to the emulator.
pub fn replace_intrinsics<'c>(module: &Module<'c>, thread: FunctionValue<'c>) -> Result<u32> {
    let context = module.get_context();
    let (b, word, long) = (context.create_builder(), context.i32_type(), context.i64_type());
    let [_, block, number, execute, emulator] = thread.get_params()[..] else { unreachable!("a thread's parameters") };
    let pointer = emulator.get_type().into();
    let execute_type = context.void_type().fn_type(&[pointer, word.into(), word.into(), pointer], false);
    let instructions: Vec<_> = thread.get_basic_block_iter().flat_map(|block| block.get_instructions()).collect();
    b.position_before(&instructions[0]);
    let registers = b.build_alloca(long.array_type(abi::Registers::default().len() as u32), "")?;
    // SAFETY: one index on a scalar type is always well formed.
    let register = |number: u32| unsafe { b.build_gep(long, registers, &[word.const_int(number.into(), false)], "") };
    let mut sites = 0;
    for call in instructions {
        b.position_before(&call);
        if let Some(conversion) = conversion_of(call) {
            replace_call(call, convert(module, &b, conversion, call)?);
            continue;
        }
        let Some(name) = nvvm_name(call) else { continue };
        let is = |number, bits: u32| {
            operand(call, number).into_int_value().get_zero_extended_constant() == Some(bits.into())
        };
        let instruction = match (name.as_str(), instruction(&name)) {
            ("read.ptx.sreg.ctaid.x" | "read.ptx.sreg.tid.x", _) => {
                replace_call(call, if name.contains("ctaid") { block } else { number });
                continue;
            }
            // A shuffle must be among all lanes, with the warp as one segment.
            (_, Some(known)) if known != Instruction::Shuffle || is(0, u32::MAX) && is(3, 31) => known,
            _ => bail!("the emulator has no stand-in for{call}"),
        };
        // The last operand is the callee.
        for number in 0..call.get_num_operands() - 1 {
            let bits = match operand(call, number) {
                BasicValueEnum::PointerValue(address) => b.build_ptr_to_int(address, long, "")?,
                other => b.build_int_z_extend(b.build_bit_cast(other, word, "")?.into_int_value(), long, "")?,
            };
            b.build_store(register(number)?, bits)?;
        }
        let [site, instruction] = [sites, instruction as u32].map(|bits| word.const_int(bits.into(), false).into());
        let arguments = [emulator.into(), site, instruction, registers.into()];
        b.build_indirect_call(execute_type, execute.into_pointer_value(), &arguments, "")?;
        sites += 1;
        match call.get_type() {
            AnyTypeEnum::VoidType(_) => call.erase_from_basic_block(),
            AnyTypeEnum::StructType(results) => {
                let mut all = results.get_poison();
                for (ty, number) in results.get_field_types_iter().zip(0..) {
                    let result = b.build_load(ty, register(number)?, "")?;
                    all = b.build_insert_value(all, result, number, "")?.into_struct_value();
                }
                replace_call(call, all);
            }
            _ => replace_call(call, b.build_load(word, registers, "")?),
        }
    }
    Ok(sites)
}

/// The only assembly in kernels is that of conversions.
fn conversion_of(instruction: InstructionValue) -> Option<Conversion> {
    let call = Some(instruction).filter(|instruction| instruction.get_opcode() == InstructionOpcode::Call)?;
    // SAFETY: the instruction is a live call, and the text of its assembly lasts as long as the context.
    let text = unsafe {
        let (assembly, mut length) = (LLVMIsAInlineAsm(LLVMGetCalledValue(call.as_value_ref())), 0);
        if assembly.is_null() {
            return None;
        }
        let start = LLVMGetInlineAsmAsmString(assembly, &mut length);
        std::slice::from_raw_parts(start.cast::<u8>(), length)
    };
    Conversion::ALL.into_iter().find(|conversion| conversion.ptx().as_bytes() == text)
}

fn convert<'c>(
    module: &Module<'c>,
    b: &Builder<'c>,
    conversion: Conversion,
    call: InstructionValue<'c>,
) -> Result<BasicValueEnum<'c>> {
    let (context, first) = (module.get_context(), operand(call, 0));
    Ok(match conversion {
        Conversion::ToBf16Pair => {
            let [low, high] = [0, 1].map(|number| round_to_bf16(module, b, operand(call, number)));
            b.build_or(low?, b.build_left_shift(high?, context.i32_type().const_int(16, false), "")?, "")?.into()
        }
        Conversion::ToF16 => {
            let half = b.build_float_trunc(first.into_float_value(), context.f16_type(), "")?;
            b.build_bit_cast(half, context.i16_type(), "")?
        }
        Conversion::FromF16 => {
            let half = b.build_bit_cast(first, context.f16_type(), "")?;
            b.build_float_ext(half.into_float_value(), context.f32_type(), "")?.into()
        }
    })
}

/// To nearest even, in the low half of a word. Every NaN becomes the GPU's own.
fn round_to_bf16<'c>(module: &Module<'c>, b: &Builder<'c>, number: BasicValueEnum<'c>) -> Result<IntValue<'c>> {
    let word = module.get_context().i32_type();
    let [one, half, below_tie] = [1, 16, 0x7fff].map(|bits| word.const_int(bits, false));
    let (bits, number) = (b.build_bit_cast(number, word, "")?.into_int_value(), number.into_float_value());
    let is_odd = b.build_and(b.build_right_shift(bits, half, false, "")?, one, "")?;
    let carried = b.build_int_add(b.build_int_add(bits, below_tie, "")?, is_odd, "")?;
    let (is_nan, nan) =
        (b.build_float_compare(FloatPredicate::UNO, number, number, "")?, word.const_int(0x7fff, false));
    Ok(b.build_select(is_nan, nan, b.build_right_shift(carried, half, false, "")?, "")?.into_int_value())
}
