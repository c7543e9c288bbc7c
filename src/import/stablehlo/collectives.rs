//! Operations between devices, and between a device and its host.

use super::Read;
use super::attributes::{Attributes, integers, number};
use super::constants::split_type;
use super::shardy::read_mesh;
use super::site::{Site, Translated};
use super::syntax::{self, symbol};
use super::types::tuple;
use crate::array::Shape;
use crate::hlo::groups::{AxisPart, mesh_groups};
use crate::hlo::{BinaryOp, Channel, CollectiveKind, CollectiveSpec, InstId, Op};
use crate::import::raw::Action;
use crate::import::syntax::{integer, quote};
use std::rc::Rc;

impl<'t> Site<'_, '_, 't> {
    pub fn transfer(&mut self, name: &str) -> Translated {
        Ok(Some(match name {
            "infeed" => self.receive(Op::Infeed)?,
            "outfeed" => self.send(Op::Outfeed)?,
            "recv" => self.channel().and_then(|channel| self.receive(Op::Recv(channel)))?,
            "send" => self.channel().and_then(|channel| self.send(Op::Send(channel)))?,
            "cross-replica-sum" => {
                let spec = self.collective(CollectiveKind::AllReduce)?;
                self.expand(move |b, [operand]| {
                    let combiner = Some(b.combiner(BinaryOp::Add, b.ty(operand)));
                    b.try_apply(Op::Collective(Box::new(CollectiveSpec { combiner, ..spec.clone() })), &[operand], None)
                })
            }
            "all_to_all" => {
                let spec = self.collective(CollectiveKind::AllToAll)?;
                let (joined, count) =
                    (self.attributes.number("concat_dimension")?, self.attributes.number("split_count")?);
                self.act(Action::Expand(Rc::new(move |b, operands, _| {
                    let exchange = |&operand: &InstId| b.try_exchange(operand, spec.clone(), joined, count);
                    let exchanged = operands.iter().map(exchange).collect::<Result<Vec<_>, _>>()?;
                    Ok(if let [one] = exchanged[..] { one } else { b.tuple(&exchanged) })
                })))
            }
            _ => {
                let Some(kind) = CollectiveKind::from_name(&name.replace('_', "-")) else { return Ok(None) };
                let spec = self.collective(kind)?;
                self.direct(Op::Collective(Box::new(spec)))
            }
        }))
    }

    fn channel_id(&mut self) -> Read<Option<i64>> {
        self.attributes.open("channel_handle")?;
        self.attributes.take("type");
        Ok(self.attributes.optional("handle", number::<i64>)?.filter(|&id| id > 0))
    }

    fn channel(&mut self) -> Read<Channel> {
        Ok(Channel { id: self.channel_id()?, is_host: self.attributes.flag("is_host_transfer")? })
    }

    /// HLO sends several arrays as one tuple.
    fn send(&mut self, op: Op) -> Read<Vec<usize>> {
        let token = self.operands.pop().ok_or("there must be a token")?.at;
        let data = self.scope.one_or_tuple(&self.positions());
        Ok(vec![self.scope.add(op, &[data, token], Shape::Token)])
    }

    fn receive(&mut self, op: Op) -> Read<Vec<usize>> {
        let mut arrays = self.results.clone();
        let token = arrays.pop().ok_or("there must be a token")?;
        if arrays.len() == 1 {
            return Ok(self.direct(op));
        }
        let parts = [tuple(&arrays).into(), token];
        let received = self.scope.add(op, &self.positions(), tuple(&parts));
        let parts = self.scope.elements(received, &parts);
        Ok([self.scope.elements(parts[0], &arrays), vec![parts[1]]].concat())
    }

    fn collective(&mut self, kind: CollectiveKind) -> Read<CollectiveSpec> {
        if self.attributes.flag("has_dynamic_root")? {
            return Err("a root that is chosen at run time is not supported".into());
        }
        let dim = match kind {
            CollectiveKind::AllGather => Some("all_gather_dim"),
            CollectiveKind::AllToAll => Some("split_dimension"),
            CollectiveKind::ReduceScatter => Some("scatter_dimension"),
            _ => None,
        };
        Ok(CollectiveSpec {
            kind,
            groups: self.groups()?,
            dim: dim.map(|key| self.attributes.number(key)).transpose()?,
            combiner: (!self.regions.is_empty()).then(|| self.combiner(0, None)).transpose()?,
            channel: self.channel_id()?,
            global_device_ids: self.attributes.flag("use_global_device_ids")?,
        })
    }

    fn groups(&mut self) -> Read<Vec<Vec<i64>>> {
        let meshes = &self.reader.meshes;
        self.attributes.required("replica_groups|source_target_pairs", |file, text| {
            if text.starts_with("dense") {
                let matrix = file.typed_constant(text)?;
                let &[_, size] = &matrix.shape.dims[..] else {
                    return Err(
                        format!("expected a matrix, but found {}", split_type(text).1.unwrap_or_default()).into()
                    );
                };
                // Shorter groups are filled up with -1.
                let group = |row: &[i64]| row.iter().copied().filter(|&device| device != -1).collect();
                return Ok(matrix.integers()?.chunks((size as usize).max(1)).map(group).collect());
            }
            let read = |text| Read::Ok(Attributes::new(file, &syntax::fields(file.resolve(text))?));
            let mut groups = read(text)?;
            let mesh = groups.text("mesh")?;
            let (axes, devices) = if mesh.starts_with('@') {
                read_mesh(meshes.get(&symbol(mesh)).ok_or_else(|| format!("there is no mesh {}", quote(mesh)))?)?
            } else {
                let mut mesh = read(mesh)?;
                let axis =
                    |text| read(text).and_then(|mut axis| Ok((symbol(axis.text("name")?), axis.number("size")?)));
                let axes = syntax::list(mesh.text("axes")?)?.into_iter().map(axis).collect::<Read<_>>()?;
                (axes, mesh.optional("device_ids", integers)?)
            };
            let part = |text: &'t str| {
                if !text.starts_with('#') {
                    return Ok(AxisPart { axis: number(file, text)?, factor: None });
                }
                let mut part = read(text)?;
                let name = symbol(part.text("name")?);
                let axis = axes
                    .iter()
                    .position(|axis| axis.0 == name)
                    .ok_or_else(|| format!("the mesh has no axis {}", quote(&name)))?;
                // A factor is written as `(slower)size`.
                let factor = part.optional("sub_axis_info", |_, text| {
                    let factor = syntax::inside(text).trim_start_matches('(').split_once(')');
                    let (slower, size) = factor.ok_or("expected a factor such as (2)4")?;
                    Ok((integer(slower)?, integer(size)?))
                })?;
                Ok(AxisPart { axis, factor })
            };
            let parts = syntax::list(groups.text("axes")?)?.into_iter().map(part).collect::<Read<Vec<_>>>()?;
            Ok(mesh_groups(&axes.iter().map(|axis| axis.1).collect::<Vec<_>>(), devices, &parts)?)
        })
    }
}
