// The parts of a case that only show: findings, fields, facts and the conversation.
import { ago } from "./clock.js";
import { card, chip, folded, h } from "./dom.js";

const KINDS = { type: "Schema", rule: "Rule", limit: "Limit", source: "Source", plan: "Plan", pattern: "Model", gate: "Gate" };
const PLACES = { user: "user", system: "system prompt", assistant: "agent", tool: "tool or document", facts: "facts" };
const LOOKUPS = { absent: ["No such record", "warn"], failed: ["No answer", "bad"] };

/** Numbers stay the text that the server sent. A string keeps its quotes wherever it could pass for something else. */
export function value(json) {
  if (json === null) return h("span.quiet", "not set");
  if (!json.startsWith('"')) return h("code.literal", json);
  const text = JSON.parse(json);
  return h("bdi.text", /^$|^\s|\s$|^[-+\d.eE]+$|^(true|false|null)$|^["[{]/.test(text) ? json : text);
}

/** Findings that say the same, as when one missing fact stops six rules, stand together. The gate's own come first. */
export function grouped(findings) {
  const groups = new Map();
  for (const found of findings.toSorted((one, other) => (other.kind === "gate") - (one.kind === "gate"))) {
    const key = JSON.stringify([found.kind, found.claim, found.fix, found.blocking, found.then]);
    groups.set(key, [...(groups.get(key) ?? []), found]);
  }
  return [...groups.values()];
}

export const ids = (findings) => [...new Set(findings.map((found) => found.id))].join(", ");

/** One of `grouped`. */
export function finding(group, ...more) {
  const [found] = group;
  const marks = [
    found.then === "sign_off" && chip("Needs a sign-off", "info"),
    group.some((one) => one.overridable === false) && chip("Cannot be overridden", "bad"),
    found.blocking === false && chip("Advisory"),
    group.some((one) => one.located === false) && chip("Points at nothing in the proposal", "warn"),
  ];
  const where = group.length === 1 && found.location && h("code.quiet", found.location);
  return h(
    `div.finding.${found.blocking === false ? "advisory" : ""}`,
    h("p.source", h("span.kind", KINDS[found.kind]), h("strong", ids(group)), where, marks),
    h("p.prose", found.claim, found.fix && h("span.quiet", " Suggested: ", found.fix)),
    more,
  );
}

const names = (text) => text && h("bdi.names", text);
const breakable = (path) => path.split(/(?=[.[])/).map((step) => [step, h("wbr")]);

export function findings({ verdict, screen }) {
  const mentioned = (found) => screen?.mentioned[verdict.findings.indexOf(found)] ?? [];
  const line = (one) => h("p.names", h("code", one.id), " is ", h("bdi", one.names));
  return grouped(verdict.findings).map((group) => finding(group, mentioned(group[0]).map(line)));
}

function origin(places) {
  if (!places) return null;
  return places.length ? h("span.origin", `seen in: ${places.map((place) => PLACES[place]).join(", ")}`) : chip("Seen nowhere else", "warn");
}

export function fields(rows) {
  const change = (row) => [h("del", h("span.unseen", "was "), value(row.was)), " → ", h("ins", value(row.json))];
  const line = (row) =>
    h(
      `div.row.${row.findings?.length ? "marked" : ""}`,
      h("dt", breakable(row.label)),
      h("dd", h("span", row.edited ? change(row) : value(row.json)), origin(row.origin)),
      row.names && h("dd.about", names(row.names)),
    );
  return rows.length ? h("dl.fields", rows.map(line)) : h("p.quiet", "None.");
}

/** Before and after, in two columns. */
export function sideBySide(rows, ...titles) {
  const head = h("tr", titles.map((title) => h("th", { scope: "col" }, title)));
  const line = (row) =>
    h("tr", h("th", { scope: "row" }, breakable(row.label)), h("td", h("del", value(row.was)), names(row.was_names)), h("td", h("ins", value(row.json)), names(row.names)));
  return h("table.changes", h("thead", head), h("tbody", rows.map(line)));
}

function turn(said, at, excerpt) {
  const whole = [h("p.prose", { dir: "auto" }, said.text), said.json && h("pre", said.json)];
  return h(
    `li.${said.role === "user" ? "theirs" : ""}.${said.findings.length ? "marked" : ""}`,
    h("p.role", said.role, h("span", ` · turn ${at + 1}`), said.findings.length > 0 && chip("A finding points here", "warn")),
    excerpt ? h("details", h("summary", { dir: "auto" }, h("span.excerpt", excerpt), h("span.more")), whole) : whole,
  );
}

function lookups(asked) {
  const line = (one) =>
    h("li.line", h("strong", one.name), h("code.quiet", `${one.service} ${one.path}`), LOOKUPS[one.status] && chip(...LOOKUPS[one.status]), ago(one.at));
  return h("ul.lookups", asked.map(line));
}

/** `first` is what bears on the findings, in two columns. `rest` is everything, folded. */
export function evidence(item) {
  const { screen, raw } = item;
  if (!screen) return { first: [[raw && card("The start of the record", h("pre", raw))], []], rest: [] };
  const { bearing, conversation } = screen;
  const edited = screen.arguments.some((row) => row.edited);
  const someTurns = bearing.turns.length < conversation.length;
  const someFacts = bearing.facts.length < screen.facts.length;
  const left = [
    card(edited ? "Arguments, as corrected" : "Arguments", h("div", { id: "arguments" }, fields(screen.arguments))),
    item.shown?.length > 0 && card("Worked out by the policy", fields(item.shown)),
  ];
  const facts = [
    item.changed_facts?.length > 0 && h("section.card.changed", h("h3", "Changed since the case opened"), fields(item.changed_facts)),
    bearing.facts.length > 0 && card(someFacts ? "Facts that bear on it" : "Facts", h("div", { id: "facts" }, fields(bearing.facts))),
    item.lookups?.length > 0 && card("Looked up by the gate", lookups(item.lookups)),
  ];
  const turns = h("ol.turns", { id: "turns" }, bearing.turns.map(({ at, excerpt }) => turn(conversation[at], at, excerpt)));
  const said = conversation.length > 0 && card(someTurns ? "Turns that bear on it" : "Conversation", turns);
  const rest = [
    someTurns && folded("Whole conversation", conversation.length, h("ol.turns", conversation.map((one, at) => turn(one, at)))),
    someFacts && folded("All facts", screen.facts.length, fields(screen.facts)),
    screen.sources.length > 0 && folded("Sources", screen.sources.length, fields(screen.sources)),
    screen.metadata.length > 0 && folded("Metadata", screen.metadata.length, fields(screen.metadata)),
  ];
  return { first: said ? [[left, facts], [said]] : [left, facts], rest };
}
