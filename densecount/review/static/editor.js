// The open photo, and the queue that sends its edits in order.

import { getJson, postJson } from "./api.js";

export class Editor {
  pendingCount = 0;
  #current = { photo: null }; // replaced on each load; queued edits keep the one that they were made on
  #queue = Promise.resolve();

  // As the server last described it, or null while it loads.
  get photo() {
    return this.#current.photo;
  }

  // Resolves to false if another load started meanwhile. Queued edits are sent first.
  async openPhoto(photoId) {
    const loaded = (this.#current = { photo: null, isStale: false });
    await this.#queue;
    try {
      if (loaded === this.#current) loaded.photo = await getJson(`photos/${photoId}`);
    } catch (error) {
      if (loaded === this.#current) throw error;
    }
    return loaded === this.#current;
  }

  waitUntilSaved() {
    return this.#queue;
  }

  // `createEdit` gets the photo as the earlier edits left it. Resolves to the edited photo once it is saved, or to null
  // if nothing was sent.
  submitEdit(createEdit) {
    const loaded = this.#current;
    const sendEdit = async () => {
      try {
        const edit = !loaded.isStale && createEdit(loaded.photo);
        if (!edit) return null;
        loaded.photo = await postJson(`photos/${loaded.photo.id}/edits`, { revision: loaded.photo.revision, edit });
        return loaded.photo;
      } catch (error) {
        loaded.isStale ||= error.code === "stale";
        throw error;
      } finally {
        this.pendingCount--;
      }
    };
    this.pendingCount++;
    const result = this.#queue.then(sendEdit);
    this.#queue = result.catch(() => {});
    return result;
  }
}
