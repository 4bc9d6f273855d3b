// The transform from pixels of the upright photo to CSS pixels of the canvas.

const MAX_SCALE = 16;
const FIT_MARGIN = 0.98;

export class Viewport {
  scale = 1;
  x = 0;
  y = 0;
  canvasSize = [1, 1];
  imageSize = [1, 1];
  isFitted = true;

  get fitScale() {
    return FIT_MARGIN * Math.min(...this.canvasSize.map((side, axis) => side / this.imageSize[axis]));
  }

  get centre() {
    return this.canvasSize.map((side) => side / 2);
  }

  convertToImage([x, y]) {
    return [(x - this.x) / this.scale, (y - this.y) / this.scale];
  }

  convertToCanvas([x, y]) {
    return [x * this.scale + this.x, y * this.scale + this.y];
  }

  convertBoxToCanvas(box) {
    return [...this.convertToCanvas(box), ...this.convertToCanvas(box.slice(2))];
  }

  clampToImage(point) {
    return point.map((value, axis) => Math.min(Math.max(value, 0), this.imageSize[axis]));
  }

  fitImage() {
    this.centreOn(this.imageSize.map((side) => side / 2), this.fitScale);
    this.isFitted = true;
  }

  resizeCanvas(size) {
    this.canvasSize = size;
    if (this.isFitted) this.fitImage();
  }

  centreOn([x, y], scale) {
    this.scale = this.#clampScale(scale);
    [this.x, this.y] = [this.centre[0] - x * this.scale, this.centre[1] - y * this.scale];
    this.isFitted = false;
  }

  zoomBy(factor, anchor = this.centre) {
    const [x, y] = this.convertToImage(anchor);
    this.scale = this.#clampScale(this.scale * factor);
    this.panBy(anchor[0] - x * this.scale - this.x, anchor[1] - y * this.scale - this.y);
  }

  // Some of the photo always stays under the canvas's centre.
  panBy(deltaX, deltaY) {
    [this.x, this.y] = [this.x + deltaX, this.y + deltaY].map((offset, axis) =>
      Math.min(Math.max(offset, this.centre[axis] - this.imageSize[axis] * this.scale), this.centre[axis]),
    );
    this.isFitted = false;
  }

  #clampScale(scale) {
    return Math.min(Math.max(scale, this.fitScale / 2), Math.max(MAX_SCALE, this.fitScale));
  }
}
