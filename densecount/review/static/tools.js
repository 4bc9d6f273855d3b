// What a click and a drag do in each tool. See gestures.js for a tool's interface.

import { findNearestMark, getMarkRadius, getShortSide } from "./marks.js";
import { showPrompt } from "./messages.js";
import { getCorners } from "./scene.js";

// In CSS pixels
const HANDLE_RADIUS = matchMedia("(pointer: coarse)").matches ? 16 : 7;
const MIN_SHAPE_SIZE = 4;

const createBox = ([x1, y1], [x2, y2]) => [Math.min(x1, x2), Math.min(y1, y2), Math.max(x1, x2), Math.max(y1, y2)];
const measureDistance = ([x1, y1], [x2, y2]) => Math.hypot(x2 - x1, y2 - y1);

function containsPoint([left, top, right, bottom], [x, y], margin = 0) {
  return x >= left - margin && x <= right + margin && y >= top - margin && y <= bottom + margin;
}

export function createTools(scene, { submitEdit, submitExamples, selectMark, selectTool, getClassName }) {
  const { viewport } = scene;
  const findBoxAt = (point) => findNearestMark(scene.photo.marks, point, (mark) => containsPoint(mark.box, point));

  function findSymbolAt(point, marks = scene.photo.marks) {
    return findNearestMark(marks, point, ({ box }, distance) => {
      const radius = Math.max((getMarkRadius(box, viewport.scale) + 2) / viewport.scale, 0.4 * getShortSide(box));
      return distance <= radius;
    });
  }

  // A box that is small on screen has no handles, so that a drag near it pans.
  function findHandleAt(point) {
    for (const mark of [scene.selectedMark, scene.hoveredMark]) {
      if (!mark || getShortSide(mark.box) * viewport.scale < 2.5 * HANDLE_RADIUS) continue;
      const corners = getCorners(mark.box);
      const index = corners.findIndex((corner) => measureDistance(corner, point) * viewport.scale <= HANDLE_RADIUS);
      if (index >= 0) return { mark, index, oppositeCorner: corners[(index + 2) % 4] };
    }
    return null;
  }

  function updateHover(point) {
    const handle = findHandleAt(point);
    const mark = handle?.mark ?? findBoxAt(point);
    const handleCursor = handle && (handle.index % 2 ? "nesw-resize" : "nwse-resize");
    scene.canvas.style.cursor = handleCursor ?? (findSymbolAt(point) ? "pointer" : "");
    if (mark !== scene.hoveredMark) scene.requestFrame();
    scene.hoveredMark = mark;
  }

  function trackBox(computeBox, onFinish) {
    return {
      update: (point) => (scene.sketch = { points: getCorners(computeBox(point)), isClosed: true }),
      finish(point) {
        const box = computeBox(point);
        scene.sketch = null;
        if (getShortSide(box) * viewport.scale >= MIN_SHAPE_SIZE) onFinish(box);
      },
    };
  }

  function trackNewBox(start, onFinish) {
    return trackBox((point) => createBox(viewport.clampToImage(start), viewport.clampToImage(point)), onFinish);
  }

  function trackResize(start) {
    const handle = findHandleAt(start);
    return handle && trackNewBox(handle.oppositeCorner, (box) => submitEdit({ type: "set_box", mark_id: handle.mark.id, box }));
  }

  function trackMove(start) {
    const mark = findBoxAt(start);
    const moveBox = (point) => {
      const box = mark.box.map((value, index) => value + point[index % 2] - start[index % 2]);
      return [...viewport.clampToImage(box.slice(0, 2)), ...viewport.clampToImage(box.slice(2))];
    };
    return mark && trackBox(moveBox, (box) => submitEdit({ type: "set_box", mark_id: mark.id, box }));
  }

  // An edit that is still being saved may mark this object first, and it must not be counted twice.
  function addObject(point) {
    const edit = { type: "add", point, class_name: getClassName() };
    submitEdit(({ marks }) => !findSymbolAt(point, marks)?.number && edit);
  }

  function submitRegion(region) {
    scene.sketch = null;
    submitEdit({ type: "set_region", region });
    selectTool("count");
  }

  async function submitScale(line) {
    const length = await showPrompt({
      title: "Length in millimetres",
      text: "How long is this line? It should be as far from the camera as the objects are.",
      acceptLabel: "Set scale",
      input: { type: "number", min: "0.000001", step: "any" },
    });
    scene.sketch = null;
    scene.requestFrame();
    if (length === null) return;
    submitEdit({ type: "set_scale", scale: { line, length_mm: Number(length) } });
    selectTool("count");
  }

  return {
    count: {
      hint: "Click a missed object to add it, or a mark to remove it. Drag to pan; scroll or pinch to zoom.",
      handleHover: updateHover,
      startDrag: trackResize,
      handleClick(point) {
        const mark = findSymbolAt(point);
        selectMark(null);
        if (mark) submitEdit({ type: mark.number ? "remove" : "accept", mark_id: mark.id });
        else if (containsPoint([0, 0, ...scene.photo.size], point)) addObject(point);
      },
    },
    boxes: {
      hint: "Click a box to select it. Drag it to move it, drag a corner to resize it, or drag elsewhere to draw one.",
      handleHover: updateHover,
      handleClick: (point) => selectMark(findBoxAt(point)),
      startDrag: (start) =>
        trackResize(start) ??
        trackMove(start) ??
        trackNewBox(start, (box) => submitEdit({ type: "add_box", box, class_name: getClassName() })),
    },
    examples: {
      hint: "Drag a tight box around each of about three objects. Click an example to remove it.",
      startDrag: (start) =>
        trackNewBox(start, (box) => {
          scene.pendingExamples.push(box);
          submitExamples((boxes) => [...boxes, box]);
        }),
      handleClick(point) {
        if (!scene.photo.examples.some((box) => containsPoint(box, point))) return;
        submitExamples((boxes) => boxes.filter((box) => !containsPoint(box, point)));
      },
    },
    region: {
      hint: "Drag a rectangle, or click each corner of a polygon and then the first one again.",
      startDrag: (start) => (scene.sketch ? null : trackNewBox(start, (box) => submitRegion(getCorners(box)))),
      handleHover(point) {
        if (!scene.sketch) return;
        scene.sketch.points = [...scene.sketch.vertices, point];
        scene.requestFrame();
      },
      handleClick(point) {
        const vertices = scene.sketch?.vertices ?? [];
        const vertex = viewport.clampToImage(point);
        if (vertices.length > 2 && measureDistance(vertices[0], vertex) * viewport.scale <= 2 * HANDLE_RADIUS) {
          submitRegion(vertices);
        } else {
          scene.sketch = { vertices: [...vertices, vertex], points: [...vertices, vertex], isClosed: false };
        }
      },
    },
    scale: {
      hint: "Drag a line along something of known length.",
      startDrag: (start) => ({
        update: (point) => (scene.sketch = { points: [start, point], isClosed: false }),
        finish(point) {
          if (measureDistance(start, point) * viewport.scale >= MIN_SHAPE_SIZE) submitScale([start, point]);
          else scene.sketch = null;
        },
      }),
    },
  };
}
