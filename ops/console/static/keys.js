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
  let strays = 0;

  function onEscape(event) {
    event.preventDefault(); // Or a search box would empty itself while its search stayed in force.
    const cancel = document.querySelector(".decide [data-cancel]");
    if (cancel) cancel.click();
    else if (event.target.matches("input, select")) event.target.blur();
    else if (keysAreOn()) moves.Escape();
  }

  addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog")) return;
    if (event.key === "Escape") return onEscape(event);
    if (event.key.length > 1 || !keysAreOn() || event.target.matches("input, textarea, select")) return;
    if (document.querySelector(".decide form")) return;
    const pressable = [...document.querySelectorAll("[aria-keyshortcuts]:enabled")].filter((one) => !one.closest("[inert]"));
    const target = pressable.find((one) => one.getAttribute("aria-keyshortcuts") === event.key);
    if (event.timeStamp - typedAt > TYPING_PAUSE) strays = 0;
    // A key that nothing takes, as while a case loads, means that a note is being typed. So do those that follow it.
    if (strays || !(target || moves[event.key])) {
      if (strays) event.preventDefault();
      typedAt = event.timeStamp;
      strays += event.key !== " " || strays > 0 ? 1 : 0;
      if (strays === 3) toast("No form is open, so this typing is ignored.", "warn");
      return;
    }
    event.preventDefault();
    if (!target) moves[event.key]();
    else if (!event.repeat) target.click();
  });
}
