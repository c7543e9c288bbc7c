//! Leaves one platform's code in a module that JAX exported for several.
//!
//! Such a module's functions take the platform's index, and switch on it with `case`. The index becomes a constant,
//! each such `case` becomes the operations of its branch, and functions that only other branches call are dropped. So
//! nothing that is another platform's is ever translated.
//!
//! An export that another calls numbers its platforms in its own way, so each function gets the index from its caller.

use super::constants::split_type;
use super::signature::find_function;
use super::syntax::{self, symbol};
use super::texts::Texts;
use super::tree::{Argument, File, Operation, Region};
use crate::hlo::Diagnostic;
use crate::import::ImportOptions;
use crate::import::syntax::quote;
use crate::options::Target;
use rustc_hash::{FxHashMap, FxHashSet};

/// The most platforms that are tried, to tell which is which. JAX has five.
const TRIAL_LIMIT: usize = 8;

/// How the custom calls begin that JAX makes for only one platform.
const OWN_CALLS: &[(&str, &[&str])] = &[
    ("cpu", &["lapack_", "blas_", "cpu_", "xla_ffi_python_cpu", "xla_python_cpu"]),
    ("cuda", &["cu_", "cublas_", "cuhybrid_", "cusolver_", "cusparse_", "__cudnn"]),
    ("rocm", &["hip_", "hipblas_", "hiphybrid_", "hipsolver_", "hipsparse_"]),
    ("tpu", &["tpu_", "Eigh", "LuDecomposition", "Qr", "ApproxTopK"]),
];

fn is_index(argument: &Argument) -> bool {
    argument.attributes.iter().any(|&(name, value)| name == "jax.global_constant" && symbol(value) == "_platform_index")
}

fn takes_index(function: &Operation) -> bool {
    function.regions.first().and_then(|body| body.arguments.first()).is_some_and(is_index)
}

fn is_users_choice(primitive: &str) -> bool {
    primitive.starts_with("cond") || primitive.starts_with("platform_index")
}

/// The platforms that will do, the best first.
fn wanted(options: &ImportOptions) -> &'static [&'static str] {
    match options.target {
        Some(Target::Cpu) => &["cpu"],
        Some(Target::Cuda) => &["cuda"],
        None => &["cpu", "cuda"],
    }
}

/// `platforms` are in the order of their indices, if the file lists them.
pub fn select<'t>(
    file: &File<'t>,
    members: &mut Vec<Operation<'t>>,
    platforms: Option<&[&str]>,
    options: &ImportOptions,
    texts: &'t Texts,
) -> Result<(), Diagnostic> {
    let fault = |why: String| Diagnostic::new(None, why);
    let main = find_function(members, "main");
    let has_index = main.is_some_and(|main| takes_index(&members[main]));
    let index = match (options.platform_index, platforms) {
        (None | Some(0), _) if main.is_none() || !members.iter().any(takes_index) => return Ok(()),
        (None | Some(0), _) if !has_index => 0,
        (Some(_), _) if !has_index => return Err(fault("--platform-index must be below 1 for this module".into())),
        (Some(index), _) => index,
        (None, Some(platforms)) => listed_index(platforms, options)?,
        (None, None) => inferred_index(file, members, options, texts)?,
    };
    let switches = specialise(file, members, index, texts).map_err(fault)?;
    match platforms.map(<[_]>::len).or(switches.platform_count) {
        Some(count) if index >= count => Err(fault(format!("--platform-index must be below {count} for this module"))),
        _ => Ok(()),
    }
}

fn listed_index(platforms: &[&str], options: &ImportOptions) -> Result<usize, Diagnostic> {
    let wanted = wanted(options);
    wanted.iter().find_map(|name| platforms.iter().position(|platform| platform == name)).ok_or_else(|| {
        let listed: Vec<String> = platforms.iter().take(TRIAL_LIMIT).map(|platform| quote(platform)).collect();
        not_exported_for(&listed, wanted[0])
    })
}

fn not_exported_for(platforms: &[String], wanted: &str) -> Diagnostic {
    Diagnostic::new(None, format!("the module was exported for {}, but not for `{wanted}`", platforms.join(" and ")))
        .help(format!("add '{wanted}' to jax.export's `platforms`, or take another's code with --platform-index=N"))
}

