// Notes that have been typed and not yet sent. They outlast a refresh, an error and a reload, but not the tab.
import { me } from "./api.js";
import { field } from "./dom.js";

/** `about` names what the note is for, so that a reason to reject never turns up as a reason to approve. */
export function draft(...about) {
  const key = JSON.stringify(["note", me.name, ...about]);
  return {
    text: () => sessionStorage.getItem(key)?.trim() ?? "",
    forget: () => sessionStorage.removeItem(key),
    field(label, attributes = {}) {
      const oninput = (event) => sessionStorage.setItem(key, event.target.value);
      const element = field(label, "note", { maxlength: 2000, oninput, ...attributes });
      element.control.value = sessionStorage.getItem(key) ?? "";
      return element;
    },
  };
}
