//! Reads a file's declarations. The bodies of functions are passed over, until [`statements`] is asked for one.

mod body;
mod lexer;

pub use body::{Instruction, Literal, Operand, Statement, statements};

use crate::types::{Space, Type};
use anyhow::{Context, Result, bail, ensure};
use lexer::Lexer;
use rustc_hash::FxHashMap;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU8;

const MAX_THREADS: u64 = 1024;
const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65_535, 65_535];

#[derive(Default)]
pub struct Declarations {
    /// Those that have a body.
    pub functions: Vec<Function>,
    function_numbers: FxHashMap<String, usize>,
    pub variables: FxHashMap<String, Variable>,
}

pub struct Function {
    pub is_entry: bool,
    pub results: Vec<Variable>,
    pub parameters: Vec<Variable>,
    pub limits: Limits,
    /// The offset of its `{`.
    pub body: usize,
}

/// `.reqntid`, `.maxntid` and `.maxnreg`.
#[derive(Default)]
pub struct Limits {
    required: Option<[u32; 3]>,
    most: Option<[u32; 3]>,
    pub registers: Option<u32>,
}

pub struct Variable {
    pub name: String,
    pub space: Space,
    pub alignment: u32,
    /// Zero for an array of no declared size.
    pub bytes: u32,
    initial: Vec<u8>,
    /// Of a global or constant variable, once a kernel has named it.
    storage: OnceLock<Box<[AtomicU8]>>,
}

pub fn line_number(text: &str, position: usize) -> usize {
    text[..position].matches('\n').count() + 1
}

/// Names the instruction at `position`, for an error.
pub fn quote(text: &str, position: usize) -> String {
    let opcode = text[position..].split([' ', '\t', '\n', ';']).find(|word| !word.is_empty() && !word.starts_with('@'));
    format!("line {} ({})", line_number(text, position), opcode.unwrap_or_default())
}

impl Declarations {
    pub fn function(&self, name: &str) -> Option<(usize, &Function)> {
        self.function_numbers.get(name).map(|&number| (number, &self.functions[number]))
    }

    fn parse_one(&mut self, lexer: &mut Lexer) -> Result<()> {
        match lexer.peek() {
            ".version" | ".target" | ".file" => lexer.skip_line(),
            ".address_size" => {
                lexer.take();
                lexer.expect("64")?;
            }
            ".visible" | ".extern" | ".weak" | ".common" => _ = lexer.take(),
            ".pragma" => skip_pragma(lexer)?,
            ".section" => {
                lexer.take();
                lexer.take();
                lexer.skip_braces()?;
            }
            ".entry" | ".func" => self.parse_function(lexer)?,
            ".global" | ".const" | ".shared" => {
                let variable = Variable::parse(lexer)?;
                lexer.expect(";")?;
                self.variables.insert(variable.name.clone(), variable);
            }
            _ => return lexer.unexpected("a declaration"),
        }
        Ok(())
    }

    fn parse_function(&mut self, lexer: &mut Lexer) -> Result<()> {
        let is_entry = lexer.take() == ".entry";
        let variables =
            |lexer: &mut Lexer| if lexer.accept("(") { lexer.list(")", Variable::parse) } else { Ok(Vec::new()) };
        let (results, name, parameters) = (variables(lexer)?, lexer.name()?, variables(lexer)?);
        let mut limits = Limits::default();
        loop {
            match lexer.peek() {
                ".reqntid" => limits.required = Some(sizes(lexer)?),
                ".maxntid" => limits.most = Some(sizes(lexer)?),
                ".maxnreg" => limits.registers = Some(sizes(lexer)?[0]),
                ".minnctapersm" => _ = sizes(lexer)?,
                ".reqnctapercluster" => ensure!(sizes(lexer)? == [1; 3], "clusters of several blocks are not emulated"),
                ".noreturn" | ".explicitcluster" => _ = lexer.take(),
                ".pragma" => skip_pragma(lexer)?,
                ";" => return lexer.expect(";"),
                _ => break,
            }
        }
        let is_new = self.function_numbers.insert(name.into(), self.functions.len()).is_none();
        ensure!(is_new, "{name} is defined twice");
        self.functions.push(Function { is_entry, results, parameters, limits, body: lexer.position() });
        lexer.skip_braces()
    }
}

