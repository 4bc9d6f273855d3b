// Connects the page's parts to each other and to the server.

import { getJson } from "./api.js";
import { createCommands } from "./commands.js";
import { capitalise, getElement } from "./dom.js";
import { Editor } from "./editor.js";
import { bindDownloads, bindUploads } from "./files.js";
import { bindGestures } from "./gestures.js";
import { bindKeyboard } from "./keyboard.js";
import { clearError, hidePlaceholder, showError, showNotices, showPlaceholder, showPrompt, showToast } from "./messages.js";
import { renderClasses, renderPanel } from "./panel.js";
import { PhotoList } from "./photo-list.js";
import { Scene } from "./scene.js";
import { Stepper } from "./stepper.js";
import { createTools } from "./tools.js";

const POLL_MILLISECONDS = 1500;
const ZOOM_FACTOR = 1.5;
const CLASS_NAME_INPUT = { maxLength: 100, pattern: ".*\\S.*" };

export const scene = new Scene(getElement("canvas"));
const editor = new Editor();
const list = new PhotoList(openPhoto);
const stepper = new Stepper(scene);
const { submitEdit, submitExamples, recountPhoto, discardEdits, confirmPhoto } = createCommands(editor, scene, {
  onSaved: (photo) => (photo === editor.photo ? renderPhoto() : list.updateRow(photo)),
  onStale: (photoId) => photoId === list.currentId && openPhoto(photoId),
  getClassName: () => activeClassName,
});
const tools = createTools(scene, { submitEdit, submitExamples, selectMark, selectTool, getClassName: () => activeClassName });

let toolName = "count";
let activeClassName = null; // null gives a new mark the class of its neighbours
let maxUploadBytes = Infinity;
let examplesError = "";

function renderPhoto() {
  const { photo } = editor;
  scene.setPhoto(photo);
  getElement("panel").inert = getElement("toolbar").inert = !photo;
  getElement("undo").disabled = !photo?.can_undo;
  getElement("redo").disabled = !photo?.can_redo;
  stepper.renderQuestion();
  showNotices(photo ? collectNotices(photo) : []);
  if (!photo) return;
  getElement("panel").hidden = false;
  document.title = `${photo.name} · densecount`;
  renderPanel(photo);
  renderClassPicker();
  list.updateRow(photo);
}

function collectNotices(photo) {
  if (photo.has_changed_file) {
    const text = "This file has changed since you edited it. The marks were made on the earlier file.";
    return [{ text, actions: { "Keep the marks": () => submitEdit({ type: "keep_marks" }), "Discard edits": discardEdits } }];
  }
  if (photo.has_changed_labels) {
    const text = "The workspace has received other labels for this photo since these edits began.";
    return [{ text, actions: { "Discard edits and show the labels": discardEdits } }];
  }
  if (!photo.needs_examples || photo.has_examples || photo.state !== "predicted") return [];
  const text = `${capitalise(photo.origin)} does not fit this photo. Box a few objects to mark everything like them.`;
  return [{ text, actions: { "Draw examples": () => selectTool("examples") } }];
}

function getClasses() {
  const { classes } = editor.photo;
  const isListed = !activeClassName || classes.some(({ name }) => name === activeClassName);
  return isListed ? classes : [...classes, { name: activeClassName, count: 0 }];
}

function renderClassPicker() {
  const onRename = editor.photo.renamable_class && renameClass;
  renderClasses(getClasses(), activeClassName, { onSelect: selectClass, onCreate: createClass, onRename });
}

async function openPhoto(photoId) {
  list.setCurrent(photoId);
  history.replaceState(null, "", `#${photoId}`);
  const loading = editor.openPhoto(photoId);
  stepper.stopStepping();
  showToast("");
  renderPhoto();
  showPlaceholder({ title: "Counting…", isLoading: true });
  try {
    if (!(await loading)) return;
    hidePlaceholder();
    renderPhoto();
  } catch (error) {
    getElement("panel").hidden = true;
    showPlaceholder({ title: "This photo cannot be opened", text: error.message, buttonLabel: "Try again", onClick: () => openPhoto(photoId) });
  }
}

function selectTool(name) {
  toolName = name;
  for (const button of getElement("tools").children) button.ariaPressed = String(button.dataset.tool === name);
  getElement("hint").textContent = tools[name].hint;
  Object.assign(scene, { sketch: null, hoveredMark: null, hasBoxes: name === "boxes" });
  scene.canvas.style.cursor = "";
  stepper.stopStepping();
  scene.invalidateMarks();
}

function selectMark(mark) {
  scene.selectedId = mark?.id ?? null;
  stepper.renderQuestion();
}

async function judgeMark(type) {
  const mark = scene.selectedMark ?? scene.hoveredMark;
  if (!mark || (stepper.isActive && editor.pendingCount)) return;
  const photo = await submitEdit({ type, mark_id: mark.id });
  if (photo && photo === editor.photo && stepper.isActive) stepper.stepForward();
}