/// Text and bare bytecode do not name their platforms, but a platform's custom calls give it away. Failing that, any
/// will do if they compute the same.
fn inferred_index<'t>(
    file: &File<'t>,
    members: &[Operation<'t>],
    options: &ImportOptions,
    texts: &'t Texts,
) -> Result<usize, Diagnostic> {
    let (mut trials, mut count, mut may_differ) = (Vec::new(), 1, false);
    while trials.len() < count {
        let mut trial = members.to_vec();
        let switches = specialise(file, &mut trial, trials.len(), texts).map_err(|why| Diagnostic::new(None, why))?;
        count = switches.platform_count.unwrap_or(1).min(TRIAL_LIMIT);
        may_differ |= switches.may_differ;
        let mut code = Vec::new();
        visit(&trial, &mut |operation| {
            code.push((operation.name, operation.attributes.clone(), operation.operands.clone()));
        });
        trials.push(code);
    }

    // A call that every platform makes says nothing about any.
    let targets = trials.iter().map(|code| {
        let calls = code.iter().filter(|(name, ..)| *name == "stablehlo.custom_call").flat_map(|call| &call.1);
        calls.filter(|(key, _)| ["", "call_target_name"].contains(key)).map(|target| symbol(target.1)).collect()
    });
    let targets: Vec<FxHashSet<String>> = targets.collect();
    let platform = |own: &FxHashSet<String>| {
        let telling = || own.iter().filter(|&target| !targets.iter().all(|others| others.contains(target)));
        let is_called = |prefix: &&str| telling().any(|target| target.starts_with(prefix));
        OWN_CALLS.iter().find(|(_, prefixes)| prefixes.iter().any(is_called)).map(|&(platform, _)| platform)
    };
    let (platforms, wanted): (Vec<Option<&str>>, _) = (targets.iter().map(platform).collect(), wanted(options));
    if let Some(index) = wanted.iter().find_map(|&name| platforms.iter().position(|&other| other == Some(name))) {
        return Ok(index);
    }
    let open: Vec<usize> = (0..platforms.len()).filter(|&index| platforms[index].is_none()).collect();
    let Some(&first) = open.first() else {
        return Err(not_exported_for(&Vec::from_iter(platforms.into_iter().flatten().map(quote)), wanted[0]));
    };
    // Trials always differ in one operation, which is the index itself.
    let differs = |other: &Vec<_>| {
        other.len() != trials[first].len() || other.iter().zip(&trials[first]).filter(|(a, b)| a != b).count() > 1
    };
    if may_differ && open.iter().any(|&other| differs(&trials[other])) {
        let message =
            format!("the module has different code for {count} platforms, and does not say which is `{}`", wanted[0]);
        return Err(Diagnostic::new(None, message).help(
            "give its position in jax.export's `platforms` with --platform-index=N, or use the file of `serialize()`",
        ));
    }
    Ok(first)
}

fn visit<'t>(operations: &[Operation<'t>], each: &mut impl FnMut(&Operation<'t>)) {
    for operation in operations {
        each(operation);
        operation.regions.iter().for_each(|region| visit(&region.operations, each));
    }
}

/// What the `case` operations on the index show.
#[derive(Default)]
struct Switches {
    platform_count: Option<usize>,
    /// JAX's own rules for an operation compute the same on every platform. The branches of `platform_dependent`,
    /// which become a `cond`, need not.
    may_differ: bool,
}

fn specialise<'t>(
    file: &File<'t>,
    members: &mut Vec<Operation<'t>>,
    index: usize,
    texts: &'t Texts,
) -> Result<Switches, String> {
    let (scopes, calls, switches) = Default::default();
    let mut folder = Folder { file, texts, index: index as i64, scopes, calls, renamed: 0, switches };
    let (main, positions) = (find_function(members, "main").expect("an entry"), positions(members));
    let (mut pending, mut folded) = (vec![(main, Known::Index)], FxHashMap::default());
    while let Some((next, passed)) = pending.pop() {
        let index = if takes_index(&members[next]) { passed } else { Known::Nothing };
        match folded.insert(next, folder.number(index)) {
            None => members[next].regions.iter_mut().try_for_each(|body| folder.fold_region(body, &[index]))?,
            Some(earlier) if earlier == folder.number(index) => {}
            Some(_) => return Err("a function is called with the indices of different platforms".into()),
        }
        pending.extend(folder.calls.drain(..).filter_map(|(name, passed)| Some((*positions.get(&name)?, passed))));
    }
    if takes_index(&members[main]) {
        let body = &mut members[main].regions[0];
        let Argument { name, ty, .. } = body.arguments.remove(0);
        let attributes = vec![("value", texts.keep(format!("dense<{index}>"))?)];
        let (results, result_types) = (vec![(name, 1)], vec![ty]);
        let constant =
            Operation { name: "stablehlo.constant", results, attributes, result_types, ..Operation::default() };
        body.operations.insert(0, constant);
    }
    drop_uncalled(file, members, main);
    Ok(folder.switches)
}

