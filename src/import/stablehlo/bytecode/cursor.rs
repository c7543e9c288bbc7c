//! The numbers, lists and sections of which bytecode is made.

use super::Decoded;

/// A part of the file, which is read from its start.
#[derive(Clone, Copy, Default)]
pub struct Cursor<'t> {
    rest: &'t [u8],
    /// Where `rest` begins in the file.
    position: usize,
}

impl<'t> Cursor<'t> {
    pub fn new(file: &'t [u8]) -> Self {
        Self { rest: file, position: 0 }
    }

    pub fn rest(&self) -> &'t [u8] {
        self.rest
    }

    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    pub fn damaged(&self, why: impl std::fmt::Display) -> String {
        format!("it is damaged near byte {}: {why}", self.position)
    }

    /// Refuses bytes that are left over from `what`.
    pub fn finish(self, what: &str) -> Decoded<()> {
        if self.is_empty() { Ok(()) } else { Err(self.damaged(format!("{what} is longer than its contents"))) }
    }

    /// The next `length` bytes.
    pub fn take(&mut self, length: u64) -> Decoded<Self> {
        let parts = usize::try_from(length).ok().and_then(|length| self.rest.split_at_checked(length));
        let (taken, rest) =
            parts.ok_or_else(|| self.damaged(format!("{length} bytes should follow, but {} do", self.rest.len())))?;
        let part = Self { rest: taken, position: self.position };
        *self = Self { rest, position: self.position + taken.len() };
        Ok(part)
    }

    pub fn byte(&mut self) -> Decoded<u8> {
        Ok(self.take(1)?.rest[0])
    }

    /// The trailing zeros of a number's first byte count the bytes that follow it.
    pub fn number(&mut self) -> Decoded<u64> {
        let first = self.byte()?;
        let more = first.trailing_zeros();
        let high = self.take(more.into())?.rest.iter().rfold(0, |high, &byte| high << 8 | u128::from(byte));
        Ok(((high << 8 | u128::from(first)) >> (more + 1).min(8)) as u64)
    }

    /// The sign is the lowest bit.
    pub fn signed(&mut self) -> Decoded<i64> {
        let (half, is_negative) = self.flagged()?;
        Ok(if is_negative { !(half as i64) } else { half as i64 })
    }

    /// A number whose lowest bit is a flag.
    pub fn flagged(&mut self) -> Decoded<(u64, bool)> {
        self.number().map(|number| (number >> 1, number & 1 == 1))
    }

    /// As `flagged` if the file's version has the flag, which is otherwise `implied`.
    pub fn flagged_if(&mut self, has_flag: bool, implied: bool) -> Decoded<(u64, bool)> {
        if has_flag { self.flagged() } else { Ok((self.number()?, implied)) }
    }

    pub fn optional(&mut self) -> Decoded<Option<u64>> {
        self.flagged().map(|(number, is_present)| is_present.then_some(number))
    }

    /// A count, and that many items. Each takes a byte or more, so a false count soon meets the end.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Decoded<T>) -> Decoded<Vec<T>> {
        (0..self.number()?).map(|_| item(self)).collect()
    }

    /// A length, and that many bytes.
    pub fn blob(&mut self) -> Decoded<Self> {
        let length = self.number()?;
        self.take(length)
    }

    /// The entry of `table` that the next number names.
    pub fn entry<'a, T>(&mut self, table: &'a [T], what: &str) -> Decoded<&'a T> {
        let index = self.number()?;
        self.look_up(table, index, what)
    }

    pub fn look_up<'a, T>(&self, table: &'a [T], index: u64, what: &str) -> Decoded<&'a T> {
        let found = usize::try_from(index).ok().and_then(|index| table.get(index));
        found.ok_or_else(|| self.damaged(format!("there is no {what} {index}")))
    }

    pub fn null_terminated(&mut self) -> Decoded<&'t [u8]> {
        let length = self.rest.iter().position(|&byte| byte == 0).ok_or_else(|| self.damaged("a string has no end"))?;
        Ok(&self.take(length as u64 + 1)?.rest[..length])
    }

    /// Skips the padding up to a multiple of `alignment` in the file.
    pub fn align(&mut self, alignment: u64) -> Decoded<()> {
        if !alignment.is_power_of_two() {
            return Err(self.damaged(format!("{alignment} is not an alignment")));
        }
        self.take((self.position as u64).wrapping_neg() % alignment).map(drop)
    }

    /// A section's number and its contents.
    pub fn section(&mut self) -> Decoded<(u8, Self)> {
        const IS_ALIGNED: u8 = 0x80;
        let (first, length) = (self.byte()?, self.number()?);
        if first & IS_ALIGNED != 0 {
            let alignment = self.number()?;
            self.align(alignment)?;
        }
        Ok((first & !IS_ALIGNED, self.take(length)?))
    }
}
