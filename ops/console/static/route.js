// Where the reviewer is. It lives in the address, so a case can be linked to and Back works.
import { query } from "./api.js";

export const here = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
export const link = (changes, from = here()) => `#${query({ ...from, ...changes })}`;
export const caseLink = (item) => link({ subject: item?.subject, id: item?.id });
export const subjectLink = (subject) => link({ view: "subject", q: subject }, {});
export const queueLink = ({ subject, id }) => link({ subject, id }, {});
export const same = (one, other) => Boolean(one && other) && one.subject === other.subject && one.id === other.id;

export function go(address, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", address);
  dispatchEvent(new Event("hashchange"));
}