fn positions(members: &[Operation]) -> FxHashMap<String, usize> {
    let name = |(position, member): (usize, &Operation)| Some((symbol(member.attribute("sym_name")?), position));
    members.iter().enumerate().filter_map(name).collect()
}

/// The functions and other members that an operation's attributes name.
fn symbols_in<'t>(file: &File<'t>, operation: &Operation<'t>) -> Vec<String> {
    let names = operation.attributes.iter().map(|attribute| file.resolve(attribute.1)).flat_map(|value| {
        let is_list = value.starts_with('[') && value.contains('@');
        if is_list { syntax::list(value).unwrap_or_default() } else { vec![value] }
    });
    names.filter(|name| name.starts_with('@')).map(symbol).collect()
}

/// Keeps the function at `main`, those that it reaches, and the members that are not functions.
pub fn drop_uncalled<'t>(file: &File<'t>, members: &mut Vec<Operation<'t>>, main: usize) {
    let positions = positions(members);
    let mut is_kept: Vec<bool> = members.iter().map(|member| !member.is("func")).collect();
    let mut pending = vec![main];
    while let Some(next) = pending.pop() {
        if std::mem::replace(&mut is_kept[next], true) {
            continue;
        }
        visit(&members[next..=next], &mut |operation| {
            pending.extend(symbols_in(file, operation).iter().filter_map(|name| positions.get(name)));
        });
    }
    let mut is_kept = is_kept.into_iter();
    members.retain(|_| is_kept.next() == Some(true));
}

/// What is known of a scalar integer.
#[derive(Clone, Copy, PartialEq)]
enum Known {
    Nothing,
    Constant(i64),
    /// The platform's index itself.
    Index,
    /// A number that follows from the index.
    Derived(i64),
}

#[derive(Clone, Copy)]
struct Value<'t> {
    name: &'t str,
    known: Known,
}

