import { get, may, me, post } from "./api.js";
import { check, show } from "./case.js";
import { help, keysAreOn, pause } from "./dialogs.js";
import { $, button, fill, h } from "./dom.js";
import { listed, refresh } from "./list.js";
import { caseLink, go, here, link, same } from "./route.js";
import { showSignIn } from "./signin.js";

const POLL = 2000;
const root = document.documentElement;
root.dataset.theme = localStorage.getItem("theme") ?? "system";

function switchTheme() {
  const dark = root.dataset.theme === "system" ? matchMedia("(prefers-color-scheme: dark)").matches : root.dataset.theme === "dark";
  localStorage.setItem("theme", (root.dataset.theme = dark ? "light" : "dark"));
}

async function arrive() {
  const route = here();
  $("work").dataset.view = route.view ?? "queues";
  $("work").dataset.open = Boolean(route.id);
  $("search").placeholder = route.view === "subject" ? "A subject, exactly" : "Search";
  if (document.activeElement !== $("search")) $("search").value = route.q ?? "";
  await Promise.all([refresh(), show()]);
  $("rows").querySelector("[aria-current]")?.scrollIntoView({ block: "nearest" });
}

function step(by) {
  const rows = listed();
  const item = rows[rows.findIndex((one) => same(one, here())) + by];
  if (item) go(caseLink(item));
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog")) return;
  if (event.target.matches("input, textarea, select")) {
    if (event.key !== "Escape") return;
    event.preventDefault(); // Or a search box would empty itself while its search stayed in force.
    return event.target.blur();
  }
  if (!keysAreOn() || document.querySelector(".decide form")) return;
  const moves = { j: () => step(1), k: () => step(-1), "/": () => $("search").focus(), Escape: () => go(caseLink(null)) };
  const target = [...document.querySelectorAll("[aria-keyshortcuts]")].find(
    (element) => element.getAttribute("aria-keyshortcuts") === event.key && !element.closest("[inert]"),
  );
  if (!target && !moves[event.key]) return;
  event.preventDefault();
  if (!target) moves[event.key]();
  else if (!event.repeat) target.click();
}

function start() {
  const signOut = () => post("/auth/logout", {}).then(() => location.reload());
  fill(
    $("tools"),
    may("brake") && button("Pause…", pause),
    button("Theme", switchTheme, { kind: "plain" }),
    button("Keys", help, { key: "?", kind: "plain" }),
    h("span.me", me.name),
    me.csrf && button("Sign out", signOut, { kind: "plain" }),
  );
  let typing;
  const narrow = () => {
    clearTimeout(typing);
    const changes = { q: $("search").value.trim(), reason: $("reason").value, after: null, subject: null, id: null };
    go(link(changes), { replace: true });
  };
  $("search").addEventListener("input", () => (clearTimeout(typing), (typing = setTimeout(narrow, 250))));
  $("reason").addEventListener("change", narrow);
  $("filters").addEventListener("submit", (event) => (event.preventDefault(), narrow(), $("search").blur()));
  addEventListener("hashchange", arrive);
  addEventListener("changed", refresh);
  addEventListener("keydown", onKey);
  $("work").hidden = false;
  arrive().then(poll);
}

async function poll() {
  if (!document.hidden) await Promise.allSettled([refresh(), check()]);
  setTimeout(poll, POLL);
}

try {
  Object.assign(me, await get("/api/me"));
  start();
} catch (error) {
  if (error.status === 401) showSignIn(error.body.sign_in);
  else fill($("banners"), h("p.banner.bad", error.message));
}
