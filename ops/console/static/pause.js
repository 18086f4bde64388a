// Pausing and resuming. A pause matches names exactly, so the form offers those that the gate has seen.
import { changed, get, post } from "./api.js";
import { ask, tell } from "./confirm.js";
import { field, fill, h, toast } from "./dom.js";
import { draft } from "./notes.js";

async function order(values) {
  const { detail, warnings } = await post("/api/brake", values);
  changed();
  if (warnings.length) tell("Paused, but check the name", warnings.map((warning) => h("p.problem", warning)));
  else toast(detail);
}

function nameField(label, kind) {
  const [known, warning] = [h("datalist", { id: `known-${kind}` }), h("p.problem", { role: "status" })];
  let asked = 0;
  async function offer(name) {
    const mine = ++asked;
    const found = await get("/api/names", { kind, name }).catch(() => ({ names: [] }));
    if (mine !== asked) return;
    fill(known, found.names.map((value) => h("option", { value })));
    // While it could still become a known name, a warning would only be noise.
    fill(warning, !found.names.some((one) => one.startsWith(name)) && found.warning);
  }
  offer("");
  const oninput = (event) => offer(event.target.value.trim());
  return h("div", field(`${label} (empty for all)`, kind, { list: known.id, maxlength: 256, oninput }), known, warning);
}

export function pause() {
  const note = draft("pause");
  const body = [
    h("p.quiet", "Whatever matches goes to a queue instead of executing, until someone resumes it."),
    nameField("Action", "action"),
    nameField("Agent", "agent"),
    nameField("Subject", "subject"),
    note.field("Why?"),
  ];
  const given = (values) => Object.fromEntries(Object.entries(values).map(([name, text]) => [name, text.trim() || null]));
  ask("Pause", body, "Pause", (values) => order({ brake: "pause", ...given(values) }).then(note.forget));
}

export function resume({ action, agent, subject, scope }) {
  const body = h("p.quiet", "New proposals will execute again. Those that the pause stopped stay in their queues.");
  ask(`Resume ${scope}?`, body, "Resume", () => order({ brake: "resume", action, agent, subject }), { executes: true });
}
