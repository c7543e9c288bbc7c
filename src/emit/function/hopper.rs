//! Translates what only `sm_90a` does to inline PTX. LLVM has no intrinsic for `wgmma`, and each piece of PTX is a
//! barrier to it, so the accesses round one stay where they are.

use super::Translator;
use crate::artifact::TensorMap;
use crate::kernel::{
    HopperNode, HopperStatement, Prim, SWIZZLE_ALIGNMENT, SharedElement, Type, WarpgroupProducts, WarpgroupType,
};
use anyhow::Result;
use inkwell::attributes::{Attribute, AttributeLoc};
use inkwell::types::{AnyType, BasicType, BasicTypeEnum};
use inkwell::values::{BasicValueEnum, CallSiteValue, FunctionValue};

/// The high word of every matrix descriptor: the 128-byte swizzle, and the stride to the next eight lines in units of 16
/// bytes. It is joined to the low word only here, since ptxas 13.0 can lose it from a sum of 64 bits.
const DESCRIPTOR_HIGH_WORD: u32 = (1 << 30) | (SWIZZLE_ALIGNMENT / 16);

/// Makes a parameter a tensor map that is passed by value, and that TMA reads where it lies.
pub(super) fn mark_tensor_map(function: FunctionValue, number: u32) {
    let (context, kind) = (function.get_type().get_context(), Attribute::get_named_enum_kind_id);
    let bytes = context.i8_type().array_type(TensorMap::PARAMETER_BYTES as u32).as_any_type_enum();
    for attribute in [
        context.create_type_attribute(kind("byval"), bytes),
        context.create_enum_attribute(kind("align"), TensorMap::PARAMETER_ALIGNMENT as u64),
        context.create_string_attribute("nvvm.grid_constant", ""),
    ] {
        function.add_attribute(AttributeLoc::Param(number), attribute);
    }
}

/// The operands of a piece of PTX. The sums that it gives are numbered first.
struct Operands<'c> {
    results: u32,
    values: Vec<BasicValueEnum<'c>>,
    constraints: Vec<String>,
}

impl<'c> Operands<'c> {
    fn giving(results: u32) -> Self {
        Self { results, values: Vec::new(), constraints: vec!["=f".into(); results as usize] }
    }

    /// Adds a word, a double word or a generic address, and returns its name.
    fn add(&mut self, value: BasicValueEnum<'c>) -> String {
        let is_word = matches!(value, BasicValueEnum::IntValue(it) if it.get_type().get_bit_width() == 32);
        self.values.push(value);
        self.constraints.push(if is_word { "r" } else { "l" }.into());
        format!("${}", self.constraints.len() - 1)
    }

    /// The same for several, as a list in braces.
    fn add_all(&mut self, values: Vec<BasicValueEnum<'c>>) -> String {
        format!("{{{}}}", Vec::from_iter(values.into_iter().map(|value| self.add(value))).join(", "))
    }

    /// Puts these in the results' registers beforehand.
    fn tie(&mut self, sums: Vec<BasicValueEnum<'c>>) {
        self.constraints.extend((0..sums.len()).map(|result| result.to_string()));
        self.values.extend(sums);
    }

    fn results(&self) -> String {
        format!("{{{}}}", Vec::from_iter((0..self.results).map(|result| format!("${result}"))).join(", "))
    }
}

