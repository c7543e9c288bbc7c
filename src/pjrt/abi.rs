//! What the API's structs of arguments are made of. Each function takes one such struct, and writes its answers to it.

use crate::array::ElementType;
use anyhow::{Context, Result};
use std::ffi::{c_int, c_void};
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::{ptr, slice, str};

/// A member that the function fills in.
pub type Out<T> = MaybeUninit<T>;

/// The start of nearly every struct.
#[repr(C)]
pub struct Header {
    struct_size: usize,
    extension_start: *const c_void,
}

impl Header {
    pub const fn of<T>(extension_start: *const c_void) -> Self {
        Self { struct_size: size_of::<T>(), extension_start }
    }
}

/// The arguments of a function that asks one thing of a handle.
#[repr(C)]
pub struct Query<'a, H, T> {
    header: Header,
    pub handle: &'a H,
    answer: Out<T>,
}

impl<'a, H, T> Query<'a, H, T> {
    pub fn answer_with(&mut self, answer: impl FnOnce(&'a H) -> Result<T>) -> Result<()> {
        self.answer.write(answer(self.handle)?);
        Ok(())
    }
}

/// The arguments of a function that destroys a handle.
#[repr(C)]
pub struct Destroy<H> {
    header: Header,
    handle: Option<Box<H>>,
}

pub fn destroy<H>(args: &mut Destroy<H>) -> Result<()> {
    args.handle = None;
    Ok(())
}

/// A pointer and a count. The pointer may be null if the count is 0.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Span<'a, T> {
    start: *const T,
    count: usize,
    lifetime: PhantomData<&'a [T]>,
}

/// As [`Span`], with the count first.
#[repr(C)]
pub struct Counted<'a, T> {
    count: usize,
    start: *const T,
    lifetime: PhantomData<&'a [T]>,
}

impl<'a, T> Span<'a, T> {
    pub const fn of(items: &'a [T]) -> Self {
        Self { start: items.as_ptr(), count: items.len(), lifetime: PhantomData }
    }

    pub fn get(&self) -> &'a [T] {
        // SAFETY: a span is made from a slice, or given by the caller with that many items.
        unsafe { slice_at(self.start, self.count) }
    }
}

impl<'a> Span<'a, u8> {
    pub const fn text(text: &'a str) -> Self {
        Self::of(text.as_bytes())
    }

    pub fn to_str(self) -> Result<&'a str> {
        Ok(str::from_utf8(self.get())?)
    }
}

impl<'a, T> Counted<'a, T> {
    pub fn of(items: &'a [T]) -> Self {
        Self { count: items.len(), start: items.as_ptr(), lifetime: PhantomData }
    }
}

/// # Safety
/// `start` points to `count` values that outlive `'a`, unless that is 0.
pub unsafe fn slice_at<'a, T>(start: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if count == 0 { &[] } else { unsafe { slice::from_raw_parts(start, count) } }
}

/// Bytes that the caller gives back when it has read them.
#[repr(C)]
pub struct Lent {
    bytes: Span<'static, u8>,
    owner: *mut Vec<u8>,
    give_back: unsafe extern "C" fn(*mut Vec<u8>),
}

impl Lent {
    pub fn of(bytes: Vec<u8>) -> Self {
        unsafe extern "C" fn give_back(owner: *mut Vec<u8>) {
            // SAFETY: it is the box below, and comes back once.
            drop(unsafe { Box::from_raw(owner) });
        }
        let span = Span { start: bytes.as_ptr(), count: bytes.len(), lifetime: PhantomData };
        Self { bytes: span, owner: Box::into_raw(Box::new(bytes)), give_back }
    }
}

/// Strings of bytes, with the two lists in which the API gives them: their starts and their lengths.
#[derive(Default)]
pub struct Strings {
    starts: Vec<*const u8>,
    lengths: Vec<usize>,
    _strings: Vec<Vec<u8>>,
}

// SAFETY: it points only to the strings that it owns, which never change.
unsafe impl Sync for Strings {}
// SAFETY: likewise.
unsafe impl Send for Strings {}

/// The count, the starts and the lengths.
#[repr(C)]
pub struct StringList<'a>(Counted<'a, *const u8>, *const usize);

