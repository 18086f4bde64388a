import { post } from "./api.js";
import { $, field, fill, h } from "./dom.js";

const PROBLEMS = new Map([
  ["attempt", "That sign-in took too long, or did not start here. Try again."],
  ["denied", "The provider did not sign you in."],
  ["provider", "The provider could not be asked, or its answer did not check out. The console’s log has the cause."],
  ["name", "The provider gave no verified name for you."],
  ["rights", "You have signed in, but have no rights here. Ask to be added to the access file."],
]);

export function showSignIn({ token, oidc }) {
  const problem = h("p.problem", { role: "alert" }, PROBLEMS.get(new URLSearchParams(location.search).get("problem")));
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
