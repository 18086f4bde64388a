// Correcting arguments. They travel as text from end to end: a JavaScript number would round 9007199254740993.
import { button, fill, h } from "./dom.js";

function check(json, name) {
  try {
    JSON.parse(json);
  } catch {
    throw new Error(`${name} is not valid JSON. Write a number as 1234.5, and put text in double quotes.`);
  }
  return json;
}

function input({ name, json }) {
  const isText = json.startsWith('"');
  const text = isText ? JSON.parse(json) : json;
  const element = h(text.length > 60 || /[\r\n]/.test(text) ? "textarea" : "input", { spellcheck: "false", autocomplete: "off" });
  element.value = text;
  // A control may tidy line breaks, so one that was not touched sends back what came.
  const initial = element.value;
  const typed = () => (isText ? JSON.stringify(element.value) : check(element.value, name));
  const read = () => `${JSON.stringify(name)}: ${element.value === initial ? json : typed()}`;
  const was = h("span.was", { hidden: true }, "was ", json);
  element.addEventListener("input", () => (was.hidden = element.value === initial));
  element.setAttribute("aria-label", name);
  return { name, element, read, label: h("label.field", h("span", name, " ", was), element) };
}

/** `read()` gives the JSON text of the arguments, or throws. `suspect` names the field to start in. */
export function editor(editable, suspect) {
  const inputs = editable.map(input);
  const joined = () => `{\n  ${inputs.map((one) => one.read()).join(",\n  ")}\n}`;
  const untouched = joined();
  let whole = null;

  function asJson() {
    whole = h("textarea", { rows: 8, spellcheck: "false" });
    try {
      whole.value = joined();
    } catch {
      whole.value = untouched;
    }
    fill(element, h("label.field", "Arguments as JSON", whole));
    whole.focus();
  }

  const element = h("div.editor", inputs.map((one) => one.label), button("Edit as JSON", asJson, { kind: "link" }));
  return {
    element,
    read() {
      const json = whole ? check(whole.value, "This") : joined();
      if (json === untouched) throw new Error("Nothing has changed yet.");
      return json;
    },
    focus() {
      const first = inputs.find((one) => one.name === suspect) ?? inputs[0];
      if (!first) return asJson();
      first.element.focus();
      first.element.select();
    },
  };
}
