//! Dots, convolutions and einsums.

use super::Read;
use super::attributes::{dims, number, word};
use super::site::{Site, Translated};
use super::syntax::{self, inside, symbol};
use crate::array::ElementType;
use crate::hlo::value::{Attribute, AttributeValue, DOT_ALGORITHMS};
use crate::hlo::{Builder, ConvDims, ConvSpec, DotSpec, InstId, Op, Precision};
use crate::import::raw::{Action, Dynamic};
use crate::import::syntax::quote;

impl Site<'_, '_, '_> {
    pub fn contraction(&mut self, name: &str) -> Translated {
        let op = match name {
            "dot" => {
                let last = self.operand(0)?.rank().saturating_sub(1);
                Op::Dot(Box::new(DotSpec { lhs_contracting: vec![last], rhs_contracting: vec![0], ..self.dot()? }))
            }
            "dot_general" => {
                self.attributes.open("dot_dimension_numbers")?;
                Op::Dot(Box::new(self.dot()?))
            }
            "convolution" => Op::Convolution(Box::new(self.convolution()?)),
            "dynamic_conv" => {
                let spec = Box::new(self.convolution()?);
                return Ok(Some(self.act(Action::Dynamic(Dynamic::Convolution(spec)))));
            }
            "einsum" | "unary_einsum" => {
                let (config, ty) = (symbol(self.attributes.text("einsum_config|config")?), self.result()?.ty);
                return Ok(Some(match name {
                    "einsum" => self.expand(move |b, operands: [InstId; 2]| einsum(b, &operands, &config, ty)),
                    _ => self.expand(move |b, operands: [InstId; 1]| einsum(b, &operands, &config, ty)),
                }));
            }
            _ => return Ok(None),
        };
        Ok(Some(self.direct(op)))
    }

    fn precision(&mut self) -> Read<Precision> {
        let read = self.attributes.optional("precision_config|precision", |_, text| {
            Ok(Precision::from_value(AttributeValue::Words(
                syntax::list(text)?.into_iter().map(|text| word(text).into()).collect(),
            ))?)
        });
        Ok(read?.unwrap_or(Precision::Default))
    }

    /// The left and right dimensions of one kind: from `[0] x [1]`, or from two lists.
    fn paired_dims(&mut self, kind: &str) -> Read<(Vec<usize>, Vec<usize>)> {
        let pair = self.attributes.optional(&format!("{kind}_dims"), |file, text| {
            let (lhs, rhs) = text.split_once('x').ok_or("expected two lists, as in [0] x [1]")?;
            Ok((dims(file, lhs)?, dims(file, rhs)?))
        })?;
        let mut side = |side: &str| self.attributes.dims(&format!("{side}_{kind}_dimensions"));
        pair.map_or_else(|| Ok((side("lhs")?, side("rhs")?)), Ok)
    }

    pub fn dot(&mut self) -> Read<DotSpec> {
        let ((lhs_batch, rhs_batch), (lhs_contracting, rhs_contracting)) =
            (self.paired_dims("batching")?, self.paired_dims("contracting")?);
        let (precision, algorithm) =
            (self.precision()?, self.attributes.open("algorithm")?.then(|| self.algorithm()).transpose()?);
        Ok(DotSpec { lhs_batch, rhs_batch, lhs_contracting, rhs_contracting, precision, algorithm })
    }

    /// XLA's name for it.
    fn algorithm(&mut self) -> Read<String> {
        let mut name = "dot".to_string();
        for key in ["lhs_precision_type", "rhs_precision_type", "accumulation_type"] {
            let ty = self.attributes.text(key)?;
            name = format!("{name}_{}", if ty.starts_with("f8") { "any_f8" } else { ty });
        }
        // The count of operations implies these.
        self.attributes.take("lhs_component_count");
        self.attributes.take("rhs_component_count");
        if let count @ 2.. = self.attributes.number::<i64>("num_primitive_operations")? {
            name += &format!("_x{count}");
        }
        if self.attributes.flag("allow_imprecise_accumulation")? {
            name += "_fast_accum";
        }
        if DOT_ALGORITHMS.contains(&name.as_str()) {
            Ok(name)
        } else {
            Err(format!("XLA has no algorithm {}", quote(&name)).into())
        }
    }

    fn convolution(&mut self) -> Read<ConvSpec> {
        let [input, kernel, output] = self.attributes.required("dimension_numbers|dim_numbers", |file, text| {
            let text = if text.starts_with('#') { inside(text) } else { text };
            if !text.starts_with("raw") {
                return labels(text);
            }
            let mut fields = super::attributes::Attributes::new(file, &syntax::fields_of(text)?);
            let mut read = |of: &str, batch: &str, feature: &str| {
                Read::Ok(ConvDims {
                    batch: fields.optional(&format!("{of}_{batch}_dimension"), number)?.unwrap_or(0),
                    feature: fields.optional(&format!("{of}_{feature}_dimension"), number)?.unwrap_or(0),
                    spatial: fields.dims(&format!("{of}_spatial_dimensions"))?,
                })
            };
            Ok([
                read("input", "batch", "feature")?,
                read("kernel", "output_feature", "input_feature")?,
                read("output", "batch", "feature")?,
            ])
        })?;
        let weights = self.operand(1)?;
        let sizes: Option<Vec<i64>> = kernel.spatial.iter().map(|&dim| weights.dims.get(dim).copied()).collect();
        self.attributes.open("window")?;
        Ok(ConvSpec {
            window: self
                .attributes
                .window(&sizes.ok_or_else(|| format!("the dimension numbers do not suit {weights}"))?)?,
            input,
            kernel,
            output,
            feature_groups: self.attributes.number("feature_group_count")?,
            batch_groups: self.attributes.number("batch_group_count")?,
            precision: self.precision()?,
        })
    }
}

