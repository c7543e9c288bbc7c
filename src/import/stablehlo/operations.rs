//! The operations of the `stablehlo` dialect that have no regions.

use super::Read;
use super::attributes::{dims, number, untyped, word};
use super::site::{Site, Translated};
use super::syntax::inside;
use super::types::tuple;
use crate::array::{ElementType, Shape};
use crate::hlo::value::choose;
use crate::hlo::*;
use crate::import::raw::{Action, Dynamic};
use crate::import::syntax::{integer, quote};

impl Site<'_, '_, '_> {
    pub fn stablehlo(&mut self, name: &str) -> Translated {
        let families = [Self::plain, Self::movement, Self::numerical, Self::contraction, Self::control, Self::transfer];
        families.into_iter().find_map(|family| family(self, name).transpose()).transpose()
    }

    /// The operations without attributes, which have HLO's names.
    pub fn plain(&mut self, name: &str) -> Translated {
        let op = match Op::blank(&name.replace('_', "-")) {
            Some(op @ (Op::Unary(_) | Op::Binary(_) | Op::Ternary(_) | Op::Convert | Op::BitcastConvert)) => op,
            Some(op @ (Op::Reshape | Op::DynamicUpdateSlice | Op::Tuple | Op::AfterAll)) => op,
            Some(op @ (Op::ReplicaId | Op::PartitionId)) => op,
            _ if name == "create_token" => Op::AfterAll,
            _ => return Ok(None),
        };
        Ok(Some(self.direct(op)))
    }

    fn movement(&mut self, name: &str) -> Translated {
        let op = match name {
            "iota" | "dynamic_iota" => Op::Iota { dim: self.attributes.number("iota_dimension|dim")? },
            "broadcast_in_dim" | "dynamic_broadcast_in_dim" => {
                Op::Broadcast { dims: self.attributes.required("broadcast_dimensions|dims", dims)? }
            }
            "broadcast" => {
                let added = self.attributes.integers("broadcast_sizes|sizes")?.len();
                Op::Broadcast { dims: (added..added + self.operand(0)?.rank()).collect() }
            }
            "dynamic_reshape" => return self.dynamic_reshape().map(Some),
            "transpose" => Op::Transpose { permutation: self.attributes.required("permutation|dims", dims)? },
            "reverse" => Op::Reverse { dims: self.attributes.required("dimensions|dims", dims)? },
            "concatenate" => Op::Concatenate { dim: self.attributes.number("dimension|dim")? },
            "slice" => Op::Slice(self.ranges()?),
            "real_dynamic_slice" => return Ok(Some(self.act(Action::Dynamic(Dynamic::Slice)))),
            "dynamic_slice" => {
                if self.attributes.integers("slice_sizes|sizes")? != self.result()?.dims {
                    return Err(format!("the sizes are not those of {}", self.result()?).into());
                }
                Op::DynamicSlice
            }
            "pad" => {
                let keys = ["edge_padding_low|low", "edge_padding_high|high", "interior_padding|interior"];
                let [low, high, interior] = keys.map(|key| self.attributes.integers(key));
                pad([low?, high?, interior?])?
            }
            "dynamic_pad" => return Ok(Some(self.act(Action::Dynamic(Dynamic::Pad)))),
            "gather" | "dynamic_gather" => {
                self.attributes.open("dimension_numbers")?;
                let keys = ["offset_dims", "collapsed_slice_dims", "start_index_map"];
                let indexing = self.indexing(keys, ["operand_batching_dims", "start_indices_batching_dims"])?;
                if name == "dynamic_gather" {
                    let spec = Box::new(GatherSpec { indexing, slice_sizes: Vec::new() });
                    return Ok(Some(self.act(Action::Dynamic(Dynamic::Gather(spec)))));
                }
                Op::Gather(Box::new(GatherSpec { indexing, slice_sizes: self.attributes.integers("slice_sizes")? }))
            }
            "torch_index_select" => self.index_select()?,
            "get_dimension_size" => Op::GetDimensionSize { dim: self.attributes.number("dimension|dim")? },
            "set_dimension_size" => Op::SetDimensionSize { dim: self.attributes.number("dimension|dim")? },
            "get_tuple_element" => {
                Op::GetTupleElement(self.attributes.required("index|", |file, text| number(file, inside(text)))?)
            }
            "optimization_barrier" => {
                let all = self.scope.tuple(&self.positions());
                let held = self.scope.add(Op::OptimizationBarrier, &[all], tuple(&self.results));
                return Ok(Some(self.scope.elements(held, &self.results)));
            }
            _ => return Ok(None),
        };
        Ok(Some(if matches!(name, "dynamic_iota" | "dynamic_broadcast_in_dim") {
            self.shaped(op)
        } else {
            self.direct(op)
        }))
    }

    fn numerical(&mut self, name: &str) -> Translated {
        let op = match name {
            "compare" => self.comparison()?,
            "reduce_precision" => {
                let format = self.attributes.optional("format", |_, text| {
                    let widths = text.strip_prefix('e').and_then(|rest| rest.split_once('m'));
                    let (exponent, mantissa) =
                        widths.ok_or_else(|| format!("{} is not of the form e5m10", quote(text)))?;
                    Ok((integer::<u16>(exponent)?, integer::<u16>(mantissa)?))
                })?;
                let (exponent_bits, mantissa_bits) = match format {
                    Some(widths) => widths,
                    None => (self.attributes.number("exponent_bits")?, self.attributes.number("mantissa_bits")?),
                };
                Op::ReducePrecision { exponent_bits: exponent_bits.into(), mantissa_bits: mantissa_bits.into() }
            }
            "batch_norm_inference" => Op::BatchNormInference(self.batch_norm()?),
            "batch_norm_training" => Op::BatchNormTraining(self.batch_norm()?),
            "batch_norm_grad" => Op::BatchNormGrad(self.batch_norm()?),
            "fft" => Op::Fft {
                kind: self.attributes.choice("fft_type|type", "")?,
                lengths: self.attributes.integers("fft_length|length")?,
            },
            "cholesky" => Op::Cholesky { lower: self.attributes.flag("lower")? },
            "triangular_solve" => Op::TriangularSolve(TriangularSolveSpec {
                left_side: self.attributes.flag("left_side")?,
                lower: self.attributes.flag("lower")?,
                unit_diagonal: self.attributes.flag("unit_diagonal")?,
                transpose: self.attributes.choice("transpose_a", "")?,
            }),
            "rng" => {
                let op = Op::Rng(self.attributes.choice("rng_distribution|distribution", "rng_")?);
                return Ok(Some(self.shaped(op)));
            }
            "rng_bit_generator" => Op::RngBitGenerator(self.attributes.choice("rng_algorithm|algorithm", "rng_")?),
            // `with_real_numbers` does their work.
            "uniform_quantize" | "uniform_dequantize" => return Ok(Some(self.identity())),
            _ => return Ok(None),
        };
        Ok(Some(self.direct(op)))
    }

    pub fn comparison(&mut self) -> Read<Op> {
        let direction = self.attributes.choice("comparison_direction|", "")?;
        let kinds = ["TOTALORDER", "NOTYPE", "FLOAT", "SIGNED", "UNSIGNED"];
        let kind = self.attributes.optional("compare_type|", |_, text| Ok(choose(word(text), kinds)?))?;
        let is_total = kind == Some(0) && self.operand(0)?.ty.is_float();
        Ok(Op::Compare { direction, order: if is_total { CompareOrder::Total } else { CompareOrder::Partial } })
    }

    fn batch_norm(&mut self) -> Read<BatchNormSpec> {
        let epsilon_bits = self.attributes.required("epsilon", |_, text| {
            let bits = match untyped(text).strip_prefix("0x") {
                Some(digits) => u32::from_str_radix(digits, 16).ok(),
                None => untyped(text).parse().map(f32::to_bits).ok(),
            };
            Ok(bits.ok_or_else(|| format!("{} is not a number", quote(text)))?)
        })?;
        Ok(BatchNormSpec { epsilon_bits, feature_dim: self.attributes.number("feature_index")? })
    }

    pub fn indexing(&mut self, [window, collapsed, indexed]: [&str; 3], batch: [&str; 2]) -> Read<SliceIndexing> {
        Ok(SliceIndexing {
            window_dims: self.attributes.dims(window)?,
            collapsed_dims: self.attributes.dims(collapsed)?,
            indexed_dims: self.attributes.dims(indexed)?,
            operand_batch_dims: self.attributes.dims(batch[0])?,
            indices_batch_dims: self.attributes.dims(batch[1])?,
            index_vector_dim: self.attributes.optional("index_vector_dim", number)?.unwrap_or(0),
            indices_are_sorted: self.attributes.flag("indices_are_sorted")?,
        })
    }

    /// `[0:4, 1:9:2]`, or three lists.
    fn ranges(&mut self) -> Read<Vec<SliceDim>> {
        let range = |text: &str| match text.split(':').map(integer).collect::<Result<Vec<i64>, _>>()?[..] {
            [start, limit] => Ok(SliceDim { start, limit, stride: 1 }),
            [start, limit, stride] => Ok(SliceDim { start, limit, stride }),
            _ => Err(format!("{} is not of the form start:limit:stride", quote(text)).into()),
        };
        let written =
            self.attributes.optional("", |_, text| inside(text).split_terminator(',').map(range).collect())?;
        written.map(Ok).unwrap_or_else(|| {
            let [starts, limits, strides] =
                ["start_indices", "limit_indices", "strides"].map(|key| self.attributes.integers(key));
            zipped([starts?, limits?, strides?], |[start, limit, stride]| SliceDim { start, limit, stride })
        })
    }

    fn dynamic_reshape(&mut self) -> Read<Vec<usize>> {
        let result = self.result()?;
        if result.dynamic_dims.is_empty() {
            return Ok(self.shaped(Op::Reshape));
        }
        Ok(self.expand(move |b, [operand, sizes]| {
            if b.dims(sizes) != [result.rank() as i64] {
                return Err(format!("expected a size for each dimension of {result}"));
            }
            let sizes = b.convert(sizes, ElementType::S32);
            let operands: Vec<InstId> =
                [operand].into_iter().chain((0..result.rank() as i64).map(|dim| b.pick(sizes, 0, dim))).collect();
            b.try_apply(Op::DynamicReshape, &operands, Some(&Shape::Array(result.clone())))
        }))
    }

    fn index_select(&mut self) -> Read<Op> {
        let (mut slice_sizes, index_rank) = (self.operand(0)?.dims, self.operand(1)?.rank());
        let [dim, batch] = [("dim", slice_sizes.len()), ("batch_dims", index_rank)].map(|(key, rank)| {
            let given: i64 = self.attributes.number(key)?;
            Read::Ok(if given < 0 { given + rank as i64 } else { given } as usize)
        });
        let (dim, batch) = (dim?, batch?);
        if dim >= slice_sizes.len() || batch > dim.min(index_rank) {
            return Err("`dim` or `batch_dims` is out of range".into());
        }
        (0..batch).chain([dim]).for_each(|dim| slice_sizes[dim] = slice_sizes[dim].abs().min(1));
        let after = dim + index_rank - batch;
        let indexing = SliceIndexing {
            window_dims: (batch..dim).chain(after..after + slice_sizes.len() - dim - 1).collect(),
            collapsed_dims: vec![dim],
            indexed_dims: vec![dim],
            operand_batch_dims: (0..batch).collect(),
            indices_batch_dims: (0..batch).collect(),
            index_vector_dim: index_rank,
            indices_are_sorted: false,
        };
        Ok(Op::Gather(Box::new(GatherSpec { indexing, slice_sizes })))
    }
}

fn pad(lists: [Vec<i64>; 3]) -> Read<Op> {
    zipped(lists, |[low, high, interior]| PadDim { low, high, interior }).map(Op::Pad)
}

/// Joins lists that each have an entry for every dimension.
fn zipped<const N: usize, T>(lists: [Vec<i64>; N], join: impl Fn([i64; N]) -> T) -> Read<Vec<T>> {
    if lists.iter().any(|list| list.len() != lists[0].len()) {
        return Err("the lists must each have an entry for every dimension".into());
    }
    Ok((0..lists[0].len()).map(|dim| join(lists.each_ref().map(|list| list[dim]))).collect())
}
