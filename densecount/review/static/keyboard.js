// Keyboard shortcuts. The help dialog in index.html lists them.

const PAN_PIXELS = 80;
const TOOL_KEYS = { a: "count", b: "boxes", e: "examples", r: "region", s: "scale" };
const PAN_KEYS = { arrowleft: [1, 0], arrowright: [-1, 0], arrowup: [0, 1], arrowdown: [0, -1] };
const REPEATING_KEYS = /^(arrow.*|[-+=jkz])$/;

export function bindKeyboard(scene, actions) {
  function setMarksHidden(isHidden) {
    scene.isHidingMarks = isHidden;
    scene.requestFrame();
  }

  function findHandler(key, event) {
    if (event.ctrlKey || event.metaKey) return { z: event.shiftKey ? actions.redoEdit : actions.undoEdit, y: actions.redoEdit }[key];
    if (event.altKey) return undefined;
    if (key in TOOL_KEYS) return () => actions.selectTool(TOOL_KEYS[key]);
    if (key in PAN_KEYS) return () => scene.viewport.panBy(...PAN_KEYS[key].map((sign) => sign * PAN_PIXELS));
    if (/^[1-9]$/.test(key)) return () => actions.selectClassAt(Number(key) - 1);
    return {
      n: event.shiftKey ? actions.stepBack : actions.stepForward,
      y: actions.acceptMark,
      x: actions.removeMark,
      delete: actions.removeMark,
      backspace: actions.removeMark,
      c: actions.confirmPhoto,
      j: actions.openNextPhoto,
      k: actions.openPreviousPhoto,
      "+": actions.zoomIn,
      "=": actions.zoomIn,
      "-": actions.zoomOut,
      f: actions.fitImage,
      h: () => setMarksHidden(true),
      escape: () => actions.selectTool("count"),
      "?": actions.showHelp,
    }[key];
  }

  addEventListener("keydown", (event) => {
    const key = event.key.toLowerCase();
    const handler = !document.querySelector("dialog[open], select:focus") && findHandler(key, event);
    if (!handler) return;
    event.preventDefault();
    if (!event.repeat || REPEATING_KEYS.test(key)) handler();
    scene.requestFrame();
  });
  addEventListener("keyup", (event) => event.key.toLowerCase() === "h" && setMarksHidden(false));
  addEventListener("blur", () => setMarksHidden(false));
}
