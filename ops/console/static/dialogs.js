// What asks for a second thought: marks on executed actions, and sending cases back.
import { changed, post, resolve } from "./api.js";
import { ask, tell } from "./confirm.js";
import { counted, h, toast, words } from "./dom.js";
import { draft } from "./notes.js";

const gateSaid = ({ reason, confidence, findings }) =>
  `The gate had said: ${[words(reason), confidence !== null && `confidence ${confidence}`, ...findings.map((found) => found.id)].filter(Boolean).join(", ")}.`;

function mark(item, decision, { title, text, question, label, required }, then) {
  const note = draft(decision, item.subject, item.id);
  ask(title, [h("p.quiet", text), note.field(question, { required })], label, async () => {
    // Forced, since the audit shows actions that the gate has forgotten.
    const receipt = await resolve(item, decision, { note: note.text() || null, force: true, spot_check: item.spot_check });
    toast([receipt.detail, receipt.spot_check && receipt.verdict && gateSaid(receipt.verdict)].filter(Boolean).join(" "));
    note.forget();
    changed();
    then();
  });
}

export function markIncident(item, then) {
  const text = `This records that ${item.action} ${item.id} should not have executed. It undoes nothing.`;
  mark(item, "incident", { title: "Mark as an incident", text, question: "What went wrong?", label: "Mark as incident", required: true }, then);
}

export function clear(item, title, then) {
  const text = `This takes ${item.action} ${item.id} off the list.`;
  mark(item, "clear", { title, text, question: "Note", label: "Take it off the list" }, then);
}

export function sendBack(filters, then = () => {}) {
  const which = filters.id ? "This case" : "Every case in this list that nobody has judged";
  const body = h("p.quiet", `${which} goes through the rules and the model again, and executes if it passes.`);
  async function submit() {
    const { sent, lines, more } = await post("/api/review", filters);
    const outcomes = h("ul.outcomes", lines.map((line) => h("li", line)));
    tell(`Sent ${counted(sent, "case")} back for review`, outcomes, more && h("p", "There are more. Send again for the rest."));
    changed();
    then();
  }
  ask("Send back for review?", body, "Send back", submit, { executes: true });
}
