use super::*;
use crate::artifact::Dimension;

fn size(text: &str) -> Size {
    text.parse().unwrap()
}

#[test]
fn sizes_have_pythons_values() {
    // Each value is Python's, for b = 7 and n = 3.
    for (text, value) in [
        ("2*b*n + 1", 43),
        ("b^2 - (n + 1)*(n - 1)", 41),
        ("- floordiv(- b, 2)", 4),
        ("mod(n - b, 3)", 2),
        ("mod(b, -n)", -2),
        ("floordiv(b, -n)", -3),
        ("max(b - 9, 0) + min(b, n)", 3),
    ] {
        assert_eq!(size(text).evaluate(&|name| if name == "b" { 7 } else { 3 }), value, "{text}");
        assert_eq!(size(&size(text).to_string()), size(text));
    }
}

#[test]
fn equal_sizes_compare_equal() {
    assert_eq!(size("(b + 1)*n - n"), size("n*b"));
    assert_eq!(size("floordiv(6*b*n + 2*n, 2*n)"), size("3*b + 1"));
    assert_eq!(size("max(n + 2, n) + mod(4*b, 2)"), size("n + 2"));
}

#[test]
fn other_text_is_refused() {
    let deep = format!("{}b{}", "(".repeat(10_000), ")".repeat(10_000));
    for text in ["", "b +", "2b", "f(b, 2)", "max(b)", "b n", "(a + b + c + d)^200", &deep] {
        assert!(text.parse::<Size>().is_err(), "{text}");
    }
}

#[test]
fn ranges_are_those_of_all_the_values() {
    fn random(rng: &mut fastrand::Rng, depth: u32) -> Size {
        let choice = rng.usize(..if depth == 0 { 3 } else { 10 });
        let mut operand = || random(rng, depth.saturating_sub(1));
        match choice {
            0 => Size::dimension("b"),
            1 => Size::dimension("n"),
            2 => rng.i64(-4..6).into(),
            3 => operand() + operand(),
            4 => operand() - operand(),
            5 => operand() * operand(),
            _ => Size::call(Function::ALL[choice - 6], operand(), operand()),
        }
    }
    let dimensions =
        [("b", 1, 9), ("n", 4, 21)].map(|(name, least, most)| Dimension { name: name.into(), least, most });
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let size = random(&mut rng, 3);
        let points = (1..=9).flat_map(|b| (4..=21).map(move |n| (b, n)));
        let values: Vec<i64> = points.map(|(b, n)| size.evaluate(&|name| if name == "b" { b } else { n })).collect();
        let found = (size.least(&dimensions), size.most(&dimensions));
        assert_eq!(found, (*values.iter().min().unwrap(), *values.iter().max().unwrap()), "{size}");
    }
}

#[test]
fn wide_ranges_are_not_searched_size_by_size() {
    let dimensions = ["b", "n"].map(|name| Dimension { name: name.into(), least: 1, most: 1_000_000 });
    for (text, least, most) in [
        ("n - 2*floordiv(n, 2)", 0, 1),
        ("max(-2*floordiv(-n, 2) - n + 1, 0)", 1, 2),
        ("-8*floordiv(-b*n, 8) - b*n", 0, 7),
        ("n - 320*floordiv(floordiv(n, 160), 2)", 0, 319),
        ("min(n - mod(-3, n), 9)", 1, 3),
    ] {
        assert_eq!((size(text).least(&dimensions), size(text).most(&dimensions)), (least, most), "{text}");
    }
}
