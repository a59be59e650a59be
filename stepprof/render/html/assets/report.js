// Draws the views that a report has data for.

startPage((data) => {
  if (data.steps) showRun(data);
  showSectionPlots(data.plots);
});

function showRun(data) {
  const { heat } = data;
  const { x, attempts } = data.steps;
  const [first, last] = heat ? [heat.first, heat.last] : [x[0], x.at(-1)];
  view.attempts = attempts;
  setWholeRun(first, last, x.length > 1 ? x.at(-1) - x.at(-2) : 1);
  connectZoom();
  const openStep = showSteps(data);
  if (heat) showRanks(data, openStep);
  if (data.phases) showPhases(data, openStep);
  if (data.flames.length) showFlames(data);
}
