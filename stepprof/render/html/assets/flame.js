// Flame graphs: a slow step above a normal one.

function showFlames({ flames }) {
  const choice = byId("flame-choice");
  choice.append(...flames.map((graph) => element("option", graph.name)));
  choice.hidden = flames.length < 2;
  choice.onchange = () => {
    const graph = flames[choice.selectedIndex];
    const parts = ["slow", "normal"].flatMap((side) => {
      if (!graph[side] || !graph.root[side]) return [];
      const title = element("h3", `A ${side} step `, element("small", `mean of ${graph[side]}`));
      const target = element("div.flame");
      drawFlame(target, graph, side, [graph.root]);
      return [title, target];
    });
    byId("flame-colours").textContent = explainColours(graph);
    byId("flames").replaceChildren(...parts);
  };
  choice.onchange();
}

function explainColours({ slow, root }) {
  if (slow) return "The redder a box, the more of its time is extra in slow steps.";
  const hasBlame = (node) => node.blamed || node.children.some(hasBlame);
  return hasBlame(root) ? "The finding's lines are red." : "";
}

/** `zoomed` leads from the root to the node that fills the width. Returns that node's box. */
function drawFlame(target, graph, side, zoomed) {
  const rows = [];
  const add = (path, left, width) => {
    const [node, depth] = [path.at(-1), path.length - 1];
    const box = flameBox(node, graph, side);
    Object.assign(box.style, { marginLeft: `${left}%`, width: `${width}%`, gridRow: depth + 1 });
    box.onclick = () => drawFlame(target, graph, side, path).focus();
    (rows[depth] ??= []).push(box);
    const inner = [];
    for (const child of path.length < zoomed.length ? [zoomed[path.length]] : node.children) {
      const share = path.length < zoomed.length ? width : (width * child[side]) / node[side];
      if (share > 0.15) inner.push(add([...path, child], left, share));
      left += share;
    }
    const beside = (by) => rows[depth][rows[depth].indexOf(box) + by]?.focus();
    for (const each of inner) onKeys(each, { ArrowUp: () => box.focus() });
    onKeys(box, {
      ArrowDown: () => inner[0]?.focus(),
      ArrowLeft: () => beside(-1),
      ArrowRight: () => beside(1),
    });
    return box;
  };
  add([graph.root], 0, 100).tabIndex = 0;
  target.replaceChildren(...rows.flat());
  return rows[zoomed.length - 1][0];
}

function flameBox(node, graph, side) {
  const figures = [node.texts[side], node.place].map((text) => text && element("small", text));
  const label = element("span", element("span", node.label), ...figures);
  const box = element(node.user ? "button" : "button.library", label);
  box.tabIndex = -1;
  const extra = side === "slow" ? node.extra : Number(Boolean(node.blamed && node.texts.normal));
  box.style.setProperty("--extra", `${Math.round(100 * extra ** 2)}%`);
  const timeIn = (kind) => `${node.texts[kind] ?? "too few samples"} in a ${kind} step`;
  const explain = (at) =>
    showTip(
      at,
      element("b", node.name),
      node.code && element("code", node.code),
      graph.slow ? `${timeIn("slow")}, ${timeIn("normal")}` : timeIn("normal"),
    );
  box.onmousemove = explain;
  box.onfocus = () => {
    const { left, bottom } = box.getBoundingClientRect();
    explain({ clientX: left, clientY: bottom - 8 });
  };
  box.onmouseleave = box.onblur = hideTip;
  return box;
}
