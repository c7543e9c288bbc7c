
// The graph of one computation. Of a large one, it draws only what is nearest to the selected instruction.

// The numbers of instructions to try. It draws the most that fit in the view at a scale that can be read. The sizes
// and scales here were chosen by eye.
const NODE_COUNTS = [24, 20, 16, 12, 9];
const MOST_NODES = 120;
const LEGIBLE_SCALE = 0.75;
const INTENDED_SCALE = 0.85;
const LARGEST_SCALE = 1.25;
const VIEW_MARGIN = 16;
// The width of a character in a node's font.
const CHARACTER_WIDTH = 6.7;
// Neighbours are not followed through a node with more than this many, such as a loop's state. A tuple with more
// operands is left out, as its edges would cover the rest.
const MOST_FOLLOWED = 12;
const MOST_LISTED = 200;

// `kernels` come costliest first, and each has its `number` in the summary.
function graphView(computations, kernels) {
  const callers = computations.map(() => []);
  computations.forEach(({ nodes }, computation) => {
    nodes.forEach((node) => (node.users = []));
    nodes.forEach((node, number) => {
      new Set(node.operands).forEach((operand) => nodes[operand].users.push(number));
      node.callees.forEach((callee) => callers[callee].push([computation, number]));
    });
  });
  const uses = new Map(kernels.map((kernel) => [kernel, []]));
  const kernelsByNumber = new Map(kernels.map((kernel) => [kernel.number, kernel]));
  computations.forEach(({ nodes }, computation) =>
    nodes.forEach((node, number) => {
      node.kernel = kernelsByNumber.get(node.kernelNumber);
      uses.get(node.kernel)?.push([computation, number]);
    }),
  );
  // A kernel has the source of its main instruction. One that several instructions share knows only that of the first.
  const named = (node) => (node.kernel && uses.get(node.kernel).length === 1 ? node.kernel : node);
  const inside = (node) => (node.opcode === "fusion" ? computations[node.callees[0]].nodes : [node]);
  const isContraction = (node) => inside(node).some(({ opcode }) => opcode === "dot" || opcode === "convolution");

  let [current, selected, drawing] = [-1, -1, null];
  let view = { x: 0, y: 0, scale: 1 };
  const scene = svg("g");
  const canvas = svg("svg", { role: "img", "aria-label": "The graph", wheel: zoomByWheel, pointermove: drag }, scene);
  const details = html("aside");
  const status = html("span", { class: "faint" });
  const chooser = html("select", { "aria-label": "Computation", change: () => open(Number(chooser.value)) });
  fill(chooser, {}, computations.map(({ name }, value) => html("option", { value }, name)).toReversed());
  const search = html("input", { type: "search", placeholder: "Name, source or line", "aria-label": "Find", input: find });
  const zoomButton = (text, factor) =>
    html("button", { click: () => zoom(factor, canvas.clientWidth / 2, canvas.clientHeight / 2) }, text);
  const showsMore = html("input", { type: "checkbox", change: () => select(current, selected) });
  const buttons = [zoomButton("−", 0.8), zoomButton("+", 1.25), html("button", { click: fit }, "Fit")];
  const controls = [chooser, search, ...buttons, html("label", {}, showsMore, " Show more"), status];

  function move(change) {
    view = { ...view, ...change };
    scene.setAttribute("transform", `translate(${view.x} ${view.y}) scale(${view.scale})`);
  }

  function zoom(factor, x, y) {
    move({ x: x + (view.x - x) * factor, y: y + (view.y - y) * factor, scale: view.scale * factor });
  }

  // A plain wheel is left to scroll the page.
  function zoomByWheel(event) {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    const { left, top } = canvas.getBoundingClientRect();
    zoom(event.deltaY < 0 ? 1.15 : 1 / 1.15, event.clientX - left, event.clientY - top);
  }

  function drag(event) {
    if (event.buttons === 1) move({ x: view.x + event.movementX, y: view.y + event.movementY });
  }

  function centre(x, y, scale) {
    move({ x: canvas.clientWidth / 2 - x * scale, y: canvas.clientHeight / 2 - y * scale, scale });
  }

  const viewSize = () => ({ width: canvas.clientWidth - 2 * VIEW_MARGIN, height: canvas.clientHeight - 2 * VIEW_MARGIN });
  const scaleToFit = ({ bounds }) => Math.min(LARGEST_SCALE, viewSize().width / bounds.width, viewSize().height / bounds.height);

  function fit() {
    const { x, y, width, height } = drawing.bounds;
    centre(x + width / 2, y + height / 2, scaleToFit(drawing));
  }

  // The instructions around `start`, by a breadth-first search. Unconnected ones are included if there is room for all.
  function nearest(nodes, start, count) {
    if (nodes.length <= count) return [...nodes.keys()];
    const found = new Set([start]);
    const isDrawn = (number) => nodes[number].opcode !== "tuple" || nodes[number].operands.length <= MOST_FOLLOWED;
    for (const number of found) {
      const neighbours = [...nodes[number].operands, ...nodes[number].users];
      if (neighbours.length > MOST_FOLLOWED && number !== start) continue;
      for (const neighbour of neighbours.filter(isDrawn).slice(0, MOST_FOLLOWED)) if (found.size < count) found.add(neighbour);
    }
    return [...found].sort((a, b) => a - b);
  }

  function label(node) {
    const rows = [node.name, `${node.kernel?.operation ?? node.opcode} ${node.shape}`, lineOf(named(node))];
    return rows.filter(Boolean).map((row) => shorten(row, 28));
  }

  function layOutNearest(count) {
    const { nodes } = computations[current];
    const numbers = nearest(nodes, selected, count);
    const positions = new Map(numbers.map((number, position) => [number, position]));
    const edges = numbers.flatMap((number, from) =>
      nodes[number].users.filter((user) => positions.has(user)).map((user) => ({ from, to: positions.get(user) })),
    );
    const widths = numbers.map((number) => 14 + CHARACTER_WIDTH * Math.max(...label(nodes[number]).map((row) => row.length)));
    const { width, height } = viewSize();
    const area = showsMore.checked ? { width: Infinity, height } : { width: width / INTENDED_SCALE, height: height / INTENDED_SCALE };
    return { numbers, positions, edges, ...layOut(widths, edges, area) };
  }

  function draw() {
    for (const count of showsMore.checked ? [MOST_NODES] : NODE_COUNTS) {
      drawing = layOutNearest(count);
      if (scaleToFit(drawing) >= LEGIBLE_SCALE) break;
    }
    const { nodes } = computations[current];
    const { numbers, positions, edges } = drawing;
    const paths = drawing.routes.map((route, edge) => {
      const isSelected = [edges[edge].from, edges[edge].to].includes(positions.get(selected));
      return svg("path", { class: isSelected ? "edge selected" : "edge", d: curve(route) });
    });
    const boxes = numbers.map((number, position) => {
      const [node, { x, y, width }] = [nodes[number], drawing.nodes[position]];
      const kinds = {
        node: true,
        parameter: node.opcode === "parameter",
        calls: node.callees.length > 0,
        contraction: isContraction(node),
        cut: [...node.operands, ...node.users].some((other) => !positions.has(other)),
        selected: number === selected,
      };
      return svg(
        "g",
        {
          class: Object.keys(kinds).filter((kind) => kinds[kind]).join(" "),
          transform: `translate(${x} ${y})`,
          click: () => select(current, number),
        },
        svg("rect", { x: -width / 2, y: -NODE_HEIGHT / 2, width, height: NODE_HEIGHT, rx: 5 }),
        label(node).map((row, line, rows) => svg("text", { y: 13 * (line - rows.length / 2) + 10 }, row)),
      );
    });
    scene.replaceChildren(...paths, ...boxes);
    const part = `the ${numbers.length} of ${nodes.length} instructions nearest the selection; dashed ones lead further`;
    status.textContent = `Showing ${numbers.length < nodes.length ? part : `all ${nodes.length} instructions`}. Drag to move.`;
  }

  function curve(route) {
    const pieces = route.map(({ start, end }, step) => {
      const middle = (start.y + end.y) / 2;
      return `${step ? "L" : "M"}${start.x} ${start.y}C${start.x} ${middle} ${end.x} ${middle} ${end.x} ${end.y}`;
    });
    return pieces.join("");
  }

  function list(heading, places) {
    const entry = ([computation, number]) => link(computations[computation].nodes[number].name, () => select(computation, number));
    const rest = places.length > MOST_LISTED ? [`and ${places.length - MOST_LISTED} more`] : [];
    return places.length ? [html("h3", {}, heading), ...places.slice(0, MOST_LISTED).map(entry), ...rest] : [];
  }

  function describeKernel(kernel) {
    const title = kernel === kernels[0] ? "The costliest kernel" : `Kernel ${kernels.indexOf(kernel) + 1} of ${kernels.length} by cost`;
    const runs = `${kernel.runs_vary ? "~" : ""}${kernel.runs} ${kernel.runs === 1 ? "run" : "runs"}`;
    return [html("div", {}, `${title}: ${amount(kernel.flops * kernel.runs)} FLOPs and ${bytes(kernel.bytes * kernel.runs)} in ${runs}.`)];
  }

  function describe() {
    const node = computations[current].nodes[selected];
    const here = (numbers) => numbers.map((number) => [current, number]);
    const body = node.opcode === "fusion" ? inside(node).map(({ text }) => text).join("\n") : "";
    details.replaceChildren(
      html("h3", {}, node.name),
      html("div", {}, lineOf(named(node))),
      html("div", { class: "faint" }, named(node).source ?? ""),
      ...(node.kernel ? describeKernel(node.kernel) : []),
      ...node.stored.filter(({ reasons }) => reasons.length).map((array) => html("p", {}, whyStored(array))),
      html("h3", {}, "Instruction"),
      html("pre", {}, shorten(node.text, 600)),
      ...node.callees.map((callee) => link(`Open ${computations[callee].name}`, () => open(callee))),
      ...(body ? [html("h3", {}, "Fused"), html("pre", {}, body)] : []),
      ...list("Operands", here(node.operands)),
      ...list("Users", here(node.users)),
      ...list(`${computations[current].name} is called by`, callers[current]),
    );
  }

  function find() {
    const wanted = search.value.toLowerCase();
    if (!wanted) return describe();
    const matches = (node) => `${node.name} ${node.source ?? ""} ${lineOf(node)}`.toLowerCase().includes(wanted);
    const found = computations.flatMap(({ nodes }, c) => nodes.flatMap((node, n) => (matches(node) ? [[c, n]] : [])));
    details.replaceChildren(...(found.length ? list("Found", found.reverse()) : [html("h3", {}, "Nothing found")]));
  }

  function select(computation, number) {
    [current, selected, chooser.value] = [computation, number, computation];
    draw();
    describe();
    const { x, y } = drawing.nodes[drawing.positions.get(number)];
    if (showsMore.checked && scaleToFit(drawing) < LEGIBLE_SCALE) centre(x, y, LEGIBLE_SCALE);
    else fit();
  }

  // Selects the computation's costliest kernel, or else its first contraction, or else its root.
  function open(computation) {
    const { nodes, root } = computations[computation];
    const costliest = kernels.flatMap((kernel) => uses.get(kernel)).find(([c]) => c === computation);
    const contraction = nodes.findIndex(isContraction);
    select(computation, costliest?.[1] ?? (contraction >= 0 ? contraction : root));
  }

  return {
    elements: [html("div", { class: "controls" }, controls), html("div", { class: "split" }, canvas, details)],
    start: () => open(kernels.length ? uses.get(kernels[0])[0][0] : computations.length - 1),
    showKernel: (kernel) => (select(...uses.get(kernel)[0]), canvas.scrollIntoView({ block: "center" })),
  };
}
