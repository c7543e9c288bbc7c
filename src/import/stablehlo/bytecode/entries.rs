//! Decodes attributes and types when they are first used, and keeps their text.

use super::Decoded;
use super::cursor::Cursor;
use super::sections::{Entry, Tables};
use super::values::{Element, Tensor, Type, Value};
use crate::import::raw::DEPTH_LIMIT;
use crate::import::stablehlo::syntax::{identifier, quoted};
use crate::import::stablehlo::texts::Texts;
use crate::import::syntax::quote;
use std::rc::Rc;

pub struct Entries<'a, 't> {
    pub tables: &'a Tables<'t>,
    pub texts: &'t Texts,
    attributes: Vec<Option<&'t str>>,
    types: Vec<Option<Rc<Type<'t>>>>,
    /// How many entries are being decoded, one within another.
    depth: usize,
}

pub fn unknown(dialect: &[u8], what: &str, code: u64) -> String {
    format!("the dialect {} has an unknown {what}, with code {code}", quote(&dialect.escape_ascii().to_string()))
}

pub fn joined<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

impl<'a, 't> Entries<'a, 't> {
    pub fn new(tables: &'a Tables<'t>, texts: &'t Texts) -> Self {
        let (attributes, types) = (vec![None; tables.attributes.len()], vec![None; tables.types.len()]);
        Self { tables, texts, attributes, types, depth: 0 }
    }

    /// Also ends an entry that contains itself.
    fn nested<T>(&mut self, decode: impl FnOnce(&mut Self) -> Decoded<T>) -> Decoded<T> {
        if self.depth >= DEPTH_LIMIT {
            return Err(format!("attributes or types are nested more than {DEPTH_LIMIT} deep"));
        }
        self.depth += 1;
        let decoded = decode(self);
        self.depth -= 1;
        decoded
    }

