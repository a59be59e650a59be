// The heat map of ranks by steps.

const HEAT_SHADES = 32;
const LEAST_CELL_PX = 2;
const LEAST_HOT_PX = 4;
const FINGERTIP_PX = 20;
const HOT_LEVEL = 0.5;

/** `heat.cursor` is the lane and the column that are outlined, if any are. */
function showRanks({ heat }, openStep) {
  const target = byId("rank-plot");
  const lanes = heat.lanes.length;
  const lanePx = Math.min(Math.max(Math.floor(520 / lanes), 1), 26);
  const labelEvery = 2 ** Math.max(Math.ceil(Math.log2(18 / lanePx)), 0);
  const labelled = [...heat.lanes.keys()].filter((lane) => lane % labelEvery === 0);
  const xOf = (column) => heat.first - heat.stride / 2 + column * heat.width;
  let layer;

  const explain = (at, lane, column) => {
    const steps = nameSteps(...stepsOfColumn(heat, column));
    const value = layer.cells[lane * heat.columns + column];
    const isSlowest = heat.width > heat.stride || heat.ranks[lane].length > 1;
    const time = `${isSlowest ? "up to " : ""}${duration(value)}, usually ${duration(layer.usual)}`;
    const text = isNaN(value) ? "not recorded" : `${layer.name}: ${time}`;
    showTip(at, element("b", `${heat.lanes[lane]}, ${steps}`), text);
  };
  const clamp = (value, end) => Math.min(Math.max(Math.floor(value), 0), end - 1);
  const cellUnder = (left, top) => {
    const lane = clamp(plot.posToVal(top, "y"), lanes);
    const column = clamp((plot.posToVal(left, "x") - xOf(0)) / heat.width, heat.columns);
    const group = columnsInCell(plot, heat);
    return [lane, slowestColumn(heat, layer, lane, column - (column % group), group)];
  };
  // A hot cell that is too small to hit answers for as much room as it is drawn in, or a fingertip.
  const cellAt = (left, top, { pointerType }) => {
    const least = pointerType === "touch" ? FINGERTIP_PX : LEAST_HOT_PX;
    const columnPx = plot.valToPos(xOf(columnsInCell(plot, heat)), "x") - plot.valToPos(xOf(0), "x");
    const [across, down] = [columnPx, lanePx].map((px) => Math.round(Math.max(least - px, 0) / 2));
    const heatOf = ([lane, column]) => levelOf(layer, layer.cells[lane * heat.columns + column]);
    let best = cellUnder(left, top);
    for (let x = left - across; x <= left + across; x++) {
      for (let y = top - down; y <= top + down; y++) {
        const cell = cellUnder(x, y);
        if (heatOf(cell) > HOT_LEVEL && !(heatOf(best) > HOT_LEVEL)) best = cell;
      }
    }
    return best;
  };
  const openCell = () =>
    heat.cursor && openStep(target, ...stepsOfColumn(heat, heat.cursor[1]), heat.cursor[0]);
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
    draw: (drawn) => drawHeat(drawn, heat, layer, xOf),
    hover: (left, top, event) => explain(event, ...cellAt(left, top, event)),
    click: (...at) => {
      heat.cursor = cellAt(...at);
      plot.redraw(false);
    },
    open: openCell,
  });

  const move = (down, right) => {
    const [lane, column] = heat.cursor ?? [0, (view.range[0] - xOf(0)) / heat.width];
    const cursor = (heat.cursor = [clamp(lane + down, lanes), clamp(column + right, heat.columns)]);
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
      const scale = element("span.unbroken", ...ramp);
      byId("rank-legend").replaceChildren(element("li", `${layer.name}: `, scale));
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

/** From 0 to 1. It is logarithmic, so that one long hang does not wash out a frequent stall. */
function levelOf(layer, value) {
  const usual = Math.max(layer.usual, hottest(layer) / 1e4);
  return Math.min(Math.max(Math.log(value / usual) / Math.log(hottest(layer) / usual), 0), 1);
}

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

function drawHeat(plot, heat, layer, xOf) {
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
  const cells = shades.map(() => []);
  for (let lane = 0; lane < heat.lanes.length; lane++) {
    const start = Math.max(Math.floor(first / group) * group, 0);
    for (let column = start; column < Math.min(end, heat.columns); column += group) {
      const value =
        layer.cells[lane * heat.columns + slowestColumn(heat, layer, lane, column, group)];
      if (isNaN(value)) continue;
      const shade = Math.round(HEAT_SHADES * levelOf(layer, value));
      cells[shade].push(rectangle(lane, column, group));
    }
  }
  // Hot cells go last and a little larger, so that one rank's stall shows among hundreds.
  cells.forEach((rectangles, shade) => {
    const least = shade > HEAT_SHADES * HOT_LEVEL ? LEAST_HOT_PX * px : 0;
    ctx.fillStyle = shades[shade];
    for (const [left, top, width, height] of rectangles) {
      const [wider, taller] = [width, height].map((length) => Math.max(least - length, 0));
      ctx.fillRect(left - (wider >> 1), top - (taller >> 1), width + wider, height + taller);
    }
  });
  Object.assign(ctx, { strokeStyle: colour("focus"), lineWidth: 2 * px });
  if (heat.cursor) ctx.strokeRect(...rectangle(...heat.cursor, 1));
  ctx.restore();
}
