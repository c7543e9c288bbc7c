use crate::check;

#[test]
fn arithmetic_wraps_saturates_and_widens() {
    check(&[
        ("add.u32 %r0, 0xffffffff, 2", 1),
        ("add.sat.s32 %r0, 0x7fffffff, 2", 0x7fff_ffff),
        ("sub.sat.s32 %r0, 0x80000000, 1", 0x8000_0000),
        ("sub.s16 %h0, 1, 2", 0xffff),
        ("add.s64 %d0, 0xffffffff, 1", 1 << 32),
        ("mul.hi.u32 %r0, -1, -1", 0xffff_fffe),
        ("mul.hi.s32 %r0, -1, 1", 0xffff_ffff),
        ("mul.hi.u16 %h0, 0xffff, 0xffff", 0xfffe),
        ("mul.hi.u64 %d0, -1, -1", u64::MAX - 1),
        ("mul.hi.s64 %d0, -1, 2", u64::MAX),
        ("mul.wide.s16 %r0, -2, 3", 0xffff_fffa),
        ("mul.wide.u16 %r0, 0xffff, 2", 0x1_fffe),
        ("mad.wide.s32 %d0, -2, 3, 1", -5i64 as u64),
        ("mul24.lo.s32 %r0, 0x12ffffff, 2", 0xffff_fffe),
        ("mul24.hi.u32 %r0, 0x800000, 0x10", 0x800),
        ("div.s32 %r0, -7, 2", 0xffff_fffd),
        ("rem.s32 %r0, -7, 2", 0xffff_ffff),
        ("div.u64 %d0, -1, 2", u64::MAX / 2),
        ("abs.s16 %h0, -5", 5),
        ("neg.s64 %d0, 1", u64::MAX),
        ("min.s16 %h0, -1, 1", 0xffff),
        ("min.u32 %r0, -1, 1", 1),
        ("max.s64 %d0, -1, 1", 1),
        ("min.relu.s32 %r0, -1, 1", 0),
        ("min.relu.s32 %r0, 3, 2", 2),
        ("max.relu.s32 %r0, -1, -2", 0),
        ("sad.s32 %r0, -3, 4, 10", 17),
        ("dp4a.s32.u32 %r0, 0xff010203, 0x80010101, 1000", 878),
        ("dp2a.hi.s32.s32 %r0, 0xffff0002, 0x03040000, 1", 6),
    ]);
}

#[test]
fn carries_pass_along_a_chain() {
    check(&[
        ("add.cc.u32 %r2, -1, 1; addc.cc.u32 %r3, -1, 0; addc.u32 %r0, 5, 0", 6),
        ("add.cc.u32 %r2, 1, 1; addc.u32 %r0, 5, 0", 5),
        ("sub.cc.u32 %r2, 0, 1; subc.cc.u32 %r3, 0, 0; subc.u32 %r0, 5, 0", 4),
        ("mad.lo.cc.u32 %r2, -1, -1, -1; madc.hi.u32 %r0, -1, -1, 0", 0xffff_ffff),
        ("add.cc.u64 %d2, -1, 1; addc.u64 %d0, 0, 0", 1),
    ]);
}

