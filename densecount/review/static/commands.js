// The edits that the user can make, with their prompts, progress and failures.

import { capitalise, formatQuantity, getElement } from "./dom.js";
import { clearError, showError, showPrompt, showToast } from "./messages.js";

function describeSpread({ changes }) {
  const spread = changes.filter((change) => !change.is_explicit);
  const addedCount = spread.filter((change) => change.is_counted).length;
  const parts = [addedCount && `added ${addedCount}`, spread.length - addedCount && `removed ${spread.length - addedCount}`];
  return changes.length > 1 && spread.length ? `Also ${parts.filter(Boolean).join(" and ")}, circled on the photo` : "";
}

export function createCommands(editor, scene, { onSaved, onStale, getClassName }) {
  const exampleUpdates = new Map(); // by photo id. Those that arrive during a recount are sent together.
  let recountCount = 0;
  let outcome = "";

  function renderStatus() {
    const status = getElement("save-status");
    status.textContent = editor.pendingCount ? "Saving…" : outcome;
    status.dataset.state = status.textContent === "Not saved" ? "error" : "";
  }

  // `edit` is an object, or a function from the latest photo to one. Resolves to the edited photo, or to null.
  async function submitEdit(edit, progressText = "") {
    if (!editor.photo || (recountCount && "mark_id" in edit)) return null; // a recount gives the marks new ids
    const { id, name } = editor.photo;
    const saving = editor.submitEdit((photo) => {
      const body = typeof edit === "function" ? edit(photo) : edit;
      if (body && progressText) showToast(progressText, { isPersistent: true });
      return body;
    });
    renderStatus();
    try {
      const photo = await saving;
      if (!photo) return null;
      outcome = "Saved";
      clearError();
      showToast(describeSpread(photo));
      onSaved(photo);
      return photo;
    } catch (error) {
      showToast("");
      if (error.code === "label_conflict" && id === editor.photo?.id) return replaceLabels(error.message);
      outcome = "Not saved";
      const isStale = error.code === "stale";
      showError(`Your last change to ${name} was not saved: ${error.message}${isStale ? ". Check its latest version." : ""}`);
      if (isStale) onStale(id);
      return null;
    } finally {
      renderStatus();
    }
  }

  async function submitRecount(edit, progressText = "Counting…") {
    recountCount++;
    const photo = await submitEdit(edit, progressText);
    recountCount--;
    if (photo && photo === editor.photo) scene.selectedId = null;
    return photo;
  }

  // `updateBoxes` maps the photo's examples to the new ones.
  async function submitExamples(updateBoxes) {
    const { id, has_examples: hasExamples } = editor.photo;
    exampleUpdates.set(id, [...(exampleUpdates.get(id) ?? []), updateBoxes]);
    function createEdit({ examples }) {
      const boxes = exampleUpdates.get(id)?.reduce((current, update) => update(current), examples);
      exampleUpdates.delete(id);
      return boxes && { type: "set_examples", boxes, class_name: getClassName() };
    }
    const photo = await submitRecount(createEdit, hasExamples ? "Counting…" : "Loading the example network and counting…");
    if (!recountCount) {
      exampleUpdates.clear();
      scene.pendingExamples = [];
      scene.requestFrame();
    }
    if (photo) showToast(`Unchecked photos are now counted with ${photo.detector}.`);
  }

  async function discardEdits() {
    const text = "The photo returns to its labels, or to a fresh count. This cannot be undone.";
    if (await showPrompt({ title: "Discard this photo's edits?", text, acceptLabel: "Discard" })) submitRecount({ type: "discard" });
  }

  async function confirmPhoto() {
    if (!editor.photo || getElement("confirm").disabled || recountCount) return;
    if (!editor.photo.count && !editor.pendingCount) {
      const text = "Nothing is marked, so training will learn that there are no objects here.";
      if (!(await showPrompt({ title: "Confirm as empty?", text, acceptLabel: "Confirm" }))) return;
    }
    const photo = await submitEdit({ type: "confirm" }, "Confirming…");
    if (photo) showToast(`Confirmed ${formatQuantity(photo.count, "object")}. ${photo.messages.join(" ")}`);
  }

  async function replaceLabels(conflict) {
    const isAccepted = await showPrompt({ title: "Replace the labels?", text: `${capitalise(conflict)}.`, acceptLabel: "Replace them" });
    return isAccepted ? submitEdit({ type: "confirm", replace_labels: true }, "Confirming…") : null;
  }

  return { submitEdit, submitExamples, recountPhoto: () => submitRecount({ type: "recount" }), discardEdits, confirmPhoto };
}
