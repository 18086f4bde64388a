// Every form that changes something. No run of typing, and no double click, can confirm one that may execute an action.
import { button, fill, h } from "./dom.js";

const SETTLE = 500; // Milliseconds before a button that has just appeared takes a click.
const CHORD = /Mac|iP/.test(navigator.platform) ? "⌘↵" : "Ctrl+↵";

// The second click of a double click must not land on whatever the first one put under the pointer.
let firstPressed;
for (const type of ["mousedown", "click"]) {
  const ignoreSecond = (event) => {
    const pressed = event.target.closest?.("button, a, label") ?? null;
    if (event.detail === 1) firstPressed = pressed;
    else if (event.detail > 1 && firstPressed && pressed !== firstPressed) (event.preventDefault(), event.stopPropagation());
  };
  addEventListener(type, ignoreSecond, { capture: true });
}

/**
 * Stays open, showing the error, until `submit(values)` succeeds. Its button is off until `offer(label)`.
 * With `executes`, Enter in a field does nothing: it takes Ctrl+Enter or the button.
 */
export function confirmation({ title, body, submit, cancel, back = "Cancel", kind = "primary", executes = false }) {
  const problem = h("p.problem", { role: "alert" });
  const confirm = h(`button.${kind}.solid`, { disabled: true }, "Checking…");
  const settled = () => !confirm.hasAttribute("data-settling");

  async function onsubmit(event) {
    event.preventDefault();
    if (confirm.disabled || form.ariaBusy || (executes && !settled())) return;
    form.ariaBusy = "true";
    fill(leave, "Close"); // What has been sent cannot be cancelled.
    fill(problem, h("span.quiet", "Waiting for the gate…"));
    try {
      await submit(Object.fromEntries(new FormData(form)));
      fill(problem);
      fill(leave, back);
    } catch (error) {
      if (!error.unknown) fill(leave, back);
      fill(problem, error.message);
    }
    form.ariaBusy = null;
  }

  function onkeydown(event) {
    if (event.key !== "Enter" || event.isComposing) return;
    const chord = event.ctrlKey || event.metaKey;
    if (!chord && !event.repeat && !(executes && event.target.matches("input, select"))) return;
    event.preventDefault();
    if (event.repeat || confirm.disabled) return;
    if (chord) form.requestSubmit();
    else if (!form.ariaBusy) fill(problem, h("span.quiet", `Nothing was sent. To confirm, press ${CHORD} or the button.`));
  }

  // Cancel comes first, where the button that opened the form stood.
  const leave = button(back, cancel, { "data-cancel": true });
  const buttons = h("div.buttons", leave, h("span.gap"), confirm);
  const form = h("form", { onsubmit, onkeydown, "aria-label": title }, body, problem, buttons);
  return {
    form,
    offer(label) {
      fill(confirm, label, h("kbd", { "aria-hidden": "true" }, executes ? CHORD : "↵"));
      confirm.disabled = false;
      confirm.toggleAttribute("data-settling", true);
      setTimeout(() => confirm.removeAttribute("data-settling"), SETTLE);
    },
    refuse(reason) {
      confirm.hidden = true;
      fill(problem, reason);
    },
  };
}

// Back changes the screen under a dialog, whose "this case" would then mean one that is not shown.
addEventListener("popstate", () => document.querySelectorAll("dialog").forEach((dialog) => dialog.remove()));

function modal(title, content) {
  const dialog = h("dialog", { "aria-label": title, onclose: () => dialog.remove() }, h("h2", title));
  dialog.append(content(() => dialog.close()));
  document.body.append(dialog);
  dialog.showModal();
}

/** A `confirmation` in a dialog. */
export function ask(title, body, label, submit, options = {}) {
  modal(title, (close) => {
    const { form, offer } = confirmation({ title, body, submit: (values) => submit(values).then(close), cancel: close, ...options });
    offer(label);
    return form;
  });
}

export const tell = (title, ...body) => modal(title, (close) => h("div.told", body, h("div.buttons", button("Close", close))));
