// The marks' geometry and symbols. Each kind has its own shape, and each class its own letter.

const CLASS_COLOURS = ["#ffffff", "#6ec8ff", "#5ae1aa", "#c8aaff", "#bebebe", "#d7f078"];
const KIND_COLOURS = { doubtful: "#ffaa00", near_miss: "#ff4fa3", removed: "#ff6b61" };
const MIN_TEXT_RADIUS = 8;

export const getCentre = ([left, top, right, bottom]) => [(left + right) / 2, (top + bottom) / 2];
export const getShortSide = ([left, top, right, bottom]) => Math.min(right - left, bottom - top);
export const getMarkRadius = (box, scale) => Math.min(Math.max(0.3 * getShortSide(box) * scale, 2), 14);
export const getClassLetter = (index) => (index < 26 ? String.fromCharCode(65 + index) : `${index + 1}`);

const sprites = new Map();

// Copying a cached bitmap is several times faster than filling and stroking a path.
function getSprite(kind, classIndex, radius) {
  const key = `${kind} ${classIndex % CLASS_COLOURS.length} ${radius}`;
  if (!sprites.has(key)) {
    const half = Math.ceil(1.35 * radius) + 3;
    const context = new OffscreenCanvas(2 * half, 2 * half).getContext("2d");
    context.translate(half, half);
    drawSymbol(context, kind, KIND_COLOURS[kind] ?? CLASS_COLOURS[classIndex % CLASS_COLOURS.length], radius);
    sprites.set(key, context.canvas.transferToImageBitmap());
  }
  return sprites.get(key);
}

function drawSymbol(context, kind, colour, radius) {
  const path = new Path2D();
  if (kind === "doubtful") {
    path.addPath(new Path2D("M0 -1.3L1.3 0L0 1.3L-1.3 0Z"), new DOMMatrix().scale(radius));
  } else if (kind === "removed") {
    path.addPath(new Path2D("M-.7 -.7L.7 .7M.7 -.7L-.7 .7"), new DOMMatrix().scale(radius));
  } else if (kind === "checked") {
    path.roundRect(-0.95 * radius, -0.95 * radius, 1.9 * radius, 1.9 * radius, radius / 5);
  } else {
    path.arc(0, 0, radius, 0, 2 * Math.PI);
  }
  if (kind === "near_miss" || kind === "removed") {
    if (kind === "near_miss" && radius > 5) context.setLineDash([(Math.PI * radius) / 5, (Math.PI * radius) / 7.5]);
    strokeWithOutline(context, path, colour, Math.max(1, radius / 4.5));
  } else {
    Object.assign(context, { fillStyle: colour, strokeStyle: "#000", lineWidth: 1, globalAlpha: 0.88 });
    context.fill(path);
    context.stroke(path);
  }
}

// The dark outline keeps a line visible on any photo.
export function strokeWithOutline(context, path, colour, width = 1.5) {
  for (const [strokeStyle, lineWidth] of [["#000b", width + 2], [colour, width]]) {
    Object.assign(context, { strokeStyle, lineWidth }).stroke(path);
  }
}

// `context` has no transform: coordinates and `radius` are in device pixels.
export function drawMark(context, { kind, class_index: classIndex = 0 }, x, y, radius) {
  const sprite = getSprite(kind, classIndex, Math.round(radius));
  context.drawImage(sprite, Math.round(x - sprite.width / 2), Math.round(y - sprite.height / 2));
}

export function selectVisibleMarks(marks, viewport) {
  const [left, top] = viewport.convertToImage([0, 0]);
  const [right, bottom] = viewport.convertToImage(viewport.canvasSize);
  return marks.filter(({ box }) => box[2] > left && box[0] < right && box[3] > top && box[1] < bottom);
}

export function drawMarks(context, marks, viewport, { hasBoxes, hasClassLetters }) {
  const ratio = devicePixelRatio;
  Object.assign(context, { textAlign: "center", textBaseline: "middle", fillStyle: "#000", strokeStyle: "#6cb8ff", lineWidth: ratio });
  let currentFontSize = 0;
  for (const mark of marks) {
    const [x, y] = viewport.convertToCanvas(getCentre(mark.box)).map((value) => value * ratio);
    const radius = getMarkRadius(mark.box, viewport.scale);
    if (hasBoxes && mark.number) {
      const [left, top, right, bottom] = viewport.convertBoxToCanvas(mark.box).map((value) => Math.round(value * ratio));
      context.strokeRect(left + 0.5, top + 0.5, right - left, bottom - top);
    }
    drawMark(context, mark, x, y, radius * ratio);
    if (mark.number && radius >= (hasClassLetters ? 5 : MIN_TEXT_RADIUS)) {
      const text = hasClassLetters ? getClassLetter(mark.class_index) : String(mark.number);
      const fontSize = Math.round(ratio * radius * Math.min(hasClassLetters ? 1.5 : 1.15, 2.8 / text.length));
      if (fontSize !== currentFontSize) context.font = `${(currentFontSize = fontSize)}px system-ui, sans-serif`;
      context.fillText(text, x, y + 0.06 * fontSize);
    }
  }
}

// The mark whose centre is nearest to `point`, among those for which `isHit(mark, distance)` is true.
export function findNearestMark(marks, point, isHit) {
  let nearest = null;
  let nearestDistance = Infinity;
  for (const mark of marks) {
    const [x, y] = getCentre(mark.box);
    const distance = Math.hypot(x - point[0], y - point[1]);
    if (distance < nearestDistance && isHit(mark, distance)) [nearest, nearestDistance] = [mark, distance];
  }
  return nearest;
}
