// Draws the views that a report has data for.

startPage((data) => {
  if (!data.steps) return;
  const { x, numbers } = data.steps;
  const { heat } = data;
  const [first, last] = heat
    ? [heat.first, heat.first + heat.columns * heat.width - 1]
    : [x[0], x.at(-1)];
  setWholeRun(first, last, x.length > 1 ? x.at(-1) - x.at(-2) : 1);
  if (numbers) {
    view.nameStep = (position) => {
      const at = nearest(x, position);
      return count(numbers[at] + position - x[at]);
    };
  }
  const chooseStep = showSteps(data);
  const revealStep = (position) => {
    chooseStep(position);
    byId("step").scrollIntoView({ block: "nearest", behavior: "smooth" });
  };
  if (heat) showRanks(data, revealStep);
  if (data.phases) showPhases(data, revealStep);
  if (data.memory) showMemory(data);
  if (data.flames.length) showFlames(data);
});
