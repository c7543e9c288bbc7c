use super::{Annotations, Mesh, Sharding};
use crate::artifact::Tiling;
use crate::hlo::Grid;
use crate::import::parse_text;

fn module_text(parameters: &[&str]) -> String {
    let lines = parameters.iter().enumerate().map(|(at, text)| format!("p{at} = f32[8,8] parameter({at}), {text}\n"));
    let meshes = r#"xla.sdy.meshes={m = #sdy.mesh<["x"=2, "y"=4]>, r = #sdy.mesh<["z"=2], device_ids=[1, 0]>}"#;
    format!("HloModule m, frontend_attributes={{{meshes}}}\nENTRY main {{\n{}}}", String::from_iter(lines))
}

fn shardy(text: &str) -> String {
    format!("frontend_attributes={{xla.sdy.sharding={:?}}}", format!("#sdy.sharding<{text}>"))
}

fn declared(annotation: &str) -> (Tiling, Vec<bool>) {
    let module = parse_text(&module_text(&[annotation])).unwrap();
    let declared = Annotations::new(&module).unwrap().of(&module.entry().insts[0]).unwrap().remove(0).unwrap();
    (declared.tiling.clone(), declared.open.clone())
}

/// The pairs are as XLA converts them.
#[test]
fn both_forms_read_alike() {
    for (ours, gspmd) in [
        (r#"@m, [{"x"}, {"y"}]"#, "[2,4]<=[8]"),
        (r#"@m, [{"y"}p1, {}], replicated={"x"}"#, "[4,1,2]<=[2,4]T(1,0) last_tile_dim_replicate"),
        (r#"@m, [{"y":(2)2, "x"}, {"y":(1)2}]"#, "[4,2]<=[2,2,2]T(2,0,1)"),
        (r#"@r, [{}, {"z"}]"#, "[1,2]1,0"),
    ] {
        assert_eq!(declared(&shardy(ours)), declared(&format!("sharding={{devices={gspmd}}}")), "{ours}");
    }
    assert_eq!(declared(&shardy(r#"@m, [{"x", ?}, {}]"#)).1, [true, false]);
}

#[test]
fn a_sharding_that_makes_no_sense_is_refused() {
    for (annotations, why) in [
        (vec![shardy(r#"@m, [{"w"}, {}]"#)], "its mesh has no axis \"w\""),
        (vec![shardy(r#"@m, [{"x"}, {"x"}]"#)], "the axes overlap"),
        (vec![shardy(r#"@n, [{}, {}]"#)], "lacks @n"),
        (vec!["sharding={devices=[2,1]0,0}".into()], "one tile to each of the devices 0 to 1"),
        (vec!["sharding={devices=[0,1]0,1}".into()], "one tile to each"),
        (vec![shardy(r#"@m, [{"x"}, {}]"#), shardy(r#"@r, [{"z"}, {}]"#)], "for 2 devices, but the module is for 8"),
    ] {
        let module = parse_text(&module_text(&Vec::from_iter(annotations.iter().map(String::as_str)))).unwrap();
        let fault = Grid::of(&module).unwrap_err().to_string();
        assert!(fault.contains(why), "{fault}");
    }
}

#[test]
fn the_mesh_suits_as_many_tilings_as_one_can() {
    let in_order = |tiles: &[i64]| Tiling::new(tiles.into(), (0..6).collect());
    let (three_by_two, line, two_by_three) = (in_order(&[3, 2]), in_order(&[6, 1]), in_order(&[2, 3]));
    let mesh = Mesh::fitting(6, &[&three_by_two], &[&two_by_three, &line]);
    assert_eq!(mesh.exact(&three_by_two, 2), Some(Sharding { dims: vec![vec![0], vec![1]] }));
    assert_eq!(mesh.exact(&line, 2), Some(Sharding { dims: vec![vec![0, 1], vec![]] }));
    assert_eq!(mesh.exact(&two_by_three, 2), None);
    assert_eq!(mesh.tiling(&mesh.nearest(&two_by_three, 2)), Tiling::new(vec![2, 3], vec![0, 2, 4, 1, 3, 5]));
    assert_eq!(mesh.groups(&[0]), [[0, 2, 4], [1, 3, 5]]);
}
