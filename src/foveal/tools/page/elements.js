// The record, and what every part of the page is built with.

const record = JSON.parse(byId("record").textContent);
const { kernels, graph } = record;
const backends = [...new Set(kernels.map((kernel) => kernel.backend))];
const COLOURS = 4;

function byId(id) {
  return document.getElementById(id);
}

// A child that is a string becomes a text node, so no name from a model is ever markup.
function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter(Boolean));
  return node;
}

function html(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

// The page's policy forbids style attributes, and allows this.
function styled(node, properties) {
  for (const [name, value] of Object.entries(properties)) node.style.setProperty(name, value);
  return node;
}

function colourOf(kernel) {
  return `colour-${backends.indexOf(kernel.backend) % COLOURS}`;
}

function badge(kernel) {
  return html("span", { class: `badge ${colourOf(kernel)}`, title: kernel.device }, kernel.backend);
}

function linkTo(kernel) {
  return html("a", { href: `#${kernel.number}` }, `#${kernel.number}`);
}

function scaled(amount, units) {
  const step = Math.min(units.length - 1, Math.max(0, Math.floor(Math.log10(amount) / 3)));
  const number = amount / 1000 ** step;
  return `${number.toFixed(!step || number >= 100 ? 0 : number >= 10 ? 1 : 2)} ${units[step]}`;
}

const duration = (seconds) => scaled(seconds * 1e9, ["ns", "µs", "ms", "s"]);
const withPrefix = (amount, unit) => scaled(amount, ["", "k", "M", "G", "T"]) + unit;
const percent = (share) => `${(share * 100).toFixed(share < 0.0995 ? 1 : 0)}%`;
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const total = (numbers) => numbers.reduce((sum, number) => sum + number, 0);
const labelOf = (kernel) => `#${kernel.number} ${kernel.operators.join(" + ")}`;

const shareOf = (roof, kernel) => roof.amount / roof.peak / kernel.seconds;

// The roofs that apply to a kernel, with the one that bounds it first.
function roofsOf(kernel) {
  return [...kernel.roofs].sort((a, b) => shareOf(b, kernel) - shareOf(a, kernel));
}

// How near a kernel is to the roof that bounds it, or null where that is not known.
function rooflineShare(kernel) {
  return kernel.roofs.length ? shareOf(roofsOf(kernel)[0], kernel) : null;
}

// A <bdi> keeps a name in a right-to-left script from reordering what is around it.
function layerNames(layers) {
  return layers.map((name) => html("bdi", { class: "layer" }, name));
}

// The seconds that it would save at that roof.
function headroom(kernel) {
  return kernel.seconds * Math.max(0, 1 - (rooflineShare(kernel) ?? 0));
}

function refusalsOf(kernel) {
  return record.refusals.filter(
    ({ operator, backend }) => backend !== kernel.backend && kernel.operators.includes(operator),
  );
}

function nameOf(vertex) {
  return vertex.name || (vertex.kind === "input" ? "from an earlier part" : "to a later part");
}