pub fn declarations(text: &str) -> Result<Declarations> {
    let (mut lexer, mut declarations) = (Lexer::new(text, 0), Declarations::default());
    while !lexer.peek().is_empty() {
        declarations.parse_one(&mut lexer).with_context(|| format!("line {}", line_number(text, lexer.position())))?;
    }
    Ok(declarations)
}

/// A directive with up to three numbers.
fn sizes(lexer: &mut Lexer) -> Result<[u32; 3]> {
    lexer.take();
    let mut sizes = [lexer.count()?, 1, 1];
    for size in &mut sizes[1..] {
        if lexer.accept(",") {
            *size = lexer.count()?;
        }
    }
    Ok(sizes)
}

fn skip_pragma(lexer: &mut Lexer) -> Result<()> {
    lexer.take();
    lexer.list(";", |lexer| Ok(lexer.take())).map(drop)
}

fn ty(lexer: &mut Lexer) -> Result<Type> {
    let Some(ty) = lexer.peek().strip_prefix('.').and_then(Type::named) else { return lexer.unexpected("a type") };
    lexer.take();
    Ok(ty)
}

fn space(lexer: &mut Lexer) -> Option<Space> {
    lexer.peek().strip_prefix('.').and_then(Space::named).inspect(|_| _ = lexer.take())
}

fn alignment(lexer: &mut Lexer) -> Result<Option<u32>> {
    let alignment = lexer.accept(".align").then(|| lexer.count()).transpose()?;
    ensure!(alignment.is_none_or(u32::is_power_of_two), "an alignment must be a power of two");
    Ok(alignment)
}

impl Variable {
    fn parse(lexer: &mut Lexer) -> Result<Self> {
        Ok(Self::parse_named(lexer)?.1)
    }

    fn parse_named<'t>(lexer: &mut Lexer<'t>) -> Result<(&'t str, Self)> {
        let Some(own_space) = space(lexer) else { return lexer.unexpected("a state space") };
        let (own_alignment, ty) = (alignment(lexer)?, ty(lexer)?);
        ensure!(ty != Type::PRED, "only a register can be a predicate");
        if lexer.accept(".ptr") {
            space(lexer);
            alignment(lexer)?;
        }
        let (name, mut bytes) = (lexer.name()?, ty.bytes());
        while lexer.accept("[") {
            let count = if lexer.peek() == "]" { 0 } else { lexer.count()? };
            bytes = bytes.checked_mul(count).with_context(|| format!("{name} is too large"))?;
            lexer.expect("]")?;
        }
        let mut initial = Vec::new();
        if lexer.accept("=") {
            let values =
                if lexer.accept("{") { lexer.list("}", Literal::parse)? } else { vec![Literal::parse(lexer)?] };
            for value in values {
                initial.extend(&value.bits(ty)?.to_le_bytes()[..ty.bytes() as usize]);
            }
        }
        let bytes = bytes.max(initial.len() as u32);
        let alignment = own_alignment.unwrap_or(ty.bytes());
        Ok((name, Self { name: name.into(), space: own_space, alignment, bytes, initial, storage: OnceLock::new() }))
    }

    /// The host's address of a global or constant variable.
    pub fn address(&self) -> u64 {
        let alignment = self.alignment as usize;
        let padding = |storage: &[AtomicU8]| storage.as_ptr().addr().wrapping_neg() % alignment;
        let storage = self.storage.get_or_init(|| {
            let mut storage: Box<[_]> = (0..self.bytes as usize + alignment).map(|_| AtomicU8::new(0)).collect();
            let start = padding(&storage);
            storage[start..].iter_mut().zip(&self.initial).for_each(|(slot, &byte)| *slot.get_mut() = byte);
            storage
        });
        (storage.as_ptr().expose_provenance() + padding(storage)) as u64
    }
}

impl Limits {
    pub fn check(&self, grid: [u32; 3], block: [u32; 3]) -> Result<()> {
        let count = |sizes: [u32; 3]| sizes.into_iter().map(u64::from).fold(1, u64::saturating_mul);
        let most = self.most.map_or(MAX_THREADS, count).min(MAX_THREADS);
        ensure!((1..=most).contains(&count(block)), "a block of {block:?} does not have 1 to {most} threads");
        ensure!(grid.iter().zip(MAX_GRID).all(|(&size, most)| size <= most), "a grid of {grid:?} is too large");
        match self.required {
            Some(required) if required != block => bail!("it needs a block of {required:?}, but is given {block:?}"),
            _ => Ok(()),
        }
    }
}
