use crate::kernel;
use half::{bf16, f16};

#[track_caller]
fn gives(threads: u32, body: &str, expected: impl Fn(u32) -> u32) {
    let found = kernel(threads, &format!("{body}; st.global.b32 [%my_out], %r0;")).run(threads as usize);
    assert_eq!(found, Vec::from_iter((0..threads).map(expected)), "{body}");
}

#[test]
fn shuffles_stay_within_their_segments() {
    gives(64, "shfl.sync.bfly.b32 %r0, %t, 5, 31, -1", |t| t ^ 5);
    gives(32, "shfl.sync.up.b32 %r0, %t, 2, 0x1800, -1", |t| if t % 8 < 2 { t } else { t - 2 });
    gives(32, "shfl.sync.down.b32 %r1|%p1, %t, 3, 0x101f, -1; selp.b32 %r0, %r1, 99, %p1", |t| {
        if t % 16 < 13 { t + 3 } else { 99 }
    });
    gives(32, "shfl.sync.idx.b32 %r0, %t, 9, 0x181f, -1", |t| t / 8 * 8 + 1);
    gives(8, "shfl.sync.idx.b32 %r0, %t, 7, 31, 0xff", |_| 7);
}

#[test]
fn votes_and_reductions_count_their_members() {
    let some = "setp.lt.u32 %p1, %t, 35;";
    gives(64, &format!("{some} vote.sync.ballot.b32 %r0, !%p1, -1"), |t| if t < 32 { 0 } else { !7 });
    gives(64, &format!("{some} vote.sync.all.pred %p2, %p1, -1; selp.b32 %r0, 1, 0, %p2"), |t| (t < 32).into());
    gives(64, &format!("{some} bar.red.popc.u32 %r0, 0, %p1"), |_| 35);
    gives(64, &format!("{some} bar.red.and.pred %p2, 0, 64, %p1; selp.b32 %r0, 1, 0, %p2"), |_| 0);
    gives(32, "redux.sync.add.u32 %r0, %t, -1", |_| 496);
    gives(32, "elect.sync _|%p1, -1; selp.b32 %r0, 1, 0, %p1", |t| (t == 0).into());
    gives(32, "mov.b32 %r0, %lanemask_lt", |t| (1 << t) - 1);
}

#[test]
fn ldmatrix_gives_each_four_lanes_a_row_or_a_column() {
    // Each element holds its own number, and lane `t` names row `t`.
    let fill = (0..8).map(|at| format!("mad.lo.u32 %r2, %t, 8, {at}; st.shared.b16 [%r1+{}], %r2;", 2 * at));
    let fill = format!("mad.lo.u32 %r1, %t, 16, shared; {} bar.warp.sync -1;", String::from_iter(fill));
    let load =
        |modifiers: &str, to: &str| format!("{fill} ldmatrix.sync.aligned.m8n8.{modifiers}.shared.b16 {to}, [%r1]");
    let pair = |low: u32, high: u32| low | high << 16;
    gives(32, &load("x4", "{_, _, %r0, _}"), |t| pair(128 + 2 * t, 129 + 2 * t));
    gives(32, &load("x2.trans", "{_, %r0}"), |t| pair(64 + t % 4 * 16 + t / 4, 72 + t % 4 * 16 + t / 4));
    let store =
        "mad.lo.u32 %r1, %t, 16, shared; stmatrix.sync.aligned.m8n8.x1.shared.b16 [%r1], {%t}; bar.warp.sync -1";
    gives(32, &format!("{store}; ld.shared.b32 %r0, [%my_shared]"), |t| t);
}

/// The row and column of a lane's element `i`, as the ISA gives them by `groupID` and `threadID_in_group`.
type Position = fn(u32, u32, u32) -> (u32, u32);

#[test]
fn mma_takes_its_fragments_where_the_isa_puts_them() {
    let halves: [Position; 2] = [
        |g, t, i| (if matches!(i, 0..2 | 4..6) { g } else { g + 8 }, t * 2 + (i & 1) + if i < 4 { 0 } else { 8 }),
        |g, t, i| (t * 2 + (i & 1) + if i < 2 { 0 } else { 8 }, g),
    ];
    let words: [Position; 2] = [
        |g, t, i| (if matches!(i, 0 | 2) { g } else { g + 8 }, if i < 2 { t } else { t + 4 }),
        |g, t, i| (if i == 0 { t } else { t + 4 }, g),
    ];
    let bytes: [Position; 2] = [
        |g, t, i| (if matches!(i, 0..4 | 8..12) { g } else { g + 8 }, t * 4 + (i & 3) + if i < 8 { 0 } else { 16 }),
        |g, t, i| (t * 4 + (i & 3) + if i < 4 { 0 } else { 16 }, g),
    ];
    let sums: Position = |g, t, i| (if i < 2 { g } else { g + 8 }, t * 2 + (i & 1));
    type Encode = fn(i32) -> u32;
    let float: Encode = |value| (value as f32).to_bits();
    let cases: [(&str, u32, [Position; 2], Encode, Encode); 5] = [
        ("f32.f16.f16.f32", 16, halves, |value| f16::from_f32(value as f32).to_bits().into(), float),
        ("f32.bf16.bf16.f32", 16, halves, |value| bf16::from_f32(value as f32).to_bits().into(), float),
        ("f32.tf32.tf32.f32", 8, words, |value| (value as f32).to_bits() | if value == 0 { 0 } else { 0x1fff }, float),
        ("f32.e5m2.e5m2.f32", 32, bytes, |value| (f16::from_f32(value as f32).to_bits() >> 8).into(), float),
        ("s32.s8.s8.s32", 32, bytes, |value| (value as u8).into(), |value| value as u32),
    ];
    let element = |seed: u32, (row, column): (u32, u32)| {
        ((row * 37 + column * column * 11 + row * column + seed) % 15) as i32 - 7
    };
    for (types, depth, [a, b], factor, sum) in cases {
        let per_word = depth / 8;
        let fragment = |lane: u32, position: Position, seed, count| {
            let part =
                move |i| factor(element(seed, position(lane / 4, lane % 4, i))) << (i % per_word * 32 / per_word);
            (0..count).map(move |word| (word * per_word..(word + 1) * per_word).map(part).sum::<u32>())
        };
        let addends = |lane: u32| (0..4).map(move |i| sum(element(3, sums(lane / 4, lane % 4, i))));
        let operands = |lane| fragment(lane, a, 1, 4).chain(fragment(lane, b, 2, 2)).chain(addends(lane));
        let loads = String::from_iter((0..10).map(|at| format!("ld.global.b32 %r{at}, [%d1+{}];", 4 * at)));
        let body = format!(
            "mad.wide.u32 %d1, %t, 40, %in; {loads} mad.wide.u32 %d2, %t, 16, %out;
            mma.sync.aligned.m16n8k{depth}.row.col.{types} {{%r6, %r7, %r8, %r9}}, {{%r0, %r1, %r2, %r3}}, {{%r4, %r5}},
                {{%r6, %r7, %r8, %r9}};
            st.global.v4.b32 [%d2], {{%r6, %r7, %r8, %r9}};"
        );
        let expected = (0..128).map(|at| {
            let (row, column) = sums(at / 16, at / 4 % 4, at % 4);
            sum(element(3, (row, column))
                + (0..depth).map(|k| element(1, (row, k)) * element(2, (k, column))).sum::<i32>())
        });
        let found = kernel(32, &body).try_run(&Vec::from_iter((0..32).flat_map(operands)), 128).unwrap();
        assert_eq!(found, Vec::from_iter(expected), "{types}");
    }
}
