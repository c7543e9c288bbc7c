//! One self-contained page. All that it shows travels as JSON, which its script puts into the page only as text.

use super::Inspection;
use super::memory::label;
use super::summary::kernels_by_cost;
use crate::hlo::listing::Listing;
use crate::hlo::{self, Detail, FusionSpec, Module, Op};
use crate::plan::{kernel_work, stored_arrays};
use serde_json::{Value, json};
use std::collections::BTreeMap;

impl Inspection {
    /// Of the first entry that is shown.
    pub fn html(&self) -> String {
        let entry = &self.entries()[0];
        let mut data = json!({"title": entry.prefix(&self.artifact.manifest.name), "facts": self.facts(entry), "summary": self.json()});
        data["kernelsByCost"] = kernels_by_cost(entry).into();
        if let Some((module, report)) = &self.plan {
            let numbers = kernel_work(module).into_keys().zip(0..).collect();
            data["computations"] = computations(module, &numbers);
            data["memory"] = json!({
                "schedule": Value::from_iter(report.schedule.iter().map(label)),
                "live": report.live_bytes(),
                "buffers": report.buffers,
            });
        }
        page(&data)
    }
}

/// A page with only the module's graph.
pub fn graph_page(module: &Module) -> String {
    page(&json!({"title": module.name, "computations": computations(module, &BTreeMap::new())}))
}

/// Callees first, and the entry last. `kernels` has the number of each fusion's kernel in the summary.
fn computations(module: &Module, kernels: &BTreeMap<&FusionSpec, usize>) -> Value {
    let listing = Listing::of(module);
    let detail = Detail { large_constants: false, metadata: false };
    let computations = listing.computations.iter().map(|computation| {
        let nodes = computation.lines.iter().map(|line| {
            json!({
                "name": line.name,
                "opcode": line.opcode,
                "shape": line.shape.to_string(),
                "operands": line.operands,
                "callees": Value::from_iter(line.callees()),
                "text": hlo::print_line(line, computation, &listing, detail),
                "source": line.inst.origin.op_name,
                "location": line.inst.origin.location(),
                "kernelNumber": if let Op::Fusion(spec) = &line.inst.op { kernels.get(&**spec) } else { None },
                "stored": stored_arrays(line.inst),
            })
        });
        json!({"name": computation.name, "root": computation.root, "nodes": Value::from_iter(nodes)})
    });
    computations.collect()
}

fn page(data: &Value) -> String {
    // Only `<` can end a script element or start a comment in one.
    let data = data.to_string().replace('<', "\\u003c");
    format!(
        include_str!("page/index.html"),
        style = include_str!("page/style.css"),
        data = data,
        script = concat!(
            include_str!("page/dom.js"),
            include_str!("page/layout.js"),
            include_str!("page/graph.js"),
            include_str!("page/memory.js"),
            include_str!("page/main.js"),
        ),
    )
}
