// Adding photos by dropping or choosing them, and downloading results.

import { downloadFile, uploadFile } from "./api.js";
import { getElement } from "./dom.js";
import { clearError, showError, showToast } from "./messages.js";

export function bindUploads(getMaxBytes, onUploaded) {
  async function uploadFiles(files) {
    const [photoIds, failures] = [[], []];
    clearError("upload");
    for (const [index, file] of files.entries()) {
      showToast(`Adding photo ${index + 1} of ${files.length}…`);
      try {
        if (file.size > getMaxBytes()) throw new Error(`${file.name}: it is larger than ${getMaxBytes() / 1e6} MB`);
        // Reading fails for a directory, which fetch would report as a network error.
        await file.slice(0, 1).arrayBuffer().catch(() => Promise.reject(new Error(`${file.name}: it is not a readable file`)));
        photoIds.push((await uploadFile(file)).id);
      } catch (error) {
        failures.push(error.message);
      }
    }
    showToast("");
    if (photoIds.length) await onUploaded(photoIds[0]);
    const remainder = failures.length > 3 ? `; and ${failures.length - 3} more` : "";
    if (failures.length) showError(`Not added: ${failures.slice(0, 3).join("; ")}${remainder}`, "upload");
  }

  const [input, overlay] = [getElement("file-input"), getElement("drop-overlay")];
  getElement("add-photos").onclick = () => input.click();
  input.onchange = () => {
    uploadFiles([...input.files]);
    input.value = "";
  };
  addEventListener("dragover", (event) => {
    event.preventDefault();
    overlay.hidden = !event.dataTransfer.types.includes("Files");
  });
  addEventListener("dragleave", (event) => (overlay.hidden ||= !event.relatedTarget));
  addEventListener("drop", (event) => {
    event.preventDefault();
    overlay.hidden = true;
    uploadFiles([...event.dataTransfer.files]);
  });
}

export function bindDownloads(editor) {
  const getStem = () => editor.photo.name.split("/").at(-1).replace(/\.[^.]*$/, "");
  const downloads = {
    "download-counts": () => ["counts.csv", "counts.csv"],
    "download-picture": () => [`photos/${editor.photo.id}/picture`, `${getStem()}.counted.jpg`],
    "download-objects": () => [`photos/${editor.photo.id}/objects.csv`, `${getStem()}.objects.csv`],
  };
  for (const [id, getRequest] of Object.entries(downloads)) {
    const button = getElement(id);
    button.onclick = async () => {
      const [label, request] = [button.textContent, getRequest()];
      Object.assign(button, { disabled: true, textContent: "Preparing…" });
      try {
        await editor.waitUntilSaved();
        await downloadFile(...request);
      } catch (error) {
        showError(`Not downloaded: ${error.message}`);
      }
      Object.assign(button, { disabled: false, textContent: label });
    };
  }
}
