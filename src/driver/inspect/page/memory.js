
// A chart of the scratch that is alive at each position in the schedule, and a list of what it holds there.

function memoryView({ schedule, live, buffers }, arenaBytes) {
  const MARGIN = { left: 90, right: 16, top: 24, bottom: 28 };
  const peak = live.reduce((best, size, position) => (size > live[best] ? position : best), 0);
  const chart = svg("svg", { role: "img", "aria-label": "Live scratch over the schedule", pointermove: point });
  const details = html("aside");
  const cursor = svg("line", { class: "cursor" });
  const plotWidth = () => chart.clientWidth - MARGIN.left - MARGIN.right;
  const x = (position) => MARGIN.left + (plotWidth() * position) / live.length;
  const y = (size) => MARGIN.top + (chart.clientHeight - MARGIN.top - MARGIN.bottom) * (1 - size / arenaBytes);

  function draw() {
    const rule = (share) => [
      svg("line", { class: share === 1 ? "arena" : "rule", x1: x(0), x2: x(live.length), y1: y(share * arenaBytes), y2: y(share * arenaBytes) }),
      svg("text", { x: x(0) - 8, y: y(share * arenaBytes) + 4, "text-anchor": "end" }, bytes(share * arenaBytes)),
    ];
    const positions = new Set([0, 0.25, 0.5, 0.75, 1].map((share) => Math.round(share * (live.length - 1))));
    const steps = live.map((size, position) => `V${y(size)}H${x(position + 1)}`).join("");
    chart.replaceChildren(
      ...[0, 0.25, 0.5, 0.75, 1].flatMap(rule),
      ...[...positions].map((position) => svg("text", { x: x(position + 0.5), y: y(0) + 18, "text-anchor": "middle" }, `${position}`)),
      svg("text", { x: x(0), y: y(arenaBytes) - 7 }, "The arena, and the bytes alive at each position in the schedule"),
      svg("path", { class: "area", d: `M${x(0)} ${y(0)}${steps}V${y(0)}Z` }),
      cursor,
    );
    show(peak);
  }

  function point(event) {
    const share = (event.clientX - chart.getBoundingClientRect().left - MARGIN.left) / plotWidth();
    show(share >= 0 && share < 1 ? Math.floor(share * live.length) : peak);
  }

  function show(position) {
    fill(cursor, { x1: x(position + 0.5), x2: x(position + 0.5), y1: y(0), y2: y(arenaBytes) }, []);
    const alive = buffers.filter(({ first, last }) => first <= position && position <= last).sort((a, b) => b.bytes - a.bytes);
    const entry = (buffer) =>
      html(
        "p",
        {},
        `${bytes(buffer.bytes)} from ${schedule[buffer.first]} (${buffer.first}–${buffer.last})`,
        html("div", { class: "faint" }, `Stored because ${buffer.reason}.`),
      );
    details.replaceChildren(
      html("h3", {}, `${position === peak ? "Peak at position" : "Position"} ${position}: ${schedule[position]}`),
      html("div", { class: "faint" }, `${bytes(live[position])} alive. Buffers: ${alive.length}, the largest first.`),
      ...alive.slice(0, 50).map(entry),
    );
  }

  if (buffers.length === 0) return [html("p", {}, "The model needs no arena.")];
  new ResizeObserver(draw).observe(chart);
  return [html("div", { class: "split" }, chart, details)];
}
