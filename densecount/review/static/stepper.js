// Steps through the doubtful marks and near misses, in the server's order.

import { getElement } from "./dom.js";
import { getCentre, getShortSide } from "./marks.js";
import { showToast } from "./messages.js";

const MARKS_ACROSS_VIEW = 9;

export class Stepper {
  #visitedIds = []; // the order changes with each edit, so a position in it would skip marks

  constructor(scene) {
    this.scene = scene;
  }

  get isActive() {
    return this.#visitedIds.length > 0;
  }

  stepForward() {
    const { photo } = this.scene;
    const markId = photo.uncertain_ids.find((id) => !this.#visitedIds.includes(id));
    if (markId !== undefined) {
      this.#visitedIds.push(markId);
      this.#showMark(markId);
      return;
    }
    showToast(photo.uncertain_ids.length ? "That was the last mark in doubt." : "No mark is in doubt.");
    if (this.isActive) this.scene.viewport.fitImage();
    this.stopStepping();
  }

  stepBack() {
    if (this.#visitedIds.length > 1) this.#visitedIds.pop();
    if (this.isActive) this.#showMark(this.#visitedIds.at(-1));
  }

  stopStepping() {
    this.#visitedIds = [];
    this.scene.selectedId = null;
    this.renderQuestion();
    this.scene.requestFrame();
  }

  renderQuestion() {
    const { photo, selectedMark: mark } = this.scene;
    getElement("question").hidden = !mark;
    getElement("answer-skip").hidden = !this.isActive;
    if (!mark) return;
    const remainingCount = photo.uncertain_ids.filter((id) => !this.#visitedIds.includes(id)).length;
    const status = mark.number ? `Counted as no. ${mark.number}` : "Not counted";
    getElement("question-text").textContent = this.isActive ? `${status} · ${remainingCount} more` : status;
  }

  #showMark(markId) {
    const { scene } = this;
    scene.selectedId = markId;
    const box = scene.selectedMark?.box;
    if (box) {
      const scale = Math.min(...scene.viewport.canvasSize) / (MARKS_ACROSS_VIEW * getShortSide(box));
      scene.viewport.centreOn(getCentre(box), Math.max(scale, scene.viewport.fitScale));
    }
    this.renderQuestion();
    scene.invalidateMarks();
  }
}
