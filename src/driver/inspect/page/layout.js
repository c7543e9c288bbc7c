
// A layered (Sugiyama) drawing of a graph whose nodes are numbered so that every edge goes from a lower number to a
// higher. The stages are: assign layers, order each layer to reduce crossings, assign x, and spread edges over ports.

// Sizes are in pixels.
const NODE_HEIGHT = 44;
const LAYER_HEIGHT = { least: 76, most: 130 };
const NODE_GAP = 14;
const PORT_GAP = 9;
// How often each stage goes over the layers. Chosen by eye.
const SWEEPS = 12;

// `edges` are `{ from, to }`. Gives each node's centre and width, each edge's points, and the bounds of the whole.
// It keeps near to the `width` of `area`, and spreads the layers if there are too few to fill its `height`.
function layOut(widths, edges, area) {
  const layers = [];
  const addBox = (layer, width) => {
    const box = { x: 0, layer, width, above: [], below: [] };
    (layers[layer] ??= []).push(box);
    return box;
  };
  const nodes = assignLayers(widths, edges, 0.9 * area.width).map((layer, number) => addBox(layer, widths[number]));

  // An edge has a box of no width in each layer that it crosses. Edges from one node share these, as a trunk.
  const trunks = nodes.map((node) => [node]);
  const join = (upper, lower) => (upper.below.push(lower), lower.above.push(upper), lower);
  const paths = edges.map(({ from, to }) => {
    const [trunk, length] = [trunks[from], nodes[to].layer - nodes[from].layer];
    while (trunk.length < length) trunk.push(join(trunk.at(-1), addBox(trunk.at(-1).layer + 1, 0)));
    return [...trunk.slice(0, length), join(trunk[length - 1], nodes[to])];
  });
  for (const node of nodes) node.width = Math.max(node.width, PORT_GAP * Math.max(node.above.length, node.below.length));

  const ordered = reduceCrossings(layers.filter(Boolean));
  sweep(ordered, SWEEPS, (layer, side) => assignX(layer, area.width, (box) => box[side]));
  sweep(ordered, 2, (layer) => assignX(layer, area.width, (box) => [...box.above, ...box.below]));
  const filling = (area.height - NODE_HEIGHT) / Math.max(1, ordered.length - 1);
  const layerHeight = clamp(filling, LAYER_HEIGHT.least, LAYER_HEIGHT.most);
  ordered.forEach((layer, number) => layer.forEach((box) => (box.y = number * layerHeight)));

  const boxes = ordered.flat();
  const [left, right] = [Math.min(...boxes.map((b) => b.x - b.width / 2)), Math.max(...boxes.map((b) => b.x + b.width / 2))];
  const [top, bottom] = [ordered[0][0].y - NODE_HEIGHT / 2, ordered.at(-1)[0].y + NODE_HEIGHT / 2];
  return { nodes, routes: paths.map(route), bounds: { x: left, y: top, width: right - left, height: bottom - top } };
}

// Starts each node just above its first user, then moves it towards whichever side has more edges, to shorten them.
function assignLayers(widths, edges, layerWidth) {
  const nodes = widths.map((width) => ({ width, layer: 0, operands: [], users: [] }));
  for (const { from, to } of edges) nodes[from].users.push(nodes[to]), nodes[to].operands.push(nodes[from]);
  const sink = (node) => (node.layer = node.users.length ? Math.min(...node.users.map((user) => user.layer - 1)) : 0);
  const lift = (node) => (node.layer = Math.max(...node.operands.map((operand) => operand.layer + 1)));
  nodes.toReversed().forEach(sink);
  nodes.filter((node) => node.operands.length > 0 && node.operands.length >= node.users.length).forEach(lift);
  nodes.filter((node) => node.operands.length < node.users.length).reverse().forEach(sink);
  limitWidth(nodes, layerWidth);
  const top = Math.min(...nodes.map((node) => node.layer));
  return nodes.map((node) => node.layer - top);
}

// Fills the layers from the bottom, and moves up what does not fit. Nodes without operands go first, as nothing has to
// move with them.
function limitWidth(nodes, layerWidth) {
  const used = new Map();
  for (const node of nodes.toSorted((a, b) => b.layer - a.layer || b.operands.length - a.operands.length)) {
    node.layer = Math.min(node.layer, ...node.users.map((user) => user.layer - 1));
    while (used.has(node.layer) && used.get(node.layer) + node.width > layerWidth) node.layer--;
    used.set(node.layer, (used.get(node.layer) ?? 0) + node.width + NODE_GAP);
  }
}

