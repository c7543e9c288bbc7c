
// Puts the page together from whichever parts the data has.

const data = JSON.parse(document.getElementById("data").textContent);
const { summary } = data;
const kernels = (data.kernelsByCost ?? []).map((number) => ({ ...summary.kernels[number], number }));
const graph = data.computations && graphView(data.computations, kernels);
const numbered = (rows) => rows.map((row, number) => ({ ...row, number }));

function kernelTable() {
  const toGraph = (name, kernel) => (graph ? link(name, () => graph.showKernel(kernel)) : name);
  const columns = [
    { heading: "Instruction", value: (kernel) => kernel.instruction, show: toGraph },
    { heading: "Operation", value: (kernel) => kernel.operation },
    { heading: "Runs", value: (kernel) => kernel.runs, show: (runs, kernel) => (kernel.runs_vary ? "~" : "") + runs },
    { heading: "FLOPs", value: (kernel) => kernel.flops * kernel.runs, show: amount },
    { heading: "Bytes", value: (kernel) => kernel.bytes * kernel.runs, show: bytes },
    { heading: "FLOPs a byte", value: (kernel) => kernel.flops / Math.max(1, kernel.bytes), show: (ratio) => ratio.toFixed(1) },
    { heading: "Line", value: lineOf },
    { heading: "Source", value: (kernel) => kernel.source ?? "", show: (source) => html("div", { class: "wraps" }, source) },
    {
      heading: "Arrays",
      value: (kernel) => kernel.stored.map(whyStored).join(" "),
      show: (_, kernel) => kernel.stored.map((array) => html("div", {}, whyStored(array))),
    },
  ];
  return table(kernels, columns);
}

function arrayTable(arrays, ...further) {
  const columns = [
    { heading: "#", value: (array) => array.number },
    { heading: "Shape", value: (array) => array.shape },
    { heading: "Size", value: (array) => array.bytes, show: bytes },
    { heading: "Name", value: (array) => array.name ?? "" },
  ];
  return table(numbered(arrays), [...columns, ...further]);
}

const sections = {};
if (graph) sections.Graph = graph.elements;
if (data.memory) sections.Memory = memoryView(data.memory, summary.scratch_bytes);
if (summary) {
  const overwritten = ({ alias }) => (alias === null ? "" : `parameter ${alias}, ${summary.parameters[alias].name}`);
  sections.Kernels = kernelTable();
  sections.Parameters = arrayTable(summary.parameters);
  sections.Results = arrayTable(summary.results, { heading: "May overwrite", value: overwritten });
  sections.Options = table(Object.entries(summary.options), [
    { heading: "Name", value: ([name]) => name },
    { heading: "Value", value: ([, value]) => value },
  ]);
}

document.title = data.title;
fill(document.body, {}, [
  html("h1", {}, data.title),
  html("nav", {}, Object.keys(sections).map((name) => html("a", { href: `#${name.toLowerCase()}` }, name))),
  html("dl", { class: "facts" }, (data.facts ?? []).map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value)))),
  graph ? [] : html("p", { class: "faint" }, "An artifact does not keep its graph or its memory plan. Inspect the module to see them."),
  Object.entries(sections).map(([name, parts]) => html("section", { id: name.toLowerCase() }, html("h2", {}, name), parts)),
]);
graph?.start();
