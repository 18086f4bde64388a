// The parts of a case that only show: fields, findings, the conversation and history.
import { may } from "./api.js";
import { ago } from "./clock.js";
import { button, chip, h, words } from "./dom.js";
import { markIncident } from "./dialogs.js";

const KINDS = { type: "Schema", rule: "Rule", limit: "Limit", source: "Source", plan: "Plan", pattern: "Model", gate: "Gate" };
const OUTCOMES = {
  execute: ["Executed", "good"],
  reject: ["Rejected", "bad"],
  expired: ["Expired", ""],
  revise: ["Sent back to revise", "warn"],
  clarify: ["Asked to clarify", "warn"],
};

export const card = (title, ...body) => h("section.card", h("h3", title), body);

/** Numbers stay the text that the server sent. A string keeps its quotes wherever it could pass for something else. */
export function value(json) {
  if (json === null) return h("span.quiet", "not set");
  if (!json.startsWith('"')) return h("code.literal", json);
  const text = JSON.parse(json);
  return h("bdi.text", /^$|^\s|\s$|^[-+\d.eE]+$|^(true|false|null)$|^["[{]/.test(text) ? json : text);
}

export function finding(found, { placed = false } = {}) {
  const marks = [
    found.overridable === false && chip("Cannot be overridden", "bad"),
    found.blocking === false && chip("Advisory"),
    found.located === false && chip("Points at nothing in the proposal", "warn"),
  ];
  const where = !placed && found.location && h("code.quiet", found.location);
  return h(
    `div.finding.${found.blocking === false ? "advisory" : ""}`,
    h("p.source", h("span.kind", KINDS[found.kind]), h("strong", found.id), where, marks),
    h("p.prose", found.claim),
    found.fix && h("p.prose.quiet", "Suggested: ", found.fix),
  );
}

const beside = (row, findings) => row.findings.map((at) => finding(findings[at], { placed: true }));

function fields(rows, findings) {
  const line = (row) =>
    h(
      `div.row.${row.findings.length ? "marked" : ""}`,
      h("dt", row.label),
      h(
        "dd",
        row.edited ? [h("del", h("span.unseen", "was "), value(row.was)), " → ", h("ins", value(row.json))] : value(row.json),
        beside(row, findings),
      ),
    );
  return rows.length ? h("dl.fields", rows.map(line)) : h("p.quiet", "None.");
}

function conversation(turns, findings) {
  const turn = (said) =>
    h(
      `li.${said.role === "user" ? "theirs" : ""}`,
      h("p.role", said.role ?? "no role"),
      said.text && h("p.prose", { dir: "auto" }, said.text),
      said.json && h("pre", said.json),
      beside(said, findings),
    );
  return h("ol.turns", turns.map(turn));
}

/** The findings that no field shows, so that each appears exactly once. */
export function loose({ screen, verdict }) {
  const rows = screen ? ["arguments", "facts", "sources", "metadata", "conversation"].flatMap((part) => screen[part]) : [];
  const placed = new Set(rows.flatMap((row) => row.findings));
  return verdict.findings.filter((_, at) => !placed.has(at)).map((found) => finding(found));
}

export function parts({ screen, verdict: { findings }, raw }) {
  const some = (name, title, show = fields) => screen?.[name].length > 0 && card(title, show(screen[name], findings));
  const edited = screen?.arguments.some((row) => row.edited);
  return {
    arguments: screen
      ? card(edited ? "Arguments, as corrected" : "Arguments", h("div", { id: "arguments" }, fields(screen.arguments, findings)))
      : raw && card("The start of the record", h("pre", raw)),
    facts: some("facts", "Facts"),
    sources: some("sources", "Sources"),
    metadata: some("metadata", "Metadata"),
    conversation: some("conversation", "Conversation", conversation),
  };
}

export function history(subject, items) {
  function line(past) {
    const [label, tone] = OUTCOMES[past.outcome];
    const incident = () => markIncident({ subject, id: past.id, action: past.action });
    return h(
      "li",
      h("p.line", h("strong", past.action ?? "no action"), h("code.quiet", past.id), chip(label, tone), ago(past.decided_at)),
      past.arguments && h("code.quiet", past.arguments),
      h(
        "p.line.quiet",
        past.by.length ? `By ${past.by.join(" and ")}` : past.reason === "approved" ? "By the gate" : past.meaning,
        past.result && chip(`Result: ${words(past.result)}`),
        past.outcome === "execute" && may("incidents") && button("Mark as incident", incident, { kind: "link" }),
      ),
      past.question && h("p.prose", past.question),
      past.outcome !== "execute" && past.findings.map((found) => finding(found)),
    );
  }
  return h("ol.history", items.map(line));
}
