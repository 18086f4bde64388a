// The only way that anything reaches the page: as text nodes, never as markup.

// What would reorder or hide text. Joiners between non-ASCII characters are spelling, as in Persian or emoji, and so is
// the selector that follows an emoji.
const HIDDEN = /(?![\n\t]|\r\n|(?<=[^\0-\x7f])[\u200c\u200d](?=[^\0-\x7f])|(?<=\p{ExtPict})[\ufe0e\ufe0f]|\ufe0f\u20e3)[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{DI}]/gu;
const spelt = (char) => `⟨U+${char.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}⟩`;

export const $ = (id) => document.getElementById(id);

function nodes(children) {
  const shown = children.flat(Infinity).filter((child) => child || child === 0);
  return shown.map((child) => (child instanceof Node ? child : String(child).replace(HIDDEN, spelt)));
}

/** `h("p.quiet", {id: "x", onclick}, "text", child)`. The attributes may be left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...nodes(children));
  return element;
}

export function fill(parent, ...children) {
  parent.replaceChildren(...nodes(children));
}

/** For what is redrawn on a timer: leaves alone what has not changed, and keeps the keyboard's place. */
export function update(parent, ...children) {
  const fresh = nodes(children);
  const old = [...parent.childNodes];
  if (fresh.length === old.length && fresh.every((node, at) => node instanceof Node && node.isEqualNode(old[at]))) return;
  const focused = parent.contains(document.activeElement) && document.activeElement.getAttribute("href");
  parent.replaceChildren(...fresh);
  if (focused) [...parent.querySelectorAll("a")].find((link) => link.getAttribute("href") === focused)?.focus();
}

/** A button that its key presses too. */
export function button(label, onclick, { key, kind = "", ...attributes } = {}) {
  const hint = key && h("kbd", { "aria-hidden": "true" }, key);
  return h(`button.${kind}`, { type: "button", onclick, "aria-keyshortcuts": key, ...attributes }, label, hint);
}

export const chip = (text, tone = "") => h(`span.chip.${tone}`, text);
export const count = (number) => number.toLocaleString("en");
export const counted = (number, noun, nouns = `${noun}s`) => `${count(number)} ${number === 1 ? noun : nouns}`;
export const words = (name) => name.replaceAll("_", " ");

let toastTimer;
export function toast(text, tone = "good") {
  fill($("toast"), h(`p.${tone}`, text));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => fill($("toast")), 7000);
}

export const field = (label, name, attributes = {}) =>
  h("label.field", label, h("input", { name, autocomplete: "off", ...attributes }));

export const card = (title, ...body) => h("section.card", h("h3", title), body);
export const folded = (title, number, ...body) => h("details.card", h("summary", title, " ", h("span.count", count(number))), body);
