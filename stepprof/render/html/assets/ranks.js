// The heat map of ranks by steps.

const HEAT_SHADES = 32;
const LEAST_CELL_PX = 2;
const LEAST_HOT_PX = 4;

function showRanks({ heat }, openStep) {
  const target = byId("rank-plot");
  const lanes = heat.lanes.length;
  const lanePx = Math.min(Math.max(Math.floor(520 / lanes), 1), 26);
  const labelEvery = 2 ** Math.max(Math.ceil(Math.log2(18 / lanePx)), 0);
  const labelled = [...heat.lanes.keys()].filter((lane) => lane % labelEvery === 0);
  const xOf = (column) => heat.first - 0.5 + column * heat.width;
  let layer;
  let cursor = null; // The lane and column that were last clicked or reached by keys.

  const explain = (at, lane, column) => {
    const steps = nameSteps(...stepsOfColumn(heat, column));
    const value = layer.cells[lane * heat.columns + column];
    const text = isNaN(value)
      ? "not recorded"
      : `${duration(value)}, usually ${duration(layer.usual)}`;
    showTip(at, element("b", `${heat.lanes[lane]}, ${steps}`), text);
  };
  const clamp = (value, end) => Math.min(Math.max(Math.floor(value), 0), end - 1);
  const cellAt = (left, top) => {
    const lane = clamp(plot.posToVal(top, "y"), lanes);
    const column = clamp((plot.posToVal(left, "x") - xOf(0)) / heat.width, heat.columns);
    const group = columnsInCell(plot, heat);
    return [lane, slowestColumn(heat, layer, lane, column - (column % group), group)];
  };
  const openCell = () => cursor && openStep(target, ...stepsOfColumn(heat, cursor[1]), cursor[0]);
  const plot = addPlot(target, {
    height: lanes * lanePx,
    data: () => [view.whole, [0, lanes]],
    series: [{ paths: () => null }],
    y: { range: () => [0, lanes], dir: -1 },
    yAxis: {
      size: heat.lanes.some((name) => name.length > 9) ? 124 : 68,
      grid: { show: false },
      splits: () => labelled.map((lane) => lane + 0.5),
      values: () => labelled.map((lane) => heat.lanes[lane]),
    },
    draw: (drawn) => drawHeat(drawn, heat, layer, xOf, cursor),
    hover: (left, top, event) => explain(event, ...cellAt(left, top)),
    click: (left, top) => {
      cursor = cellAt(left, top);
      plot.redraw(false);
    },
    open: openCell,
  });

  const move = (down, right) => {
    const [lane, column] = cursor ?? [0, (view.range[0] - xOf(0)) / heat.width];
    cursor = [clamp(lane + down, lanes), clamp(column + right, heat.columns)];
    const x = xOf(cursor[1] + 0.5);
    bringIntoView(x);
    plot.redraw(false);
    const box = plot.over.getBoundingClientRect();
    const [left, top] = [plot.valToPos(x, "x"), plot.valToPos(cursor[0] + 0.5, "y")];
    explain({ clientX: box.left + left, clientY: box.top + top }, ...cursor);
  };
  onKeys(target, {
    ArrowUp: () => move(-1, 0),
    ArrowDown: () => move(1, 0),
    ArrowLeft: () => move(0, -1),
    ArrowRight: () => move(0, 1),
    Enter: openCell,
  });
  target.onblur = hideTip;

  const buttons = heat.layers.map((each) => {
    const button = element("button", each.name);
    button.onclick = () => {
      layer = each;
      for (const other of buttons) other.setAttribute("aria-pressed", other === button);
      const ramp = [duration(layer.usual), swatch("hot", "ramp"), duration(hottest(layer))];
      byId("rank-legend").replaceChildren(element("li", ...ramp));
      if (layer.cells.some(isNaN)) byId("rank-legend").append(element("li", "blank: not recorded"));
      plot.refresh();
    };
    return button;
  });
  if (buttons.length > 1) byId("rank-layers").append(...buttons);
  buttons[0].onclick();
}

