// The step-time plot, and the choice of a step.

const [NORMAL, UNEXPLAINED, WARMUP] = [0, -1, -2]; // as in steps.py; a finding's number otherwise
const LOG_SCALE_RATIO = 40;
const STEM_SPACE_PX = 4;
const REACH_PX = 14;
const NEIGHBOURS = 25;

/**
 * Returns a function that opens the slowest step between two positions, below the plot that asks.
 * With a lane of the heat map, the step is that rank's.
 */
function showSteps(data) {
  const { x, seconds, marks } = data.steps;
  const all = new Uint32Array(x.length).map((_, i) => i);
  const normal = all.filter((i) => marks[i] === NORMAL);
  const slow = all.filter((i) => marks[i] !== NORMAL && marks[i] !== WARMUP);
  const line = [x, seconds].map((column) => new Float64Array(normal).map((i) => column[i]));
  data.usualAt = (index) => medianAround(line[1], search(normal, index)) ?? data.normal;
  const settled = (i) => marks[i] !== WARMUP;
  const extent = () => extentInView(x, seconds, settled) ?? extentInView(x, seconds) ?? [0.1, 1];
  const target = byId("step-plot");
  let plot;
  let chosen = firstToShow(data, all);
  let lane;

  const choose = (index, ofLane, stretch = [x[index], x[index]]) => {
    [chosen, lane] = [index, ofLane];
    if (lane === undefined) showStep(data, index);
    else showCell(data, lane, ...stretch);
    bringIntoView((stretch[0] + stretch[1]) / 2);
    for (const each of plots) each.redraw(false);
  };
  const move = (direction, among, ofLane) => {
    const at = direction > 0 ? search(among, chosen + 1) : search(among, chosen) - 1;
    choose(among.at(at % among.length), ofLane);
  };
  const moveByKey = (direction) => (event) => {
    move(direction, event.shiftKey ? all : stops);
    revealEvidence(target);
  };
  const stops = slow.length ? slow : all;
  const options = {
    height: 230,
    data: () => line,
    series: [
      {
        stroke: () => colour("line"),
        width: 1.25,
        gaps: (drawn) => findHoles(drawn, data.steps.holes),
        points: { size: 4, space: 12, fill: () => colour("line") },
      },
    ],
    draw: (drawn) => drawMarks(drawn, data, chosen),
    hover: (left, top, event) => {
      const index = pickStep(plot, data.steps, left, top);
      const { name, colourName } = describeMark(data, marks[index]);
      showTip(event, element("b", nameStep(data, index)), [swatch(colourName, "dot"), name]);
    },
    click: (left, top) => {
      moveEvidence(target);
      choose(pickStep(plot, data.steps, left, top));
    },
    open: () => revealEvidence(target),
  };
  const logarithmic = extent()[1] > LOG_SCALE_RATIO * data.normal;
  addTimePlot(target, logarithmic, extent, options, (made) => (plot = made));

  byId("previous").onclick = () => move(-1, stops, lane);
  byId("next").onclick = () => move(1, stops, lane);
  onKeys(target, { ArrowLeft: moveByKey(-1), ArrowRight: moveByKey(1) });
  showStepLegend(data);
  showStep(data, chosen);
  return (asker, first, last, ofLane) => {
    const within = all.subarray(search(x, first), search(x, last + 1));
    const slowest = within.reduce((a, b) => (seconds[b] > seconds[a] ? b : a), within[0]);
    const index = slowest ?? nearest(x, first);
    moveEvidence(asker);
    choose(index, ofLane, ofLane === undefined ? undefined : [first, last]);
    revealEvidence(asker);
  };
}

/** The slowest step of the first finding that has some, or else of the run. */
function firstToShow({ findings, steps: { marks, seconds } }, all) {
  const first = findings.findIndex((finding) => finding.spiky) + 1;
  const weight = (i) => (first && marks[i] === first ? 2 : marks[i] === WARMUP ? 0 : 1);
  return all.reduce((a, b) => ((weight(b) - weight(a) || seconds[b] - seconds[a]) > 0 ? b : a));
}

/** The stretches of the canvas in which the line has no steps to stand for. */
function findHoles(plot, { starts, ends }) {
  const [first, end] = [search(ends, view.range[0]), search(starts, view.range[1])];
  return Array.from(starts.subarray(first, end), (start, at) =>
    [start, ends[first + at]].map((x) => Math.round(plot.valToPos(x, "x", true))),
  );
}

/** A run's normal step time may shift, so a step is held against its neighbours. */
function medianAround(values, at) {
  const near = values.slice(Math.max(at - NEIGHBOURS, 0), at + NEIGHBOURS).sort();
  return near[near.length >> 1];
}

function describeMark({ findings }, mark) {
  if (mark === NORMAL) return { name: "normal step", colourName: "line" };
  if (mark === WARMUP) return { name: "warm-up", colourName: "grey" };
  if (mark === UNEXPLAINED) return { name: "slow, in no finding", colourName: "faint" };
  const { cause, colour: colourName } = findings[mark - 1];
  return { name: cause, colourName };
}

