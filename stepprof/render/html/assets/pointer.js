// What a mouse, a finger or a pen does on a plot. uPlot itself knows only the mouse.

const LEAST_DRAG_PX = 8;
const DOUBLE_CLICK_MS = 350;

/**
 * Each handler gets the pointer's place in the plot, in pixels, and then the event.
 * `click` runs at once. `open` may move the page, so it waits to see if a second click follows.
 */
function followPointer(plot, { hover, click, open }) {
  const { over } = plot;
  let pressedAt = null;
  let dragged = false;
  let released;
  let opening;
  const place = (event) => {
    const box = over.getBoundingClientRect();
    return [Math.min(Math.max(event.clientX - box.left, 0), box.width), event.clientY - box.top];
  };
  const release = () => {
    pressedAt = null;
    plot.setSelect({ width: 0, height: 0 }, false);
  };
  over.onpointerdown = (event) => {
    if (event.button || !event.isPrimary) return;
    clearTimeout(opening);
    [pressedAt, dragged] = [place(event)[0], false];
    over.setPointerCapture(event.pointerId);
  };
  over.onpointermove = (event) => {
    if (pressedAt === null) return hover(...place(event), event);
    const [left] = place(event);
    const width = Math.abs(left - pressedAt);
    dragged ||= width >= LEAST_DRAG_PX;
    const selection = { left: Math.min(left, pressedAt), top: 0, width, height: over.clientHeight };
    if (dragged) plot.setSelect(selection, false);
  };
  over.onpointerup = (event) => {
    released = event; // A click's own place is rounded, which may be some steps off.
    const { left, width } = plot.select;
    release();
    if (width < LEAST_DRAG_PX) return;
    selectRange(plot.posToVal(left, "x"), plot.posToVal(left + width, "x"));
  };
  over.onpointercancel = release;
  over.onpointerleave = hideTip;
  over.onclick = (event) => {
    if (dragged || event.detail > 1) return;
    const at = [...place(released ?? event), event];
    hover(...at); // A finger cannot point without pressing.
    click?.(...at);
    opening = setTimeout(() => open?.(...at), DOUBLE_CLICK_MS);
  };
  over.ondblclick = () => {
    hideTip();
    showWholeRun();
  };
}
