// Draws the canvas: the photo, its marks, and the overlays of the tools.

import { drawMark, drawMarks, getCentre, getMarkRadius, selectVisibleMarks, strokeWithOutline } from "./marks.js";
import { TiledImage } from "./tiles.js";
import { Viewport } from "./viewport.js";

const MAX_MARKS_PER_FRAME = 400; // with more in view, a pan or zoom transforms the cached layer until it pauses
const SETTLE_MILLISECONDS = 120;
const ACCENT = "#6cb8ff";

export const getCorners = ([left, top, right, bottom]) => [[left, top], [right, top], [right, bottom], [left, bottom]];

export class Scene {
  viewport = new Viewport();
  photo = null;
  changes = []; // the marks that the last edit changed
  selectedId = null;
  hoveredMark = null;
  sketch = null; // the shape being drawn: { points, isClosed }
  pendingExamples = []; // drawn, and not yet saved
  hasBoxes = false;
  isHidingMarks = false;
  #image = null;
  #layer = new OffscreenCanvas(1, 1).getContext("2d");
  #layerTransform = null;
  #settleTimer;
  #isFrameRequested = false;

  constructor(canvas) {
    this.canvas = canvas;
    this.context = canvas.getContext("2d", { alpha: false });
    new ResizeObserver(() => {
      this.viewport.resizeCanvas([canvas.clientWidth, canvas.clientHeight]);
      const [width, height] = this.viewport.canvasSize.map((side) => Math.max(1, Math.round(side * devicePixelRatio)));
      for (const target of [canvas, this.#layer.canvas]) Object.assign(target, { width, height });
      this.#layerTransform = null;
      this.drawFrame();
    }).observe(canvas);
  }

  get selectedMark() {
    return this.photo?.marks.find((mark) => mark.id === this.selectedId) ?? null;
  }

  setPhoto(photo) {
    if (photo?.id !== this.photo?.id || photo?.digest !== this.photo?.digest) {
      this.#image = photo && new TiledImage(photo, () => this.requestFrame());
      this.selectedId = this.sketch = null;
      this.pendingExamples = [];
      this.viewport.imageSize = photo?.size ?? [1, 1];
      this.viewport.fitImage();
    }
    this.photo = photo;
    this.changes = photo?.changes ?? [];
    this.hoveredMark = null;
    this.invalidateMarks();
  }

  invalidateMarks() {
    this.#layerTransform = null;
    this.requestFrame();
  }

  requestFrame() {
    if (this.#isFrameRequested) return;
    this.#isFrameRequested = true;
    requestAnimationFrame(() => {
      this.#isFrameRequested = false;
      this.drawFrame();
    });
  }

  drawFrame() {
    const { context, canvas } = this;
    context.resetTransform();
    context.fillStyle = "#0e1116";
    context.fillRect(0, 0, canvas.width, canvas.height);
    if (!this.photo) return;
    context.scale(devicePixelRatio, devicePixelRatio);
    this.#image.drawImage(context, this.viewport);
    if (this.isHidingMarks) return;
    this.#drawAreas();
    this.#drawMarkLayer();
    this.#drawOverlays();
  }

  #drawMarkLayer() {
    const { context, viewport } = this;
    const cached = this.#layerTransform;
    if (!cached || ["scale", "x", "y"].some((key) => cached[key] !== viewport[key])) {
      const marks = selectVisibleMarks(this.photo.marks, viewport);
      clearTimeout(this.#settleTimer);
      if (cached && marks.length > MAX_MARKS_PER_FRAME) {
        this.#settleTimer = setTimeout(() => this.invalidateMarks(), SETTLE_MILLISECONDS);
      } else {
        const hasClassLetters = this.photo.marks.some((mark) => mark.class_index !== this.photo.marks[0].class_index);
        this.#layer.reset();
        drawMarks(this.#layer, marks, viewport, { hasBoxes: this.hasBoxes, hasClassLetters });
        this.#layerTransform = { scale: viewport.scale, x: viewport.x, y: viewport.y };
      }
    }
    const { scale, x, y } = this.#layerTransform;
    const factor = viewport.scale / scale;
    const offset = [viewport.x - x * factor, viewport.y - y * factor].map((value) => Math.round(value * devicePixelRatio));
    context.save();
    context.imageSmoothingEnabled = false;
    context.setTransform(factor, 0, 0, factor, ...offset);
    context.drawImage(this.#layer.canvas, 0, 0);
    context.restore();
  }

  #drawAreas() {
    const { context, photo } = this;
    context.fillStyle = "#0e111699";
    context.setLineDash([6, 5]);
    for (const { box } of photo.excluded_areas) {
      const path = this.#createPath(getCorners(box));
      context.fill(path);
      strokeWithOutline(context, path, "#bebebe", 1);
    }
    context.setLineDash([]);
    if (photo.region) {
      const outside = this.#createPath(getCorners([0, 0, ...photo.size]));
      outside.addPath(this.#createPath(photo.region));
      context.fill(outside, "evenodd");
      strokeWithOutline(context, this.#createPath(photo.region), "#fff");
    }
    for (const { box, name } of photo.excluded_areas) this.#drawCaption(name, box);
  }

  #drawOverlays() {
    const { context, photo } = this;
    for (const box of [...photo.examples, ...this.pendingExamples]) {
      strokeWithOutline(context, this.#createPath(getCorners(box)), "#5ae1aa", 2.5);
    }
    if (photo.scale) {
      strokeWithOutline(context, this.#createPath(photo.scale.line, false), "#d7f078", 2);
      this.#drawCaption(`${photo.scale.length_mm} mm`, getCentre(photo.scale.line.flat()));
    }
    this.#drawChanges();
    if (this.hoveredMark) this.#drawHandles(this.hoveredMark.box, "#fff");
    if (this.selectedMark) this.#drawHandles(this.selectedMark.box, ACCENT);
    if (this.sketch) strokeWithOutline(context, this.#createPath(this.sketch.points, this.sketch.isClosed), ACCENT, 2);
  }

  #drawChanges() {
    const { context, viewport } = this;
    for (const { box, is_counted: isCounted } of selectVisibleMarks(this.changes, viewport).slice(0, MAX_MARKS_PER_FRAME)) {
      const [x, y] = viewport.convertToCanvas(getCentre(box));
      const radius = Math.max(getMarkRadius(box, viewport.scale), 5);
      const ring = new Path2D();
      ring.arc(x, y, 1.4 * radius + 4, 0, 2 * Math.PI);
      strokeWithOutline(context, ring, isCounted ? "#5ae1aa" : "#ff6b61", 2.5);
      if (isCounted) continue;
      context.save();
      context.resetTransform();
      drawMark(context, { kind: "removed" }, x * devicePixelRatio, y * devicePixelRatio, radius * devicePixelRatio);
      context.restore();
    }
  }

  #drawHandles(box, colour) {
    const path = this.#createPath(getCorners(box));
    for (const [x, y] of getCorners(this.viewport.convertBoxToCanvas(box))) path.rect(x - 2, y - 2, 4, 4);
    strokeWithOutline(this.context, path, colour, 2);
  }

  #drawCaption(text, point) {
    const { context } = this;
    const [x, y] = this.viewport.convertToCanvas(point);
    Object.assign(context, { font: "12px system-ui, sans-serif", fillStyle: "#000c" });
    context.fillRect(x + 3, y + 3, context.measureText(text).width + 8, 18);
    context.fillStyle = "#fff";
    context.fillText(text, x + 7, y + 16);
  }

  #createPath(points, isClosed = true) {
    const path = new Path2D();
    for (const point of points) path.lineTo(...this.viewport.convertToCanvas(point));
    if (isClosed) path.closePath();
    return path;
  }
}
