// Light, dark and paper, for the parts of the page that CSS cannot reach.

const THEME_KEY = "stepprof-theme";
const palette = new Map();
let printing = false;

/** A canvas cannot read CSS variables, so the page resolves them. */
function colour(name) {
  if (!palette.has(name)) {
    const probe = document.body.appendChild(element("i"));
    // The plots are drawn for paper before the print styles apply.
    Object.assign(probe.style, { color: `var(--${name})`, colorScheme: printing ? "light" : "" });
    palette.set(name, getComputedStyle(probe).color);
    probe.remove();
  }
  return palette.get(name);
}

/** A notebook's sandbox has no storage, and there a choice lasts as long as the page. */
function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}

function followTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const { dataset } = document.documentElement;
  const repaint = () => {
    palette.clear();
    redrawPlots();
  };
  const setPrinting = (value) => {
    printing = value;
    repaint();
  };
  dataset.theme = withStorage((storage) => storage.getItem(THEME_KEY)) ?? "";
  byId("theme").onclick = () => {
    const usual = system.matches ? "dark" : "light";
    const wanted = (dataset.theme || usual) === "dark" ? "light" : "dark";
    dataset.theme = wanted === usual ? "" : wanted;
    withStorage((storage) => storage.setItem(THEME_KEY, dataset.theme));
    repaint();
  };
  system.addEventListener("change", repaint);
  addEventListener("beforeprint", () => setPrinting(true));
  addEventListener("afterprint", () => setPrinting(false));
  matchMedia("print").addEventListener("change", (paper) => setPrinting(paper.matches));
}