function nameStep({ steps }, index) {
  const span = steps.spans?.[index] ?? 1;
  const time = duration(steps.seconds[index]) + (span > 1 ? ` (mean of ${count(span)} steps)` : "");
  return `${capital(nameSteps(steps.x[index]))}: ${time}`;
}

function showStepLegend(data) {
  const known = [...data.findings.map((_, at) => at + 1), UNEXPLAINED, NORMAL, WARMUP];
  const present = known.filter((mark) => data.steps.marks.includes(mark));
  const entries = new Map();
  for (const mark of present) {
    const { name, colourName } = describeMark(data, mark);
    const shape = mark === NORMAL ? "stroke" : "dot";
    entries.set(name, element("li", swatch(colourName, shape), name));
  }
  byId("step-legend").append(...entries.values());
  if (hasRestarts()) {
    byId("step-legend").append(element("li", swatch("faint", "dashes"), "step numbers start again"));
  }
}

/** A step beyond the axis, as warm-up often is, sits on its edge. */
function placeStep(plot, { x, seconds }, index, onCanvas) {
  const { min, max } = plot.scales.y;
  const value = Math.min(Math.max(seconds[index], min), max);
  return [plot.valToPos(x[index], "x", onCanvas), plot.valToPos(value, "y", onCanvas)];
}

/** The marked step within reach of the pointer, or else the nearest step. */
function pickStep(plot, steps, left, top) {
  const [first, end] = [-REACH_PX, REACH_PX].map((by) =>
    search(steps.x, plot.posToVal(left + by, "x")),
  );
  let [best, least] = [nearest(steps.x, plot.posToVal(left, "x")), Infinity];
  for (let i = first; i < end; i++) {
    const [x, y] = placeStep(plot, steps, i, false);
    const marked = steps.marks[i] !== NORMAL;
    // Pointing at a spike's stem counts nearly as much as pointing at its head.
    const rise = marked && top > y ? (top - y) / 20 : top - y;
    const distance = Math.hypot(x - left, rise) - (marked ? 3 : 0);
    if (distance < least) [best, least] = [i, distance];
  }
  return best;
}

function drawMarks(plot, data, chosen) {
  const { ctx } = plot;
  const { steps } = data;
  const px = uPlot.pxRatio;
  const byMark = new Map(); // one dot for each mark and pixel, however many steps fall there
  for (let [i, end] = inView(steps.x); i < end; i++) {
    if (steps.marks[i] === NORMAL) continue;
    const [x, y] = placeStep(plot, steps, i, true);
    if (!byMark.has(steps.marks[i])) byMark.set(steps.marks[i], new Map());
    byMark.get(steps.marks[i]).set(Math.round(x / px) * 1e4 + Math.round(y / px), [i, x, y]);
  }
  ctx.save();
  // Rare marks go on top, where frequent ones cannot hide them.
  for (const [mark, dots] of [...byMark].sort(([, a], [, b]) => b.size - a.size)) {
    drawDots(plot, data, mark, [...dots.values()]);
  }
  data.findings.forEach((finding, at) => drawBeginning(plot, finding, at + 1));
  if (isInView(steps.x[chosen])) {
    ctx.beginPath();
    ctx.arc(...placeStep(plot, steps, chosen, true), 7 * px, 0, 2 * Math.PI);
    Object.assign(ctx, { strokeStyle: colour("text"), lineWidth: 1.5 * px }).stroke();
  }
  ctx.restore();
}

function drawDots(plot, data, mark, dots) {
  const { ctx } = plot;
  const px = uPlot.pxRatio;
  const few = dots.length * STEM_SPACE_PX <= plot.width;
  ctx.fillStyle = colour(describeMark(data, mark).colourName);
  for (const [i, x, y] of dots) {
    if (few && mark !== WARMUP) {
      const foot = plot.valToPos(Math.max(data.usualAt(i), plot.scales.y.min), "y", true);
      ctx.globalAlpha = 0.45;
      ctx.fillRect(Math.round(x - px / 2), y, px, Math.max(foot - y, 0));
      ctx.globalAlpha = 1;
    }
    ctx.beginPath();
    if (data.steps.seconds[i] > plot.scales.y.max) traceArrow(ctx, x, y, 5 * px);
    else ctx.arc(x, y, (few ? 3.5 : 2) * px, 0, 2 * Math.PI);
    ctx.fill();
  }
}

function traceArrow(ctx, x, y, half) {
  ctx.moveTo(x, y - half);
  ctx.lineTo(x + half, y + half * 0.7);
  ctx.lineTo(x - half, y + half * 0.7);
}

/** Where a shift or a drift begins. */
function drawBeginning(plot, { begins, colour: colourName }, number) {
  if (begins === null || !isInView(begins)) return;
  const { ctx, bbox } = plot;
  const px = uPlot.pxRatio;
  const x = Math.round(plot.valToPos(begins, "x", true));
  ctx.fillStyle = colour(colourName);
  ctx.fillRect(x - px / 2, bbox.top, px, bbox.height);
  ctx.beginPath();
  ctx.arc(x, bbox.top, 9 * px, 0, 2 * Math.PI);
  ctx.fill();
  Object.assign(ctx, { fillStyle: colour("card"), textAlign: "center", textBaseline: "middle" });
  ctx.fillText(number, x, bbox.top + px / 2);
}