// Visits the layers downwards and upwards in turn, with the side on which the layer just visited lies.
function sweep(layers, times, visit, afterEach = () => {}) {
  for (let time = 0; time < times; time++) {
    const [order, side] = time % 2 ? [layers.toReversed(), "below"] : [layers, "above"];
    order.forEach((layer) => visit(layer, side));
    afterEach();
  }
}

const clamp = (value, least, most) => Math.max(least, Math.min(value, most));
const mean = (boxes, key) => boxes.reduce((sum, box) => sum + box[key], 0) / boxes.length;

// The barycentre heuristic, followed by swaps of neighbours. Returns the best order that any sweep gave.
function reduceCrossings(layers) {
  const renumber = (layer) => layer.forEach((box, position) => (box.position = position));
  layers.forEach(renumber);
  let best = { count: Infinity };
  const reorder = (layer, side) => {
    // A box with no edge on that side keeps its position.
    const movable = layer.filter((box) => box[side].length);
    movable.sort((a, b) => mean(a[side], "position") - mean(b[side], "position"));
    layer.forEach((box, position) => (layer[position] = box[side].length ? movable.shift() : box));
    renumber(layer);
  };
  const keepIfBest = () => {
    layers.forEach(swapNeighbours);
    let count = 0;
    for (const layer of layers) {
      layer.forEach((left, position) => layer.slice(position + 1).forEach((right) => (count += crossings(left, right, "below"))));
    }
    if (count < best.count) best = { count, layers: layers.map((layer) => [...layer]) };
  };
  sweep(layers, SWEEPS, reorder, keepIfBest);
  return best.layers;
}

// How many edges of `left` cross those of `right`, on one side of their layer.
function crossings(left, right, side) {
  let count = 0;
  for (const a of left[side]) for (const b of right[side]) count += a.position > b.position;
  return count;
}

function swapNeighbours(layer) {
  const both = (left, right) => crossings(left, right, "above") + crossings(left, right, "below");
  for (let position = 1; position < layer.length; position++) {
    const [left, right] = [layer[position - 1], layer[position]];
    if (both(right, left) >= both(left, right)) continue;
    [layer[position - 1], layer[position]] = [right, left];
    [right.position, left.position] = [position - 1, position];
    // The box that moved left may go further.
    position = Math.max(0, position - 2);
  }
}

// Puts each box of a layer as near to the mean of its neighbours as their order and `width` allow. Boxes that would
// overlap move as one block.
function assignX(layer, width, neighbours) {
  const blocks = [];
  let packed = 0;
  for (const box of layer) {
    const wanted = neighbours(box).length ? mean(neighbours(box), "x") : box.x;
    box.packed = packed + box.width / 2;
    packed += box.width + NODE_GAP;
    let block = { boxes: [box], shift: wanted - box.packed };
    while (blocks.length && blocks.at(-1).shift > block.shift) {
      const left = blocks.pop();
      const boxes = left.boxes.concat(block.boxes);
      block = { boxes, shift: (left.shift * left.boxes.length + block.shift * block.boxes.length) / boxes.length };
    }
    blocks.push(block);
  }
  for (const { boxes, shift } of blocks) for (const box of boxes) box.x = box.packed + clamp(shift, -width / 2, width / 2 - packed);
}

// The x at which the edge to `other` meets a box. Ports are evenly spaced, in the order of the boxes that they lead to.
function port(box, side, other) {
  const before = box[side].filter((neighbour) => neighbour.x < other.x).length;
  return box.x + box.width * ((before + 1) / (box[side].length + 1) - 0.5);
}

// An edge's pieces, one for each gap between layers.
function route(boxes) {
  return boxes.slice(1).map((lower, step) => {
    const upper = boxes[step];
    return {
      start: { x: port(upper, "below", lower), y: upper.y + NODE_HEIGHT / 2 },
      end: { x: port(lower, "above", upper), y: lower.y - NODE_HEIGHT / 2 },
    };
  });
}
