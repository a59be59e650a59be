// Draws the runs of a comparison over each other.

startPage(({ runs }) => {
  if (!runs.length) return;
  setWholeRun(0, Math.max(...runs.map((run) => run.x.at(-1))));
  const columns = uPlot.join(runs.map((run) => [[...run.x], [...run.seconds]]));
  const extent = () => {
    const ends = runs.flatMap((run) => extentInView(run.x, run.seconds) ?? []);
    return ends.length ? [Math.min(...ends), Math.max(...ends)] : [0.1, 1];
  };
  let plot;
  const options = {
    height: 280,
    data: () => columns,
    series: runs.map(({ side, x }) => ({
      stroke: () => colour(side),
      width: 1.25,
      alpha: 0.85,
      spanGaps: true,
      points: { show: x.length < 30, size: 5, fill: () => colour(side) },
    })),
    hover: (event, left) => {
      const step = columns[0][nearest(columns[0], plot.posToVal(left, "x"))];
      const lines = runs.map(({ side, x, seconds }) => {
        const at = search(x, step);
        return x[at] === step && [swatch(side), `${side}: ${duration(seconds[at])}`];
      });
      showTip(event, element("b", `Step ${count(step)}`), ...lines);
    },
  };
  addTimePlot(byId("step-plot"), false, extent, options, (made) => (plot = made));
  connectZoom();
  for (const side of new Set(runs.map((run) => run.side))) {
    byId("step-legend").append(element("li", swatch(side, "stroke"), side));
  }
});
