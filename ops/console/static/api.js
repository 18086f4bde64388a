// The JSON API, and who is signed in.

export const me = {};
export const may = (power) => me.may.includes(power);

export const query = (values) => new URLSearchParams(Object.entries(values).filter(([, value]) => value)).toString();

async function call(path, options, lost) {
  let response, body;
  try {
    response = await fetch(path, options);
    body = await response.json();
  } catch {
    throw Object.assign(new Error(lost), { status: 0, body: {}, unknown: true });
  }
  if (response.status === 401 && me.name && !me.signingOut) location.reload();
  if (!response.ok) throw Object.assign(new Error(body.error ?? body.detail), { status: response.status, body, unknown: response.status >= 500 });
  return body;
}

export const get = (path, values = {}) =>
  call(`${path}?${query(values)}`, { signal: AbortSignal.timeout(15000) }, "The console cannot be reached.");

export function post(path, body) {
  const headers = { "Content-Type": "application/json", "X-CSRF-Token": me.csrf ?? "" };
  const lost = "No answer came, so the outcome is unknown. Trying again is safe, since a case ends only once.";
  return call(path, { method: "POST", headers, body: JSON.stringify(body) }, lost);
}

/** Tells the list and the banners to look again at once. */
export const changed = () => dispatchEvent(new Event("changed"));

/** Settles only when the gate has committed its answer. A refusal throws. */
export const resolve = ({ subject, id }, decision, more = {}) => post("/api/resolve", { subject, id, decision, ...more });
