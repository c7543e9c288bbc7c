//! The statements of a function.

use super::lexer::Lexer;
use super::{Variable, line_number};
use crate::types::Type;
use anyhow::{Context, Result, bail};

pub enum Statement<'t> {
    /// `{`, with the labels that are defined directly within.
    Open(Vec<&'t str>),
    Close,
    Label(&'t str),
    /// `name: .branchtargets ...`
    Targets(&'t str, Vec<&'t str>),
    /// With a count, it declares `name0`, `name1` and so on.
    Register {
        name: &'t str,
        count: Option<u32>,
        ty: Type,
    },
    Variable(&'t str, Variable),
    Instruction(Instruction<'t>),
}

pub struct Instruction<'t> {
    pub position: usize,
    pub guard: Option<Operand<'t>>,
    /// With its modifiers.
    pub opcode: &'t str,
    pub operands: Vec<Operand<'t>>,
}

#[derive(Clone, Debug)]
pub enum Operand<'t> {
    Name(&'t str),
    /// `!p`
    Not(&'t str),
    Literal(Literal),
    /// `a + 4`
    Sum(&'t str, u64),
    /// `a|b`
    Pair(&'t str, &'t str),
    /// `{a, b}`
    Vector(Vec<Operand<'t>>),
    /// `[a + 4]`, or a tensor's `[a, {x, y}]`
    Address(Vec<Operand<'t>>),
    /// `(a, b)`
    List(Vec<Operand<'t>>),
}

#[derive(Clone, Copy, Debug)]
pub enum Literal {
    Integer(u64),
    F32(f32),
    F64(f64),
}

impl Literal {
    pub fn parse(lexer: &mut Lexer) -> Result<Self> {
        let is_negative = lexer.accept("-");
        let token = lexer.peek();
        let float = match token.as_bytes() {
            [b'0', b'f' | b'F', ..] => u32::from_str_radix(&token[2..], 16).ok().map(f32::from_bits).map(Self::F32),
            [b'0', b'd' | b'D', ..] => u64::from_str_radix(&token[2..], 16).ok().map(f64::from_bits).map(Self::F64),
            _ => token.contains('.').then(|| token.parse().ok()).flatten().map(Self::F64),
        };
        let literal = match float {
            Some(float) => (lexer.take(), float).1,
            None => Self::Integer(lexer.integer()?),
        };
        Ok(match literal {
            Self::Integer(value) if is_negative => Self::Integer(value.wrapping_neg()),
            Self::F32(value) if is_negative => Self::F32(-value),
            Self::F64(value) if is_negative => Self::F64(-value),
            _ => literal,
        })
    }

    pub fn bits(self, ty: Type) -> Result<u64> {
        Ok(match (self, ty.bits) {
            (Self::Integer(value), 1) => u64::from(value != 0),
            (Self::Integer(value), _) => ty.truncate(value),
            (Self::F32(value), 32) => value.to_bits().into(),
            (Self::F32(value), 64) => f64::from(value).to_bits(),
            (Self::F64(value), 32) => (value as f32).to_bits().into(),
            (Self::F64(value), 64) => value.to_bits(),
            (_, bits) => bail!("a float literal cannot have {bits} bits"),
        })
    }
}

impl<'t> Operand<'t> {
    fn parse(lexer: &mut Lexer<'t>) -> Result<Self> {
        Ok(match () {
            () if lexer.accept("[") => Self::Address(lexer.list("]", Self::vector)?),
            () if lexer.accept("(") => Self::List(lexer.list(")", Self::scalar)?),
            () => Self::vector(lexer)?,
        })
    }

    fn vector(lexer: &mut Lexer<'t>) -> Result<Self> {
        if lexer.accept("{") { lexer.list("}", Self::scalar).map(Self::Vector) } else { Self::scalar(lexer) }
    }

    fn scalar(lexer: &mut Lexer<'t>) -> Result<Self> {
        if lexer.accept("!") {
            return lexer.name().map(Self::Not);
        }
        if !lexer.is_at_name() {
            return Literal::parse(lexer).map(Self::Literal);
        }
        let name = lexer.take();
        Ok(match () {
            () if lexer.accept("|") => Self::Pair(name, lexer.name()?),
            () if lexer.accept("+") || lexer.peek() == "-" => Self::Sum(name, lexer.integer()?),
            () => Self::Name(name),
        })
    }

    pub fn for_each_name(&self, visit: &mut impl FnMut(&'t str)) {
        match self {
            Self::Name(name) | Self::Not(name) | Self::Sum(name, _) => visit(name),
            Self::Pair(first, second) => [*first, *second].into_iter().for_each(visit),
            Self::Vector(items) | Self::Address(items) | Self::List(items) => {
                items.iter().for_each(|item| item.for_each_name(visit))
            }
            Self::Literal(_) => {}
        }
    }
}

/// Of the body whose `{` is at `position`.
pub fn statements(text: &str, position: usize) -> Result<Vec<Statement<'_>>> {
    let mut lexer = Lexer::new(text, position);
    parse(&mut lexer).with_context(|| format!("line {}", line_number(text, lexer.position())))
}

fn parse<'t>(lexer: &mut Lexer<'t>) -> Result<Vec<Statement<'t>>> {
    let (mut statements, mut open) = (Vec::new(), Vec::new());
    loop {
        match lexer.peek() {
            ";" => _ = lexer.take(),
            "{" => {
                lexer.take();
                open.push((statements.len(), Vec::new()));
                statements.push(Statement::Open(Vec::new()));
            }
            "}" => {
                lexer.take();
                let (start, labels) = open.pop().expect("a body starts with `{`");
                statements[start] = Statement::Open(labels);
                statements.push(Statement::Close);
                if open.is_empty() {
                    return Ok(statements);
                }
            }
            ".loc" => lexer.skip_line(),
            ".pragma" => super::skip_pragma(lexer)?,
            ".reg" => {
                lexer.take();
                let ty = super::ty(lexer)?;
                statements.extend(lexer.list(";", |lexer| {
                    let name = lexer.name()?;
                    let count = lexer.accept("<").then(|| lexer.count()).transpose()?;
                    count.map(|_| lexer.expect(">")).transpose()?;
                    Ok(Statement::Register { name, count, ty })
                })?);
            }
            ".local" | ".param" | ".shared" => {
                let (name, variable) = Variable::parse_named(lexer)?;
                statements.push(Statement::Variable(name, variable));
                lexer.expect(";")?;
            }
            _ => {
                let statement = label_or_instruction(lexer)?;
                if let (Statement::Label(name), Some((_, labels))) = (&statement, open.last_mut()) {
                    labels.push(*name);
                }
                statements.push(statement);
            }
        }
    }
}

fn label_or_instruction<'t>(lexer: &mut Lexer<'t>) -> Result<Statement<'t>> {
    let position = lexer.position();
    let guard = lexer.accept("@").then(|| Operand::scalar(lexer)).transpose()?;
    let name = lexer.name()?;
    Ok(if guard.is_some() || !lexer.accept(":") {
        Statement::Instruction(Instruction {
            position,
            guard,
            opcode: name,
            operands: lexer.list(";", Operand::parse)?,
        })
    } else if lexer.accept(".branchtargets") {
        Statement::Targets(name, lexer.list(";", Lexer::name)?)
    } else {
        Statement::Label(name)
    })
}