    pub fn attribute_entry(&self, index: u64) -> Decoded<Entry<'t>> {
        self.tables.operations.look_up(&self.tables.attributes, index, "attribute").copied()
    }

    fn written(&self, mut entry: Entry<'t>) -> Decoded<&'t str> {
        let text = str::from_utf8(entry.contents.null_terminated()?);
        text.map_err(|_| entry.contents.damaged("an attribute or a type is not UTF-8"))
    }

    pub fn value(&mut self, index: u64) -> Decoded<Value<'t>> {
        let entry @ Entry { dialect, is_encoded, contents: mut cursor } = self.attribute_entry(index)?;
        if !is_encoded {
            return Ok(Value::Text(self.written(entry)?.into()));
        }
        let code = cursor.number()?;
        let value = self.nested(|entries| match dialect {
            b"builtin" => entries.builtin_attribute(code, &mut cursor),
            b"vhlo" => entries.vhlo_attribute(code, &mut cursor),
            b"sdy" => entries.sdy_attribute(code, &mut cursor).map(Value::Text),
            _ => Err(unknown(dialect, "attribute", code)),
        })?;
        cursor.finish("an attribute")?;
        self.texts.charge(value.size()).map(|()| value)
    }

    /// The attribute as MLIR prints it.
    pub fn text(&mut self, index: u64) -> Decoded<&'t str> {
        self.attribute_entry(index)?;
        if let Some(text) = self.attributes[index as usize] {
            return self.texts.charge(text.len()).map(|()| text);
        }
        let text = match self.value(index)? {
            Value::Text(text) => text,
            Value::String(bytes) => quoted(bytes),
            Value::Integer(number, ty) => format!("{number} : {}", ty.text),
            Value::Array(items) => {
                let items = items.into_iter().map(|item| self.nested(|entries| entries.text(item)));
                format!("[{}]", joined(items.collect::<Decoded<Vec<_>>>()?))
            }
            Value::Dictionary(pairs) => {
                let pairs = pairs.into_iter().map(|(key, value)| {
                    Ok(match (identifier(self.string(key)?), self.nested(|entries| entries.text(value))?) {
                        (key, "unit") => key,
                        (key, value) => format!("{key} = {value}"),
                    })
                });
                format!("{{{}}}", joined(pairs.collect::<Decoded<Vec<_>>>()?))
            }
            Value::Dense(dense) => dense.text()?,
        };
        Ok(*self.attributes[index as usize].insert(self.texts.keep(text)?))
    }

    /// The bytes of an attribute that must be a string.
    pub fn string(&mut self, index: u64) -> Decoded<&'t [u8]> {
        match self.value(index)? {
            Value::String(bytes) => Ok(bytes),
            _ => Err(self.attribute_entry(index)?.contents.damaged("an attribute should be a string")),
        }
    }

    pub fn ty(&mut self, index: u64, user: &Cursor) -> Decoded<Rc<Type<'t>>> {
        let entry @ Entry { dialect, is_encoded, contents: mut cursor } =
            *user.look_up(&self.tables.types, index, "type")?;
        if let Some(ty) = &self.types[index as usize] {
            return self.texts.charge(ty.text.len()).map(|()| ty.clone());
        }
        let ty = if is_encoded {
            let code = cursor.number()?;
            let ty = self.nested(|entries| match dialect {
                b"builtin" => entries.builtin_type(code, &mut cursor),
                b"vhlo" => entries.vhlo_type(code, &mut cursor),
                // Shardy's operations take their tokens as StableHLO's own type.
                b"stablehlo" if code == 0 => Ok(Type::named("!stablehlo.token")),
                _ => Err(unknown(dialect, "type", code)),
            })?;
            cursor.finish("a type").map(|()| ty)?
        } else {
            Type::named(self.written(entry)?)
        };
        Ok(self.types[index as usize].insert(Rc::new(ty)).clone())
    }

    pub fn next_type(&mut self, cursor: &mut Cursor) -> Decoded<Rc<Type<'t>>> {
        self.ty(cursor.number()?, cursor)
    }

    /// The text of the attribute that the next number names.
    pub fn next_text(&mut self, cursor: &mut Cursor) -> Decoded<&'t str> {
        self.text(cursor.number()?)
    }

    /// The text of a list of attributes, without brackets.
    pub fn next_texts(&mut self, cursor: &mut Cursor) -> Decoded<String> {
        cursor.list(|cursor| self.next_text(cursor)).map(joined)
    }

    /// The text of a list of types, without brackets.
    pub fn next_types(&mut self, cursor: &mut Cursor) -> Decoded<String> {
        cursor.list(|cursor| Ok(self.next_type(cursor)?.text)).map(joined)
    }

    // `builtin` and `vhlo` encode the rest alike, under different codes.

    pub fn dictionary(cursor: &mut Cursor) -> Decoded<Value<'t>> {
        cursor.list(|cursor| Ok((cursor.number()?, cursor.number()?))).map(Value::Dictionary)
    }

    /// An integer or a float, after its type.
    pub fn number(&mut self, cursor: &mut Cursor) -> Decoded<Value<'t>> {
        let ty = self.next_type(cursor)?;
        let element = ty.element.filter(|element| element.bits <= 64);
        let element = element.ok_or_else(|| format!("a number has the unsupported type {}", quote(ty.text)))?;
        let bits = if element.bits <= 8 { cursor.byte()?.into() } else { cursor.signed()? as u64 };
        Ok(match element.integer(bits) {
            Some(_) if element.bits == 1 => Value::Text(element.text(bits)),
            Some(number) => Value::Integer(number, ty),
            None => Value::Text(format!("{} : {}", element.text(bits), ty.text)),
        })
    }

    pub fn other_type(&self, text: String) -> Decoded<Type<'t>> {
        Ok(Type { text: self.texts.keep(text)?, element: None, tensor: None })
    }

    pub fn complex_type(&mut self, cursor: &mut Cursor) -> Decoded<Type<'t>> {
        let part = self.next_type(cursor)?;
        self.other_type(format!("complex<{}>", part.text))
    }

    pub fn function_type(&mut self, cursor: &mut Cursor) -> Decoded<Type<'t>> {
        let (arguments, results) = (self.next_types(cursor)?, self.next_types(cursor)?);
        self.other_type(format!("({arguments}) -> ({results})"))
    }

    /// A type such as `tuple<a, b>`.
    pub fn list_type(&mut self, name: &str, cursor: &mut Cursor) -> Decoded<Type<'t>> {
        let members = self.next_types(cursor)?;
        self.other_type(format!("{name}<{members}>"))
    }

    pub fn unranked_type(&mut self, cursor: &mut Cursor) -> Decoded<Type<'t>> {
        let element = self.next_type(cursor)?;
        self.other_type(format!("tensor<*x{}>", element.text))
    }

    /// A type such as `tensor<2x?xf32>`.
    pub fn shaped_type(&mut self, name: &str, has_encoding: bool, cursor: &mut Cursor) -> Decoded<Type<'t>> {
        let encoding = if has_encoding { format!(", {}", self.next_text(cursor)?) } else { String::new() };
        let (dims, element) = (cursor.list(Cursor::signed)?, self.next_type(cursor)?);
        let sizes: String = dims.iter().map(|&size| size_text(size) + "x").collect();
        let ty = self.other_type(format!("{name}<{sizes}{}{encoding}>", element.text))?;
        Ok(Type { tensor: Some(Tensor { dims, element: element.element }), ..ty })
    }
}

/// MLIR keeps an unknown size as the least integer.
pub fn size_text(size: i64) -> String {
    if size == i64::MIN { "?".into() } else { size.to_string() }
}

/// The text of a double that stands without a type.
pub fn double(cursor: &mut Cursor) -> Decoded<String> {
    Ok(Element::F64.text(cursor.signed()? as u64))
}
