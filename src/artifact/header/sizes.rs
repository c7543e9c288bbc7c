//! What the header says of an entry with ranges: how to give sizes, and how to find those of its arrays.

use super::{Section, comment, distinct_label};
use crate::array::ArrayShape;
use crate::artifact::{Entry, Ranges, Size, Space, is_symbolic, symbolic_shape};
use std::collections::HashSet;
use std::fmt;

/// Words that cannot name a member: those of C and C++, and common macros in lower case or of one letter.
const RESERVED: &str = "alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t \
    char32_t class co_await co_return co_yield compl complex concept const const_cast consteval constexpr constinit \
    continue decltype default delete do double dynamic_cast else enum errno explicit export extern false float for \
    friend goto i386 if imaginary inline int int64_t linux long mutable namespace new noexcept noreturn not not_eq \
    nullptr operator or or_eq private protected public register reinterpret_cast requires restrict return short signed \
    sizeof static static_assert static_cast stderr stdin stdout struct switch template this thread_local throw true try \
    typedef typeid typename typeof typeof_unqual union unix unsigned using virtual void volatile wchar_t while xor \
    xor_eq EOF I NULL";

/// The macros' parameter. No member has this name, as none ends in an underscore.
const PARAMETER: &str = "sizes_";

/// The member of the entry's struct for each dimension.
fn members(ranges: &Ranges) -> Vec<String> {
    let mut taken: HashSet<String> = RESERVED.split(' ').map(Into::into).collect();
    let member = |(index, name): (usize, &str)| {
        let starts_well =
            name.trim_start_matches(|c: char| !c.is_ascii_alphanumeric()).starts_with(char::is_alphabetic);
        distinct_label(&format!("{}{name}", if starts_well { "" } else { "size_" }), "size", index, &mut taken)
    };
    ranges.dimensions.iter().map(|dimension| dimension.name.as_str()).enumerate().map(member).collect()
}

/// What comes once, before the sizes of any entry.
pub(super) fn introduction(f: &mut fmt::Formatter, entries: &[Entry]) -> fmt::Result {
    if entries.iter().all(|entry| entry.ranges.is_none()) {
        return Ok(());
    }
    f.write_str(
        "/* Where a run function takes sizes, set each member of that struct within its range, and pass its address. Arrays
   are dense at their real sizes, with no padding. Other sizes give XLA_AOT_ERROR_SIZES.

   For an array whose shape depends on the sizes, the macros _DIMS, _ELEMENTS and _BYTES below take the same address,
   so they tell before a call how large each result will be. _MAX_ELEMENTS and _MAX_BYTES are constants, enough for any
   sizes. The scratch is the same for all. */

#ifndef XLA_AOT_SIZE_FUNCTIONS
#define XLA_AOT_SIZE_FUNCTIONS
/* As in Python, division rounds down. */
static inline int64_t xla_aot_floordiv(int64_t a, int64_t b) { return b ? a / b - (a % b && (a < 0) != (b < 0)) : 0; }
static inline int64_t xla_aot_mod(int64_t a, int64_t b) { return b ? a - xla_aot_floordiv(a, b) * b : 0; }
static inline int64_t xla_aot_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t xla_aot_max(int64_t a, int64_t b) { return a < b ? b : a; }
#endif

",
    )
}

/// As [`comment`], but keeping the signs of products and remainders.
fn formula(text: &str) -> String {
    let pieces = text.split('*').map(|piece| Vec::from_iter(piece.split('%').map(comment)).join("%"));
    Vec::from_iter(pieces).join("*").replace("*/", "* /").replace("/*", "/ *")
}

impl Section<'_> {
    /// The struct of sizes, with their ranges and constraints.
    pub(super) fn sizes(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (name, Some(ranges)) = (self.name, &self.entry.ranges) else { return Ok(()) };
        let members = members(ranges);
        for constraint in &ranges.constraints {
            writeln!(f, "/* The sizes have a constraint, whose message is: {} */", formula(&constraint.message))?;
        }
        writeln!(f, "typedef struct {name}_sizes {{")?;
        for (member, dimension) in members.iter().zip(&ranges.dimensions) {
            writeln!(f, "  int64_t {member}; /* {} */", comment(&dimension.to_string()))?;
        }
        writeln!(f, "}} {name}_sizes;")?;
        for (member, dimension) in members.iter().zip(&ranges.dimensions) {
            writeln!(f, "#define {name}_MIN_SIZE_OF_{member} {}", dimension.least)?;
            writeln!(f, "#define {name}_MAX_SIZE_OF_{member} {}", dimension.most)?;
        }
        writeln!(f)
    }

    /// None for an array whose shape is the same in every call.
    pub(super) fn symbolic_sizes(&self, array: Space) -> Option<&[Size]> {
        Some(self.entry.ranges.as_ref()?.sizes_of(array)).filter(|sizes| is_symbolic(sizes))
    }

    /// The shape of an array, for a comment.
    pub(super) fn shape(&self, array: Space, shape: &ArrayShape) -> String {
        self.symbolic_sizes(array).map_or_else(|| shape.to_string(), |sizes| formula(&symbolic_shape(shape.ty, sizes)))
    }

    /// `bounded` is its shape at the greatest sizes.
    pub(super) fn symbolic_array(
        &self,
        f: &mut fmt::Formatter,
        array: Space,
        bounded: &ArrayShape,
        sizes: &[Size],
    ) -> fmt::Result {
        let (stem, ranges) = (self.macro_of(array), self.entry.ranges.as_ref().expect("an array with symbolic sizes"));
        let members = members(ranges);
        let member = |name: &str| format!("({PARAMETER})->{}", members[ranges.position(name).expect("a dimension")]);
        let dims = Vec::from_iter(sizes.iter().map(|size| size.to_c(&member)));
        let factors = Vec::from_iter(dims.iter().map(|size| format!("(size_t)({size})")));
        writeln!(f, "#define {stem}_DIMS({PARAMETER}) {{{}}}", dims.join(", "))?;
        writeln!(f, "#define {stem}_ELEMENTS({PARAMETER}) ({})", factors.join(" * "))?;
        writeln!(f, "#define {stem}_BYTES({PARAMETER}) ({stem}_ELEMENTS({PARAMETER}) * {})", bounded.ty.bytes())?;
        writeln!(f, "#define {stem}_MAX_ELEMENTS {}", bounded.element_count())?;
        writeln!(f, "#define {stem}_MAX_BYTES {}", bounded.byte_size())
    }
}