/// Reads `[b, 0, f]x[0, i, o]->[b, 0, f]`.
fn labels(text: &str) -> Read<[ConvDims; 3]> {
    let mut lists = text.split('[').skip(1).filter_map(|rest| Some(rest.split_once(']')?.0));
    let mut read = |batch: &str, feature: &str| {
        let labels: Vec<&str> = lists.next()?.split(',').map(str::trim).collect();
        let find = |label: &str| labels.iter().position(|&other| other == label);
        let spatial = (0..labels.len().saturating_sub(2)).map(|dim| find(&dim.to_string())).collect::<Option<_>>()?;
        Some(ConvDims { batch: find(batch)?, feature: find(feature)?, spatial })
    };
    let mut all = || Some([read("b", "f")?, read("o", "i")?, read("b", "f")?]);
    Ok(all().ok_or("expected labels such as [b, 0, f]x[0, i, o]->[b, 0, f]")?)
}

/// An einsum of one or two operands, in which no label repeats within an array.
fn einsum(b: &mut Builder, operands: &[InstId], config: &str, ty: ElementType) -> Result<InstId, String> {
    let letters = |text: &str| text.chars().filter(|c| !c.is_whitespace()).collect::<Vec<char>>();
    let (inputs, output) = config.split_once("->").ok_or("the configuration must have `->`")?;
    let (inputs, output): (Vec<Vec<char>>, _) = (inputs.split(',').map(letters).collect(), letters(output));
    let is_plain =
        |labels: &Vec<char>| labels.iter().enumerate().all(|(at, c)| c.is_alphabetic() && !labels[..at].contains(c));
    let ranks = operands.iter().map(|&operand| b.array(operand).rank());
    if !inputs.iter().map(Vec::len).eq(ranks) || !inputs.iter().chain([&output]).all(is_plain) {
        return Err("the configuration must give each dimension of each operand a letter of its own".into());
    }
    let positions = |labels: &[char], wanted: &[char]| -> Vec<usize> {
        wanted.iter().filter_map(|letter| labels.iter().position(|label| label == letter)).collect()
    };
    let mut terms = Vec::new();
    for (&operand, labels) in operands.iter().zip(&inputs) {
        let is_kept = |label: &char| inputs.iter().chain([&output]).filter(|other| other.contains(label)).count() > 1;
        let (kept, summed): (Vec<char>, Vec<char>) = labels.iter().partition(|label| is_kept(label));
        let operand = b.convert(operand, ty);
        terms.push((if summed.is_empty() { operand } else { b.sum(operand, &positions(labels, &summed)) }, kept));
    }
    let (value, labels) = match &terms[..] {
        [(lhs, left), (rhs, right)] => {
            let shared = left.iter().filter(|label| right.contains(label));
            let (batch, contracted): (Vec<char>, Vec<char>) = shared.partition(|label| output.contains(label));
            let spec = DotSpec {
                lhs_batch: positions(left, &batch),
                rhs_batch: positions(right, &batch),
                lhs_contracting: positions(left, &contracted),
                rhs_contracting: positions(right, &contracted),
                precision: Precision::Default,
                algorithm: None,
            };
            let free = left.iter().chain(right).filter(|label| !batch.contains(label) && !contracted.contains(label));
            (b.try_apply(Op::Dot(Box::new(spec)), &[*lhs, *rhs], None)?, batch.iter().chain(free).copied().collect())
        }
        _ => terms.remove(0),
    };
    b.try_apply(Op::Transpose { permutation: positions(&labels, &output) }, &[value], None)
}
