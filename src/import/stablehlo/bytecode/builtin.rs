//! The attributes and types of MLIR's own dialect. Their codes are positions in LLVM's `BuiltinDialectBytecode.td`.

use super::Decoded;
use super::cursor::Cursor;
use super::entries::{Entries, joined, unknown};
use super::values::{Dense, Type, Value};
use crate::import::stablehlo::syntax::identifier;

/// The types with codes from 21 on.
const NARROW_FLOATS: [&str; 12] = [
    "tf32",
    "f8E5M2",
    "f8E4M3",
    "f8E4M3FN",
    "f8E5M2FNUZ",
    "f8E4M3FNUZ",
    "f8E4M3B11FNUZ",
    "f8E3M4",
    "f4E2M1FN",
    "f6E2M3FN",
    "f6E3M2FN",
    "f8E8M0FNU",
];

impl<'t> Entries<'_, 't> {
    /// Locations are attributes too, but have their own reader.
    pub fn builtin_attribute(&mut self, code: u64, cursor: &mut Cursor<'t>) -> Decoded<Value<'t>> {
        Ok(match code {
            0 => Value::Array(cursor.list(Cursor::number)?),
            1 => Self::dictionary(cursor)?,
            2 => Value::String(self.tables.string(cursor)?),
            3 => {
                let (string, _type) = (self.tables.string(cursor)?, cursor.number()?);
                Value::String(string)
            }
            4 => Value::Text(format!("@{}", identifier(self.string(cursor.number()?)?))),
            5 => {
                let root = format!("@{}", identifier(self.string(cursor.number()?)?));
                Value::Text(root + &cursor.list(|cursor| Ok(format!("::{}", self.next_text(cursor)?)))?.concat())
            }
            6 => Value::Text(self.next_type(cursor)?.text.into()),
            7 => Value::Text("unit".into()),
            8 | 9 => self.number(cursor)?,
            16 => {
                let ty = self.next_type(cursor)?;
                Value::Dense(Dense { ty, bytes: *cursor.entry(&self.tables.resources, "resource")? })
            }
            17 => {
                let (ty, _count, bytes) = (self.next_type(cursor)?, cursor.number()?, cursor.blob()?.rest());
                let items =
                    ty.element.and_then(|element| Some(element.split(bytes)?.map(move |bits| element.text(bits))));
                let items = joined(items.ok_or_else(|| cursor.damaged("an array does not suit its type"))?);
                Value::Text(format!("array<{}{}{items}>", ty.text, if items.is_empty() { "" } else { ": " }))
            }
            18 => Value::Dense(Dense { ty: self.next_type(cursor)?, bytes: Some(cursor.blob()?.rest()) }),
            19 => return Err("a constant of strings is not supported".into()),
            20 => return Err("a sparse constant is not supported".into()),
            _ => return Err(unknown(b"builtin", "attribute", code)),
        })
    }

    pub fn builtin_type(&mut self, code: u64, cursor: &mut Cursor<'t>) -> Decoded<Type<'t>> {
        Ok(Type::named(match code {
            0 => {
                let number = cursor.number()?;
                let prefix = cursor.look_up(&["i", "si", "ui"], number & 3, "signedness")?;
                self.texts.keep(format!("{prefix}{}", number >> 2))?
            }
            1 => "index",
            2 => return self.function_type(cursor),
            3 => "bf16",
            4 => "f16",
            5 => "f32",
            6 => "f64",
            7 => "f80",
            8 => "f128",
            9 => return self.complex_type(cursor),
            10 | 11 | 16 | 17 => return Err("the type `memref` is not supported".into()),
            12 => "none",
            13 | 14 => return self.shaped_type("tensor", code == 14, cursor),
            15 => return self.list_type("tuple", cursor),
            18 => return self.unranked_type(cursor),
            19 | 20 => return Err("the type `vector` is not supported".into()),
            21..=32 => NARROW_FLOATS[code as usize - 21],
            _ => return Err(unknown(b"builtin", "type", code)),
        }))
    }
}
