// Correcting arguments, through fields that the server made from the action's schema.
// They travel as text from end to end: a JavaScript number would round 9007199254740993.
import { button, fill, h } from "./dom.js";

const NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?$/;
const plain = (json) => (json?.startsWith('"') ? JSON.parse(json) : (json ?? ""));
let lists = 0;

function checked(json, name) {
  try {
    JSON.parse(json);
  } catch {
    throw new Error(`${name} is not valid JSON. Write a number as 1234.5, and put text in double quotes.`);
  }
  return json;
}

const TO_JSON = {
  text: (text) => JSON.stringify(text),
  json: checked,
  number(text, name) {
    if (!NUMBER.test(text.trim())) throw new Error(`${name} must be a number such as 1234.5, with no commas or units.`);
    return text.trim();
  },
};

// Each control gives an `element`, and a `read()` that gives JSON text, or null for no value.
function choice({ json, choices }, name) {
  const offered = choices.includes(json) ? choices : [json, ...choices];
  const element = h("select", { "aria-label": name }, offered.map((one) => h("option", { selected: one === json }, one === null ? "not set" : plain(one))));
  return { element, read: () => offered[element.selectedIndex] };
}

function typed({ kind, json, suggestions }, name) {
  const text = kind === "text" ? plain(json) : (json ?? "");
  const input = h(text.length > 60 || /[\r\n]/.test(text) ? "textarea" : "input", { "aria-label": name, spellcheck: "false", autocomplete: "off" });
  input.value = text;
  // A control may tidy line breaks, so one that was not touched sends back what came.
  const initial = input.value;
  const about = h("span.names");
  const describe = () => fill(about, suggestions.find((one) => one.id === input.value)?.names);
  const known = suggestions.length > 0 && h("datalist", { id: `known-${++lists}` }, suggestions.map((one) => h("option", { value: one.id }, one.names)));
  if (known) input.setAttribute("list", known.id);
  input.addEventListener("input", describe);
  describe();
  return { element: h("div.typed", input, known, about), read: () => (input.value === initial ? json : TO_JSON[kind](input.value, name)) };
}

function list({ json, members, blank }, name) {
  const items = [];
  const rows = h("div.items");
  let numbered = 0;
  function add(field) {
    const label = `${name} ${++numbered}`;
    const item = control(field, label);
    const remove = () => (items.splice(items.indexOf(item), 1), row.remove(), more.focus());
    const row = h("div.item", item.element, button("Remove", remove, { kind: "link", "aria-label": `Remove ${label}` }));
    items.push(item);
    rows.append(row);
    return row;
  }
  const more = button("Add", () => add(blank).querySelector("input, select, textarea, button").focus(), { kind: "link", "aria-label": `Add to ${name}` });
  members.forEach(add);
  function read() {
    const values = items.map((item) => item.read()).filter((value) => value !== null);
    return json === null && !values.length ? null : `[${values.join(",")}]`;
  }
  return { element: h("div.items", rows, more), read };
}

function object({ json, members }, name) {
  const controls = members.map((field) => member(field, name ? `${name} ${field.name}` : field.name));
  function read() {
    const pairs = controls.map((one, at) => [JSON.stringify(members[at].name), one.read()]).filter(([, value]) => value !== null);
    return json === null && !pairs.length ? null : `{${pairs.map((pair) => pair.join(":")).join(",")}}`;
  }
  return { element: h("div.members", controls.map((one) => one.element)), read };
}

function member(field, name) {
  const { element, read } = control(field, name);
  const inner = h("fieldset", { disabled: field.locked, "data-name": field.name }, element);
  const onchange = (event) => (inner.hidden = event.target.checked);
  const omit = field.optional && field.json !== null && !field.locked && h("label.quiet", h("input", { type: "checkbox", "aria-label": `Leave out ${name}`, onchange }), "Leave out");
  const title = h("p.line", h("strong", field.name), field.locked ? h("span.quiet", "cannot be changed") : field.hint && h("span.quiet", field.hint), omit);
  return { element: h(`div.member.${field.kind}`, title, inner), read: () => (inner.hidden ? null : read()) };
}

const control = (field, name) => (({ choice, boolean: choice, list, object })[field.kind] ?? typed)(field, name);

/** `read()` gives the JSON text of the arguments, or throws. `suspect` names the field to start in. */
export function editor(members, suspect) {
  const fields = object({ json: "{}", members }, "");
  const untouched = fields.read();
  let whole = null;

  function asJson() {
    whole = h("textarea", { rows: 6, spellcheck: "false" });
    try {
      whole.value = fields.read();
    } catch {
      whole.value = untouched;
    }
    fill(element, h("label.field", "Arguments as JSON", whole));
    whole.focus();
  }

  const element = h("div.editor", fields.element, button("Edit as JSON", asJson, { kind: "link" }));
  return {
    element,
    read() {
      const json = whole ? checked(whole.value, "This") : fields.read();
      if (json === untouched) throw new Error("Nothing has changed yet.");
      return json;
    },
    focus() {
      const inputs = [...element.querySelectorAll(":is(input:not([type]), select, textarea):enabled")];
      const first = inputs.find((input) => input.closest(".editor > .members > * > fieldset")?.dataset.name === suspect) ?? inputs[0];
      if (!first) return asJson();
      first.focus();
      first.select?.();
    },
  };
}
