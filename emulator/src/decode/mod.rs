//! Turns a kernel's statements into steps. Control flow is decoded here, and all else in [`crate::instructions`].

mod decoder;
mod names;
mod rows;

pub use decoder::{Address, Decoder};

use crate::hopper::in_flight;
use crate::kernel::{self, Action, Guard, Kernel, Step};
use crate::syntax::{self, Declarations, Function, Instruction, Operand, Statement};
use crate::types::{Space, Type};
use crate::{Region, instructions, memory};
use anyhow::{Context, Result, bail, ensure};
use names::{Frame, Scope, Symbol};
use rows::Rows;
use rustc_hash::{FxHashMap, FxHashSet};

/// Calls are inlined, so recursion would never end.
const MAX_CALL_DEPTH: usize = 32;

struct Builder<'t> {
    text: &'t str,
    declarations: &'t Declarations,
    /// Their branches name labels until the end.
    steps: Vec<Step>,
    /// The step at which each label stands.
    labels: Vec<usize>,
    frames: Vec<Frame<'t>>,
    rows: Rows,
    /// The module's variables that have been named.
    outer: FxHashMap<&'t str, Symbol<'t>>,
    variables: Vec<Region>,
    local_bytes: u32,
    shared_end: u32,
    dynamic_alignment: u32,
    /// Holds the address of dynamic shared memory, which is known only at the end.
    dynamic_row: u32,
    most_registers: Option<u32>,
    uses_async_proxy: bool,
    /// The rows of `wgmma`'s operands, and each step's other mentions of a row.
    held: FxHashSet<u32>,
    mentions: Vec<(usize, u32)>,
}

pub fn kernel(text: &str, declarations: &Declarations, function: &Function) -> Result<Kernel> {
    let mut rows = Rows::default();
    let mut builder = Builder {
        text,
        declarations,
        steps: Vec::new(),
        labels: Vec::new(),
        frames: Vec::new(),
        dynamic_row: rows.fresh(),
        rows,
        outer: FxHashMap::default(),
        variables: Vec::new(),
        local_bytes: 0,
        shared_end: memory::SHARED_START,
        dynamic_alignment: 1,
        most_registers: function.limits.registers,
        uses_async_proxy: false,
        held: FxHashSet::default(),
        mentions: Vec::new(),
    };
    let (mut scope, mut parameters, mut end) = (Scope::default(), Vec::new(), 0usize);
    for parameter in &function.parameters {
        let start = end.next_multiple_of(parameter.alignment as usize);
        end = start + parameter.bytes as usize;
        ensure!(end <= memory::PARAMETER_LIMIT, "its parameters take over {} bytes", memory::PARAMETER_LIMIT);
        parameters.push(start..end);
        scope.symbols.insert(&parameter.name, Symbol::Variable { space: Space::Parameter, address: start as u64 });
    }
    builder.function(function, scope, None)?;
    builder.push(Action::Exit, None, function.body);

    let Builder { mut steps, labels, rows, variables, local_bytes, uses_async_proxy, .. } = builder;
    for step in &mut steps {
        match &mut step.action {
            Action::Branch(target) => *target = labels[*target],
            Action::Switch { targets, .. } => targets.iter_mut().for_each(|target| *target = labels[*target]),
            Action::Run(_) | Action::Exit => {}
        }
    }
    in_flight::watch(&mut steps, &builder.mentions, &builder.held);
    kernel::rank(&mut steps);
    let dynamic_shared = builder.shared_end.next_multiple_of(builder.dynamic_alignment);
    let constants = rows.constants.iter().map(|(&word, &row)| (row, word));
    let constants = constants.chain([(builder.dynamic_row, dynamic_shared)]).collect();
    let (rows, specials) = (rows.count, rows.specials);
    Ok(Kernel {
        steps,
        rows,
        constants,
        specials,
        parameters,
        variables,
        local_bytes,
        dynamic_shared,
        uses_async_proxy,
    })
}

impl<'t> Builder<'t> {
    fn push(&mut self, action: Action, guard: Option<Guard>, position: usize) {
        self.steps.push(Step { action, guard, position, rank: 0 });
    }

    fn new_label(&mut self) -> usize {
        self.labels.push(0);
        self.labels.len() - 1
    }

    fn label(&mut self, name: &'t str) -> Result<usize> {
        let Symbol::Label(label) = self.resolve(name, false)? else { bail!("{name} is not a label") };
        Ok(label)
    }

