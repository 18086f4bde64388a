// What asks for a second thought: the brake, incidents and sending a group back.
import { post, resolve } from "./api.js";
import { ask, count, field, h, toast } from "./dom.js";

const changed = () => dispatchEvent(new Event("changed"));
export const scope = ({ action, agent }) => `${action ?? "every action"}${agent ? ` of ${agent}` : ""}`;

async function brake(order) {
  toast((await post("/api/brake", order)).detail);
  changed();
}

export function pause() {
  const body = [
    h("p.quiet", "Whatever matches goes to a queue instead of executing, until someone resumes it."),
    field("Action (empty for all)", "action"),
    field("Agent (empty for all)", "agent"),
    field("Why?", "note", { maxlength: 2000 }),
  ];
  const given = (form) => Object.fromEntries(Object.entries(form).map(([name, text]) => [name, text.trim() || null]));
  ask("Pause", body, "Pause", (form) => brake({ brake: "pause", ...given(form) }));
}

export function resume({ action, agent }) {
  const body = h("p.quiet", "New proposals will execute again. Those that the pause stopped stay in their queues.");
  ask(`Resume ${scope({ action, agent })}?`, body, "Resume", () => brake({ brake: "resume", action, agent }));
}

export function markIncident(item, then = changed) {
  const body = [
    h("p.quiet", `This records that ${item.action} ${item.id} should not have executed. It undoes nothing.`),
    field("What went wrong?", "note", { maxlength: 2000, required: true }),
  ];
  ask("Mark as an incident", body, "Mark as incident", async ({ note }) => {
    toast((await resolve(item, "incident", { note })).detail);
    then();
  });
}

export function reviewGroup(filters) {
  const body = h(
    "p.quiet",
    "Every case in this list that nobody has judged goes through the rules and the model again. Those that pass will execute.",
  );
  ask("Send back for review?", body, "Send back", async () => {
    const { sent, refused, more } = await post("/api/review", filters);
    const kept = Object.entries(refused).map(([why, number]) => ` ${count(number)} stayed (${why}).`);
    toast(`Sent ${count(sent)} back for review.${kept.join("")}${more ? " There are more: send again." : ""}`);
    changed();
  });
}

const KEYS = [
  ["n", "Claim and open the next free case"],
  ["j / k", "Look at the next or previous case"],
  ["a / e / r", "Approve, edit or reject; then Enter confirms"],
  ["b", "Send back for review"],
  ["c", "Claim or release"],
  ["f / i", "A flagged action was fine, or is an incident"],
  ["/", "Search"],
  ["Esc", "Cancel, or go back to the list"],
];

export const keysAreOn = () => localStorage.getItem("keys") !== "off";

export function help() {
  const onchange = (event) => localStorage.setItem("keys", event.target.checked ? "on" : "off");
  ask("Keyboard", [
    h("dl.fields", KEYS.map(([keys, does]) => h("div.row", h("dt", keys), h("dd", does)))),
    h("label", h("input", { type: "checkbox", checked: keysAreOn(), onchange }), "Use single-key shortcuts"),
  ]);
}
