import { get, may, me } from "./api.js";
import { drawFailure } from "./banners.js";
import { check, show } from "./case.js";
import { $, button, fill, h } from "./dom.js";
import { help, listenForKeys } from "./keys.js";
import { listed, refresh } from "./list.js";
import { pause } from "./pause.js";
import { caseLink, go, here, link, same } from "./route.js";
import { returnToTarget, showSignIn, signOut } from "./signin.js";
import { switchTheme } from "./theme.js";

const POLL = 2000;

async function arrive() {
  const route = here();
  $("work").dataset.view = route.view ?? "queues";
  $("work").dataset.open = Boolean(route.id);
  $("search").placeholder = route.view === "subject" ? "A subject" : "Search";
  if (document.activeElement !== $("search")) $("search").value = route.q ?? "";
  await Promise.all([refresh(), show()]);
  $("rows").querySelector("[aria-current]")?.scrollIntoView({ block: "nearest" });
}

function step(by) {
  const rows = listed();
  const item = rows[rows.findIndex((one) => same(one, here())) + by];
  if (item) go(caseLink(item));
}

function start() {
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
  listenForKeys({ j: () => step(1), k: () => step(-1), "/": () => $("search").focus(), Escape: () => go(caseLink(null)) });
  $("work").hidden = false;
  arrive().then(poll);
}

async function poll() {
  if (!document.hidden) await Promise.allSettled([refresh(), check()]);
  setTimeout(poll, POLL);
}

try {
  Object.assign(me, await get("/api/me"));
  returnToTarget();
  start();
} catch (error) {
  if (error.status === 401) showSignIn(error.body.sign_in);
  else drawFailure(error);
}