    fn function(&mut self, function: &Function, parameters: Scope<'t>, end: Option<usize>) -> Result<()> {
        let statements = syntax::statements(self.text, function.body)?;
        let last_mentions = rows::last_mentions(&statements);
        self.frames.push(Frame { scopes: vec![parameters], last_mentions, dying: FxHashMap::default(), end });
        for (number, statement) in statements.iter().enumerate() {
            self.statement(statement)?;
            let dead = self.frame().dying.remove(&number);
            dead.into_iter().flatten().for_each(|row| self.rows.free(row));
        }
        self.frames.pop();
        Ok(())
    }

    fn statement(&mut self, statement: &Statement<'t>) -> Result<()> {
        match statement {
            Statement::Open(labels) => {
                let symbols = labels.iter().map(|&name| (name, Symbol::Label(self.new_label()))).collect();
                self.frame().scopes.push(Scope { symbols, numbered: Vec::new() });
            }
            Statement::Close => _ = self.frame().scopes.pop(),
            Statement::Label(name) => {
                let label = self.label(name)?;
                self.labels[label] = self.steps.len();
            }
            Statement::Targets(name, labels) => _ = self.scope().symbols.insert(name, Symbol::Targets(labels.clone())),
            &Statement::Register { name, count: None, ty } => _ = self.scope().symbols.insert(name, Symbol::Unused(ty)),
            &Statement::Register { name, count: Some(count), ty } => self.scope().numbered.push((name, count, ty)),
            Statement::Variable(name, variable) => {
                let symbol = self.place(variable)?;
                self.scope().symbols.insert(name, symbol);
            }
            Statement::Instruction(instruction) => {
                self.instruction(instruction).with_context(|| syntax::quote(self.text, instruction.position))?
            }
        }
        Ok(())
    }

    fn instruction(&mut self, instruction: &Instruction<'t>) -> Result<()> {
        let mut d = Decoder::new(self, instruction)?;
        let action = match d.opcode {
            "bra" => {
                d.flag("uni");
                let name = d.name()?;
                Some(Action::Branch(d.builder.label(name)?))
            }
            "brx" => {
                d.require("idx")?;
                d.flag("uni");
                let (index, name) = (d.source(Type::U32)?, d.name()?);
                let Symbol::Targets(names) = d.builder.resolve(name, false)? else {
                    bail!("{name} is not a list of targets")
                };
                let targets = names.into_iter().map(|name| d.builder.label(name)).collect::<Result<_>>()?;
                Some(Action::Switch { index, targets })
            }
            "ret" => {
                d.flag("uni");
                Some(d.builder.frame().end.map_or(Action::Exit, Action::Branch))
            }
            "exit" => Some(Action::Exit),
            "call" => call(&mut d).map(|()| None)?,
            _ => instructions::decode(&mut d).map(|()| None)?,
        };
        action.into_iter().for_each(|action| d.push(action));
        d.finish()
    }
}

fn call(d: &mut Decoder) -> Result<()> {
    d.flag("uni");
    let list = |d: &mut Decoder<'_, '_>| matches!(d.peek(), Some(Operand::List(_)));
    let results = if list(d) { d.names()? } else { Vec::new() };
    let name = d.name()?;
    let arguments = if list(d) { d.names()? } else { Vec::new() };
    let (guard, position, builder) = (d.guard, d.position, &mut *d.builder);
    let (_, function) = builder.declarations.function(name).with_context(|| format!("{name} has no definition"))?;
    ensure!(builder.frames.len() <= MAX_CALL_DEPTH, "calls are recursive, or over {MAX_CALL_DEPTH} deep");
    ensure!(
        (results.len(), arguments.len()) == (function.results.len(), function.parameters.len()),
        "{name} has other results or parameters"
    );
    let mut scope = Scope::default();
    for (formal, actual) in function.results.iter().chain(&function.parameters).zip([results, arguments].concat()) {
        let symbol = builder.resolve(actual, false)?;
        ensure!(matches!(symbol, Symbol::Variable { space: Space::Local, .. }), "{actual} is not a `.param` variable");
        scope.symbols.insert(&formal.name, symbol);
    }
    let end = builder.new_label();
    if let Some(guard) = guard {
        builder.push(Action::Branch(end), Some(Guard { is_negated: !guard.is_negated, ..guard }), position);
    }
    builder.function(function, scope, Some(end))?;
    builder.labels[end] = builder.steps.len();
    Ok(())
}
