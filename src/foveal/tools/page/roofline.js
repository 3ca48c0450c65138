// The chart of rate against intensity, for all the kernels on one device.

const CHART = { width: 480, height: 230, left: 46, right: 10, top: 8, bottom: 36 };

// A logarithmic axis over whole powers of ten.
function axis(values, from, to) {
  const low = Math.floor(Math.log10(Math.min(...values)));
  const high = Math.max(low + 1, Math.ceil(Math.log10(Math.max(...values))));
  return {
    ticks: Array.from({ length: high - low + 1 }, (_, step) => Number(`1e${low + step}`)),
    at: (value) => from + ((Math.log10(value) - low) / (high - low)) * (to - from),
  };
}

// Of a kernel's roofs of one kind, the nearest.
function nearest(kernel, kind) {
  return roofsOf(kernel).find((roof) => roof.kind === kind);
}

// Each dot stands by the work under its own two nearest roofs. The chosen kernel's are in colour.
function rooflineChart(chosen) {
  const peaks = record.peaks[chosen.device];
  const plotted = kernels.filter(
    (k) => k.device === chosen.device && nearest(k, "arithmetic") && nearest(k, "memory"),
  );
  if (!peaks || !plotted.length) return null;

  const operations = (kernel) => nearest(kernel, "arithmetic").amount;
  const intensity = (kernel) => operations(kernel) / nearest(kernel, "memory").amount;
  const rate = (kernel) => operations(kernel) / kernel.seconds / 1e9;
  const ceilings = [...new Set(plotted.map((kernel) => nearest(kernel, "arithmetic").peak))];
  const slopes = Object.values(peaks.memory);
  const [highest, steepest] = [Math.max(...ceilings), Math.max(...slopes)];
  const [left, right] = [CHART.left, CHART.width - CHART.right];
  const [top, bottom] = [CHART.top, CHART.height - CHART.bottom];
  const ridges = [Math.min(...ceilings) / steepest, (2 * highest) / peaks.bandwidth];
  const x = axis([...plotted.map(intensity), ...ridges], left, right);
  const atLeftEdge = (slope) => (x.ticks[0] * slope) / 1e9;
  const rates = [...plotted.map(rate), (1.6 * highest) / 1e9, atLeftEdge(peaks.bandwidth)];
  const y = axis(rates, bottom, top);

  const label = (at, anchor, text) => svg("text", { ...at, "text-anchor": anchor }, String(text));
  const ridge = (ceiling, slope) => `${x.at(ceiling / slope)} ${y.at(ceiling / 1e9)}`;
  const flat = (ceiling, slope, kind) =>
    svg("path", { class: `roof ${kind}`, d: `M${ridge(ceiling, slope)} H${right}` });
  const rising = (ceiling, slope, kind) =>
    svg("path", {
      class: `roof ${kind}`,
      d: `M${left} ${y.at(atLeftEdge(slope))} L${ridge(ceiling, slope)}`,
    });
  const ownRoofs = () => {
    const [ceiling, slope] = ["arithmetic", "memory"].map((kind) => nearest(chosen, kind));
    return [
      flat(ceiling.peak, slope.peak, "arithmetic"),
      rising(ceiling.peak, slope.peak, "memory"),
      label({ x: right - 4, y: y.at(ceiling.peak / 1e9) - 5 }, "end", ceiling.name),
    ];
  };
  const dot = (kernel) =>
    svg(
      "a",
      { href: `#${kernel.number}`, tabindex: -1 },
      svg("title", {}, `${labelOf(kernel)}, ${duration(kernel.seconds)}`),
      svg("circle", {
        class: `dot ${colourOf(kernel)} ${kernel === chosen ? "chosen" : ""}`,
        cx: x.at(intensity(kernel)),
        cy: y.at(rate(kernel)),
        r: 3 + 10 * Math.sqrt(kernel.seconds / record.seconds),
      }),
    );

  return svg(
    "svg",
    { id: "roofline", viewBox: `0 0 ${CHART.width} ${CHART.height}`, "aria-label": "Roofline" },
    x.ticks.flatMap((tick) => [
      svg("path", { class: "grid", d: `M${x.at(tick)} ${top} V${bottom}` }),
      label({ x: x.at(tick), y: bottom + 14 }, tick === x.ticks.at(-1) ? "end" : "middle", tick),
    ]),
    y.ticks.flatMap((tick) => [
      svg("path", { class: "grid", d: `M${left} ${y.at(tick)} H${right}` }),
      label({ x: left - 5, y: y.at(tick) + 4 }, "end", tick),
    ]),
    label({ x: (left + right) / 2, y: CHART.height - 4 }, "middle", "Operations per byte"),
    label({ x: left + 6, y: top + 14 }, "start", "GOP/s"),
    ceilings.map((ceiling) => flat(ceiling, steepest, "other")),
    slopes.map((slope) => rising(highest, slope, "other")),
    plotted.includes(chosen) && ownRoofs(),
    plotted.filter((kernel) => kernel !== chosen).map(dot),
    plotted.includes(chosen) && dot(chosen),
  );
}
