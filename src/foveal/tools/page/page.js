// The summary, and what the controls do.

const ORDERS = {
  launch: (kernel) => kernel.number,
  time: (kernel) => -kernel.seconds,
  headroom: (kernel) => -headroom(kernel),
};
const stripes = new Map();
let listed = kernels;
let chosen = null;

function showTotals() {
  document.title = `${record.model} - Foveal`;
  byId("title").textContent = record.model;
  const groups = graph.filter((vertex) => vertex.kind === "group");
  const figures = [
    [record.seconds > 0 && duration(record.seconds), "in kernels"],
    [String(kernels.length), kernels.length === 1 ? "kernel" : "kernels"],
    [
      String(total(groups.map((group) => group.operators.length))),
      `operators in ${counted(groups.length, "group")}`,
    ],
    [record.seconds > 0 && withPrefix(total(kernels.map((kernel) => kernel.flops)), "FLOP"), ""],
  ];
  for (const [figure, meaning] of figures) {
    if (figure) byId("totals").append(html("span", {}, html("b", {}, figure), ` ${meaning}`));
  }
}

function showPlaces() {
  for (const device of new Set(kernels.map((kernel) => kernel.device))) {
    const own = kernels.filter((kernel) => kernel.device === device);
    const seconds = total(own.map((kernel) => kernel.seconds));
    const summary = `${device}: ${counted(own.length, "kernel")}${seconds ? `, ${duration(seconds)}` : ""}`;
    byId("places").append(html("span", {}, badge(own[0]), summary));
  }
}

function showTimeline() {
  for (const kernel of kernels.filter((kernel) => kernel.seconds)) {
    const title = `${labelOf(kernel)}, ${duration(kernel.seconds)}`;
    const stripe = html("i", { class: colourOf(kernel), title });
    stripe.addEventListener("click", () => choose(kernel));
    stripes.set(kernel, styled(stripe, { width: `${(100 * kernel.seconds) / record.seconds}%` }));
  }
  byId("timeline").append(...stripes.values());
  byId("timeline").hidden = !stripes.size;
}

function showRefusals() {
  const item = ({ operator, backend, reason, count }) =>
    html(
      "li",
      {},
      html("b", {}, `${operator} on ${backend}`),
      `: ${reason}`,
      count > 1 && ` (${count} times)`,
    );
  const summary = counted(total(record.refusals.map((refusal) => refusal.count)), "refusal");
  byId("refusals").append(html("summary", {}, summary), html("ul", {}, record.refusals.map(item)));
  byId("refusals").hidden = !record.refusals.length;
  byId("refusals").open = record.refusals.length <= 3;
}

function showRows() {
  const words = byId("filter").value.toLowerCase().split(/\s+/).filter(Boolean);
  const matches = (kernel) => {
    const refused = refusalsOf(kernel).length ? "refused" : "";
    const shown = [labelOf(kernel), ...kernel.layers, kernel.backend, kernel.results, refused];
    const text = [...shown, roofsOf(kernel)[0]?.name].join(" ").toLowerCase();
    return words.every((word) => text.includes(word));
  };
  const order = byId("order").value;
  listed = kernels.filter(matches).sort((a, b) => ORDERS[order](a) - ORDERS[order](b));
  const isWhole = order === "launch" && !words.length;
  const rows = isWhole
    ? [drawing(chosen), ...graphRows()]
    : listed.map((kernel) => kernelRows.get(kernel));
  byId("rows").replaceChildren(...rows);
  styled(byId("plan"), {
    "--drawing": `${isWhole ? drawingWidth : 0}px`,
    "--row": `${ROW_HEIGHT}px`,
  });
  const share = record.seconds
    ? `, ${percent(total(listed.map((k) => k.seconds)) / record.seconds)} of the time`
    : "";
  byId("count").textContent = words.length ? `${listed.length} of ${kernels.length}${share}` : "";
}

function show(kernel) {
  chosen = kernel;
  for (const [each, row] of kernelRows) row.setAttribute("aria-selected", each === kernel);
  for (const [each, stripe] of stripes) stripe.classList.toggle("chosen", each === kernel);
  byId("rows").setAttribute("aria-activedescendant", kernelRows.get(kernel).id);
  byId("drawing")?.replaceWith(drawing(kernel));
  showDetails(kernel);
}

// The address names the kernel, so that a link can.
function choose(kernel) {
  if (!kernel) return;
  history.replaceState(null, "", `#${kernel.number}`);
  show(kernel);
  kernelRows.get(kernel).scrollIntoView({ block: "nearest" });
}

function followAddress() {
  choose(kernels[Number(location.hash.slice(1)) - 1]);
}

showTotals();
showTimeline();
showPlaces();
showRefusals();
showRows();
document.body.classList.toggle("untimed", !stripes.size);
if (slowest) show(slowest);
else
  byId("details").append(
    html("p", {}, "There is no kernel: each output is a constant, or a view of an input."),
  );
followAddress();

addEventListener("hashchange", followAddress);
for (const id of ["filter", "order"]) {
  byId(id).addEventListener("input", () => {
    showRows();
    byId("scroller").scrollTop = 0;
  });
}
byId("rows").addEventListener("keydown", (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step) return;
  event.preventDefault();
  choose(listed[listed.indexOf(chosen) + step]);
});
