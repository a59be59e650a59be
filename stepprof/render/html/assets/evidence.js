// The panel that tells what was measured in one step. It goes below the plot that was clicked.

const FIGURE_TABLES = ["Phase", "Unusual counter", "Time"]; // The others quote code, and are wider.
const LEAST_SHOWN = 0.45; // The panel gets this share of the window, even at the plot's expense.
const LEFT_OUT =
  "To stay small, this page has measurements only for the slowest steps and a sample of the " +
  "others. stepprof export writes those of every step.";

/** The plot stays where it is in the window, though the panel may leave a place above it. */
function moveEvidence(plot) {
  const [panel, card] = [byId("step"), plot.closest("section")];
  if (panel.parentNode === card) return;
  const before = plot.getBoundingClientRect().top;
  card.append(panel);
  scrollBy(0, plot.getBoundingClientRect().top - before);
}

/** Scrolls as little as shows the panel, and keeps the plot in sight if there is room for both. */
function revealEvidence(plot) {
  moveEvidence(plot);
  const { top, bottom } = byId("step").getBoundingClientRect();
  const room = Math.max(plot.getBoundingClientRect().top, top - (1 - LEAST_SHOWN) * innerHeight);
  const still = matchMedia("(prefers-reduced-motion: reduce)").matches;
  const by = Math.min(bottom + 8 - innerHeight, room);
  if (by > 0) scrollBy({ top: by, behavior: still ? "instant" : "smooth" });
}

/** A step of the plot. If a finding blames another rank for it, the evidence is that rank's. */
function showStep(data, index) {
  const { x, seconds, marks } = data.steps;
  const mark = marks[index];
  if (data.heat) data.heat.cursor = null;
  const title = nameStep(data, index) + howSlow(mark, seconds[index] / data.usualAt(index));
  const late = data.findings[mark - 1]?.rank;
  // The wait for a late rank may fall into the step after its stall.
  const stall = [x[index], x[index] - 1].find((at) => data.evidence[late]?.[at]?.mark === mark);
  const [rank, position] = stall === undefined ? [data.rank, x[index]] : [late, stall];
  const measured = data.evidence[rank]?.[position];
  const when = position === x[index] ? "" : `, in its ${nameSteps(position)}`;
  const where = data.heat && measured ? ` Measured on rank ${rank}${when}.` : "";
  fillEvidence(data, title, mark, measured, where);
}

/** The slowest step that a lane of the heat map has between two positions. */
function showCell(data, lane, first, last) {
  const { heat } = data;
  heat.cursor = [lane, Math.floor((first - heat.first) / heat.width)];
  const cell = lane * heat.columns + heat.cursor[1];
  const whole = heat.layers.at(-1).cells[cell];
  for (const rank of heat.ranks[lane]) {
    for (let position = first; position <= last; position++) {
      const measured = data.evidence[rank]?.[position];
      // The cell keeps three digits of its slowest step.
      if (!measured || (first < last && measured.seconds < 0.999 * whole)) continue;
      const { seconds, usual, mark } = measured;
      const title = `${capital(nameSteps(position))} on rank ${rank}: ${duration(seconds)}`;
      return fillEvidence(data, title + howSlow(mark, seconds / usual), mark, measured);
    }
  }
  showCellAlone(data, lane, cell);
}

/** For a step that the page has no other measurements of. */
function showCellAlone(data, lane, cell) {
  const { heat } = data;
  const whole = heat.layers.at(-1).cells[cell];
  const steps = capital(nameSteps(...stepsOfColumn(heat, cell % heat.columns)));
  const title = `${steps} on ${heat.lanes[lane]}`;
  if (isNaN(whole)) return fillEvidence(data, `${title}: not recorded`, null, {});
  const rows = heat.layers.map(({ name, cells, usual }) => {
    const shares = [cells[cell] / whole, usual / whole];
    return [name, duration(cells[cell]), duration(usual), shares];
  });
  const notes = Object.keys(data.evidence).length ? [LEFT_OUT] : [];
  const time = (heat.width > heat.stride ? "up to " : "") + duration(whole);
  fillEvidence(data, `${title}: ${time}`, null, { tables: [["Time", rows]], notes });
}

const howSlow = (mark, ratio) =>
  mark !== NORMAL && isFinite(ratio) ? `, ${digits(ratio)}× a normal step` : "";

/** `mark` is null where it is not known whether the step is a slow one. */
function fillEvidence(data, title, mark, measured, where = "") {
  const finding = data.findings[mark - 1];
  const { name, colourName } = describeMark(data, mark ?? NORMAL);
  const label = finding ? `Finding ${mark}. ${finding.title}` : capital(name);
  const parts = mark === null ? [] : [element("p", swatch(colourName, "dot"), `${label}.${where}`)];
  const { tables = [], notes = [] } = measured ?? {};
  if (tables.length) {
    const [figures, lines] = [element("div"), element("div.wide")];
    for (const [heading, rows] of tables) {
      (FIGURE_TABLES.includes(heading) ? figures : lines).append(evidenceTable(heading, rows));
    }
    parts.push(coloured(element("div.tables", figures, lines), colourName));
  } else if (finding) {
    parts.push(element("p", finding.evidence));
  }
  const hints = measured || !Object.keys(data.evidence).length ? notes : [LEFT_OUT];
  byId("step-title").textContent = title;
  byId("evidence").replaceChildren(...parts, ...hints.map((hint) => element("p.hint", hint)));
  keepFiguresWhole(byId("evidence"));
}

/** A row's code has a line to itself, since the guilty call may be anywhere in it. */
function evidenceTable(title, rows) {
  const headings = [element("th.number", "this step"), element("th.number", "normal")];
  const head = element("tr", element("th", title), element("th.share"), ...headings);
  const body = rows.flatMap(([name, value, usual, shares = [], code]) => {
    const bars = shares.map((share) => {
      const bar = element("i");
      bar.style.width = `${100 * Math.min(share, shares[0])}%`;
      return bar;
    });
    const label = element("td", name);
    if (!bars.length) label.colSpan = 2;
    const bar = bars.length > 0 && element("td", element("div.bar", ...bars));
    const row = element("tr", label, bar, element("td.number", value), element("td.number", usual));
    if (!code) return [row];
    const quote = Object.assign(element("td", element("code", code)), { colSpan: 4 });
    return [row, element("tr.quote", quote)];
  });
  return element("table", element("thead", head), element("tbody", ...body));
}
