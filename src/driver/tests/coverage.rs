//! Keeps the table in `docs/operations.md` true: each opcode with each type is interpreted, and lowered for both targets.

use super::in_repository;
use crate::array::{Array, ArrayShape, ElementType, TypeClass};
use crate::artifact::Architecture;
use crate::driver::{program, signature};
use crate::emit::cpu::CpuTarget;
use crate::emit::parallel;
use crate::import::parse_text;
use crate::interpreter;
use crate::machine::Machine;
use crate::runtime::HostIo;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;

/// The size of XLA's `HloOpcode`, and then the newer `atan`, `exp2`, `fma`, `log2` and `shuffle`.
const OPCODE_COUNT: usize = 133 + 5;

const PARAMETERS: [(&str, &str); 6] =
    [("x", "T[2,2]"), ("y", "T[2,2]"), ("row", "T[2]"), ("scalar", "T[]"), ("index", "s32[]"), ("indices", "s32[2]")];
const COMPUTATIONS: [(&str, &str); 6] = [
    ("same", "ROOT a = T[] parameter(0)"),
    ("is_nan", "a = T[] parameter(0) ROOT c = compare(a, a), direction=NE"),
    ("second", "a = T[] parameter(0) ROOT b = T[] parameter(1)"),
    ("sum", "a = T[] parameter(0) b = T[] parameter(1) ROOT c = add(a, b)"),
    ("swap", "a = T[] parameter(0) b = T[] parameter(1) ROOT c = tuple(b, a)"),
    ("differs", "a = T[] parameter(0) b = T[] parameter(1) ROOT c = compare(a, b), direction=NE"),
];

fn module_text(opcode: &str, instructions: &str, ty: ElementType) -> String {
    let words: Vec<&str> = instructions.split(|c: char| !c.is_alphanumeric() && c != '_').collect();
    let is_used = |(name, _): &&(&str, &str)| words.contains(name);
    let mut text = String::new();
    for (name, body) in COMPUTATIONS.iter().filter(is_used) {
        text += &format!("{name} {{ {body} }}\n");
    }
    text += "ENTRY main {\n";
    for (number, (name, shape)) in PARAMETERS.iter().filter(is_used).enumerate() {
        text += &format!("{name} = {shape} parameter({number})\n");
    }
    text += &format!("{}\n}}", instructions.replace(';', "\n"));
    text.replace("OP(", &format!("{opcode}("))
        .replace("T[", &format!("{ty}["))
        .replace("U[", &format!("u{}[", ty.bits()))
}

/// Whether the interpreter, the CPU and CUDA each take a module. One that is not well formed, none does.
fn is_taken(text: &str, ty: ElementType, cpu: Machine) -> [bool; 3] {
    let Ok(module) = parse_text(text) else { return [false; 3] };
    let arguments: Vec<Array> = signature(&module).parameters.into_iter().map(|p| Array::zeroed(p.shape)).collect();
    let mut host = HostIo::default();
    for channel in [None, Some(1)] {
        host.feed(channel, Array::zeroed(ArrayShape::new(ty, [2, 2])));
    }
    let lowers_for = |machine| program(vec![module.clone()], machine, &Default::default(), None, &|_| {}).is_ok();
    [
        interpreter::run(&module, &arguments, &mut host).is_ok(),
        lowers_for(cpu),
        lowers_for(Machine::for_gpu(Architecture::DEFAULT, true)),
    ]
}

/// Names whole classes of types where it can.
fn describe(is_in: impl Fn(ElementType) -> bool) -> String {
    use TypeClass::*;
    if ElementType::ALL.iter().all(|&ty| is_in(ty)) {
        return "all".into();
    }
    let classes = [(Pred, "pred"), (Signed, "signed"), (Unsigned, "unsigned"), (Float, "float"), (Complex, "complex")];
    let mut parts = Vec::new();
    for (class, name) in classes {
        let members = ElementType::ALL.iter().filter(|ty| ty.class() == class);
        let (inside, outside): (Vec<ElementType>, Vec<ElementType>) = members.partition(|&&ty| is_in(ty));
        let list = |types: &[ElementType]| types.iter().map(|ty| ty.name()).collect::<Vec<_>>().join(", ");
        match (inside.len(), outside.len()) {
            (0, _) => {}
            (_, 0) => parts.push(name.into()),
            (many, few) if many > 2 * few => parts.push(format!("{name} (not {})", list(&outside))),
            _ => parts.push(list(&inside)),
        }
    }
    parts.join(", ")
}

fn table() -> String {
    let file = fs::read_to_string(in_repository("testdata/hlo/opcodes.txt")).unwrap();
    let mut uses: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for (opcodes, instructions) in file.lines().filter(|line| !line.starts_with('#')).flat_map(|l| l.split_once(": ")) {
        opcodes.split(' ').for_each(|opcode| uses.entry(opcode).or_default().push(instructions));
    }
    assert_eq!(uses.len(), OPCODE_COUNT);
    let cpu = CpuTarget::new(None, None).unwrap().machine;
    let cells = |(opcode, texts): &(&str, Vec<&str>)| {
        let mut taken = BTreeSet::new();
        for (&ty, text) in ElementType::ALL.iter().flat_map(|ty| texts.iter().map(move |text| (ty, text))) {
            let verdicts = is_taken(&module_text(opcode, text, ty), ty, cpu);
            taken.extend((0..3).filter(|&target| verdicts[target]).map(|target| (target, ty.name())));
        }
        assert!(
            !taken.is_empty(),
            "{opcode}: {:?}",
            parse_text(&module_text(opcode, texts[0], ElementType::F32)).err()
        );
        Ok([0, 1, 2].map(|target| describe(|ty| taken.contains(&(target, ty.name())))))
    };
    let uses = Vec::from_iter(uses);
    let mut rows: BTreeMap<[String; 3], Vec<String>> = BTreeMap::new();
    for ((opcode, _), cells) in uses.iter().zip(parallel::map(&uses, |_| 1, || Ok(cells)).unwrap()) {
        rows.entry(cells).or_default().push(format!("`{opcode}`"));
    }
    let row = |(cells, opcodes): (&[String; 3], &Vec<String>)| {
        let [interpreter, cpu, cuda] = cells;
        let [cpu, cuda] = [cpu, cuda].map(|cell| if cell == interpreter { "the same" } else { cell });
        format!("| {} | {interpreter} | {cpu} | {cuda} |\n", opcodes.join(", "))
    };
    format!("{HEADER}|---|---|---|---|\n{}", rows.iter().map(row).collect::<String>())
}

const HEADER: &str = "| Opcodes | Interpreter | CPU | CUDA |\n";

#[test]
fn the_table_of_operations_is_current() {
    let path = in_repository("docs/operations.md");
    let page = fs::read_to_string(&path).unwrap();
    let start = page.find(HEADER).expect("the table's header");
    let end = start + page[start..].find("\n\n").expect("a blank line after the table") + 1;
    let table = table();
    if std::env::var_os("BLESS").is_some() {
        fs::write(&path, [&page[..start], &table, &page[end..]].concat()).unwrap();
    } else {
        assert!(page[start..end] == table, "the table is stale; with BLESS=1, it becomes:\n{table}");
    }
}