/// What a name in the file now stands for.
enum Binding<'t> {
    /// The results of an operation that stays.
    Results(Value<'t>),
    /// What the chosen branch of a `case` returns.
    Returned(Vec<Value<'t>>),
}

struct Folder<'f, 't> {
    file: &'f File<'t>,
    texts: &'t Texts,
    index: i64,
    /// For each region around the operation, outermost first.
    scopes: Vec<FxHashMap<&'t str, Binding<'t>>>,
    /// The callees of the operations that stay, each with the first operand as an index.
    calls: Vec<(String, Known)>,
    renamed: usize,
    switches: Switches,
}

impl<'t> Folder<'_, 't> {
    fn bind(&mut self, name: &'t str, binding: Binding<'t>) {
        self.scopes.last_mut().expect("a region").insert(name, binding);
    }

    /// A use that is at fault stays as it is, for the translation to report.
    fn look_up(&self, operand: &'t str) -> Result<Value<'t>, String> {
        let (name, position) = operand.split_once('#').unwrap_or((operand, "0"));
        let unchanged = Value { name: operand, known: Known::Nothing };
        Ok(match self.scopes.iter().rev().find_map(|scope| scope.get(name)) {
            Some(Binding::Results(value)) if value.name == name => Value { name: operand, ..*value },
            Some(Binding::Results(value)) => {
                Value { name: self.texts.keep(format!("{}#{position}", value.name))?, ..*value }
            }
            Some(Binding::Returned(values)) => {
                position.parse().ok().and_then(|position: usize| values.get(position)).copied().unwrap_or(unchanged)
            }
            None => unchanged,
        })
    }

    fn number(&self, known: Known) -> Option<i64> {
        match known {
            Known::Nothing => None,
            Known::Index => Some(self.index),
            Known::Constant(number) | Known::Derived(number) => Some(number),
        }
    }

    /// `given` are the values of the region's first arguments, where the operation passes them on unchanged.
    fn fold_region(&mut self, region: &mut Region<'t>, given: &[Known]) -> Result<(), String> {
        self.scopes.push(FxHashMap::default());
        for (position, argument) in region.arguments.iter().enumerate() {
            let known = given.get(position).copied().unwrap_or(Known::Nothing);
            self.bind(argument.name, Binding::Results(Value { name: argument.name, known }));
        }
        for operation in std::mem::take(&mut region.operations) {
            self.fold(operation, false, &mut region.operations)?;
        }
        self.scopes.pop();
        Ok(())
    }

    /// Adds what is left of the operation to `kept`. One that leaves its branch needs new names, since text uses
    /// the same ones in every region.
    fn fold(
        &mut self,
        mut operation: Operation<'t>,
        is_moved: bool,
        kept: &mut Vec<Operation<'t>>,
    ) -> Result<(), String> {
        let operands = operation.operands.iter().map(|operand| self.look_up(operand)).collect::<Result<Vec<_>, _>>()?;
        if let Some(branch) = self.chosen_branch(&operation, &operands) {
            let mut moved = operation.regions.swap_remove(branch).operations;
            let exit = moved.pop().expect("a return");
            self.scopes.push(FxHashMap::default());
            moved.into_iter().try_for_each(|operation| self.fold(operation, true, kept))?;
            let returned = exit.operands.iter().map(|operand| {
                let value = self.look_up(operand)?;
                Ok(Value { known: self.number(value.known).map_or(Known::Nothing, Known::Derived), ..value })
            });
            let mut returned = returned.collect::<Result<Vec<_>, String>>()?.into_iter();
            self.scopes.pop();
            for (name, count) in operation.results {
                self.bind(name, Binding::Returned(returned.by_ref().take(count).collect()));
            }
            return Ok(());
        }

        operation.operands = operands.iter().map(|operand| operand.name).collect();
        let first = match operands.first().map_or(Known::Nothing, |operand| operand.known) {
            Known::Constant(number) => Known::Derived(number),
            known => known,
        };
        self.calls.extend(symbols_in(self.file, &operation).into_iter().map(|callee| (callee, first)));
        let passed = operands.iter().filter(|_| operation.name == "sdy.manual_computation");
        let given = Vec::from_iter(passed.map(|operand| operand.known));
        operation.regions.iter_mut().try_for_each(|region| self.fold_region(region, &given))?;
        let known = self.evaluate(&operation, &operands).unwrap_or(Known::Nothing);
        for (name, _) in &mut operation.results {
            let written = *name;
            if is_moved {
                self.renamed += 1;
                *name = self.texts.keep(format!("%branch/{}", self.renamed))?;
            }
            self.bind(written, Binding::Results(Value { name, known }));
        }
        kept.push(operation);
        Ok(())
    }

    fn chosen_branch(&mut self, operation: &Operation<'t>, operands: &[Value<'t>]) -> Option<usize> {
        let ("stablehlo.case", &[Value { known: known @ (Known::Index | Known::Derived(_)), .. }]) =
            (operation.name, operands)
        else {
            return None;
        };
        let last = operation.regions.len().checked_sub(1)?;
        if known == Known::Index {
            self.switches.platform_count = self.switches.platform_count.max(Some(last + 1));
        }
        let name = self.file.location_name(operation.location);
        self.switches.may_differ |= name.is_none_or(|name| name.rsplit('/').next().is_some_and(is_users_choice));
        // A number out of range chooses the last branch.
        let branch = usize::try_from(self.number(known)?).map_or(last, |branch| branch.min(last));
        let Region { arguments, operations } = &operation.regions[branch];
        let is_sound = |exit: &Operation| exit.is("return") && exit.operands.len() == operation.result_types.len();
        (arguments.is_empty() && operations.last().is_some_and(is_sound)).then_some(branch)
    }

    /// Follows the operations that JAX puts between the index and a `case`.
    fn evaluate(&self, operation: &Operation<'t>, operands: &[Value<'t>]) -> Option<Known> {
        let [ty @ ("tensor<i32>" | "tensor<i64>")] = operation.result_types[..] else { return None };
        match (operation.name, operands) {
            ("stablehlo.constant", []) => {
                let (value, ty) =
                    (operation.attribute("value").or(operation.attribute(""))?, self.file.read_type(ty).ok()?);
                let constant = self.file.read_constant(split_type(value).0, ty.shape.as_array()?).ok()??;
                // Small numbers are the same in both types.
                Some(Known::Constant(i32::try_from(*constant.integers().ok()?.first()?).ok()?.into()))
            }
            ("stablehlo.convert" | "sdy.sharding_constraint", [value]) => Some(value.known),
            ("stablehlo.clamp", [least, Value { known: known @ (Known::Index | Known::Derived(_)), .. }, most]) => {
                Some(Known::Derived(self.number(*known)?.max(self.number(least.known)?).min(self.number(most.known)?)))
            }
            _ => None,
        }
    }
}
