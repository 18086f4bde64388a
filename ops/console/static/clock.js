// Times, on the console's clock: a reviewer's own may be minutes out.
import { h } from "./dom.js";

let skew = 0;
export const setClock = (now) => (skew = Date.parse(now) - Date.now());
const until = (time) => Date.parse(time) - Date.now() - skew;

export function span(millis) {
  const seconds = Math.floor(Math.abs(millis) / 1000);
  if (seconds < 60) return `${seconds} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 172800) return `${Math.floor(seconds / 3600)} h`;
  return `${Math.floor(seconds / 86400)} d`;
}

function paint(element) {
  const left = until(element.dateTime);
  const text = left > 0 ? `${span(left)} left` : `${span(left)} overdue`;
  if (element.textContent !== text) element.textContent = text;
  element.className = `due ${left <= 0 ? "late" : left < 300000 ? "soon" : "ahead"}`;
  return element;
}

const time = (at, text) => h("time", { datetime: at, title: new Date(at).toLocaleString() }, text);
export const due = (at) => paint(time(at));
export const ago = (at) => time(at, -until(at) < 60000 ? "just now" : `${span(until(at))} ago`);
export const dated = (at) => time(at, new Date(at).toLocaleString([], { dateStyle: "medium", timeStyle: "short" }));
export const within = (at) => time(at, `in ${span(until(at))}`);

setInterval(() => document.querySelectorAll("time.due").forEach(paint), 1000);
