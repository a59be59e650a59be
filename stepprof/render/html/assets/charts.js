// The plots' shared look.

const AXIS_FONT = `12px ${getComputedStyle(document.body).fontFamily}`; // uPlot needs whole pixels
const TICK_SPACE_PX = 70;
const LOG_TICK_PX = 22;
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
  const options = {
    padding: [top, view.whole[1] > 1e5 ? 30 : 16, 0, 0],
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
  const plot = mountPlot(target, top + height + bottom, data, options);
  followPointer(plot, handlers);
  return plot;
}

/** Makes a plot that follows its place's width, the theme and the printer. */
function mountPlot(target, height, data, options) {
  const measure = () => ({ width: printing ? PAPER_WIDTH_PX : target.clientWidth, height });
  const all = { ...measure(), legend: { show: false }, ...options };
  const plot = new uPlot(all, data(all.width), target);
  plot.refresh = () => {
    if (plot.width !== measure().width) plot.setSize(measure());
    plot.setData(data(plot.width));
  };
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
    const yAxis = { values: (_, ticks) => ticks.map(duration) };
    if (logarithmic) Object.assign(yAxis, LOG_AXIS);
    plot = addPlot(target, { ...options, y: { distr: logarithmic ? 3 : 1, range }, yAxis });
    onMade(plot);
  };
  byId("log").onclick = () => {
    logarithmic = !logarithmic;
    make();
  };
  make();
}

const LOG_AXIS = {
  splits: (plot, at, low, high, _, space) => {
    const lengthPx = (at ? plot.bbox.height : plot.bbox.width) / uPlot.pxRatio;
    return logTicks(low, high, lengthPx / (at ? LOG_TICK_PX : TICK_SPACE_PX));
  },
  filter: (_, ticks) => ticks,
};

/** The finest round ticks of which there are no more than `most`. */
function logTicks(low, high, most) {
  const powers = [];
  for (let power = Math.floor(Math.log10(low)); 10 ** power <= high; power++) powers.push(power);
  const choices = [[1, 1.5, 2, 3, 5, 7], [1, 2, 5], [1]].map((factors) =>
    powers
      .flatMap((power) => factors.map((factor) => factor * 10 ** power))
      .filter((tick) => tick >= low && tick <= high),
  );
  const ticks = choices.find((each) => each.length <= most) ?? choices.at(-1);
  return ticks.filter((_, at) => at % Math.ceil(ticks.length / Math.max(most, 1)) === 0);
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