/** The positions of a column's first and last step. */
function stepsOfColumn({ first, width, stride }, column) {
  const from = first + column * width;
  return [from, width > stride ? from + width - 1 : from];
}

/** At least twice the usual time, so that a healthy job's noise stays pale. */
const hottest = (layer) => Math.max(layer.slowest, 2 * layer.usual, 1e-6);

/** Columns that are too narrow to see are drawn as one cell. */
function columnsInCell(plot, heat) {
  const visible = (view.range[1] - view.range[0]) / heat.width;
  return Math.max(Math.ceil((visible * LEAST_CELL_PX * uPlot.pxRatio) / plot.bbox.width), 1);
}

function slowestColumn(heat, { cells }, lane, first, group) {
  const row = lane * heat.columns;
  let best = first;
  for (let column = first + 1; column < Math.min(first + group, heat.columns); column++) {
    if (cells[row + column] > cells[row + best] || isNaN(cells[row + best])) best = column;
  }
  return best;
}

function drawHeat(plot, heat, layer, xOf, cursor) {
  const { ctx, bbox } = plot;
  const px = uPlot.pxRatio;
  const [cold, hot] = ["cold", "hot"].map((name) => colour(name).match(/\d+/g).map(Number));
  const shades = Array.from({ length: HEAT_SHADES + 1 }, (_, shade) => {
    return `rgb(${cold.map((low, at) => Math.round(low + ((hot[at] - low) * shade) / HEAT_SHADES))})`;
  });
  const group = columnsInCell(plot, heat);
  const [first, end] = view.range.map((edge) => (edge - xOf(0)) / heat.width);
  const laneHeight = bbox.height / heat.lanes.length;
  const gap = (length) => (length > 7 * px ? px : 0);
  const rectangle = (lane, column, columns) => {
    const [left, right] = [column, Math.min(column + columns, heat.columns)].map((edge) =>
      Math.round(plot.valToPos(xOf(edge), "x", true)),
    );
    const [top, bottom] = [lane, lane + 1].map((edge) => Math.round(bbox.top + edge * laneHeight));
    const cellWidth = (bbox.width * group) / (end - first);
    return [left, top, right - left - gap(cellWidth), bottom - top - gap(laneHeight)];
  };
  ctx.save();
  ctx.beginPath();
  ctx.rect(bbox.left, bbox.top, bbox.width, bbox.height);
  ctx.clip();
  const usual = Math.max(layer.usual, hottest(layer) / 1e4);
  const cells = shades.map(() => []);
  for (let lane = 0; lane < heat.lanes.length; lane++) {
    const start = Math.max(Math.floor(first / group) * group, 0);
    for (let column = start; column < Math.min(end, heat.columns); column += group) {
      const value =
        layer.cells[lane * heat.columns + slowestColumn(heat, layer, lane, column, group)];
      if (isNaN(value)) continue;
      // Logarithmic, so that one long hang does not wash out a frequent stall.
      const level = Math.log(value / usual) / Math.log(hottest(layer) / usual);
      const shade = Math.round(HEAT_SHADES * Math.min(Math.max(level, 0), 1));
      cells[shade].push(rectangle(lane, column, group));
    }
  }
  // Hot cells go last and a little larger, so that one rank's stall shows among hundreds.
  cells.forEach((rectangles, shade) => {
    const least = shade > HEAT_SHADES / 2 ? LEAST_HOT_PX * px : 0;
    ctx.fillStyle = shades[shade];
    for (const [left, top, width, height] of rectangles) {
      const [wider, taller] = [width, height].map((length) => Math.max(least - length, 0));
      ctx.fillRect(left - (wider >> 1), top - (taller >> 1), width + wider, height + taller);
    }
  });
  Object.assign(ctx, { strokeStyle: colour("focus"), lineWidth: 2 * px });
  if (cursor) ctx.strokeRect(...rectangle(...cursor, 1));
  ctx.restore();
}
