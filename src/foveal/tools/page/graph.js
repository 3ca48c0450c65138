// A row for each kernel, input and output. In launch order, the graph is drawn beside them.

const hasCaptions = kernels.some((kernel) => kernel.layers.length || kernel.roofs.length);
const ROW_HEIGHT = hasCaptions ? 40 : 28;
const WIDEST_DRAWING = Math.min(220, innerWidth / 12);
const laneCount = record.lanes.reduce((most, lane) => Math.max(most, lane + 1), 1);
const laneWidth = Math.min(16, WIDEST_DRAWING / laneCount);
const drawingWidth = laneCount * laneWidth + 20;
const slowest = kernels.reduce((a, b) => (b.seconds > a.seconds ? b : a), kernels[0]);

function meter(share, colour, text, caption = "") {
  const fill = styled(html("i", { class: colour }), { width: `${Math.min(1, share) * 100}%` });
  return html(
    "span",
    { class: "measure" },
    html("b", {}, text),
    html("span", { class: "meter" }, fill),
    caption && html("small", { class: "bound", title: caption }, caption),
  );
}

function kernelRow(kernel) {
  const share = rooflineShare(kernel);
  const [bound] = roofsOf(kernel);
  const layers = kernel.layers.join(", ");
  const count = kernel.layers.length === 1 ? "single" : "several";
  const chips = kernel.operators.map((operator) => html("span", { class: "chip" }, operator));
  const warning =
    refusalsOf(kernel).length > 0 && html("span", { class: "chip refused" }, "refused");
  const row = html(
    "div",
    { id: `kernel-${kernel.number}`, class: "row kernel", role: "option" },
    html("span", { class: "number" }, String(kernel.number)),
    html("span", { class: "place" }, badge(kernel)),
    html(
      "span",
      {},
      html("div", { title: kernel.operators.join(" + ") }, warning, chips),
      layers && html("small", { class: `layers ${count}`, title: layers }, html("bdi", {}, layers)),
    ),
    html("span", { class: "types", title: kernel.results }, kernel.results),
    kernel.seconds > 0 &&
      meter(kernel.seconds / slowest.seconds, colourOf(kernel), duration(kernel.seconds)),
    bound && meter(share, bound.kind, percent(share), bound.name),
  );
  row.addEventListener("click", () => choose(kernel));
  return row;
}

// An input, an output, or a group whose result is empty.
function plainRow(vertex) {
  const name = vertex.kind === "group" ? "nothing to compute" : nameOf(vertex);
  return html(
    "div",
    { class: `row ${vertex.kind}` },
    html("span"),
    html("span", { class: "kind place" }, vertex.kind),
    html("span", { class: "name", title: name }, name),
    html("span", { class: "types", title: vertex.types }, vertex.types),
  );
}

const kernelRows = new Map(kernels.map((kernel) => [kernel, kernelRow(kernel)]));

// What the host finishes after a function has run is in no group, and comes last.
const ungrouped = kernels.slice(total(graph.map((vertex) => vertex.kernels.length)));

function rowsOf(vertex) {
  const rows = vertex.kernels.map((number) => kernelRows.get(kernels[number - 1]));
  const operators = vertex.kernels.map((number) => kernels[number - 1].operators.join());
  rows.forEach((row, n) => row.classList.toggle("repeats", operators[n] === operators[n - 1]));
  return rows.length ? rows : [plainRow(vertex)];
}

function graphRows() {
  return [...graph.flatMap(rowsOf), ...ungrouped.map((kernel) => kernelRows.get(kernel))];
}

// A group is one capsule, as long as its kernels' rows.
function drawing(chosen) {
  let rows = 0;
  const places = graph.map((vertex, position) => {
    const top = (rows + 0.5) * ROW_HEIGHT;
    rows += Math.max(1, vertex.kernels.length);
    const x = 10 + (record.lanes[position] + 0.5) * laneWidth;
    return {
      x,
      top,
      bottom: (rows - 0.5) * ROW_HEIGHT,
      isChosen: vertex.kernels.includes(chosen?.number),
    };
  });
  const edge = (from, to) => {
    const [bend, middle] = [to.top - ROW_HEIGHT, to.top - ROW_HEIGHT / 2];
    return svg("path", {
      class: from.isChosen || to.isChosen ? "edge chosen" : "edge",
      d: `M${from.x} ${from.bottom} V${bend} C${from.x} ${middle} ${to.x} ${middle} ${to.x} ${to.top}`,
    });
  };
  const mark = (vertex, position) => {
    const { x, top, bottom } = places[position];
    const first = kernels[vertex.kernels[0] - 1];
    return svg("rect", {
      class: first ? `vertex ${colourOf(first)}` : "vertex end",
      x: x - 5,
      y: top - 5,
      width: 10,
      height: bottom - top + 10,
      rx: first ? 5 : 1,
    });
  };
  const edges = graph.flatMap((vertex, to) =>
    vertex.reads.map((from) => edge(places[from], places[to])),
  );
  edges.sort((a, b) => a.classList.length - b.classList.length);
  const size = { width: drawingWidth, height: rows * ROW_HEIGHT };
  return svg("svg", { id: "drawing", ...size, "aria-hidden": true }, edges, graph.map(mark));
}
