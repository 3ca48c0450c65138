// The panel for the chosen kernel.

function facts(rows) {
  const pairs = rows.filter(([, ...value]) => value.flat().some(Boolean));
  return html(
    "dl",
    {},
    pairs.flatMap(([term, ...value]) => [html("dt", {}, term), html("dd", {}, ...value)]),
  );
}

function section(title, ...parts) {
  return parts.some(Boolean) && html("section", {}, html("h3", {}, title), parts);
}

function measures(kernel) {
  if (!kernel.seconds) return [];
  const rated = (amount, unit) =>
    html(
      "div",
      {},
      `${withPrefix(amount, unit)} at ${withPrefix(amount / kernel.seconds, `${unit}/s`)}`,
    );
  const [bound] = roofsOf(kernel);
  const distance =
    rooflineShare(kernel) <= 1
      ? `${duration(headroom(kernel))} slower than that allows`
      : "yet faster than that was measured to allow";
  return [
    [
      "Time",
      `${duration(kernel.seconds)}, ${percent(kernel.seconds / record.seconds)} of the whole`,
    ],
    ["As defined", rated(kernel.flops, "FLOP"), rated(kernel.bytes, "B")],
    ["Winograd", kernel.uses_winograd && "Its roofs count fewer products, and larger weights"],
    ["Bound by", bound && `${bound.name}, ${distance}`],
  ];
}

function table(titles, rows) {
  const heading = titles.map((title) => html("th", {}, title));
  return html("table", {}, html("thead", {}, html("tr", {}, heading)), html("tbody", {}, rows));
}

function roofTable(kernel) {
  const row = (roof) => {
    const unit = roof.kind === "memory" ? "B" : "OP";
    const cells = [withPrefix(roof.amount, unit), withPrefix(roof.peak, `${unit}/s`)];
    return html(
      "tr",
      {},
      html("th", {}, html("i", { class: `swatch ${roof.kind}` }), roof.name),
      [...cells, percent(shareOf(roof, kernel))].map((cell) => html("td", {}, html("div", {}, cell))),
    );
  };
  const titles = ["Roof", "Work", "Peak", "Reached"];
  return kernel.roofs.length > 0 && table(titles, roofsOf(kernel).map(row));
}

function linksTo(vertices) {
  return vertices.map((vertex) =>
    vertex.kernels.length
      ? linkTo(kernels[vertex.kernels.at(-1) - 1])
      : html("q", { class: "name" }, nameOf(vertex)),
  );
}

function operatorTable(group) {
  const cell = (types) =>
    html(
      "td",
      {},
      types.map((type) => html("div", {}, type)),
    );
  const row = ({ name, layers, inputs, results }) =>
    html("tr", {}, html("th", {}, name, layerNames(layers)), cell(inputs), cell(results));
  return table(["Operator", "Reads", "Gives"], group.operators.map(row));
}

function showDetails(kernel) {
  const position = graph.findIndex((vertex) => vertex.kernels.includes(kernel.number));
  const group = graph[position];
  const readers = graph.filter((vertex) => vertex.reads.includes(position));
  const source = record.sources[kernel.source];
  const siblings = group?.kernels.filter((number) => number !== kernel.number) ?? [];
  const parts = [
    html("h2", {}, labelOf(kernel)),
    facts([
      ["Layers", layerNames(kernel.layers)],
      ["Back end", badge(kernel), kernel.device],
      ["Result", kernel.results],
      ...measures(kernel),
      [siblings.length ? "Group reads" : "Reads", linksTo(group?.reads.map((read) => graph[read]) ?? [])],
      [siblings.length ? "Group feeds" : "Feeds", linksTo(readers)],
      ["Grouped with", siblings.map((number) => linkTo(kernels[number - 1]))],
      ["Cut", kernel.cut],
      ...refusalsOf(kernel).map((r) => ["Refused", `${r.operator} on ${r.backend}: ${r.reason}`]),
    ]),
    section(`Roofline of ${kernel.device}`, rooflineChart(kernel), roofTable(kernel)),
    section("Fused group", group && operatorTable(group)),
    section(
      `Source, ${counted(source.split("\n").length, "line")}`,
      source && html("pre", { id: "source", tabindex: 0 }, source),
    ),
  ];
  byId("details").replaceChildren(...parts.filter(Boolean));
}
