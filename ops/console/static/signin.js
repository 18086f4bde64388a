// Signing in and out.
import { me, post } from "./api.js";
import { tell } from "./confirm.js";
import { $, button, counted, field, fill, h } from "./dom.js";

const PROBLEMS = new Map([
  ["attempt", "That sign-in took too long, or did not start here. Try again."],
  ["denied", "The provider did not sign you in."],
  ["provider", "The provider could not be asked, or its answer did not check out. The console’s log has the cause."],
  ["name", "The provider gave no verified name for you."],
  ["groups", "You are in more groups than the provider will list, so it listed none. Ask for it to send only this application’s groups."],
  ["rights", "You have signed in, but have no rights here. Ask to be added to the access file."],
]);

/** After signing in, goes to the case or the report that was asked for. The provider's redirects lose the address. */
export function returnToTarget() {
  const target = sessionStorage.getItem("target");
  sessionStorage.removeItem("target");
  if (target === "report") location.replace("/report");
  else if (target) history.replaceState(null, "", `/${target}`);
}

export async function signOut() {
  me.signingOut = true; // The session may end here and not elsewhere, and a reload would hide that.
  try {
    const { not_released: kept } = await post("/auth/logout", {});
    sessionStorage.clear();
    if (kept) sessionStorage.setItem("news", `You are signed out, but the gate did not confirm the release of ${counted(kept, "claim")}.`);
    location.replace("/");
  } catch (error) {
    const cause = error.status ? error.message : "The console cannot be reached, so your session may still be valid.";
    tell("You are not signed out", h("p.problem", cause), button("Try again", signOut, { kind: "primary" }));
  }
}

export function showSignIn({ token, oidc }) {
  const asked = new URLSearchParams(location.search);
  const target = asked.get("then") === "report" ? "report" : location.hash;
  if (target) sessionStorage.setItem("target", target);
  const news = sessionStorage.getItem("news");
  sessionStorage.removeItem("news");
  const problem = h("p.problem", { role: "alert" }, PROBLEMS.get(asked.get("problem")) ?? news);
  async function onsubmit(event) {
    event.preventDefault();
    try {
      await post("/auth/token", Object.fromEntries(new FormData(event.target)));
      location.reload();
    } catch (error) {
      fill(problem, error.message);
    }
  }
  const input = field("Token", "token", { type: "password", required: true, autocomplete: "current-password" });
  const form = token && h("form", { onsubmit }, input, h(`button.${oidc ? "" : "primary"}`, "Sign in with a token"));
  const provider = oidc && h("a.button.primary", { href: "/auth/login" }, "Continue with single sign-on");
  $("work").replaceWith(h("main.signin", h("div.card", h("h2", "Sign in to review"), provider, form, problem)));
  document.querySelector(".signin a, .signin input").focus();
}
