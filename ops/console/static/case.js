// One case on one screen. What is shown is never swapped under the reviewer: an approval names this revision.
import { changed, get, may, me, resolve } from "./api.js";
import { ago, due, within } from "./clock.js";
import { decisionBar } from "./decide.js";
import { clear, markIncident } from "./dialogs.js";
import { $, button, card, chip, fill, h, toast, update } from "./dom.js";
import { evidence, findings } from "./evidence.js";
import { DECISIONS, caveat, history, subjectPage, unfinishedPage, waiting } from "./history.js";
import { gateIsDown, listed, nextFree } from "./list.js";
import { caseLink, go, here, same, subjectLink } from "./route.js";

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
  $("case").inert = true; // Keys must not open a form on the case that is being left.
  try {
    for await (const item of nextFree(here())) {
      if (gateIsDown()) return go(caseLink(item)); // A claim would only wait.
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
  const detail = [verdict.detail, confidence].filter(Boolean).join(" ");
  return h(
    `section.why.${item.unjudged ? "unjudged" : ""}`,
    h("div.line", h("h3", item.unjudged ? "Not judged" : title), h("p.meaning", item.meaning), detail && h("p.prose.quiet", detail)),
    verdict.question && h("p.prose", verdict.question),
    findings(item),
  );
}

function article(item, marks, top, more, bar) {
  const { first, rest } = evidence(item);
  const subject = may("incidents") ? h("a", { href: subjectLink(item.subject) }, item.subject) : item.subject;
  const heading = h("h2", { tabindex: -1 }, h("bdi", item.action ?? "Unreadable record"), h("span.quiet", " for "), h("bdi", subject));
  const facts = h("p.line.quiet", h("code", item.id), item.agent && h("span", "from ", h("bdi", item.agent)), marks);
  const columns = h("div.columns", first.map((column) => h("div", column)));
  const body = h("div.body", { tabindex: 0, role: "group", "aria-label": "Evidence" }, top, columns, rest, more);
  const news = h("div.news", h("div", { id: "notice" }), h("div", { id: "pending", role: "status" }, pending(item)));
  return h("article", h("header", back(), heading, facts), news, body, bar);
}

function pending({ pending: decisions = [] }) {
  const line = ({ by, decision }) =>
    by === me.name
      ? `You ${DECISIONS[decision]}, and the gate has not applied it yet. If you decide again before it does, your later decision stands.`
      : `${by} ${DECISIONS[decision]}, and the gate has not applied it yet. Theirs will count before yours.`;
  return decisions.map((one) => h("p.notice", line(one)));
}

function openCase(item) {
  const marks = [
    chip(item.queue),
    due(item.due_at),
    h("span", "expires ", within(item.verdict.expires_at)),
    item.verdict.proposed_id && chip(`Claims the id ${item.verdict.proposed_id}`, "warn"),
    item.claimed_by && chip(item.claimed_by === me.name ? "Yours" : `Claimed by ${item.claimed_by}`, "accent"),
  ];
  const approval = (name) => h("p.approval.good", h("strong", name), " has approved, and it needs a second approver", item.notes[name] ? [": ", h("q", item.notes[name])] : ".");
  const recent = item.recent.length ? history(item.subject, item.recent) : h("p.quiet", "None that you may see.");
  const more = [
    item.rounds.length > 0 && card("Earlier rounds", history(item.subject, item.rounds)),
    item.also_open.length > 0 && card("Also waiting for this subject", waiting(item.also_open)),
    card("This subject’s recent actions", caveat(item.caveat), recent),
  ];
  const done = () => {
    if (same(item, taken)) taken = null;
    changed();
    if (same(item, here())) next();
  };
  const reload = (text) => same(item, here()) && show(text);
  const top = [item.approvals.map(approval), why(item, "Why it stopped")];
  return article(item, marks, top, more, decisionBar(item, { done, reload, skip: next }));
}

function flaggedCase(item) {
  const onward = () => go(caseLink(listed().find((one) => !same(one, item))));
  const buttons = [
    button("It was fine", () => clear(item, "Was it fine?", onward), { key: "f", kind: "approve" }),
    button("Mark as incident", () => markIncident(item, onward), { key: "i", kind: "reject" }),
  ];
  const marks = [chip("Already executed", "warn"), ago(item.verdict.decided_at)];
  const ask = "Chosen at random. Should it have executed? You are told what the critic said once you have marked it.";
  const top = item.spot_check ? h("section.why.unjudged", h("div.line", h("h3", "Spot check"), h("p.meaning", ask))) : why(item, "Why it was flagged");
  return article(item, marks, top, null, h("footer.decide", h("div.buttons", buttons)));
}

function gone({ body: { ended }, message }) {
  if (!ended) return message;
  const outcome = { execute: "was approved to execute", reject: "was rejected" }[ended.outcome] ?? `ended as ${ended.outcome}`;
  return `This action ${outcome}${ended.by.length ? `, decided by ${ended.by.join(" and ")}` : ""}.`;
}

function noCase(error, route) {
  const past = error.body?.history && h("div.card", history(route.subject, [error.body.history]));
  return empty(error.body ? gone(error) : error.message, past, !route.view && button("Next", next, { key: "n", kind: "primary" }));
}

async function content({ view, subject, id, q }) {
  if (view === "unfinished") return [null, await unfinishedPage()];
  if (view === "subject") return [null, q ? await subjectPage(q) : empty("Look up a subject", h("p.quiet", "See what was done for it, by whom and why."))];
  if (!id && view === "flagged") return [null, empty("Flagged actions", h("p.quiet", "These executed with a doubt, or were chosen at random for a spot check. Pick one to look back at."))];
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
  const [item, element] = await content(route).catch((error) => [null, noCase(error, route)]);
  if (mine !== turn) return;
  shown = item;
  fill($("case"), element);
  $("case").inert = false;
  if (text && $("notice")) fill($("notice"), notice(text));
  else if (text) toast(text, "warn");
  if (route.id && !document.querySelector("dialog")) $("case").querySelector("h2").focus();
}

/** Says so if the case on screen has changed or ended, and keeps a claim alive while its holder is active. */
export async function check() {
  const item = shown;
  const current = () => item && item === shown && !moving;
  if (!current()) return;
  if (taken && Date.now() - taken.at > RENEW_CLAIM && lastActive > taken.at) {
    taken.at = Date.now();
    resolve(taken, "claim").catch(() => {});
  }
  const which = { subject: item.subject, id: item.id };
  const [now] = (await get("/api/cases", which)).cases;
  const standing = (one) => JSON.stringify([one.revision, one.approvals, one.claimed_by]);
  const differs = () => (now.claimed_by && now.claimed_by !== me.name ? `${now.claimed_by} has claimed this case.` : "This case has changed.");
  const news = now ? standing(now) !== standing(item) && differs() : await get("/api/case", which).then(() => false, gone);
  if (!current()) return;
  update($("pending"), pending(now ?? {}));
  if (!news || document.querySelector(".decide [aria-busy]") || $("notice").dataset.news === news) return;
  $("notice").dataset.news = news;
  fill($("notice"), notice(news, button("Refresh", () => show(), { key: "u" })));
}
