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

function rooflineChart(chosen) {
  const peaks = record.peaks[chosen.device];
  const plotted = kernels.filter(
    (k) => k.device === chosen.device && k.flops && k.bytes && k.seconds,
  );
  if (!peaks || !plotted.length) return null;

  const intensity = (kernel) => kernel.flops / kernel.bytes;
  const rate = (kernel) => kernel.flops / kernel.seconds / 1e9;
  const types = ["float32", "float16", "int8"].filter((type) => peaks[type]);
  const roofs = types.map((type) => ({
    type,
    rate: peaks[type] / 1e9,
    ridge: peaks[type] / peaks.bandwidth,
  }));
  const [left, right] = [CHART.left, CHART.width - CHART.right];
  const [top, bottom] = [CHART.top, CHART.height - CHART.bottom];
  const x = axis(
    [...plotted.map(intensity), ...roofs.flatMap((r) => [r.ridge / 2, r.ridge * 2])],
    left,
    right,
  );
  const slopeStart = (x.ticks[0] * peaks.bandwidth) / 1e9;
  const y = axis(
    [...plotted.map(rate), ...roofs.map((r) => r.rate * 1.6), slopeStart],
    bottom,
    top,
  );

  const lowest = Math.min(...roofs.map((each) => each.rate));
  const label = (at, anchor, text) => svg("text", { ...at, "text-anchor": anchor }, String(text));
  const roof = ({ type, rate, ridge }) => [
    svg("path", {
      class: "roof",
      d: `M${left} ${y.at(slopeStart)} L${x.at(ridge)} ${y.at(rate)} H${right}`,
    }),
    // The lowest roof is named below its line, since the next can be close.
    label({ x: right - 4, y: y.at(rate) + (rate === lowest ? 13 : -5) }, "end", type),
  ];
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
    label({ x: left + 6, y: top + 14 }, "start", "GFLOP/s"),
    roofs.flatMap(roof),
    plotted.filter((kernel) => kernel !== chosen).map(dot),
    plotted.includes(chosen) && dot(chosen),
  );
}
