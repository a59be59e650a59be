// The plots' shared look, and the one range of steps that they all show.

const AXIS_FONT = `12px ${getComputedStyle(document.body).fontFamily}`; // uPlot needs whole pixels
const STEP_TICKS = Array.from({ length: 13 }, (_, power) => [1, 2, 5].map((n) => n * 10 ** power));
const FEWEST_STEPS = 4;
const plots = [];
const view = { whole: [0, 1], range: [0, 1], nameStep: count };

/** The first index whose value is at least `value`. */
function search(sorted, value) {
  let [low, high] = [0, sorted.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (sorted[middle] < value) low = middle + 1;
    else high = middle;
  }
  return low;
}

function nearest(sorted, value) {
  const at = Math.min(search(sorted, value), sorted.length - 1);
  return at > 0 && value - sorted[at - 1] < sorted[at] - value ? at - 1 : at;
}

const inView = (sorted) => view.range.map((edge) => search(sorted, edge));

function setWholeRun(first, last, stride = 1) {
  const margin = Math.max(stride / 2, (last - first) / 150);
  view.whole = view.range = [first - margin, last + margin];
}

function zoomTo(from, to) {
  const [first, last] = view.whole;
  const width = Math.min(Math.max(to - from, FEWEST_STEPS), last - first);
  const start = Math.min(Math.max((from + to - width) / 2, first), last - width);
  view.range = [start, start + width];
  redrawPlots();
}

function zoomBy(factor, centre = (view.range[0] + view.range[1]) / 2) {
  const half = ((view.range[1] - view.range[0]) * factor) / 2;
  zoomTo(centre - half, centre + half);
}

function bringIntoView(x) {
  if (x < view.range[0] || x > view.range[1]) zoomBy(1, x);
}

/** Wires the zoom buttons, and returns the keys that do the same. */
function connectZoom(centre = () => undefined) {
  const closer = (byId("zoom-in").onclick = () => zoomBy(1 / 3, centre()));
  const further = (byId("zoom-out").onclick = () => zoomBy(3));
  const whole = (byId("zoom-reset").onclick = () => zoomTo(...view.whole));
  return { "+": closer, "=": closer, "-": further, 0: whole };
}

function redrawPlots() {
  for (const plot of plots) plot.refresh();
}

function axis(options) {
  const rule = { stroke: () => colour("rule"), width: 1 };
  const ticks = { show: false };
  return { font: AXIS_FONT, stroke: () => colour("faint"), grid: rule, ticks, ...options };
}

/**
 * `data()` gives uPlot's columns for the steps in view. `hover` and `click` get the event and the
 * pointer's place in the plot, in pixels.
 */
function addPlot(target, { height, data, series, y, yAxis, draw, hover, click }) {
  let draggedAt = -Infinity;
  const zoomToSelection = (plot) => {
    const { left, width } = plot.select;
    if (width < 5) return;
    draggedAt = performance.now();
    plot.setSelect({ width: 0, height: 0 }, false);
    zoomTo(plot.posToVal(left, "x"), plot.posToVal(left + width, "x"));
  };
  const options = {
    width: target.clientWidth,
    height,
    padding: [10, view.whole[1] > 1e5 ? 30 : 16, 0, 0],
    legend: { show: false },
    cursor: {
      y: false,
      points: { show: false },
      drag: { setScale: false, dist: 5, click: () => {} },
      bind: { dblclick: () => () => zoomTo(...view.whole) },
    },
    scales: { x: { time: false, range: () => view.range }, y },
    axes: [
      axis({
        incrs: STEP_TICKS.flat(),
        space: 84,
        size: 30,
        grid: { show: false },
        ticks: { stroke: () => colour("rule"), width: 1, size: 5 },
        values: (_, ticks) => ticks.map(view.nameStep),
      }),
      axis({ size: 68, space: 36, ...yAxis }),
    ],
    series: [{}, ...series.map((each) => ({ points: { show: false }, ...each }))],
    hooks: { setSelect: [zoomToSelection], draw: draw ? [draw] : [] },
  };
  const plot = new uPlot(options, data(), target);
  plot.refresh = () => plot.setData(data());
  const place = (event) => {
    const box = plot.over.getBoundingClientRect();
    return [event, event.clientX - box.left, event.clientY - box.top];
  };
  plot.over.onmousemove = (event) => hover(...place(event));
  plot.over.onmouseleave = hideTip;
  plot.over.onclick = (event) => performance.now() - draggedAt > 100 && click?.(...place(event));
  new ResizeObserver(() => {
    if (target.clientWidth === plot.width) return;
    plot.setSize({ width: target.clientWidth, height });
    plot.refresh();
  }).observe(target);
  plots.push(plot);
  return plot;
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
