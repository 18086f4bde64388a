// What was done for a subject, by whom and why; and what was approved and never finished.
import { get, may } from "./api.js";
import { ago, dated, due } from "./clock.js";
import { clear, markIncident } from "./dialogs.js";
import { button, card, chip, count, h, toast, words } from "./dom.js";
import { fields, finding, grouped } from "./evidence.js";
import { queueLink, subjectLink } from "./route.js";

const OUTCOMES = {
  execute: ["Approved to execute", "good"],
  reject: ["Rejected", "bad"],
  expired: ["Expired", ""],
  revise: ["Sent back to revise", "warn"],
  clarify: ["Asked to clarify", "warn"],
  escalate: ["Waiting for a person", "warn"],
};
export const DECISIONS = { approve: "approved", reject: "rejected", review: "sent it back for review", incident: "marked it as an incident", clear: "cleared it", draw: "drew it for a spot check" };
const EFFECTS = { escalated: ", but it met new findings", needs_approver: ", as the first of two", pending: ", which the gate is checking" };

const redraw = () => dispatchEvent(new Event("hashchange"));
export const caveat = (text) => text && h("p.problem", text);

function decision(one) {
  const did = ` ${DECISIONS[one.decision] ?? one.decision}${EFFECTS[one.status] ?? ""}`;
  return h("p.line", h("span", h("strong", one.by), did, one.note && [": ", h("q", one.note)]), dated(one.at));
}

export function pastAction(subject, past) {
  // Only a result says that it ran: an approval may never be collected, and an execution may fail.
  const [label, tone] = past.result === "succeeded" ? ["Executed", "good"] : (OUTCOMES[past.outcome] ?? ["Under review", "info"]);
  const marks = [
    chip(label, tone),
    past.result && past.result !== "succeeded" && chip(`Result: ${words(past.result)}`, "bad"),
    past.flagged && chip("Flagged", "warn"),
    past.incident && chip("Incident", "bad"),
  ];
  const incident = () => markIncident({ subject, id: past.id, action: past.action }, redraw);
  const byGate = !past.by.length && [past.meaning, past.detail].filter(Boolean).join(" ");
  return h(
    "li",
    h("p.line", h("strong", past.action ?? "no action"), h("code.quiet", past.id), past.agent && h("bdi.quiet", `from ${past.agent}`), marks, dated(past.decided_at)),
    past.arguments && h("code.quiet", past.arguments),
    past.edits.length > 0 && fields(past.edits),
    byGate && h("p.quiet", byGate),
    past.question && h("p.prose", past.question),
    grouped(past.findings).map((group) => finding(group, past.overridden.includes(group[0].id) && h("p", chip("Overridden", "bad")))),
    past.decisions.map(decision),
    past.result_detail && h("p.prose.quiet", "Reported: ", past.result_detail),
    past.outcome === "execute" && !past.incident && may("incidents") && button("Mark as incident", incident, { kind: "link" }),
  );
}

export const history = (subject, items) => h("ol.history", items.map((past) => pastAction(subject, past)));

export function waiting(cases) {
  const line = (one) => h("li", h("p.line", h("a", { href: queueLink(one) }, one.action ?? one.id), chip(one.queue), due(one.due_at)), h("p.quiet", one.summary));
  return h("ol.history", cases.map(line));
}

const page = (title, ...body) =>
  h("article", h("header", h("h2", { tabindex: -1 }, title)), h("div.body", { tabindex: 0, role: "group", "aria-label": "Details" }, body));

export async function subjectPage(subject) {
  const { open, recent, before, similar = [], ...found } = await get("/api/subject", { subject });
  // An open case stands in the history too only once someone has done something about it.
  const list = history(subject, recent.filter((past) => !past.open || past.decisions.length || !open.some((one) => one.id === past.id)));
  let cursor = before;
  async function earlier() {
    more.disabled = true;
    try {
      const next = await get("/api/subject", { subject, before: cursor });
      list.append(...next.recent.map((past) => pastAction(subject, past)));
      more.hidden = (cursor = next.before) === null;
    } catch (error) {
      toast(error.message, "bad");
    }
    more.disabled = false;
  }
  const more = button("Show earlier actions", earlier, { hidden: before === null });
  const others = similar.length > 0 && h("p.line", "Did you mean:", similar.map((name) => h("a", { href: subjectLink(name) }, name)));
  const none = !list.hasChildNodes() && [h("p.quiet", "The audit trail has no ended action of this subject that you may see."), others];
  return page(h("bdi", subject), open.length > 0 && card("Waiting for a person", waiting(open)), card("History", caveat(found.caveat), none || list, more));
}

export async function unfinishedPage() {
  const { cases, total } = await get("/api/unfinished", { limit: 200 });
  const line = (one) =>
    h(
      "li",
      h("p.line", h("strong", one.action), h("a", { href: subjectLink(one.subject) }, one.subject), h("code.quiet", one.id), one.agent && h("bdi.quiet", `from ${one.agent}`)),
      h(
        "p.line",
        one.collected_at ? chip("Collected, with no result: it may have run", "bad") : chip("Not collected: it has not run", "warn"),
        h("span.quiet", one.collected_at ? "collected " : "approved ", ago(one.collected_at ?? one.approved_at)),
        button("Dismiss", () => clear(one, "Dismiss this action?", redraw), { kind: "link" }),
      ),
    );
  return page(
    "Unfinished actions",
    h("p.quiet", "These were approved for their agent to run, and it has reported no result. Check in your own systems what happened before you dismiss one."),
    card(total > cases.length ? `The first ${cases.length} of ${count(total)}` : "Oldest first", cases.length ? h("ol.history", cases.map(line)) : h("p.quiet", "None.")),
  );
}