impl<'c> Translator<'c, '_> {
    pub(super) fn hopper_node(&self, node: &HopperNode, ty: Type) -> Result<BasicValueEnum<'c>> {
        let mut operands = Operands::giving(ty.lanes);
        let text = match node {
            HopperNode::SharedAddress(element) => return self.shared_address(*element),
            HopperNode::FromFirstThread(word) => {
                let [whole_warp, first_lane, last_lane] = [u32::MAX, 0, 31].map(|word| self.word(word).into());
                let arguments = [whole_warp, self.get(*word), first_lane, last_lane];
                return self.intrinsic_value("llvm.nvvm.shfl.sync.idx.i32", &[], &arguments);
            }
            HopperNode::StartProducts(products) => self.products(products, &mut operands)?,
            HopperNode::Awaited(sums) => {
                operands.tie(self.scalars(self.get(*sums))?);
                "wgmma.wait_group.sync.aligned 0;".into()
            }
        };
        self.registers_as_vector(self.inline_ptx(text, operands)?, ty)
    }

    /// One piece, so that LLVM can put no move of a sum between the fence and the products.
    fn products(&self, products: &WarpgroupProducts, operands: &mut Operands<'c>) -> Result<String> {
        let WarpgroupProducts { rows, columns, sums } = products;
        let name = |ty| match ty {
            WarpgroupType::F16 => ("f16", 16),
            WarpgroupType::Bf16 => ("bf16", 16),
            WarpgroupType::Tf32 => ("tf32", 8),
            WarpgroupType::E4M3 => ("e4m3", 32),
            WarpgroupType::E5M2 => ("e5m2", 32),
        };
        let ((row_type, k), (column_type, _)) = (name(rows.ty), name(columns.ty));
        let opcode =
            format!("wgmma.mma_async.sync.aligned.m64n{}k{k}.f32.{row_type}.{column_type}", 2 * operands.results);
        let (mut descriptors, mut lines) = (Vec::new(), vec!["wgmma.fence.sync.aligned;".to_owned()]);
        let mut operand = |matrix, operands: &mut Operands<'c>| {
            if self.type_of(matrix).lanes > 1 {
                return anyhow::Ok(operands.add_all(self.scalars(self.get(matrix))?));
            }
            let (name, low) = (format!("matrix{}", descriptors.len()), operands.add(self.get(matrix)));
            descriptors.push(format!(".reg .b64 {name};\n\tmov.b64 {name}, {{{low}, {DESCRIPTOR_HIGH_WORD}}};"));
            Ok(name)
        };
        for (step, (&row, &column)) in rows.matrices.iter().zip(&columns.matrices).enumerate() {
            let (is_in_registers, adds) = (self.type_of(row).lanes > 1, u8::from(step > 0 || sums.is_some()));
            let (row, column) = (operand(row, operands)?, operand(column, operands)?);
            // Neither side is negated. Only 16-bit matrices in shared memory say whether they are transposed.
            let mut line = format!("{opcode} {}, {row}, {column}, {adds}, 1, 1", operands.results());
            if matches!(rows.ty, WarpgroupType::F16 | WarpgroupType::Bf16) {
                for side in &[rows, columns][usize::from(is_in_registers)..] {
                    line += if side.is_k_major { ", 0" } else { ", 1" };
                }
            }
            lines.push(line + ";");
        }
        lines.push("wgmma.commit_group.sync.aligned;".into());
        if let Some(sums) = sums {
            operands.tie(self.scalars(self.get(*sums))?);
        }
        // The braces make the descriptors' names local.
        Ok(format!("{{\n\t{}\n\t}}", [descriptors, lines].concat().join("\n\t")))
    }

    pub(super) fn hopper_statement(&self, statement: &HopperStatement) -> Result<()> {
        let mut operands = Operands::giving(0);
        let mut at =
            |element: &SharedElement| anyhow::Ok(format!("[{}]", operands.add(self.shared_address(*element)?)));
        let text = match statement {
            HopperStatement::InitBarrier { barrier, arrivals } => {
                format!("mbarrier.init.shared::cta.b64 {}, {arrivals};", at(barrier)?)
            }
            HopperStatement::PublishBarriers => "fence.mbarrier_init.release.cluster;".into(),
            HopperStatement::Arrive { barrier, expected_bytes: 0 } => {
                format!("mbarrier.arrive.shared::cta.b64 _, {};", at(barrier)?)
            }
            HopperStatement::Arrive { barrier, expected_bytes } => {
                format!("mbarrier.arrive.expect_tx.shared::cta.b64 _, {}, {expected_bytes};", at(barrier)?)
            }
            // The braces make the label and the predicate local.
            HopperStatement::Wait { barrier, parity } => format!(
                "{{\n\t.reg .pred has_ended;\nagain:\n\tmbarrier.try_wait.parity.shared::cta.b64 has_ended, {}, {};\n\t\
                 @!has_ended bra again;\n\t}}",
                at(barrier)?,
                operands.add(self.get(*parity))
            ),
            HopperStatement::LoadBox { map, coordinates, to, barrier } => {
                let (to, barrier, rank) = (at(to)?, at(barrier)?, coordinates.len());
                let map = operands.add(self.parameter(self.kernel.arguments.len() + map));
                let corner = operands.add_all(coordinates.iter().map(|&coordinate| self.get(coordinate)).collect());
                format!(
                    "cp.async.bulk.tensor.{rank}d.shared::cluster.global.mbarrier::complete_tx::bytes \
                     {to}, [{map}, {corner}], {barrier};"
                )
            }
            HopperStatement::AwaitEarlierProducts => "wgmma.wait_group.sync.aligned 1;".into(),
            HopperStatement::WarpBarrier => "bar.warp.sync -1;".into(),
            HopperStatement::ReleaseRegisters { from, to } => {
                // A block that started with fewer would wait for ever to acquire them.
                let at_start = self.context.create_string_attribute("nvvm.maxnreg", &from.to_string());
                self.function.add_attribute(AttributeLoc::Function, at_start);
                format!("setmaxnreg.dec.sync.aligned.u32 {to};")
            }
            HopperStatement::AcquireRegisters(count) => format!("setmaxnreg.inc.sync.aligned.u32 {count};"),
        };
        self.inline_ptx(text, operands).map(drop)
    }

    fn shared_address(&self, (buffer, offset): SharedElement) -> Result<BasicValueEnum<'c>> {
        Ok(self.builder.build_ptr_to_int(self.address(buffer, offset)?, self.context.i32_type(), "")?.into())
    }

    fn scalars(&self, vector: BasicValueEnum<'c>) -> Result<Vec<BasicValueEnum<'c>>> {
        let vector = vector.into_vector_value();
        let lane = |lane| Ok(self.builder.build_extract_element(vector, self.word(lane), "")?);
        (0..vector.get_type().get_size()).map(lane).collect()
    }

    fn inline_ptx(&self, text: String, operands: Operands<'c>) -> Result<CallSiteValue<'c>> {
        let Operands { results, values, constraints } = operands;
        let parameters = Vec::from_iter(values.iter().map(|value| value.get_type().into()));
        let sums: Vec<BasicTypeEnum> = vec![self.scalar_type(Prim::F32); results as usize];
        let ty = match results {
            0 => self.context.void_type().fn_type(&parameters, false),
            _ => self.context.struct_type(&sums, false).as_basic_type_enum().fn_type(&parameters, false),
        };
        let constraints = [constraints, vec!["~{memory}".into()]].concat().join(",");
        let assembly = self.context.create_inline_asm(ty, text, constraints, true, false, None, false);
        let call =
            self.builder.build_indirect_call(ty, assembly, &Vec::from_iter(values.into_iter().map(Into::into)), "")?;
        for name in ["convergent", "nounwind"] {
            call.add_attribute(AttributeLoc::Function, self.attribute(name, 0));
        }
        Ok(call)
    }
}
