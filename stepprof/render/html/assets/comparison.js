// Draws the runs of a comparison over each other.

startPage(({ runs }) => {
  if (!runs.length) return;
  setWholeRun(0, Math.max(...runs.map((run) => run.x.at(-1))));
  const columns = uPlot.join(runs.map((run) => [[...run.x], [...run.seconds]]));
  const hidden = new Set();
  const extent = () => {
    const shown = runs.filter((run) => !hidden.has(run.side));
    const ends = shown.flatMap((run) => extentInView(run.x, run.seconds) ?? []);
    return ends.length ? [Math.min(...ends), Math.max(...ends)] : [0.1, 1];
  };
  let plot;
  const options = {
    height: 240,
    data: () => columns,
    series: runs.map(({ side, x }) => ({
      stroke: () => (hidden.has(side) ? "transparent" : colour(side)),
      width: 1.25,
      alpha: 0.85,
      spanGaps: true,
      points: { show: () => x.length < 30 && !hidden.has(side), size: 5, fill: () => colour(side) },
    })),
    hover: (left, _, event) => {
      const step = columns[0][nearest(columns[0], plot.posToVal(left, "x"))];
      const lines = runs.map(({ side, x, seconds }) => {
        const at = search(x, step);
        return x[at] === step && [swatch(side), `${side}: ${duration(seconds[at])}`];
      });
      showTip(event, element("b", capital(nameSteps(step))), ...lines);
    },
  };
  addTimePlot(byId("step-plot"), false, extent, options, (made) => (plot = made));
  connectZoom();
  for (const side of new Set(runs.map((run) => run.side))) {
    const box = Object.assign(coloured(element("input"), side), {
      type: "checkbox",
      checked: true,
    });
    box.onchange = () => {
      if (box.checked) hidden.delete(side);
      else hidden.add(side);
      redrawPlots();
    };
    byId("step-legend").append(element("li", element("label", box, side)));
  }
});