#[test]
fn shifts_clamp_their_counts_and_bit_fields_extend() {
    check(&[
        ("shl.b32 %r0, 1, 32", 0),
        ("shl.b64 %d0, 1, 40", 1 << 40),
        ("shr.s32 %r0, -8, 100", 0xffff_ffff),
        ("shr.s16 %h0, 0x8000, 4", 0xf800),
        ("add.u16 %h2, 0xffff, 0x11; shr.u16 %h0, %h2, 4", 1),
        ("shr.u64 %d0, -1, 64", 0),
        ("shf.l.wrap.b32 %r0, 0x12345678, 0x9abcdef0, 36", 0xabcd_ef01),
        ("shf.r.wrap.b32 %r0, 0x12345678, 0x9abcdef0, 8", 0xf012_3456),
        ("shf.l.clamp.b32 %r0, 0x12345678, 0x9abcdef0, 36", 0x1234_5678),
        ("bfe.u32 %r0, 0xabcd, 4, 8", 0xbc),
        ("bfe.s32 %r0, 0xabcd, 4, 8", 0xffff_ffbc),
        ("bfe.s32 %r0, 0x80000000, 28, 8", 0xffff_fff8),
        ("bfe.s32 %r0, -1, 4, 0", 0),
        ("bfe.u64 %d0, -1, 60, 8", 0xf),
        ("bfi.b32 %r0, 0xfab, 0x1000, 4, 8", 0x1ab0),
        ("bmsk.wrap.b32 %r0, 1, 2", 6),
        ("szext.clamp.s32 %r0, 0x1f, 5", 0xffff_ffff),
        ("popc.b64 %r0, -1", 64),
        ("clz.b32 %r0, 0", 32),
        ("clz.b64 %r0, 1", 63),
        ("brev.b32 %r0, 3", 0xc000_0000),
        ("bfind.s32 %r0, -1", 0xffff_ffff),
        ("bfind.s32 %r0, -5", 2),
        ("bfind.shiftamt.u32 %r0, 4", 29),
        // The ISA's example of (a & b) | c.
        ("lop3.b32 %r0, 0xff00, 0x0ff0, 0x000f, 0xea", 0x0f0f),
        ("lop3.b32 %r0, 0xf0, 0xcc, 0xaa, 0x1a", 0x1a),
        ("prmt.b32 %r0, 0x33221180, 0x77665544, 0x8703", 0xff77_8033),
        ("prmt.b32.f4e %r0, 0x33221100, 0x77665544, 1", 0x4433_2211),
        ("not.b16 %h0, 1", 0xfffe),
        ("cnot.b32 %r0, 0", 1),
    ]);
}

#[test]
fn comparisons_know_their_signs_and_combine() {
    check(&[
        ("setp.lt.s32 %p0, -1, 0", 1),
        ("setp.lt.u32 %p0, -1, 0", 0),
        ("setp.hs.u64 %p0, -1, 0", 1),
        ("setp.gt.s16 %p0, 0x8000, 0", 0),
        ("add.u16 %h2, 0xffff, 1; setp.eq.b16 %p0, %h2, 0", 1),
        ("mov.pred %p1, -1; setp.eq.and.u32 %p2|%p0, 1, 2, %p1", 1),
        ("mov.pred %p1, -1; setp.eq.or.u32 %p0, 1, 2, !%p1", 0),
        ("mov.pred %p1, 0; not.pred %p2, %p1; xor.pred %p0, %p2, -1", 0),
        ("set.lt.u32.s32 %r0, -1, 0", 0xffff_ffff),
        ("set.lt.f32.s32 %r0, -1, 0", 0x3f80_0000),
    ]);
}

#[test]
fn conversions_and_loads_extend_by_their_types() {
    check(&[
        ("cvt.s64.s32 %d0, -1", u64::MAX),
        ("cvt.u64.s32 %d0, -1", u64::MAX),
        ("cvt.s64.u32 %d0, -1", 0xffff_ffff),
        ("mov.b32 %r2, 0x1280; cvt.s32.s8 %r0, %r2", 0xffff_ff80),
        ("cvt.u16.s8 %r0, 0x80", 0xff80),
        ("cvt.s8.u32 %r0, 0x1280", 0xffff_ff80),
        ("cvt.sat.u8.s32 %r0, -3", 0),
        ("cvt.sat.s8.u32 %r0, 300", 127),
        ("mov.b64 %d0, {1, 2, 3, 4}", 0x0004_0003_0002_0001),
        ("mov.b64 {_, %r0}, 0x1234567800000000", 0x1234_5678),
        ("st.shared.v4.b8 [shared], {1, 0x82, 3, 4}; ld.shared.s8 %d0, [shared+1]", 0xffff_ffff_ffff_ff82),
        ("st.shared.b32 [shared], 0x80010002; ld.shared.v2.u16 {%r2, %r0}, [shared]", 0x8001),
        ("st.shared.v2.b64 [shared], {1, 0x500000006}; ld.shared.v4.b32 {_, _, _, %r0}, [shared]", 5),
    ]);
}
