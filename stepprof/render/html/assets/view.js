// The axis of steps that all plots share: the range in view, its ticks and its restarts.
// A position is a step's number, except that it goes on where the numbers start again.

const STEP_TICKS = Array.from({ length: 13 }, (_, power) =>
  [1, 2, 5].map((n) => n * 10 ** power),
).flat();
const FEWEST_STEPS = 4;
const ZOOM_FACTOR = 3;
const view = {
  whole: [0, 1],
  range: [0, 1],
  anchor: undefined,
  // Each stretch of rising step numbers. A position less its offset is the step's number.
  attempts: { firsts: [0], lasts: [Infinity], offsets: [0] },
};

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

const isInView = (x) => x >= view.range[0] && x <= view.range[1];
const hasRestarts = () => view.attempts.firsts.length > 1;
const attemptAt = (position) => Math.max(search(view.attempts.firsts, position + 0.5) - 1, 0);
const stepNumber = (position) => count(position - view.attempts.offsets[attemptAt(position)]);

/** As in "step 50", "steps 50 to 59" or "step 50 after restart 1". */
function nameSteps(first, last = first) {
  const after = (position) => (attemptAt(position) ? ` after restart ${attemptAt(position)}` : "");
  if (first === last) return `step ${stepNumber(first)}${after(first)}`;
  const from = stepNumber(first) + (after(first) === after(last) ? "" : after(first));
  return `steps ${from} to ${stepNumber(last)}${after(last)}`;
}

/** The places between one attempt and the next that are in view. */
function restartsInView() {
  const { firsts, lasts } = view.attempts;
  return Array.from(firsts.slice(1), (first, at) => (lasts[at] + first) / 2).filter(isInView);
}

/** The step that follows each restart, and round step numbers, at least `gap` apart. */
function stepTicks(increment, gap) {
  const { firsts, lasts, offsets } = view.attempts;
  const [low, high] = view.range;
  const ticks = [];
  const add = (tick) => ticks.every((other) => Math.abs(tick - other) >= gap) && ticks.push(tick);
  if (hasRestarts()) firsts.filter(isInView).forEach(add);
  for (let at = attemptAt(low); at <= attemptAt(high); at++) {
    const number = Math.ceil((Math.max(low, firsts[at]) - offsets[at]) / increment) * increment;
    const end = Math.min(high, lasts[at]);
    for (let tick = number + offsets[at]; tick <= end; tick += increment) add(tick);
  }
  return ticks.sort((a, b) => a - b);
}

function setWholeRun(first, last, stride = 1) {
  const margin = Math.max(stride / 2, (last - first) / 150);
  view.whole = view.range = [first - margin, last + margin];
  // Other ranks may have steps before or after those of the rank that is shown.
  view.attempts.firsts[0] = first;
  view.attempts.lasts[view.attempts.lasts.length - 1] = last;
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

/** Zooming in then closes in on this place, until the reader drags out another range. */
function bringIntoView(x) {
  view.anchor = x;
  if (!isInView(x)) zoomBy(1, x);
}

function selectRange(from, to) {
  view.anchor = undefined;
  zoomTo(from, to);
}

const showWholeRun = () => selectRange(...view.whole);

/** The plots zoom together, so the keys work anywhere on the page. */
function connectZoom() {
  const closer = (byId("zoom-in").onclick = () => zoomBy(1 / ZOOM_FACTOR, view.anchor));
  const further = (byId("zoom-out").onclick = () => zoomBy(ZOOM_FACTOR));
  byId("zoom-reset").onclick = showWholeRun;
  onKeys(document, { "+": closer, "=": closer, "-": further, 0: showWholeRun });
}
