//! Translates each value of a kernel.

use super::{Convention, Conversion, Translator};
use crate::kernel::{Binary, BufferId, Cast, Coordinate, Node, Predicate, Prim, Type, Unary, Value};
use crate::machine::DotOpcode;
use anyhow::{Context, Result};
use inkwell::attributes::{Attribute, AttributeLoc};
use inkwell::intrinsics::Intrinsic;
use inkwell::llvm_sys::core::{LLVMBuildFCmp, LLVMBuildICmp, LLVMBuildSelect, LLVMConstBitCast};
use inkwell::module::Linkage;
use inkwell::types::{AsTypeRef, BasicType, BasicTypeEnum, VectorType};
use inkwell::values::{
    AsValueRef, BasicMetadataValueEnum, BasicValue, BasicValueEnum, CallSiteValue, InstructionOpcode, IntValue,
    PointerValue,
};
use inkwell::{FloatPredicate, IntPredicate};

impl<'c> Translator<'c, '_> {
    pub(super) fn constant(&self, prim: Prim, lanes: &[u64]) -> BasicValueEnum<'c> {
        let integer = self.scalar_type(Prim::integer(prim.bits())).into_int_type();
        let scalar = |bits: &u64| {
            let bits = integer.const_int(*bits, false);
            // SAFETY: both types are scalars of one width, and the result is a constant of the second.
            unsafe { BasicValueEnum::new(LLVMConstBitCast(bits.as_value_ref(), self.scalar_type(prim).as_type_ref())) }
        };
        match lanes {
            [bits] => scalar(bits),
            _ => VectorType::const_vector(&lanes.iter().map(scalar).collect::<Vec<_>>()).into(),
        }
    }

    pub(super) fn word(&self, value: u32) -> IntValue<'c> {
        self.context.i32_type().const_int(value.into(), false)
    }

    fn table_entry(&self, entries: &[i64], index: IntValue<'c>) -> Result<BasicValueEnum<'c>> {
        let word = self.context.i64_type();
        let entries =
            word.const_array(&Vec::from_iter(entries.iter().map(|&entry| word.const_int(entry as u64, true))));
        // PTX files are joined as text, so even a private name must be the function's own.
        let name = format!("{}_table", self.function.get_name().to_string_lossy());
        let table = self.module.add_global(entries.get_type(), None, &name);
        table.set_initializer(&entries);
        table.set_constant(true);
        table.set_linkage(Linkage::Private);
        // SAFETY: the table holds such words, and there is one index.
        let address = unsafe { self.builder.build_gep(word, table.as_pointer_value(), &[index], "") }?;
        Ok(self.builder.build_load(word, address, "")?)
    }

    pub(super) fn node(&self, value: Value) -> Result<BasicValueEnum<'c>> {
        let (node, ty) = &self.kernel.values[value.index()];
        let llvm_type = self.llvm_type(*ty);
        let operands: Vec<BasicValueEnum<'c>> = node.operands().into_iter().map(|operand| self.get(operand)).collect();
        let b = &self.builder;
        Ok(match node {
            Node::Constant(_) | Node::Constants(_) | Node::Bound => unreachable!("{node:?} has no statement"),
            Node::Coordinate(coordinate) => self.coordinate(*coordinate)?,
            Node::Unary(op, _) => self.unary(*op, operands[0])?,
            Node::Binary(op, ..) => self.binary(*op, ty.prim, &operands)?,
            Node::Fma(..) => self.intrinsic_value("llvm.fma", &[llvm_type], &operands)?,
            Node::Dot(opcode, ..) => self.dot(*opcode, *ty, &operands)?,
            Node::FirstLane(_) => {
                let empty = llvm_type.into_vector_type().get_poison();
                self.opaque(b.build_insert_element(empty, operands[0], self.word(0), "")?.into(), 'w')?
            }
            Node::Permute(..) if ty.lanes == 8 => self.intrinsic_value("llvm.x86.avx2.permps", &[], &operands)?,
            Node::Permute(..) => self.intrinsic_value("llvm.x86.avx512.permvar.sf.512", &[], &operands)?,
            Node::Compare(predicate, lhs, _) => self.compare(*predicate, self.type_of(*lhs).prim, &operands),
            Node::Select(..) => {
                let [condition, on_true, on_false] = [0, 1, 2].map(|number| operands[number].as_value_ref());
                // SAFETY: the kernel's builder gave the arms one type, and the condition their lanes.
                unsafe {
                    BasicValueEnum::new(LLVMBuildSelect(b.as_mut_ptr(), condition, on_true, on_false, c"".as_ptr()))
                }
            }
            Node::Cast(Cast::Signed, from)
                if self.convention != Convention::Cpu && [ty.prim, self.type_of(*from).prim].contains(&Prim::F16) =>
            {
                self.f16_cast(operands[0], *ty)?
            }
            Node::Cast(cast, from) => {
                b.build_cast(cast_opcode(*cast, self.type_of(*from), *ty), operands[0], llvm_type, "")?
            }
            Node::Table(entries, _) => self.table_entry(entries, operands[0].into_int_value())?,
            Node::Splat(_) => {
                let empty = llvm_type.into_vector_type().get_poison();
                let first = b.build_insert_element(empty, operands[0], self.word(0), "")?;
                b.build_shuffle_vector(first, empty, self.context.i32_type().vec_type(ty.lanes).const_zero(), "")?
                    .into()
            }
            Node::Vector(_) => {
                let insert = |vector, (&scalar, lane)| b.build_insert_element(vector, scalar, self.word(lane), "");
                operands.iter().zip(0..).try_fold(llvm_type.into_vector_type().get_poison(), insert)?.into()
            }
            Node::Lane(_, lane) => b.build_extract_element(operands[0].into_vector_value(), self.word(*lane), "")?,
            &Node::Shuffle(first, second, ref picks) => self.shuffle([first, second], picks)?,
            Node::Library(name, _) => self.library_call(name, llvm_type, &operands)?,
            Node::Load { buffer, offset, mask } => {
                self.load(self.address(*buffer, *offset)?, self.alignment(*buffer, *offset), llvm_type, *mask)?
            }
            Node::WarpExchange(_, distance) => self.warp_exchange(operands[0], *distance)?,
            Node::LoadMatrices { buffer, offset, transposed } => {
                self.load_matrices(self.address(*buffer, *offset)?, *transposed, *ty)?
            }
            Node::MatrixProduct(factors, _) => self.matrix_product(*factors, &operands, *ty)?,
            Node::Bf16Pair(..) => self.conversion(Conversion::ToBf16Pair, &operands)?,
            Node::Hopper(node) => self.hopper_node(node, *ty)?,
        })
    }

    pub(super) fn intrinsic(
        &self,
        name: &str,
        types: &[BasicTypeEnum],
        arguments: &[BasicValueEnum<'c>],
    ) -> Result<CallSiteValue<'c>> {
        let declaration = Intrinsic::find(name).and_then(|intrinsic| intrinsic.get_declaration(self.module, types));
        let arguments: Vec<BasicMetadataValueEnum> = arguments.iter().map(|&argument| argument.into()).collect();
        Ok(self.builder.build_call(declaration.with_context(|| format!("LLVM lacks {name}"))?, &arguments, "")?)
    }

    pub(super) fn intrinsic_value(
        &self,
        name: &str,
        types: &[BasicTypeEnum],
        arguments: &[BasicValueEnum<'c>],
    ) -> Result<BasicValueEnum<'c>> {
        Ok(self.intrinsic(name, types, arguments)?.try_as_basic_value().unwrap_basic())
    }

    fn dot(&self, opcode: DotOpcode, ty: Type, operands: &[BasicValueEnum<'c>]) -> Result<BasicValueEnum<'c>> {
        let factors = if ty.prim.is_float() {
            self.context.bf16_type().vec_type(2 * ty.lanes).into()
        } else {
            self.llvm_type(Type { prim: Prim::I8, lanes: 4 * ty.lanes })
        };
        let both = [self.llvm_type(ty), factors];
        let x86 = |name| (format!("llvm.x86.{name}.{}", 32 * ty.lanes), &both[..0]);
        let arm = |name, overloads| (format!("llvm.aarch64.neon.{name}"), &both[..overloads]);
        let (name, types) = match opcode {
            // Without AVX-512, this gives AVX-VNNI's encoding.
            DotOpcode::Vpdpbusd => x86("avx512.vpdpbusd"),
            DotOpcode::Vdpbf16ps => x86("avx512bf16.dpbf16ps"),
            DotOpcode::Sdot => arm("sdot", 2),
            DotOpcode::Udot => arm("udot", 2),
            DotOpcode::Usdot => arm("usdot", 2),
            DotOpcode::Bfdot => arm("bfdot", 2),
            DotOpcode::Smmla => arm("smmla", 2),
            DotOpcode::Ummla => arm("ummla", 2),
            DotOpcode::Usmmla => arm("usmmla", 2),
            DotOpcode::Bfmmla => arm("bfmmla", 0),
        };
        let [lhs, rhs] = [0, 1].map(|number| self.builder.build_bit_cast(operands[number], factors, ""));
        self.intrinsic_value(&name, types, &[operands[2], lhs?, rhs?])
    }

    fn coordinate(&self, coordinate: Coordinate) -> Result<BasicValueEnum<'c>> {
        if let Some(caller) = &self.caller {
            return Ok(if coordinate == Coordinate::Task { caller.task } else { caller.thread });
        }
        let register = match (self.convention, coordinate) {
            (Convention::Cpu, _) => return Ok(self.parameter(self.kernel.arguments.len())),
            (_, Coordinate::Task) => "llvm.nvvm.read.ptx.sreg.ctaid.x",
            (_, Coordinate::Thread) => "llvm.nvvm.read.ptx.sreg.tid.x",
        };
        let word = self.intrinsic_value(register, &[], &[])?.into_int_value();
        Ok(self.builder.build_int_z_extend(word, self.context.i64_type(), "")?.into())
    }

    /// The same value, after empty assembly that takes it in a register of that class.
    fn opaque(&self, value: BasicValueEnum<'c>, class: char) -> Result<BasicValueEnum<'c>> {
        let ty = value.get_type().fn_type(&[value.get_type().into()], false);
        let nothing =
            self.context.create_inline_asm(ty, String::new(), format!("={class},0"), false, false, None, false);
        Ok(self.builder.build_indirect_call(ty, nothing, &[value.into()], "")?.try_as_basic_value().unwrap_basic())
    }

    fn unary(&self, op: Unary, operand: BasicValueEnum<'c>) -> Result<BasicValueEnum<'c>> {
        let types = [operand.get_type()];
        let name = match (op, operand) {
            (Unary::Neg, BasicValueEnum::VectorValue(vector)) => {
                return Ok(self.builder.build_float_neg(vector, "")?.into());
            }
            (Unary::Neg, _) => return Ok(self.builder.build_float_neg(operand.into_float_value(), "")?.into()),
            (Unary::LeadingZeros, _) => {
                return self.intrinsic_value(
                    "llvm.ctlz",
                    &types,
                    &[operand, self.context.bool_type().const_zero().into()],
                );
            }
            (Unary::Opaque, _) => return self.opaque(operand, 'r'),
            (Unary::RoughReciprocal, _) => return self.intrinsic_value("llvm.nvvm.rcp.approx.ftz.f", &[], &[operand]),
            (Unary::RoundToTf32, _) => {
                let bits = self.intrinsic_value("llvm.nvvm.f2tf32.rn", &[], &[operand])?;
                return Ok(self.builder.build_bit_cast(bits, types[0], "")?);
            }
            (Unary::Abs, _) => "llvm.fabs",
            (Unary::Sqrt, _) => "llvm.sqrt",
            (Unary::Floor, _) => "llvm.floor",
            (Unary::Ceil, _) => "llvm.ceil",
            (Unary::RoundToEven, _) => "llvm.rint",
            (Unary::RoughExp2, _) => "llvm.exp2",
            (Unary::Popcount, _) => "llvm.ctpop",
        };
        self.intrinsic_value(name, &types, &[operand])
    }

    fn binary(&self, op: Binary, prim: Prim, operands: &[BasicValueEnum<'c>]) -> Result<BasicValueEnum<'c>> {
        use InstructionOpcode as Code;
        let by_class = |float, integer| if prim.is_float() { float } else { integer };
        let intrinsic = |name| self.intrinsic_value(name, &[operands[0].get_type()], operands);
        let opcode = match op {
            Binary::Add => by_class(Code::FAdd, Code::Add),
            Binary::Sub => by_class(Code::FSub, Code::Sub),
            Binary::Mul => by_class(Code::FMul, Code::Mul),
            Binary::Div => by_class(Code::FDiv, Code::SDiv),
            Binary::UDiv => Code::UDiv,
            Binary::Rem => Code::SRem,
            Binary::URem => Code::URem,
            Binary::And => Code::And,
            Binary::Or => Code::Or,
            Binary::Xor => Code::Xor,
            Binary::Shl => Code::Shl,
            Binary::LShr | Binary::ExactLShr => Code::LShr,
            Binary::AShr => Code::AShr,
            Binary::Min if prim.is_float() => return intrinsic("llvm.minimum"),
            Binary::Max if prim.is_float() => return intrinsic("llvm.maximum"),
            Binary::Min => return intrinsic("llvm.smin"),
            Binary::Max => return intrinsic("llvm.smax"),
            Binary::UMin => return intrinsic("llvm.umin"),
            Binary::UMax => return intrinsic("llvm.umax"),
        };
        let result = self.builder.build_binop(opcode, operands[0], operands[1], "")?;
        if let Some(shift) = result.as_instruction_value().filter(|_| op == Binary::ExactLShr) {
            shift.set_exact_flag(true)?;
        }
        // Strength reduction gives up on an address in which it sees a division that might be by zero.
        let divides_by_variable =
            matches!((op, operands[1]), (Binary::UDiv | Binary::URem, BasicValueEnum::IntValue(by)) if !by.is_const());
        Ok(if divides_by_variable && self.convention == Convention::Cpu {
            self.freeze(result.into_int_value()).into()
        } else {
            result
        })
    }

    fn compare(&self, predicate: Predicate, prim: Prim, operands: &[BasicValueEnum<'c>]) -> BasicValueEnum<'c> {
        let (float, integer) = match predicate {
            Predicate::Eq => (FloatPredicate::OEQ, IntPredicate::EQ),
            Predicate::Ne => (FloatPredicate::UNE, IntPredicate::NE),
            Predicate::Lt => (FloatPredicate::OLT, IntPredicate::SLT),
            Predicate::Le => (FloatPredicate::OLE, IntPredicate::SLE),
            Predicate::ULt => (FloatPredicate::ULT, IntPredicate::ULT),
            Predicate::ULe => (FloatPredicate::ULE, IntPredicate::ULE),
        };
        let (builder, lhs, rhs) = (self.builder.as_mut_ptr(), operands[0].as_value_ref(), operands[1].as_value_ref());
        // SAFETY: the kernel's builder gave both operands one type, whose class picks the instruction.
        unsafe {
            BasicValueEnum::new(if prim.is_float() {
                LLVMBuildFCmp(builder, float.into(), lhs, rhs, c"".as_ptr())
            } else {
                LLVMBuildICmp(builder, integer.into(), lhs, rhs, c"".as_ptr())
            })
        }
    }

    pub(super) fn attribute(&self, name: &str, value: u64) -> Attribute {
        self.context.create_enum_attribute(Attribute::get_named_enum_kind_id(name), value)
    }

    fn library_call(
        &self,
        name: &str,
        ty: BasicTypeEnum<'c>,
        operands: &[BasicValueEnum<'c>],
    ) -> Result<BasicValueEnum<'c>> {
        let symbol = if self.convention == Convention::Cpu { name.to_owned() } else { format!("__nv_{name}") };
        let function = self.module.get_function(&symbol).unwrap_or_else(|| {
            let function = self.module.add_function(&symbol, ty.fn_type(&vec![ty.into(); operands.len()], false), None);
            // Or LLVM would fold it with the compiling machine's libm, or swap it for functions that libm lacks.
            function.add_attribute(AttributeLoc::Function, self.attribute("nobuiltin", 0));
            function
        });
        let arguments: Vec<BasicMetadataValueEnum> = operands.iter().map(|&operand| operand.into()).collect();
        Ok(self.builder.build_call(function, &arguments, "")?.try_as_basic_value().unwrap_basic())
    }

    fn load(
        &self,
        address: PointerValue<'c>,
        alignment: u32,
        llvm_type: BasicTypeEnum<'c>,
        mask: Option<Value>,
    ) -> Result<BasicValueEnum<'c>> {
        let Some(mask) = mask else {
            let loaded = self.builder.build_load(llvm_type, address, "")?;
            loaded.as_instruction_value().expect("a load").set_alignment(alignment)?;
            return Ok(loaded);
        };
        let arguments = [address.into(), self.get(mask), llvm_type.const_zero()];
        let call = self.intrinsic("llvm.masked.load", &[llvm_type, address.get_type().into()], &arguments)?;
        call.add_attribute(AttributeLoc::Param(0), self.attribute("align", alignment.into()));
        let loaded = call.try_as_basic_value().unwrap_basic();
        // LLVM 22 folds a masked load into its only user, and may then unfold it without the mask. A second use stops that.
        self.intrinsic("llvm.fake.use", &[], &[loaded])?;
        Ok(loaded)
    }

    fn shuffle(&self, sources: [Value; 2], picks: &[u32]) -> Result<BasicValueEnum<'c>> {
        let ([first, second], ty) =
            (sources.map(|source| self.get(source).into_vector_value()), self.type_of(sources[0]));
        let mask = VectorType::const_vector(&picks.iter().map(|&pick| self.word(pick)).collect::<Vec<_>>());
        let shuffled = self.builder.build_shuffle_vector(first, second, mask, "")?.into();
        let has_one_source =
            sources[0] == sources[1] || picks.iter().all(|&pick| pick / ty.lanes == picks[0] / ty.lanes);
        // If only the low 128 bits of a 512-bit `vpermq` are needed, LLVM 22 can take the wrong one of their two
        // words. A second use keeps the whole permutation.
        if self.convention == Convention::Cpu
            && has_one_source
            && permutes_wide_vector_by_words(picks, ty.prim.bytes() as usize)
        {
            self.intrinsic("llvm.fake.use", &[], &[shuffled])?;
        }
        Ok(shuffled)
    }

    pub(super) fn prefetch(&self, buffer: BufferId, offset: Value) -> Result<()> {
        if self.is_webassembly() {
            // It has no such instruction, but an engine keeps a load that may trap, even if nothing uses the value.
            let (number, word) = (buffer.0 as usize, self.context.i64_type());
            let last = word.const_int(self.kernel.buffers[number].len as u64 - 1, false);
            let within = self.intrinsic_value("llvm.umin", &[word.into()], &[self.get(offset), last.into()])?;
            let address = self.advance_in(buffer, self.buffers[number], within.into_int_value())?;
            let byte = self.builder.build_load(self.context.i8_type(), address, "")?;
            return Ok(byte.as_instruction_value().expect("a load").set_volatile(true)?);
        }
        let address = self.address(buffer, offset)?;
        let [for_reading, into_level_two, of_data] = [0, 2, 1].map(|word| self.word(word).into());
        let arguments = [address.into(), for_reading, into_level_two, of_data];
        self.intrinsic("llvm.prefetch", &[address.get_type().into()], &arguments).map(drop)
    }
}

fn cast_opcode(cast: Cast, from: Type, to: Type) -> InstructionOpcode {
    let widens = to.prim.bits() > from.prim.bits();
    match (cast, from.prim.is_float(), to.prim.is_float()) {
        (Cast::Bits, ..) => InstructionOpcode::BitCast,
        (_, true, true) if widens => InstructionOpcode::FPExt,
        (_, true, true) => InstructionOpcode::FPTrunc,
        (Cast::Signed, true, false) => InstructionOpcode::FPToSI,
        (Cast::Unsigned, true, false) => InstructionOpcode::FPToUI,
        (Cast::Signed, false, true) => InstructionOpcode::SIToFP,
        (Cast::Unsigned, false, true) => InstructionOpcode::UIToFP,
        (Cast::Signed, false, false) if widens => InstructionOpcode::SExt,
        (Cast::Unsigned, false, false) if widens => InstructionOpcode::ZExt,
        (_, false, false) => InstructionOpcode::Trunc,
    }
}

/// Whether a shuffle gives over 256 bits, in 64-bit words that are neither all in order nor all the same.
fn permutes_wide_vector_by_words(picks: &[u32], lane_bytes: usize) -> bool {
    let lanes = (8 / lane_bytes).max(1);
    let is_run = |picks: &[u32]| picks.windows(2).all(|pair| pair[1] == pair[0] + 1);
    picks.len() * lane_bytes > 32
        && picks.chunks(lanes).all(|word| is_run(word) && (word[0] as usize).is_multiple_of(lanes))
        && !is_run(picks)
        && picks.chunks(lanes).any(|word| word[0] != picks[0])
}
