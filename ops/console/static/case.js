// One case on one screen. What is shown is never swapped under the reviewer: an approval names this revision.
import { get, me, resolve } from "./api.js";
import { ago, due, within } from "./clock.js";
import { decisionBar } from "./decide.js";
import { markIncident } from "./dialogs.js";
import { $, button, chip, fill, h, toast } from "./dom.js";
import { card, history, loose, parts } from "./evidence.js";
import { listed, nextFree } from "./list.js";
import { caseLink, go, here, same } from "./route.js";

const RENEW_CLAIM = 5 * 60000;
let shown = null;
let turn = 0;
let taken = null;
let moving = false;
let lastActive = Date.now();
for (const event of ["keydown", "pointerdown"]) addEventListener(event, () => (lastActive = Date.now()));

const back = () => h("a.back", { href: caseLink(null) }, "← List");
const notice = (text, ...more) => text && h("p.notice", { role: "alert" }, h("span", text), more);
const empty = (title, ...more) => h("div.empty", back(), h("h2", { tabindex: -1 }, title), more);

/** Gives back a claim that `next` took, so that browsing on does not leave cases locked. */
function letGo() {
  if (taken) resolve(taken, "release").catch(() => {});
  taken = null;
}

export async function next() {
  if (moving) return;
  moving = true;
  try {
    for await (const item of nextFree(here())) {
      try {
        await resolve(item, "claim");
      } catch (error) {
        if ([403, 404, 409].includes(error.status)) continue; // Someone else was quicker.
        throw error;
      }
      letGo();
      taken = { ...item, at: Date.now() };
      return go(caseLink(item));
    }
    if (!$("toast").hasChildNodes()) toast("No other case here is free.", "warn");
    go(caseLink(null));
  } catch (error) {
    toast(error.message, "bad");
    show();
  } finally {
    moving = false;
  }
}

function why(item, title) {
  const { verdict } = item;
  const confidence = verdict.confidence !== null && !/^Confidence/.test(verdict.detail) && `Confidence ${verdict.confidence}.`;
  const ids = [...new Set(verdict.findings.map((found) => found.id))];
  return h(
    `section.why.${item.unjudged ? "unjudged" : ""}`,
    h("h3", item.unjudged ? "Not judged" : title),
    h("p.meaning", item.meaning),
    h("p.prose.quiet", [verdict.detail, confidence, ids.length && `Findings: ${ids.join(", ")}.`].filter(Boolean).join(" ")),
    verdict.question && h("p.prose", verdict.question),
    loose(item),
  );
}

function article(item, marks, title, more, bar) {
  const part = parts(item);
  const heading = h("h2", { tabindex: -1 }, h("bdi", item.action ?? "Unreadable record"), h("span.quiet", " for "), h("bdi", item.subject));
  const facts = h("p.line.quiet", h("code", item.id), item.agent && h("span", "from ", h("bdi", item.agent)), marks);
  const columns = h(
    "div.columns",
    h("div", part.arguments, part.facts, part.sources, part.metadata),
    h("div", part.conversation, more),
  );
  const body = h("div.body", { tabindex: 0, role: "group", "aria-label": "Evidence" }, why(item, title), columns);
  return h("article", h("header", back(), heading, facts), h("div", { id: "notice" }), body, bar);
}

function openCase(item) {
  const marks = [
    chip(item.queue),
    due(item.due_at),
    h("span", "expires ", within(item.verdict.expires_at)),
    item.verdict.proposed_id && chip(`Claims the id ${item.verdict.proposed_id}`, "warn"),
    item.approvals.map((name) => chip(`Approved by ${name}; needs a second`, "good")),
    item.claimed_by && chip(item.claimed_by === me.name ? "Yours" : `Claimed by ${item.claimed_by}`, "accent"),
  ];
  const other = (one) => h("li", h("p.line", h("a", { href: caseLink(one) }, one.action ?? one.id), due(one.due_at)), h("p.quiet", one.summary));
  const more = [
    item.rounds.length > 0 && card("Earlier rounds", history(item.subject, item.rounds)),
    item.also_open.length > 0 && card("Also waiting for this subject", h("ol.history", item.also_open.map(other))),
    card("This subject’s recent actions", item.recent.length ? history(item.subject, item.recent) : h("p.quiet", "None that the gate remembers.")),
  ];
  const done = () => {
    taken = null;
    dispatchEvent(new Event("changed"));
    if (same(item, here())) next();
  };
  const reload = (text) => same(item, here()) && show(text);
  return article(item, marks, "Why it stopped", more, decisionBar(item, { done, reload, skip: next }));
}

