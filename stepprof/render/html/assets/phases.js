// Stacked phases.

const PHASE_COLOURS = ["data", "forward", "backward", "optimizer", "other"];
const OWN_PHASE_COLOURS = ["c1", "c4", "c6", "c7", "c0", "c2", "c3", "c5"];
const BAR_PX = 4;

function showPhases({ phases, steps }, openStep) {
  const target = byId("phase-plot");
  let own = 0;
  const colours = phases.names.map((name) =>
    PHASE_COLOURS.includes(name) ? name : OWN_PHASE_COLOURS[own++ % OWN_PHASE_COLOURS.length],
  );
  let bars = [];
  const stack = (width) => {
    bars = mergeIntoBars(phases, width / BAR_PX);
    const tops = colours.map((_, phase) => bars.map((bar) => sum(bar.means.slice(0, phase + 1))));
    return [bars.map((bar) => bar.x), ...tops.reverse()]; // the tallest is drawn first
  };
  // Tracing may make a step many times as long, and that must not flatten the other bars.
  const isTraced = (bar) => phases.traced.some((x) => x >= bar.first && x <= bar.last);
  const isOnlyTraced = (bar) => {
    const [first, end] = [bar.first, bar.last + 1].map((x) => search(steps.x, x));
    return isTraced(bar) && steps.marks.subarray(first, end).every((mark) => mark === NORMAL);
  };
  const range = () => {
    const isWarmUp = (bar) => steps.marks[nearest(steps.x, bar.first)] === WARMUP;
    const settled = bars.filter((bar) => !isWarmUp(bar) && !isOnlyTraced(bar));
    const heights = (settled.length ? settled : bars).map((bar) => sum(bar.means));
    return [0, 1.05 * Math.max(...heights, 0) || 1];
  };
  const barAt = (left) => bars[nearest(plot.data[0], plot.posToVal(left, "x"))];
  const paths = uPlot.paths.bars({ size: [0.86, 80] });
  const plot = addPlot(target, {
    height: 170,
    data: stack,
    series: colours.map((name) => ({ fill: () => colour(name), width: 0, paths })).reverse(),
    y: { range },
    yAxis: { values: (_, ticks) => ticks.map(duration) },
    draw: (drawn) => markClippedBars(drawn, bars),
    hover: (left, _, event) => {
      const bar = barAt(left);
      if (!bar) return;
      const named = nameSteps(bar.first, bar.last);
      const title = bar.first < bar.last ? `Mean of ${named}` : capital(named);
      const lines = bar.means.map((mean, at) => [
        swatch(colours[at]),
        `${phases.names[at]}: ${duration(mean)}`,
      ]);
      const clipped = isClipped(plot, bar) && `In all ${duration(sum(bar.means))}, beyond the axis`;
      const traced = isTraced(bar) && "This includes the time that tracing the ops added.";
      showTip(event, element("b", title), ...lines.reverse(), clipped, traced);
    },
    open: (left) => barAt(left) && openStep(target, barAt(left).first, barAt(left).last),
  });
  phases.names.forEach((name, at) => {
    const share = (100 * phases.totals[at]) / sum(phases.totals);
    const text = element("small", share < 1 ? " <1%" : ` ${Math.round(share)}%`);
    byId("phase-legend").append(element("li", swatch(colours[at]), name, text));
  });
}

const sum = (values) => values.reduce((a, b) => a + b, 0);
const isClipped = (plot, bar) => sum(bar.means) > plot.scales.y.max;

/** An arrow stands on a bar that goes on above the axis, as warm-up often does. */
function markClippedBars(plot, bars) {
  const { ctx, bbox } = plot;
  const half = 4 * uPlot.pxRatio;
  ctx.save();
  ctx.beginPath();
  for (const bar of bars.filter((each) => isClipped(plot, each) && isInView(each.x))) {
    traceArrow(ctx, plot.valToPos(bar.x, "x", true), bbox.top - half, half);
  }
  Object.assign(ctx, { fillStyle: colour("text") }).fill();
  ctx.restore();
}

/** The mean phases of the steps in view, in at most `most` bars. */
function mergeIntoBars({ x, last, counts, columns }, most) {
  const [first, end] = [search(last, view.range[0]), search(x, view.range[1])];
  // A round number of steps in each bar keeps a stall's usual periods from making a false pattern.
  const width = STEP_TICKS.find((each) => each * Math.max(most, 1) >= end - first);
  const bars = [];
  for (let from = first - (first % width); from < end; from += width) {
    const to = Math.min(from + width, x.length);
    const weights = counts.subarray(from, to);
    const total = sum(weights);
    const means = columns.map((column) => sum(weights.map((n, i) => n * column[from + i])) / total);
    // A short last bar keeps the spacing, which is what uPlot takes the bars' width from.
    const spaced = to - from < width && bars.length > 1 && 2 * bars.at(-1).x - bars.at(-2).x;
    bars.push({
      first: x[from],
      last: last[to - 1],
      x: spaced || (x[from] + last[to - 1]) / 2,
      means,
    });
  }
  return bars;
}
