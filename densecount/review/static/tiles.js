// The photo as a pyramid of tiles, so that a frame draws about as many pixels as the canvas has.

import { fetchBitmap } from "./api.js";

const TILE_SIZE = 1024; // as in the server's images.py
const MAX_CACHED_TILES = 48;
const MAX_PENDING_TILES = 2; // the browser's other connections stay free for edits
const RETRY_MILLISECONDS = 3000;

export class TiledImage {
  #tiles = new Map(); // in order of use; null while a tile loads
  #pendingCount = 0;

  constructor(photo, onLoad) {
    this.photo = photo;
    this.onLoad = onLoad;
    this.topLevel = Math.max(0, Math.ceil(Math.log2(Math.max(...photo.size) / TILE_SIZE)));
  }

  drawImage(context, viewport) {
    const idealLevel = Math.floor(Math.log2(1 / (viewport.scale * devicePixelRatio)) + 0.25);
    const overview = this.#collectTiles(viewport, this.topLevel);
    const tiles = this.#collectTiles(viewport, Math.min(Math.max(idealLevel, 0), this.topLevel));
    for (const { bitmap, box } of tiles.every((tile) => tile.bitmap) ? tiles : [...overview, ...tiles]) {
      // Whole pixels leave no seam between tiles.
      const [left, top, right, bottom] = viewport.convertBoxToCanvas(box).map(Math.round);
      if (bitmap) context.drawImage(bitmap, left, top, right - left, bottom - top);
    }
  }

  #collectTiles(viewport, level) {
    const span = TILE_SIZE * 2 ** level;
    const [left, top] = viewport.clampToImage(viewport.convertToImage([0, 0]));
    const [right, bottom] = viewport.clampToImage(viewport.convertToImage(viewport.canvasSize));
    const tiles = [];
    for (let row = Math.floor(top / span); row * span < bottom; row++) {
      for (let column = Math.floor(left / span); column * span < right; column++) {
        const box = [column * span, row * span, ...viewport.clampToImage([(column + 1) * span, (row + 1) * span])];
        tiles.push({ box, bitmap: this.#getTile(`${level}/${column}/${row}`) });
      }
    }
    return tiles;
  }

  #getTile(key) {
    const bitmap = this.#tiles.get(key);
    if (bitmap) {
      this.#tiles.delete(key);
      this.#tiles.set(key, bitmap);
    } else if (bitmap === undefined && this.#pendingCount < MAX_PENDING_TILES) {
      this.#loadTile(key);
    }
    return bitmap;
  }

  async #loadTile(key) {
    this.#tiles.set(key, null);
    this.#pendingCount++;
    try {
      this.#tiles.set(key, await fetchBitmap(`photos/${this.photo.id}/tiles/${key}?digest=${this.photo.digest}`));
      if (this.#tiles.size > MAX_CACHED_TILES) this.#tiles.delete(this.#tiles.keys().next().value);
    } catch {
      setTimeout(() => this.#tiles.delete(key), RETRY_MILLISECONDS); // the list's polling reports a stopped server
    }
    this.#pendingCount--;
    this.onLoad();
  }
}