function flaggedCase(item) {
  const onward = () => go(caseLink(listed().find((one) => !same(one, item))));
  const clear = () =>
    resolve(item, "clear").then(
      (receipt) => (toast(receipt.detail), onward()),
      (error) => show(error.message),
    );
  const buttons = [
    button("It was fine", clear, { key: "f", kind: "approve" }),
    button("Mark as incident", () => markIncident(item, onward), { key: "i", kind: "reject" }),
  ];
  const marks = [chip("Already executed", "warn"), ago(item.verdict.decided_at)];
  return article(item, marks, "Why it was flagged", null, h("footer.decide", h("div.buttons", buttons)));
}

function gone({ body: { ended }, message }) {
  if (!ended) return message;
  const outcome = { execute: "executed", reject: "was rejected" }[ended.outcome] ?? `ended as ${ended.outcome}`;
  return `This action ${outcome}${ended.by.length ? `, decided by ${ended.by.join(" and ")}` : ""}.`;
}

async function content({ view, subject, id, q }) {
  if (view === "subject") {
    if (!q) return [null, empty("Look up a subject", h("p.quiet", "See what its latest actions came to, and mark incidents."))];
    const { recent } = await get("/api/subject", { subject: q });
    const list = recent.length ? history(q, recent) : h("p.quiet", "The gate remembers no ended action for this subject.");
    return [null, h("article", h("header", h("h2", q)), h("div.body", card("Recent actions", list)))];
  }
  if (!id && view === "flagged") return [null, empty("Flagged actions", h("p.quiet", "These executed, with a doubt. Pick one to look back at."))];
  if (!id) {
    const start = button("Start with the most urgent", next, { key: "n", kind: "primary" });
    return [null, empty("Pick a case", h("p.quiet", "Or work through the list: each case is claimed for you as it opens."), start)];
  }
  if (view === "flagged") return [null, flaggedCase(await get("/api/flagged", { subject, id }))];
  const item = await get("/api/case", { subject, id });
  return [item, openCase(item)];
}

export async function show(text) {
  const mine = ++turn;
  const route = here();
  if (!same(taken, route)) letGo();
  shown = null;
  $("case").inert = true; // Keys must not reach the last case while the next one loads.
  const failed = (error) => [null, empty(gone(error), !route.view && button("Next", next, { key: "n", kind: "primary" }))];
  const [item, element] = await content(route).catch(failed);
  if (mine !== turn) return;
  shown = item;
  fill($("case"), element);
  $("case").inert = false;
  if (text && $("notice")) fill($("notice"), notice(text));
  else if (text) toast(text, "warn");
  if (route.id) $("case").querySelector("h2").focus();
}

/** Says so if the case on screen has changed or ended, and keeps a claim alive while its holder is active. */
export async function check() {
  const item = shown;
  const settled = () => item && item === shown && !moving && document.querySelector(".decide").dataset.state !== "sending";
  if (!settled()) return;
  if (taken && Date.now() - taken.at > RENEW_CLAIM && lastActive > taken.at) {
    taken.at = Date.now();
    resolve(taken, "claim").catch(() => {});
  }
  const standing = (one) => JSON.stringify([one.revision, one.approvals, one.claimed_by]);
  const news = await get("/api/case", { subject: item.subject, id: item.id }).then(
    (now) => standing(now) !== standing(item) && (now.claimed_by && now.claimed_by !== me.name ? `${now.claimed_by} has claimed this case.` : "This case has changed."),
    (error) => [403, 404].includes(error.status) && gone(error),
  );
  if (!news || !settled() || $("notice").dataset.news === news) return;
  $("notice").dataset.news = news;
  fill($("notice"), notice(news, button("Refresh", () => show(), { key: "u" })));
}
