//! A host program as lists of `struct step`. The function that runs a step says what its members mean.

use super::Writer;
use super::build::Products;
use crate::artifact::{Slice, Step, Transfer};
use inkwell::values::{BasicValueEnum, StructValue};

impl<'c> Writer<'c, '_> {
    /// A `struct steps`. `products` are those of the steps' build.
    pub(super) fn steps(self, steps: &[Step], products: &Products) -> StructValue<'c> {
        let Self { tables, layout, .. } = self;
        let rows = Vec::from_iter(steps.iter().flat_map(|step| self.rows(step, products)));
        tables
            .record(layout.sizeof_steps)
            .integer(layout.steps_count, rows.len() as u64)
            .pointer(layout.steps_first, tables.array_of(rows.into_iter()))
            .finish()
    }

    /// A transfer has one for each array.
    fn rows(self, step: &Step, products: &Products) -> Vec<StructValue<'c>> {
        let tables = self.tables;
        let nested = || Some(tables.array_of(step.nested().into_iter().map(|steps| self.steps(steps, products))));
        let transfers = |run, channel: Option<i64>, arrays: &[Transfer]| {
            let row = |(index, array): (usize, &Transfer)| {
                let details = tables.transfer(channel.unwrap_or(0), arrays, index);
                self.row(run, channel.is_some().into(), &[array.slice], Some(details))
            };
            arrays.iter().enumerate().map(row).collect()
        };
        vec![match step {
            Step::Launch { kernel, args } => self.row("xla_aot_launch", *kernel as u64, args, None),
            Step::Matmul(call) => self.row("xla_aot_multiply", products.number(call), &call.slices, None),
            Step::Copy { from, to } => self.row("xla_aot_copy", from.bytes, &[*from, *to], None),
            Step::Repeat { count, .. } => self.row("xla_aot_repeat", *count, &[], nested()),
            Step::While { predicate, .. } => self.row("xla_aot_while", 0, &[*predicate], nested()),
            Step::Branch { selector, branches } => {
                self.row("xla_aot_branch", branches.len() as u64, &[*selector], nested())
            }
            Step::Seed { to } => self.row("xla_aot_seed", 0, &[*to], None),
            Step::DeviceNumber { to } => self.row("xla_aot_device_number", 0, &[*to], None),
            Step::Receive { channel, arrays } => return transfers("xla_aot_receive", *channel, arrays),
            Step::Send { channel, arrays } => return transfers("xla_aot_send", *channel, arrays),
            Step::HostCall(call) => {
                let slices = Vec::from_iter(call.arrays().map(|array| array.slice).chain(call.sizes));
                let size_count = call.sizes.map_or(0, |sizes| sizes.bytes / size_of::<i64>() as u64);
                self.row("xla_aot_call_back", size_count, &slices, Some(tables.host_call(call)))
            }
            Step::StartExchange(_) | Step::EndExchange { .. } | Step::CustomCall(_) => {
                unreachable!("the check refuses {step:?}")
            }
        }]
    }

    fn row(self, run: &str, number: u64, slices: &[Slice], details: Option<BasicValueEnum<'c>>) -> StructValue<'c> {
        let Self { tables, layout, .. } = self;
        tables
            .record(layout.sizeof_step)
            .pointer(layout.step_run, self.function(run))
            .integer(layout.step_number, number)
            .pointer(layout.step_locations, tables.array_of(slices.iter().map(|slice| tables.location(slice))))
            .pointer_or_null(layout.step_details, details)
            .finish()
    }
}
