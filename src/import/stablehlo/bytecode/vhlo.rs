//! VHLO's attributes and types, as StableHLO's. Their codes are those of StableHLO's `VhloBytecode.cpp`.

use super::Decoded;
use super::cursor::Cursor;
use super::entries::{Entries, double, joined, size_text, unknown};
use super::values::{Dense, Type, Value};
use crate::import::stablehlo::syntax::identifier;

fn choice(cursor: &mut Cursor, kind: &str, names: &[&str]) -> Decoded<String> {
    let code = cursor.number()?;
    let name = usize::try_from(code).ok().and_then(|code| names.get(code)).filter(|name| !name.is_empty());
    Ok(format!("#stablehlo<{kind} {}>", name.ok_or_else(|| unknown(b"vhlo", kind, code))?))
}

fn integers(cursor: &mut Cursor) -> Decoded<String> {
    cursor.list(Cursor::signed).map(joined)
}

impl<'t> Entries<'_, 't> {
    pub fn vhlo_attribute(&mut self, code: u64, cursor: &mut Cursor<'t>) -> Decoded<Value<'t>> {
        Ok(Value::Text(match code {
            1 => return cursor.list(Cursor::number).map(Value::Array),
            2 => (cursor.number()? != 0).to_string(),
            3 => choice(cursor, "comparison_direction", &["EQ", "NE", "GE", "GT", "LE", "LT"])?,
            4 => choice(cursor, "comparison_type", &["NOTYPE", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED"])?,
            // A custom call's API version.
            5 => format!("{} : i32", cursor.number()?),
            6 => return Self::dictionary(cursor),
            7 => choice(cursor, "fft_type", &["FFT", "IFFT", "RFFT", "IRFFT"])?,
            8 | 9 => return self.number(cursor),
            10 => format!(
                "#stablehlo.output_operand_alias<output_tuple_indices = [{}], operand_index = {}, \
                operand_tuple_indices = [{}]>",
                integers(cursor)?,
                cursor.signed()?,
                integers(cursor)?
            ),
            11 => choice(cursor, "precision", &["DEFAULT", "HIGH", "HIGHEST"])?,
            12 => choice(cursor, "rng_algorithm", &["DEFAULT", "THREE_FRY", "PHILOX"])?,
            13 => choice(cursor, "rng_distribution", &["", "UNIFORM", "NORMAL"])?,
            14 => return self.tables.string(cursor).map(Value::String),
            15 => return Ok(Value::Dense(Dense { ty: self.next_type(cursor)?, bytes: Some(cursor.blob()?.rest()) })),
            16 => choice(cursor, "transpose", &["TRANSPOSE_INVALID", "NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"])?,
            17 => self.next_type(cursor)?.text.into(),
            18 => format!("#stablehlo.bounds<{}>", joined(cursor.list(Cursor::signed)?.into_iter().map(size_text))),
            19 => choice(cursor, "result_accuracy_mode", &["DEFAULT", "HIGHEST", "TOLERANCE"])?,
            20 => format!(
                "#stablehlo.result_accuracy<atol = {}, rtol = {}, ulps = {}, mode = {}>",
                double(cursor)?,
                double(cursor)?,
                cursor.signed()?,
                self.next_text(cursor)?
            ),
            21 => format!("#stablehlo.sub_axis_info<({}){}>", cursor.signed()?, cursor.signed()?),
            22 => match (self.next_text(cursor)?, cursor.number()?) {
                (name, 0) => format!("#stablehlo.axis_ref<name = {name}>"),
                (name, _) => format!("#stablehlo.axis_ref<name = {name}, sub_axis_info = {}>", self.next_text(cursor)?),
            },
            23 => {
                let mesh = cursor.number()?;
                let mesh = match self.value(mesh)? {
                    Value::String(name) => format!("@{}", identifier(name)),
                    _ => self.text(mesh)?.into(),
                };
                format!("#stablehlo.replica_group_mesh_axes<mesh = {mesh}, axes = {}>", self.next_text(cursor)?)
            }
            24 => format!("#stablehlo.mesh_axis<name = {}, size = {}>", self.next_text(cursor)?, cursor.signed()?),
            25 => match (self.next_text(cursor)?, cursor.optional()?) {
                (axes, None) => format!("#stablehlo.mesh<axes = {axes}>"),
                (axes, Some(ids)) => format!("#stablehlo.mesh<axes = {axes}, device_ids = {}>", self.text(ids)?),
            },
            _ => return Err(unknown(b"vhlo", "attribute", code)),
        }))
    }

    pub fn vhlo_type(&mut self, code: u64, cursor: &mut Cursor<'t>) -> Decoded<Type<'t>> {
        Ok(Type::named(match code {
            0 => "i1",
            1 => return self.complex_type(cursor),
            2 => "bf16",
            3 => "f16",
            4 => "f32",
            5 => "f64",
            6 => "f8E4M3FN",
            7 => "f8E5M2",
            8 => return self.function_type(cursor),
            9 => "index",
            10..=14 => ["i4", "i8", "i16", "i32", "i64"][code as usize - 10],
            15..=19 => ["ui4", "ui8", "ui16", "ui32", "ui64"][code as usize - 15],
            20 | 21 => return self.shaped_type("tensor", code == 21, cursor),
            22 => "!stablehlo.token",
            23 => return self.list_type("tuple", cursor),
            24 | 30 => return self.quantized_type(code == 30, cursor),
            25 => return self.unranked_type(cursor),
            26 => "!shape.witness",
            27 => "f8E4M3FNUZ",
            28 => "f8E5M2FNUZ",
            29 => "f8E4M3B11FNUZ",
            31 => "i2",
            32 => "ui2",
            33 => "none",
            34 => "tf32",
            35 => "f8E4M3",
            36 => "f8E3M4",
            37 => "f4E2M1FN",
            38 => "f6E2M3FN",
            39 => "f6E3M2FN",
            40 => "f8E8M0FNU",
            41 => return self.shaped_type("memref", false, cursor),
            42 => return self.list_type("!stablehlo.future", cursor),
            _ => return Err(unknown(b"vhlo", "type", code)),
        }))
    }

    fn quantized_type(&mut self, has_axis: bool, cursor: &mut Cursor<'t>) -> Decoded<Type<'t>> {
        const IS_SIGNED: u64 = 1;
        let (flags, stored, expressed) = (cursor.number()?, self.next_type(cursor)?, self.next_type(cursor)?.text);
        let bits = stored.element.ok_or_else(|| cursor.damaged("a quantized type must be stored in integers"))?.bits;
        let range = |cursor: &mut Cursor| Decoded::Ok(format!("{}:{}", cursor.signed()?, cursor.signed()?));
        let (range, parameters) = if has_axis {
            let (axis, range) = (cursor.number()?, range(cursor)?);
            let (scales, zero_points) = (cursor.list(double)?, cursor.list(Cursor::signed)?);
            if scales.len() != zero_points.len() {
                return Err(cursor.damaged("a quantized type must have a zero point for each scale"));
            }
            let pairs = scales.iter().zip(zero_points).map(|(scale, zero_point)| format!("{scale}:{zero_point}"));
            (range, format!(":{axis}, {{{}}}", joined(pairs)))
        } else {
            let pair = format!(", {}:{}", double(cursor)?, cursor.signed()?);
            (range(cursor)?, pair)
        };
        let sign = if flags & IS_SIGNED != 0 { 'i' } else { 'u' };
        self.other_type(format!("!quant.uniform<{sign}{bits}<{range}>:{expressed}{parameters}>"))
    }
}
