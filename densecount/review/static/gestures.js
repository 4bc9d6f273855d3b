// Turns pointer and wheel events into clicks, drags, pans and zooms.

const DRAG_THRESHOLD = { mouse: 4, pen: 6, touch: 10 }; // CSS pixels

// A tool may have `handleClick(point)`, `handleHover(point)` and `startDrag(point)`, with points in photo pixels.
// `startDrag` returns `{ update(point), finish(point) }`, or nothing to let the drag pan.
export function bindGestures(scene, getTool) {
  const { canvas, viewport } = scene;
  const positions = new Map(); // by pointer id
  let gesture = null;

  function getPosition(event) {
    const bounds = canvas.getBoundingClientRect();
    return [event.clientX - bounds.left, event.clientY - bounds.top];
  }

  function measurePinch() {
    const [[x1, y1], [x2, y2]] = positions.values();
    return { centre: [(x1 + x2) / 2, (y1 + y2) / 2], distance: Math.max(Math.hypot(x2 - x1, y2 - y1), 1) };
  }

  function cancelToolDrag() {
    if (gesture?.drag) scene.sketch = null;
    gesture = { isDragging: true };
  }

  canvas.addEventListener("pointerdown", (event) => {
    if (!scene.photo) return;
    canvas.setPointerCapture(event.pointerId);
    positions.set(event.pointerId, getPosition(event));
    if (positions.size > 1) cancelToolDrag();
    else gesture = { start: getPosition(event), isDragging: event.button !== 0 };
  });

  canvas.addEventListener("pointermove", (event) => {
    if (!scene.photo) return;
    const position = getPosition(event);
    const previous = positions.get(event.pointerId);
    if (!previous) {
      getTool().handleHover?.(viewport.convertToImage(position));
      return;
    }
    if (positions.size > 1) {
      const before = measurePinch();
      positions.set(event.pointerId, position);
      const after = measurePinch();
      viewport.zoomBy(after.distance / before.distance, before.centre);
      viewport.panBy(after.centre[0] - before.centre[0], after.centre[1] - before.centre[1]);
    } else {
      const [deltaX, deltaY] = [position[0] - previous[0], position[1] - previous[1]];
      if (!gesture.isDragging) {
        if (Math.hypot(deltaX, deltaY) < (DRAG_THRESHOLD[event.pointerType] ?? DRAG_THRESHOLD.mouse)) return;
        gesture = { isDragging: true, drag: getTool().startDrag?.(viewport.convertToImage(gesture.start)) };
      }
      positions.set(event.pointerId, position);
      if (gesture.drag) gesture.drag.update(viewport.convertToImage(position));
      else viewport.panBy(deltaX, deltaY);
    }
    scene.requestFrame();
  });

  canvas.addEventListener("pointerup", (event) => {
    if (!positions.delete(event.pointerId) || positions.size || !scene.photo) return;
    if (gesture.drag) gesture.drag.finish(viewport.convertToImage(getPosition(event)));
    else if (!gesture.isDragging) getTool().handleClick?.(viewport.convertToImage(gesture.start));
    scene.requestFrame();
  });

  canvas.addEventListener("pointercancel", (event) => {
    positions.delete(event.pointerId);
    cancelToolDrag();
    scene.requestFrame();
  });

  canvas.addEventListener("pointerleave", () => {
    scene.hoveredMark = null;
    scene.requestFrame();
  });

  canvas.addEventListener("contextmenu", (event) => event.preventDefault());

  canvas.addEventListener(
    "wheel",
    (event) => {
      event.preventDefault();
      const pixels = event.deltaY * (event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30);
      // A touchpad's pinch arrives as small wheel events with Ctrl.
      const exponent = Math.min(Math.max(-pixels * (event.ctrlKey ? 0.01 : 0.002), -0.7), 0.7);
      viewport.zoomBy(Math.exp(exponent), getPosition(event));
      scene.requestFrame();
    },
    { passive: false },
  );
}