impl Strings {
    pub fn list(&self) -> StringList<'_> {
        StringList(Counted::of(&self.starts), self.lengths.as_ptr())
    }
}

impl StringList<'_> {
    pub const NULL: Self = Self(Counted { count: 0, start: ptr::null(), lifetime: PhantomData }, ptr::null());
}

impl<S: Into<Vec<u8>>> FromIterator<S> for Strings {
    fn from_iter<I: IntoIterator<Item = S>>(strings: I) -> Self {
        let strings: Vec<Vec<u8>> = strings.into_iter().map(Into::into).collect();
        let (starts, lengths) = strings.iter().map(|string| (string.as_ptr(), string.len())).unzip();
        Self { starts, lengths, _strings: strings }
    }
}

/// `PJRT_NamedValue`.
#[repr(C)]
pub struct NamedValue<'a> {
    header: Header,
    name: Span<'a, u8>,
    kind: c_int,
    value: Value,
    count: usize,
}

#[repr(C)]
union Value {
    text: *const u8,
    integer: i64,
    integers: *const i64,
    float: f32,
}

/// `PJRT_NamedValue_Type`.
const TEXT: c_int = 0;
const INTEGER: c_int = 1;
const INTEGERS: c_int = 2;
const FLOAT: c_int = 3;

// SAFETY: a value only points to what it borrows, and nothing writes that.
unsafe impl Sync for NamedValue<'_> {}
// SAFETY: likewise.
unsafe impl Send for NamedValue<'_> {}

impl<'a> NamedValue<'a> {
    const fn new(name: &'a str, kind: c_int, value: Value, count: usize) -> Self {
        Self { header: Header::of::<Self>(ptr::null()), name: Span::text(name), kind, value, count }
    }

    pub const fn integers(name: &'a str, integers: &'a [i64]) -> Self {
        Self::new(name, INTEGERS, Value { integers: integers.as_ptr() }, integers.len())
    }

    pub const fn float(name: &'a str, float: f32) -> Self {
        Self::new(name, FLOAT, Value { float }, 1)
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.name.get() == name.as_bytes()
    }

    pub fn as_text(&self) -> Option<&'a [u8]> {
        // SAFETY: the kind says which member is set, and the count how long a text is.
        (self.kind == TEXT).then(|| unsafe { slice_at(self.value.text, self.count) })
    }

    pub fn as_integer(&self) -> Option<i64> {
        match self.kind {
            // SAFETY: the kind says which member is set.
            INTEGER => Some(unsafe { self.value.integer }),
            _ => None,
        }
    }
}

/// The names of `PJRT_Buffer_Type`'s values, in order, as HLO has them.
const TYPES: &[&str] = &[
    "invalid",
    "pred",
    "s8",
    "s16",
    "s32",
    "s64",
    "u8",
    "u16",
    "u32",
    "u64",
    "f16",
    "f32",
    "f64",
    "bf16",
    "c64",
    "c128",
    "f8e5m2",
    "f8e4m3fn",
    "f8e4m3b11fnuz",
    "f8e5m2fnuz",
    "f8e4m3fnuz",
    "s4",
    "u4",
    "token",
    "s2",
    "u2",
    "f8e4m3",
    "f8e3m4",
    "f8e8m0fnu",
    "f4e2m1fn",
    "s1",
    "u1",
    "f6e2m3fn",
    "f6e3m2fn",
];

/// `PJRT_Buffer_Type`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct BufferType(c_int);

impl BufferType {
    /// `None` stands for a token.
    pub fn of(ty: Option<ElementType>) -> Self {
        let name = ty.map_or("token", ElementType::name);
        Self(TYPES.iter().position(|&known| known == name).expect("PJRT has all our types") as c_int)
    }

    /// `None` for a token.
    pub fn element_type(self) -> Result<Option<ElementType>> {
        match TYPES.get(self.0 as usize).copied().unwrap_or("unknown") {
            "token" => Ok(None),
            name => {
                ElementType::from_name(name).map(Some).with_context(|| format!("xla-aot does not have the type {name}"))
            }
        }
    }
}
