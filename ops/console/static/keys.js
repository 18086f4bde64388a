// Single-key shortcuts. A key presses the button that names it, and none of those executes anything by itself.
import { tell } from "./confirm.js";
import { h, toast } from "./dom.js";

const TYPING_PAUSE = 700; // Milliseconds without a key, after which a letter is a shortcut again.
const KEYS = [
  ["n", "Claim and open the next free case"],
  ["j / k", "Look at the next or previous case"],
  ["a / e", "Approve or edit; then Ctrl+Enter confirms"],
  ["r", "Reject; then Enter confirms"],
  ["b", "Send back for review"],
  ["c", "Claim or release"],
  ["f / i", "A flagged action was fine, or is an incident"],
  ["/", "Search"],
  ["Esc", "Cancel, or go back to the list"],
];

const keysAreOn = () => localStorage.getItem("keys") !== "off";

export function help() {
  const onchange = (event) => localStorage.setItem("keys", event.target.checked ? "on" : "off");
  tell(
    "Keyboard",
    h("dl.fields", KEYS.map(([keys, does]) => h("div.row", h("dt", keys), h("dd", does)))),
    h("label", h("input", { type: "checkbox", checked: keysAreOn(), onchange }), "Use single-key shortcuts"),
  );
}

/** `moves` has the keys that no button names. */
export function listenForKeys(moves) {
  let typedAt = -Infinity;
  let ignored = 0;

  function onEscape(event) {
    event.preventDefault(); // Or a search box would empty itself while its search stayed in force.
    const cancel = document.querySelector(".decide [data-cancel]");
    if (cancel) cancel.click();
    else if (event.target.matches("input, select")) event.target.blur();
    else if (keysAreOn()) moves.Escape();
  }

  /** A key that nothing takes, as while a case loads, means that a note is being typed. So do those that follow it. */
  function onCharacter(event) {
    const pressable = [...document.querySelectorAll("[aria-keyshortcuts]:enabled")].filter((one) => !one.closest("[inert]"));
    const target = pressable.find((one) => one.getAttribute("aria-keyshortcuts") === event.key);
    const typing = event.timeStamp - typedAt < TYPING_PAUSE;
    if (event.key === " " && !typing) return; // It scrolls, or presses the button that has the focus.
    event.preventDefault();
    if (typing || !(target || moves[event.key])) {
      typedAt = event.timeStamp;
      ignored = typing ? ignored + 1 : 1;
      if (ignored === 3) toast("No form is open, so this typing is ignored.", "warn");
    } else if (!target) moves[event.key]();
    else if (!event.repeat) target.click();
  }

  addEventListener("pointerdown", () => (typedAt = -Infinity));
  addEventListener("keydown", (event) => {
    const modified = event.ctrlKey || event.metaKey || event.altKey;
    if (event.key === "Escape" || (modified && event.key === "Enter")) typedAt = -Infinity;
    if (event.key === "Escape" && !document.querySelector("dialog")) return onEscape(event);
    if (modified || event.key.length > 1 || !keysAreOn() || event.target.matches("#filters *")) return;
    // A form can close under the typist, and the rest of their note must not run as shortcuts.
    if (document.querySelector("dialog, .decide form")) [typedAt, ignored] = [event.timeStamp, 0];
    else onCharacter(event);
  });
}
