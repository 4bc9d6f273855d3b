// Requests to the server. Every URL is relative, because the page's own path holds the token.

export class ApiError extends Error {
  constructor(message, code) {
    super(message);
    this.code = code;
  }
}

async function sendRequest(path, options) {
  let response;
  try {
    response = await fetch(`api/${path}`, options);
  } catch {
    throw new ApiError("The server does not answer. Run densecount review again, and open the URL that it prints.", "offline");
  }
  if (response.ok) return response;
  const body = await response.json().catch(() => ({ error: `The server failed with status ${response.status}.` }));
  throw new ApiError(body.error, body.code);
}

export async function getJson(path) {
  return (await sendRequest(path)).json();
}

export async function postJson(path, body) {
  const headers = { "Content-Type": "application/json" };
  return (await sendRequest(path, { method: "POST", headers, body: JSON.stringify(body) })).json();
}

export async function uploadFile(file) {
  return (await sendRequest(`photos?name=${encodeURIComponent(file.name)}`, { method: "POST", body: file })).json();
}

export async function fetchBitmap(path) {
  return createImageBitmap(await (await sendRequest(path)).blob());
}

// Through a blob, because browsers record a download's URL, and so its token, in the file's metadata.
export async function downloadFile(path, name) {
  const href = URL.createObjectURL(await (await sendRequest(path)).blob());
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
