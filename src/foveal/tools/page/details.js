// The panel for the chosen kernel.

function facts(rows) {
  const pairs = rows.filter(([, ...value]) => value.flat().some(Boolean));
  return html(
    "dl",
    {},
    pairs.flatMap(([term, ...value]) => [html("dt", {}, term), html("dd", {}, ...value)]),
  );
}

function section(title, content) {
  return content && html("section", {}, html("h3", {}, title), content);
}

function measures(kernel) {
  if (!kernel.seconds) return [];
  const rated = (amount, unit, share) =>
    `${withPrefix(amount, unit)} at ${withPrefix(amount / kernel.seconds, `${unit}/s`)}` +
    (share === null ? "" : `, ${percent(share)} of the peak`);
  const share = rooflineShare(kernel);
  const distance =
    share < 1
      ? `${duration(headroom(kernel))} slower than the ${limitOf(kernel)} limit`
      : limitOf(kernel) === "memory"
        ? "Faster than main memory, so its data was in a cache"
        : "Beyond the arithmetic limit, as when Winograd's transform saves operations";
  return [
    [
      "Time",
      `${duration(kernel.seconds)}, ${percent(kernel.seconds / record.seconds)} of the whole`,
    ],
    ["Arithmetic", rated(kernel.flops, "FLOP", kernel.arithmetic_share)],
    ["Memory", rated(kernel.bytes, "B", kernel.memory_share)],
    ["Roofline", share !== null && distance],
  ];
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
  const row = ({ name, inputs, results }) =>
    html("tr", {}, html("th", {}, name), cell(inputs), cell(results));
  const heading = html(
    "tr",
    {},
    ["Operator", "Reads", "Gives"].map((title) => html("th", {}, title)),
  );
  return html("table", {}, html("thead", {}, heading), html("tbody", {}, group.operators.map(row)));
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
      ["Back end", badge(kernel), kernel.device],
      ["Result", kernel.results],
      ...measures(kernel),
      [siblings.length ? "Group reads" : "Reads", linksTo(group?.reads.map((read) => graph[read]) ?? [])],
      [siblings.length ? "Group feeds" : "Feeds", linksTo(readers)],
      ["Grouped with", siblings.map((number) => linkTo(kernels[number - 1]))],
      ["Cut", kernel.cut],
      ...refusalsOf(kernel).map((r) => ["Refused", `${r.operator} on ${r.backend}: ${r.reason}`]),
    ]),
    section(`Roofline of ${kernel.device}`, rooflineChart(kernel)),
    section("Fused group", group && operatorTable(group)),
    section(
      `Source, ${counted(source.split("\n").length, "line")}`,
      source && html("pre", { id: "source", tabindex: 0 }, source),
    ),
  ];
  byId("details").replaceChildren(...parts.filter(Boolean));
}
