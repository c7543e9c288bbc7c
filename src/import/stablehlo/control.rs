//! Operations with regions or callees. A region sees the values around it, but an HLO computation only its parameters.

use super::attributes::{dims, number};
use super::functions::{Scope, SsaValue};
use super::site::{Site, Translated};
use super::syntax::{self, symbol, unquote};
use super::tree::Region;
use super::types::{Type, one_or_tuple, tuple};
use super::{Read, attributes::Attributes};
use crate::hlo::indexing::{other_dims, pick};
use crate::hlo::{ComputationId, CustomCallApi, CustomCallSpec, Op, ScatterSpec};
use crate::import::call_with_layouts;
use crate::import::raw::{Action, Dynamic};
use crate::import::syntax::quote;
use std::rc::Rc;

/// The values from around it that a region uses, by name.
type Captures<'t> = Vec<(&'t str, Vec<SsaValue>)>;

/// Those that must be handed in. A constant is made again where it is needed.
fn handed<'c>(captures: &'c Captures) -> impl Iterator<Item = &'c SsaValue> {
    captures.iter().flat_map(|(_, values)| values).filter(|value| value.constant.is_none())
}

impl<'r, 't> Site<'_, 'r, 't> {
    pub fn control(&mut self, name: &str) -> Translated {
        let op = match name {
            "while" => return self.while_loop().map(Some),
            "if" | "case" => return self.branches().map(Some),
            "custom_call" => return self.custom_call(),
            "composite" => {
                self.attributes.take("name|");
                return self.call("decomposition").map(Some);
            }
            "async_start" => Op::Call(self.callee(0)?),
            "async_done" => return Ok(Some(self.identity())),
            "map" => {
                self.attributes.take("dimensions");
                Op::Map(self.callee(0)?)
            }
            "reduce" => Op::Reduce { dims: self.attributes.dims("dimensions")?, combiner: self.combiner(0, None)? },
            "reduce_window" => {
                let sizes = self.attributes.integers("window_dimensions")?;
                Op::ReduceWindow { window: self.attributes.window(&sizes)?, combiner: self.combiner(0, None)? }
            }
            "select_and_scatter" => {
                let sizes = self.attributes.each("window_dimensions", self.operand(0)?.rank(), 1)?;
                Op::SelectAndScatter {
                    window: self.attributes.window(&sizes)?,
                    select: self.callee(0)?,
                    scatter: self.callee(1)?,
                }
            }
            "scatter" => {
                self.attributes.open("scatter_dimension_numbers")?;
                let keys = ["update_window_dims", "inserted_window_dims", "scatter_dims_to_operand_dims"];
                Op::Scatter(Box::new(ScatterSpec {
                    indexing: self.indexing(keys, ["input_batching_dims", "scatter_indices_batching_dims"])?,
                    unique_indices: self.attributes.flag("unique_indices")?,
                    combiner: self.combiner(0, Some(self.operands.len() / 2))?,
                }))
            }
            "sort" => {
                let (rank, dim) =
                    (self.operand(0)?.rank(), self.attributes.optional("dimension", number::<isize>)?.unwrap_or(-1));
                let dim = if dim < 0 { rank.checked_add_signed(dim) } else { Some(dim as usize) };
                let dim = dim.ok_or("`dimension` is out of range")?;
                Op::Sort { dim, stable: self.attributes.flag("is_stable")?, comparator: self.callee(0)? }
            }
            _ => return Ok(None),
        };
        Ok(Some(self.direct(op)))
    }

    pub fn region(&self, position: usize) -> Read<&'r Region<'t>> {
        Ok(self.regions.get(position).ok_or("there are too few regions")?)
    }

    fn captures(&self, regions: &[Region<'t>]) -> Captures<'t> {
        let mut names = Vec::new();
        regions.iter().for_each(|region| region.collect_uses(&mut names));
        let mut seen = rustc_hash::FxHashSet::default();
        names.retain(|&name| seen.insert(name));
        names.into_iter().filter_map(|name| Some((name, self.scope.named(name)?.clone()))).collect()
    }

    fn inner_scope(&self) -> Scope<'t> {
        let mut inner = Scope::default();
        (inner.origin, inner.opcode) = (self.scope.origin.clone(), self.scope.opcode);
        inner
    }

    /// A region as a computation of its arguments alone.
    pub fn callee(&mut self, position: usize) -> Read<ComputationId> {
        let (region, mut inner) = (self.region(position)?, self.inner_scope());
        self.reader.take_parameters(region, &mut inner)?;
        let mut captures = self.captures(std::slice::from_ref(region));
        let may_be_size =
            |value: &SsaValue| value.ty.shape.as_array().is_some_and(|it| it.rank() == 0 && it.ty.is_integer());
        captures.retain(|(_, values)| values.iter().all(|value| value.constant.is_some() || may_be_size(value)));
        let stand_in =
            |value: &SsaValue| inner.push(Action::Dynamic(Dynamic::Outside), &[], Some(value.ty.shape.clone()));
        let stand_ins = Vec::from_iter(handed(&captures).map(stand_in));
        capture(&mut inner, &captures, &stand_ins);
        let results = self.reader.read_region(region, &mut inner)?;
        let root = inner.one_or_tuple(&results);
        Ok(self.reader.add_computation("region", inner, root))
    }

    /// As `callee`. The region may work in wider types than the operands', which are converted, apart from `indices`.
    pub fn combiner(&mut self, position: usize, indices: Option<usize>) -> Read<ComputationId> {
        let arguments = &self.region(position)?.arguments;
        let combined = (0..self.operands.len()).filter(|&operand| Some(operand) != indices);
        for (operand, argument) in combined.zip(arguments.iter().cycle()) {
            let (own, wanted) = (self.operand(operand)?, self.reader.file.read_type(argument.ty)?);
            if let Some(wanted) = wanted
                .shape
                .as_array()
                .filter(|wanted| wanted.ty.class() == own.ty.class() && wanted.ty.bits() > own.ty.bits())
            {
                let value = &mut self.operands[operand];
                value.ty.shape = own.with_type(wanted.ty).into();
                value.at = self.scope.add(Op::Convert, &[value.at], value.ty.shape.clone());
            }
        }
        self.callee(position)
    }

    /// A region as a computation of one tuple: the region's arguments, and then what is handed in.
    /// `root` makes its result from what the region returns, and what was handed in.
    fn closure(
        &mut self,
        (name, region): (&str, &'r Region<'t>),
        captures: &Captures<'t>,
        root: fn(&mut Scope, &[usize], &[usize]) -> usize,
    ) -> Read<ComputationId> {
        let (file, mut inner) = (self.reader.file, self.inner_scope());
        let mut types =
            region.arguments.iter().map(|argument| file.read_type(argument.ty)).collect::<Result<Vec<_>, _>>()?;
        types.extend(handed(captures).map(|value| value.ty.clone()));
        let state = inner.add(Op::Parameter(0), &[], tuple(&types));
        let elements = inner.elements(state, &types);
        for ((argument, &at), ty) in region.arguments.iter().zip(&elements).zip(types) {
            inner.define(file, argument.name, vec![SsaValue { at, ty, constant: None }])?;
        }
        let handed_in = &elements[region.arguments.len()..];
        capture(&mut inner, captures, handed_in);
        let results = self.reader.read_region(region, &mut inner)?;
        let root = root(&mut inner, &results, handed_in);
        Ok(self.reader.add_computation(name, inner, root))
    }

    fn while_loop(&mut self) -> Read<Vec<usize>> {
        let captures = self.captures(self.regions);
        let condition =
            self.closure(("condition", self.region(0)?), &captures, |inner, results, _| inner.one_or_tuple(results))?;
        let body = self
            .closure(("body", self.region(1)?), &captures, |inner, next, kept| inner.tuple(&[next, kept].concat()))?;
        let state: Vec<usize> = self.operands.iter().chain(handed(&captures)).map(|value| value.at).collect();
        let types: Vec<Type> = self.results.iter().chain(handed(&captures).map(|value| &value.ty)).cloned().collect();
        let first = self.scope.tuple(&state);
        let last = self.scope.add(Op::while_loop(condition, body), &[first], tuple(&types));
        Ok(self.scope.elements(last, &self.results))
    }

    fn branches(&mut self) -> Read<Vec<usize>> {
        let (mut operands, mut branches) = (self.positions(), Vec::new());
        for region in self.regions {
            let captures = self.captures(std::slice::from_ref(region));
            branches
                .push(self.closure(("branch", region), &captures, |inner, results, _| inner.one_or_tuple(results))?);
            operands.push(self.scope.tuple(&handed(&captures).map(|value| value.at).collect::<Vec<_>>()));
        }
        let chosen = self.scope.add(Op::Conditional(branches), &operands, one_or_tuple(&self.results));
        Ok(self.unpack(chosen))
    }

    fn function(&self, name: &'t str) -> Read<ComputationId> {
        let found = self.reader.functions.get(&symbol(name)).copied();
        Ok(found.ok_or_else(|| self.reader.file.fault(name, format!("there is no function {}", quote(name))))?)
    }

    pub fn call(&mut self, key: &str) -> Read<Vec<usize>> {
        let name = self.attributes.text(key)?;
        Ok(self.direct(Op::Call(self.function(name)?)))
    }

    fn custom_call(&mut self) -> Translated {
        let target = symbol(self.attributes.text("call_target_name|")?);
        // A portable artifact keeps the few operations that HLO has and StableHLO lacks in this form.
        if let Some(name @ ("erf" | "tan" | "topk")) = target.strip_prefix("mhlo.") {
            let fields = self.attributes.take("mhlo.attributes").map(syntax::fields).transpose()?;
            self.attributes = Attributes::new(self.reader.file, &fields.unwrap_or_default());
            return self.chlo(if name == "topk" { "top_k" } else { name });
        }
        if let Some(results) = self.on_sizes(&target)? {
            return Ok(Some(results));
        }
        let own_config = self.attributes.take("backend_config");
        let config = self.attributes.take("mhlo.backend_config").or(own_config).unwrap_or_default();
        let api = self.attributes.optional("api_version", |file, text| {
            let known = CustomCallApi::ALL.get(number::<usize>(file, text)?.saturating_sub(1));
            Ok(*known.ok_or("there is no such version")?)
        })?;
        let (api, config) = match config.starts_with('{') {
            true => (CustomCallApi::TypedFfi, config.into()),
            false => (api.unwrap_or(CustomCallApi::Original), unquote(config)),
        };
        let names = self.attributes.optional("called_computations", |_, text| Ok(syntax::list(text)?))?;
        let callees = names.into_iter().flatten().map(|name| self.function(name)).collect::<Read<_>>()?;
        let has_side_effect = self.attributes.flag("has_side_effect")?;
        let aliases = self.attributes.optional("output_operand_aliases", super::ffi::aliases)?.unwrap_or_default();
        let mut shape_operands = self.attributes.dims("indices_of_shape_operands")?;
        let target = match &*target {
            // The sizes of the results repeat k.
            "stablehlo.dynamic_approx_top_k" if !shape_operands.is_empty() => {
                shape_operands.insert(0, shape_operands[0].saturating_sub(1));
                "ApproxTopK".into()
            }
            _ => target,
        };
        let spec = CustomCallSpec { target, api, config, has_side_effect, callees, aliases, ..CustomCallSpec::seed() };
        // JAX puts a callback that must happen once on a mesh of one device, which it names after that device.
        let mesh = self.attributes.take("sdy.sharding").filter(|_| spec.is_callback()).and_then(|text| {
            let name = text.split_once('@')?.1.split(',').next()?;
            name.strip_prefix("single_device_").or(name.strip_prefix("maximal_mesh_"))?.parse().ok()
        });
        self.scope.origin.sharding = mesh.map(crate::hlo::GspmdSharding::Maximal).or(self.scope.origin.sharding.take());
        let sees_layouts = spec.callees.is_empty() && spec.sees_layouts();
        let op = Op::CustomCall(Box::new(spec));

        let [given, taken] = ["operand_layouts", "result_layouts"].map(|key| {
            self.attributes.optional(key, |file, text| {
                syntax::list(text)?.into_iter().map(|order| dims(file, order)).collect::<Read<Vec<_>>>()
            })
        });
        let (given, taken) = (given?, taken?);
        let is_row_major =
            given.iter().chain(&taken).flatten().all(|order| order.iter().rev().copied().eq(0..order.len()));
        let action = match given.zip(taken).filter(|_| sees_layouts && !is_row_major) {
            None => Action::Op(op),
            Some((given, taken)) => {
                let given = pick(&given, &other_dims(given.len(), &shape_operands));
                Action::Expand(Rc::new(move |b, operands, result| {
                    call_with_layouts(b, op.clone(), operands, result, &given, &taken)
                }))
            }
        };
        Ok(Some(self.act(match shape_operands.is_empty() {
            true => action,
            false => Action::Dynamic(Dynamic::Shaped { inner: Box::new(action), shape_operands }),
        })))
    }

    /// The custom calls by which JAX checks sizes, or gives them to an operation that takes only attributes.
    fn on_sizes(&mut self, target: &str) -> Translated {
        let dynamic = match target {
            "shape_assertion" => Dynamic::Assertion(symbol(self.attributes.text("error_message")?)),
            "stablehlo.dynamic_top_k" => Dynamic::TopK,
            "stablehlo.dynamic_reduce_window" => {
                let names = self.attributes.required("called_computations", |_, text| Ok(syntax::list(text)?))?;
                let combiner = self.function(names.first().ok_or("the combiner is missing")?)?;
                Dynamic::ReduceWindow(Op::ReduceWindow { window: Vec::new(), combiner })
            }
            "stablehlo.dynamic_rng_bit_generator" => {
                let op = Op::RngBitGenerator(self.attributes.choice("rng_algorithm", "rng_")?);
                Dynamic::Shaped { inner: Box::new(Action::Op(op)), shape_operands: vec![1] }
            }
            _ => return Ok(None),
        };
        self.attributes.ignore_rest();
        Ok(Some(self.act(Action::Dynamic(dynamic))))
    }
}

/// Makes the captures known in `inner`, where those that are handed in stand at `handed_in`.
fn capture<'t>(inner: &mut Scope<'t>, captures: &Captures<'t>, handed_in: &[usize]) {
    let mut handed_in = handed_in.iter();
    for (name, values) in captures {
        let mut values = values.clone();
        for value in &mut values {
            value.at = match &value.constant {
                Some(constant) => inner.constant(constant),
                None => *handed_in.next().expect("a place for each value"),
            };
        }
        inner.captured.insert(name, values);
    }
}