function selectClass(name, mark = scene.selectedMark) {
  activeClassName = name === activeClassName && !mark ? null : name;
  if (mark) submitEdit({ type: "set_class", mark_id: mark.id, class_name: name });
  else if (activeClassName) showToast("New marks get this class. To change a mark's class, select it in Boxes first.");
  renderClassPicker();
}

async function createClass() {
  const text = "New marks and examples get this class, and so does the selected mark.";
  const name = await showPrompt({ title: "New class", text, acceptLabel: "Add", input: CLASS_NAME_INPUT });
  if (name && editor.photo) selectClass(name.trim().normalize());
}

async function renameClass() {
  const [title, text] = [`Rename ${editor.photo.renamable_class}`, "All of its marks in this photo get the new name."];
  const name = await showPrompt({ title, text, acceptLabel: "Rename", input: CLASS_NAME_INPUT });
  if (!name) return;
  activeClassName = null;
  submitEdit({ type: "rename_class", class_name: name });
}

function openNeighbour(offset) {
  const photoId = list.getNeighbourId(offset);
  if (photoId) openPhoto(photoId);
}

async function refreshList() {
  try {
    const wasSaving = editor.pendingCount > 0;
    const response = await getJson("photos");
    maxUploadBytes = response.max_upload_bytes;
    if (response.examples_error && !examplesError) showError(`The saved examples are not used: ${response.examples_error}`, "examples");
    examplesError = response.examples_error;
    if (!wasSaving || response.photos.length !== list.rows.length) list.setRows(response.photos);
    clearError("connection");
  } catch (error) {
    if (!document.hidden) showError(error.message, "connection");
  }
}

async function pollList() {
  if (!document.hidden || !list.currentId) await refreshList();
  if (!list.currentId && list.rows.length) {
    openPhoto((list.rows.find((row) => `#${row.id}` === location.hash) ?? list.rows[0]).id);
  } else if (!list.currentId) {
    const text = "Drop photos anywhere on this page. They stay on this computer.";
    showPlaceholder({ title: "No photos yet", text, buttonLabel: "Choose photos", onClick: () => getElement("file-input").click() });
  }
  setTimeout(pollList, POLL_MILLISECONDS);
}

const actions = {
  selectTool,
  confirmPhoto() {
    stepper.stopStepping();
    confirmPhoto();
  },
  selectClassAt(index) {
    const name = editor.photo && getClasses()[index]?.name;
    if (name) selectClass(name, scene.selectedMark ?? scene.hoveredMark);
  },
  undoEdit: () => submitEdit((photo) => photo.can_undo && { type: "undo" }),
  redoEdit: () => submitEdit((photo) => photo.can_redo && { type: "redo" }),
  acceptMark: () => judgeMark("accept"),
  removeMark: () => judgeMark("remove"),
  stepForward: () => scene.photo && stepper.stepForward(),
  stepBack: () => scene.photo && stepper.stepBack(),
  openNextPhoto: () => openNeighbour(1),
  openPreviousPhoto: () => openNeighbour(-1),
  zoomIn: () => scene.viewport.zoomBy(ZOOM_FACTOR),
  zoomOut: () => scene.viewport.zoomBy(1 / ZOOM_FACTOR),
  fitImage: () => scene.viewport.fitImage(),
  showHelp: () => getElement("help").showModal(),
};

const buttonActions = {
  undo: actions.undoEdit,
  redo: actions.redoEdit,
  "zoom-in": actions.zoomIn,
  "zoom-out": actions.zoomOut,
  "zoom-fit": actions.fitImage,
  step: actions.stepForward,
  "answer-yes": actions.acceptMark,
  "answer-no": actions.removeMark,
  "answer-skip": actions.stepForward,
  "show-help": actions.showHelp,
  confirm: actions.confirmPhoto,
  discard: discardEdits,
  recount: recountPhoto,
  "clear-examples": () => submitExamples(() => []),
  "clear-region": () => submitEdit({ type: "set_region", region: null }),
  "clear-scale": () => submitEdit({ type: "set_scale", scale: null }),
};

for (const [id, action] of Object.entries(buttonActions)) {
  getElement(id).onclick = () => {
    action();
    scene.requestFrame();
  };
}
for (const button of getElement("tools").children) button.onclick = () => selectTool(button.dataset.tool);
addEventListener("beforeunload", (event) => editor.pendingCount && event.preventDefault());
bindGestures(scene, () => tools[toolName]);
bindKeyboard(scene, actions);
bindDownloads(editor);
bindUploads(
  () => maxUploadBytes,
  async (photoId) => {
    await refreshList();
    openPhoto(photoId);
  },
);
selectTool("count");
renderPhoto();
showPlaceholder({ title: "Loading…", isLoading: true });
document.addEventListener("visibilitychange", () => document.hidden || refreshList());
pollList();
