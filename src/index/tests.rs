use super::*;

fn var(id: u32, size: i64) -> Expr {
    Var { id, low: 0, high: size - 1, lanes: 1 }.into()
}

/// A random expression, with the value that plain arithmetic gives it at each of `points`.
fn random_expr(rng: &mut fastrand::Rng, vars: &[Expr], points: &[Vec<i64>], depth: u32) -> (Expr, Vec<i64>) {
    if depth == 0 {
        let which = rng.usize(..vars.len());
        return (vars[which].clone(), points.iter().map(|point| point[which]).collect());
    }
    let (inner, values) = random_expr(rng, vars, points, depth - 1);
    let positive = *rng.choice(&[1, 2, 3, 4, 6, 8, 12, 16]).unwrap();
    let signed = rng.i64(-9..=9);
    let each = |f: &dyn Fn(i64) -> i64| values.iter().map(|&value| f(value)).collect();
    match rng.u8(..8) {
        0 => (inner.floor_div(positive), each(&|value| value.div_euclid(positive))),
        1 => (inner.modulo(positive), each(&|value| value.rem_euclid(positive))),
        2 => (inner * signed, each(&|value| value * signed)),
        3 => (inner + signed, each(&|value| value + signed)),
        4 => (inner.floor_div(positive) * positive + inner.modulo(positive), values),
        5 => (
            inner.floor_div(positive).modulo(3) * positive + inner.modulo(positive),
            each(&|value| value.rem_euclid(3 * positive)),
        ),
        _ => {
            let (other, others) = random_expr(rng, vars, points, depth - 1);
            (inner * positive + other, values.iter().zip(others).map(|(a, b)| a * positive + b).collect())
        }
    }
}

#[test]
fn folding_keeps_values_and_ranges_hold_them() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..3000 {
        let sizes: Vec<i64> = (0..3).map(|_| rng.i64(1..20)).collect();
        let vars: Vec<Expr> = sizes.iter().zip(0..).map(|(&size, id)| var(id, size)).collect();
        let points: Vec<Vec<i64>> = (0..12).map(|_| sizes.iter().map(|&size| rng.i64(0..size)).collect()).collect();
        let (expr, values) = random_expr(&mut rng, &vars, &points, 5);
        for (point, value) in points.iter().zip(values) {
            assert_eq!(expr.evaluate(&|var| Some(point[var.id as usize])), Some(value), "{expr:?} at {point:?}");
            assert!((expr.low()..=expr.high()).contains(&value), "{expr:?} at {point:?}");
        }
    }
}

#[test]
fn a_position_survives_a_round_trip() {
    for dims in [&[5, 7, 3][..], &[1, 4, 1, 64], &[2, 3, 4, 6, 8], &[14, 14, 12]] {
        let count: i64 = dims.iter().product();
        for position in [var(0, count), var(0, count / 4) * 4 + Expr::lane(4)] {
            assert_eq!(linearize(&delinearize(&position, dims), dims), position, "{dims:?}");
        }
    }
}

#[test]
fn aligned_lanes_stay_contiguous() {
    let index = delinearize(&(var(0, 96) * 8 + Expr::lane(8)), &[12, 64]);
    assert_eq!(index[0].lanes(), 1);
    assert_eq!(index[1].split_lanes().0, Expr::lane(8));
}

#[test]
fn lanes_stay_contiguous_across_the_rows_of_an_image_with_its_channels_first() {
    for (height, width) in [(56, 56), (28, 28), (8, 14), (16, 7)] {
        let index = delinearize(&vector_at(&var(0, 3 * height * width / 16), 16), &[3, height, width]);
        let position =
            linearize(&[index[0].clone(), var(1, 5), index[1].clone(), index[2].clone()], &[3, 5, height, width]);
        assert_eq!(position.split_lanes().0, Expr::lane(16), "{height} by {width}");
    }
}

#[test]
fn reshape_leaves_untouched_dimensions_alone() {
    let index = [var(0, 5), Expr::from(0), var(1, 12)];
    let reshaped = reshape(&index, &[5, 1, 12], &[1, 5, 3, 4, 1]);
    assert_eq!(reshaped, [0.into(), var(0, 5), var(1, 12).floor_div(4), var(1, 12).modulo(4), 0.into()]);
}
