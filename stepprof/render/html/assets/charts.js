// The plots' shared look.

const AXIS_FONT = `12px ${getComputedStyle(document.body).fontFamily}`; // uPlot needs whole pixels
const TICK_SPACE_PX = 70;
const RESTART_LABEL_PX = 50;
const PAPER_WIDTH_PX = 690; // It is near enough for A4 and Letter, and the print styles scale it.
const plots = [];

function redrawPlots() {
  for (const plot of plots) plot.refresh();
}

function axis(options) {
  const rule = { stroke: () => colour("rule"), width: 1 };
  const ticks = { show: false };
  return { font: AXIS_FONT, stroke: () => colour("faint"), grid: rule, ticks, ...options };
}

/**
 * `data(width)` gives uPlot's columns for the steps in view, and `height` is without the margins.
 * The handlers are those of `followPointer`.
 */
function addPlot(target, { height, data, series, y, yAxis, draw, ...handlers }) {
  const [top, bottom] = [hasRestarts() ? 20 : 10, 30];
  const measure = () => ({
    width: printing ? PAPER_WIDTH_PX : target.clientWidth,
    height: top + height + bottom,
  });
  const options = {
    ...measure(),
    padding: [top, view.whole[1] > 1e5 ? 30 : 16, 0, 0],
    legend: { show: false },
    cursor: {
      y: false,
      points: { show: false },
      drag: { x: false, click: () => {} },
      bind: { mousedown: () => null, dblclick: () => null },
    },
    scales: { x: { time: false, range: () => view.range }, y },
    axes: [
      axis({
        incrs: STEP_TICKS,
        space: TICK_SPACE_PX,
        size: bottom,
        grid: { show: false },
        ticks: { stroke: () => colour("rule"), width: 1, size: 5 },
        splits: (_, __, ___, ____, increment, space) =>
          stepTicks(increment, (0.8 * increment * TICK_SPACE_PX) / space),
        values: (_, ticks) => ticks.map(stepNumber),
      }),
      axis({ size: 68, space: 36, ...yAxis }),
    ],
    series: [{}, ...series.map((each) => ({ points: { show: false }, ...each }))],
    hooks: { draw: [draw, drawRestarts].filter(Boolean) },
  };
  const plot = new uPlot(options, data(measure().width), target);
  plot.refresh = () => {
    if (plot.width !== measure().width) plot.setSize(measure());
    plot.setData(data(plot.width));
  };
  followPointer(plot, handlers);
  const observer = new ResizeObserver(() => plot.width !== measure().width && plot.refresh());
  observer.observe(target);
  plot.hooks.destroy = [() => observer.disconnect()];
  plots.push(plot);
  return plot;
}

/** Where restarts are too many for a line each, they are notches above the plot. */
function drawRestarts(plot) {
  const { ctx, bbox } = plot;
  const px = uPlot.pxRatio;
  const places = restartsInView().map((x) => Math.round(plot.valToPos(x, "x", true)));
  const crowded = places.length * RESTART_LABEL_PX * px > 2 * bbox.width;
  ctx.save();
  Object.assign(ctx, { strokeStyle: colour("faint"), fillStyle: colour("faint"), lineWidth: px });
  Object.assign(ctx, { textAlign: "center", textBaseline: "bottom" });
  ctx.setLineDash([4 * px, 3 * px]);
  ctx.beginPath();
  let labelled = -Infinity;
  for (const x of new Set(places)) {
    ctx.moveTo(x + px / 2, bbox.top - 4 * px);
    ctx.lineTo(x + px / 2, bbox.top + (crowded ? 0 : bbox.height));
    if (x - labelled < RESTART_LABEL_PX * px * (crowded ? 4 : 1)) continue;
    ctx.fillText(crowded ? "restarts" : "restart", x, bbox.top - 5 * px);
    labelled = x;
  }
  ctx.stroke();
  ctx.restore();
}

/**
 * A plot of seconds with a button for a logarithmic axis. `extent()` gives the least and the
 * greatest value to show. `onMade` gets each new plot, as uPlot cannot change an axis's kind.
 */
function addTimePlot(target, logarithmic, extent, options, onMade = () => {}) {
  let plot;
  const make = () => {
    if (plot) plots.splice(plots.indexOf(plot), 1)[0].destroy();
    byId("log").setAttribute("aria-pressed", logarithmic);
    const range = () => {
      const [low, high] = extent();
      return logarithmic ? [low / 1.5, high * 1.4] : [0, high * 1.08];
    };
    const splits = (_, __, low, high) => logTicks(low, high);
    const yAxis = { values: (_, ticks) => ticks.map(duration) };
    if (logarithmic) Object.assign(yAxis, { splits, filter: (_, ticks) => ticks });
    plot = addPlot(target, { ...options, y: { distr: logarithmic ? 3 : 1, range }, yAxis });
    onMade(plot);
  };
  byId("log").onclick = () => {
    logarithmic = !logarithmic;
    make();
  };
  make();
}

function logTicks(low, high) {
  const ticks = [];
  for (let power = Math.floor(Math.log10(low)); 10 ** power <= high; power++) {
    ticks.push(...(high / low > 3000 ? [1] : [1, 2, 5]).map((n) => n * 10 ** power));
  }
  return ticks.filter((tick) => tick >= low && tick <= high);
}

/** The least and greatest positive value among the steps in view that `wanted` accepts. */
function extentInView(x, values, wanted = () => true) {
  let [low, high] = [Infinity, 0];
  for (let [i, end] = inView(x); i < end; i++) {
    if (!(values[i] > 0 && wanted(i))) continue;
    low = Math.min(low, values[i]);
    high = Math.max(high, values[i]);
  }
  return high ? [low, high] : null;
}
