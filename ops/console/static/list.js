// The sections, the queues and the list of cases, redrawn as the gate's state changes.
import { get, may, me } from "./api.js";
import { drawBanners, drawFailure } from "./banners.js";
import { ago, due, setClock } from "./clock.js";
import { sendBack } from "./dialogs.js";
import { $, button, chip, count, counted, h, update, words } from "./dom.js";
import { caseLink, here, link, same } from "./route.js";

let rows = [];
let turn = 0;
let down = false;
export const gateIsDown = () => down;
export const listed = () => rows;
const filters = ({ queue, reason, q } = here()) => ({ queue, reason, q });
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

/** Cases that this reviewer could take: those after the one on screen, or from the top once it has left the list. */
export async function* nextFree(route) {
  const { cases } = await get("/api/cases", { ...filters(route), after: route.after, limit: 200 });
  const at = cases.findIndex((item) => same(item, route));
  for (const item of [...cases.slice(at + 1), ...cases.slice(0, Math.max(at, 0))]) {
    if ([null, me.name].includes(item.claimed_by) && !item.approvals.includes(me.name) && !item.pending.length) yield item;
  }
}

function drawViews({ flagged, unfinished, queues }, route) {
  const tab = (label, view, number) =>
    h("a", { href: link({ view }, {}), "aria-current": route.view === view && "page" }, label, number > 0 && h("span.count", count(number)));
  const open = sum(queues.map((queue) => queue.open));
  const lookBack = may("incidents") && [
    tab("Flagged", "flagged", flagged),
    (unfinished > 0 || route.view === "unfinished") && tab("Unfinished", "unfinished", unfinished),
    tab("Subjects", "subject"),
  ];
  update($("views"), tab("Queues", undefined, open), lookBack, may("report") && h("a", { href: "/report" }, "Report"));
  document.title = `${open ? `(${count(open)}) ` : ""}secondpass`;
}

function drawQueues({ queues }, route) {
  const entry = (label, name, some) => {
    const overdue = sum(some.map((queue) => queue.overdue));
    const next = some.map((queue) => queue.next_due_at).filter(Boolean).sort((a, b) => Date.parse(a) - Date.parse(b))[0];
    return h(
      "a",
      { href: link({ queue: name }, {}), "aria-current": route.queue === name && "true" },
      h("span.name", label),
      h("span.count", count(sum(some.map((queue) => queue.open)))),
      h("span.when", overdue ? h("span.due.late", `${count(overdue)} overdue`) : next && due(next)),
    );
  };
  update($("queues"), entry("All queues", undefined, queues), queues.map((queue) => entry(queue.name, queue.name, [queue])));
}

function drawFilters({ queues, unjudged_reasons }, route) {
  const reasons = new Map(route.reason ? [[route.reason, 0]] : []);
  for (const queue of queues.filter(({ name }) => !route.queue || name === route.queue)) {
    for (const [reason, number] of Object.entries(queue.reasons)) reasons.set(reason, (reasons.get(reason) ?? 0) + number);
  }
  if (document.activeElement !== $("reason")) {
    const option = ([reason, number]) => h("option", { value: reason }, `${words(reason)} (${count(number)})`);
    update($("reason"), h("option", { value: "" }, "Any reason"), [...reasons].sort().map(option));
    $("reason").value = route.reason ?? "";
  }
  const waiting = sum(unjudged_reasons.filter((reason) => !route.reason || reason === route.reason).map((reason) => reasons.get(reason) ?? 0));
  const text = route.q ? "Some may not have been judged." : `${count(waiting)} not judged`;
  const send = button("Send back for review", () => sendBack(filters()));
  update($("group"), waiting > 0 && !route.view && h("p", h("span", text), send));
}

function drawRows(page, route, unjudged) {
  const row = (item) =>
    h(
      "li",
      h(
        "a",
        { href: caseLink(item), "aria-current": same(item, route) && "true" },
        h("span.head", h("strong", item.action ?? "Unreadable record"), item.due_at ? due(item.due_at) : ago(item.decided_at)),
        h("span.summary", h("bdi.subject", item.subject), item.summary && ` · ${item.summary}`),
        h(
          "span.line",
          item.spot_check ? chip("spot check", "info") : chip(item.reason === "approved" ? "approved with a doubt" : words(item.reason), unjudged.includes(item.reason) ? "info" : "warn"),
          !route.queue && item.queue && chip(item.queue),
          item.approvals?.length > 0 && chip("1 of 2 approvals", "good"),
          item.pending?.length > 0 && chip("Decision pending", "bad"),
          item.claimed_by && chip(item.claimed_by === me.name ? "Yours" : item.claimed_by, "accent"),
        ),
      ),
    );
  rows = page.cases;
  const none = route.q || route.reason ? "Nothing matches." : "Nothing is waiting.";
  update($("rows"), rows.length ? rows.map(row) : h("li.none", none));
  update($("matches"), page.matches > 0 && h("span", `${page.more_match ? "Over " : ""}${counted(page.matches, "match", "matches")}`));
  update(
    $("paging"),
    route.after && h("a", { href: link({ after: null }) }, "← Most urgent"),
    page.after && h("a", { href: link({ after: page.after }) }, "Later →"),
    page.total > rows.length && h("span.quiet", `The first ${rows.length} of ${count(page.total)}`),
  );
}

function fetchPage(route) {
  if (!route.view) return get("/api/cases", { ...filters(route), after: route.after });
  return route.view === "flagged" ? get("/api/flagged") : { cases: [] };
}

export async function refresh() {
  const mine = ++turn;
  const route = here();
  try {
    const [overview, page] = await Promise.all([get("/api/queues"), fetchPage(route)]);
    if (mine !== turn) return;
    setClock(overview.now);
    down = overview.gate_is_down;
    drawViews(overview, route);
    drawQueues(overview, route);
    drawFilters(overview, route);
    drawBanners(overview);
    drawRows(page, route, overview.unjudged_reasons);
  } catch (error) {
    if (mine === turn) drawFailure(error);
  }
}
