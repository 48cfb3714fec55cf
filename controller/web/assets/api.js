// Calls the controller's API. The token goes only in a header, and is kept only by this tab.

const TIMEOUT_MS = 5000;
const answers = new Map();
let skew = 0;

export class NeedsToken extends Error {}

export const hasToken = () => sessionStorage.getItem("token") !== null;
export const forgetToken = () => sessionStorage.removeItem("token");
export const keepToken = (token) => sessionStorage.setItem("token", token);

// The time by the controller's clock, which may differ from the browser's.
export const now = () => Date.now() + skew;

// Fetches a path below api/v1/. While the answer is unchanged, it returns the very same object, so
// callers can compare with ===. An unknown host gives { error }; other errors throw.
export async function get(path) {
  const slot = path.split("/")[0];
  const last = answers.get(slot);
  const headers = {};
  if (hasToken()) headers.Authorization = `Bearer ${encodeURI(sessionStorage.getItem("token"))}`;
  if (last) headers["If-None-Match"] = last.tag;
  const response = await fetch(`api/v1/${path}`, { headers, signal: AbortSignal.timeout(TIMEOUT_MS) });
  const offset = Date.parse(response.headers.get("Date")) - Date.now();
  // The header has whole seconds, so following it closely would make ages jitter.
  if (Math.abs(offset - skew) > 3000) skew = offset;
  if (response.status === 304) return last.body;
  if (response.status === 401) throw new NeedsToken();
  const body = await response.json().catch(() => ({ error: `it answered ${response.status} with no JSON` }));
  if (response.status === 404 && slot === "hosts") return body;
  if (body.error) throw new Error(body.error);
  answers.set(slot, { tag: response.headers.get("ETag"), body });
  return body;
}
