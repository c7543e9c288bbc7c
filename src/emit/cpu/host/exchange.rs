//! The steps of an exchange between devices, and the tables that describe it to `support/exchange.c`.

use super::{Emitter, Host};
use crate::artifact::{Exchange, Reduction, Route};
use anyhow::Result;
use inkwell::values::BasicValueEnum;
use rustc_hash::FxHashMap;

/// The addresses of the two tables that describe a [`Route`].
#[derive(Clone, Copy)]
pub struct RouteTables<'c> {
    /// A `struct route` for each device.
    routes: BasicValueEnum<'c>,
    /// The lists of devices that those point into, one after another.
    peers: BasicValueEnum<'c>,
}

impl<'c> Host<'c, '_> {
    fn route_tables(self, route: &Route) -> RouteTables<'c> {
        let (layout, peer_type) = (self.layout, self.context.i32_type());
        // Equal lists are stored once, since all members of a group have the same.
        let (mut peers, mut starts) = (Vec::new(), FxHashMap::default());
        let mut start_of = |list: Vec<usize>| {
            *starts.entry(list).or_insert_with_key(|list| {
                let start = peers.len() as u64;
                peers.extend(list.iter().map(|&peer| peer_type.const_int(peer as u64, false)));
                start
            })
        };
        let routes = self.tables.array_of((0..self.program.devices).map(|device| {
            let (targets, sources) = (route.targets(device), route.sources(device));
            self.tables
                .record(layout.sizeof_route)
                .integer(layout.route_target_count, targets.len() as u64)
                .integer(layout.route_source_count, sources.len() as u64)
                .integer(layout.route_first_target, start_of(targets))
                .integer(layout.route_first_source, start_of(sources))
                .finish()
        }));
        RouteTables { routes, peers: self.tables.constant(peer_type.const_array(&peers)) }
    }

    /// The address of a `struct exchange`.
    fn describe_exchange(self, exchange: &Exchange) -> BasicValueEnum<'c> {
        let (layout, route) = (self.layout, &exchange.route);
        let slices = exchange.sent.iter().chain(&exchange.received).chain(&exchange.operands);
        let locations = self.tables.array_of(slices.map(|slice| self.tables.location(slice)));
        let size_t = if self.pointer_bytes == 4 { self.context.i32_type() } else { self.context.i64_type() };
        let part_bytes = Vec::from_iter(exchange.part_bytes.iter().map(|&bytes| size_t.const_int(bytes, false)));
        let part_bytes = self.tables.constant(size_t.const_array(&part_bytes));
        let tables = *self.routes.borrow_mut().entry(route.clone()).or_insert_with(|| self.route_tables(route));
        let mut record = self
            .tables
            .record(layout.sizeof_exchange)
            .pointer(layout.exchange_routes, tables.routes)
            .pointer(layout.exchange_peers, tables.peers)
            .pointer(layout.exchange_locations, locations)
            .integer(layout.exchange_sent_count, exchange.sent.len() as u64)
            .integer(layout.exchange_received_count, exchange.received.len() as u64)
            .pointer(layout.exchange_name, self.tables.c_string(exchange.name.as_bytes()))
            .integer(layout.exchange_signature, exchange.signature)
            .integer(layout.exchange_id, exchange.id)
            .integer(layout.exchange_channel, exchange.channel.into())
            .integer(layout.exchange_overlaps, exchange.overlaps.into())
            .integer(layout.exchange_is_split, exchange.is_split.into())
            .integer(layout.exchange_array_count, exchange.part_bytes.len() as u64)
            .pointer(layout.exchange_part_bytes, part_bytes)
            .integer(layout.exchange_operand_count, exchange.operands.len() as u64);
        if let Some(Reduction { reducer, ty, identity, is_first_half }) = exchange.reduction {
            record = record
                .integer(layout.exchange_reducer, reducer as u64)
                .pointer(layout.exchange_type, self.tables.c_string(ty.name().as_bytes()))
                .integer(layout.exchange_identity, identity)
                .integer(layout.exchange_is_first_half, is_first_half.into());
        }
        self.tables.constant(record.finish())
    }
}

impl Emitter<'_, '_> {
    pub(super) fn start_exchange(&mut self, exchange: &Exchange) -> Result<()> {
        let arguments = [self.host.describe_exchange(exchange), self.address(&exchange.table)?.into()];
        self.try_support("xla_aot_start_exchange", &arguments)
    }

    pub(super) fn end_exchange(&mut self, id: u64) -> Result<()> {
        self.try_support("xla_aot_end_exchange", &[self.host.tables.word(id).into()])
    }
}
