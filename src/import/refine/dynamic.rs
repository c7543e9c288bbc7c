//! The operations that take as operands what their static forms have as attributes, such as `dynamic_pad`.

use super::Refiner;
use super::combining::Window;
use super::movement::Spacing;
use super::operations::{Expected, arrays, exactly};
use super::padded::{Context, Padded, Value};
use crate::artifact::Size;
use crate::hlo::WindowDim;
use crate::import::raw::Dynamic;

fn numbers(sizes: &[Size], what: &str) -> Result<Vec<i64>, String> {
    let number = |size: &Size| size.as_constant().filter(|&number| i32::try_from(number).is_ok());
    sizes
        .iter()
        .map(number)
        .collect::<Option<_>>()
        .ok_or_else(|| format!("{what} must be the same for all sizes, and fit in s32"))
}

impl Refiner<'_> {
    pub(super) fn dynamic(
        &mut self,
        cx: &mut Context,
        dynamic: &Dynamic,
        operands: &[Value],
        expected: Expected,
    ) -> Result<Value, String> {
        Ok(match dynamic {
            Dynamic::Outside => {
                let ty = expected.ty()?;
                let stand_in = cx.b.int(ty, 0);
                self.outside.push(stand_in);
                cx.unpack(stand_in)
            }
            Dynamic::Shaped { .. } | Dynamic::Assertion(_) => unreachable!("`instruction` takes these"),
            Dynamic::Slice => {
                let [operand, starts, limits, strides] = exactly(operands)?;
                let rank = Some(operand.sizes.len());
                let strides = numbers(&strides.known("the strides", rank)?, "the strides")?;
                if strides.iter().any(|&stride| stride < 1) {
                    return Err("a stride must be positive".into());
                }
                match (starts.known("the starts", rank), limits.known("the limits", rank)) {
                    (Ok(starts), Ok(limits)) => {
                        let operand = cx.leaders(operand, limits.last())?;
                        cx.slice(&operand, &starts, &limits, &strides)
                    }
                    _ => {
                        let spans = match expected.sizes() {
                            Ok(sizes) => {
                                sizes.iter().zip(&strides).map(|(size, stride)| cx.spaced(size, stride - 1)).collect()
                            }
                            Err(_) => limits
                                .excess
                                .filter(|(from, _)| *from == starts.id)
                                .ok_or("the limits must be the starts plus sizes")?
                                .1
                                .to_vec(),
                        };
                        let (count, vector) = (operand.sizes.len() as i64, starts.id);
                        if cx.b.dims(vector) != [count] {
                            return Err("there must be a start for each dimension".into());
                        }
                        let starts =
                            Vec::from_iter((0..count).map(|dim| Padded::new(cx.b.pick(vector, 0, dim), Vec::new())));
                        let dense = cx.dynamic_slice(&operand, &starts, &spans)?;
                        cx.strided(&dense, &strides)
                    }
                }
                .into()
            }
            Dynamic::Pad => {
                let [operand, value, low, high, interior] = exactly(operands)?;
                let [low, high, interior] =
                    [low, high, interior].map(|it| it.known("the padding", Some(operand.sizes.len())));
                let edges = low?.into_iter().zip(high?).zip(numbers(&interior?, "the interior padding")?);
                let spacing = edges.map(|((low, high), interior)| Spacing { low, high, interior });
                cx.pad(&operand, value.id, &Vec::from_iter(spacing))?.into()
            }
            Dynamic::Gather(spec) => {
                let [operand, indices, sizes] = exactly(operands)?;
                cx.gather(spec, &operand, &indices, &sizes.known("the size of the slices", None)?)?.into()
            }
            Dynamic::Convolution(spec) => {
                let [input, kernel, padding] = exactly(operands)?;
                let padding = padding.known("the padding", Some(2 * spec.window.len()))?;
                cx.convolution(spec, &input, &kernel, Some(&padding), expected.ty()?)?.into()
            }
            Dynamic::ReduceWindow(op) => {
                let (&[combiner], Some((data, rest))) = (&op.callees()[..], operands.split_last_chunk::<5>()) else {
                    return Err("expected a combiner, and five operands for the window".into());
                };
                let [sizes, strides, base, dilations, padding] = exactly(rest)?;
                let sizes = sizes.known("the window", None)?;
                let padding = padding.known("the padding", Some(2 * sizes.len()))?;
                let [strides, base, dilations] = [strides, base, dilations]
                    .map(|it| numbers(&it.known("the window's steps", Some(sizes.len()))?, "the window's steps"));
                let (strides, base, dilations) = (strides?, base?, dilations?);
                let window = |(dim, size): (usize, Size)| Window {
                    size,
                    low: padding[2 * dim].clone(),
                    high: padding[2 * dim + 1].clone(),
                    rest: WindowDim {
                        stride: strides[dim],
                        base_dilation: base[dim],
                        window_dilation: dilations[dim],
                        ..WindowDim::of_size(1)
                    },
                };
                cx.reduce_window(combiner, sizes.into_iter().enumerate().map(window).collect(), &arrays(data)?)?
            }
            Dynamic::TopK => {
                let [operand, k] = exactly(operands)?;
                cx.top_k(&operand, &k.known("k", Some(1))?[0], true)?
            }
        })
    }
}
