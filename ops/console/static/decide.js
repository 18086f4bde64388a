// The bar under a case. A key only opens a decision; Enter confirms it.
import { me, resolve } from "./api.js";
import { button, field, fill, h, toast } from "./dom.js";
import { editor } from "./editor.js";

const LABELS = { approve: "Approve and execute", edit: "Approve as corrected", reject: "Reject" };

function judgement(right) {
  const choice = (label, value) => h("label", h("input", { type: "radio", name: "justified", value, checked: right === (value === "yes") }), label);
  return h("fieldset", h("legend", "Was it right to stop this?"), choice("Yes", "yes"), choice("No, a false alarm", "no"));
}

/** `done()` moves on, `reload(notice)` shows the case afresh, and `skip()` leaves it undecided. */
export function decisionBar(item, { done, reload, skip }) {
  const bar = h("footer.decide");
  const theirs = item.claimed_by && item.claimed_by !== me.name;
  const name = `${item.action ?? "the record"} for ${item.subject}`;

  async function send(decision, more, success) {
    const receipt = await resolve(item, decision, { digest: item.digest, revision: item.revision, ...more });
    if (receipt.status === "applied") toast(success);
    else toast(receipt.detail, "warn");
    return receipt;
  }

  async function simply(decision, success, then, more = {}) {
    bar.inert = true;
    bar.dataset.state = "sending";
    try {
      await send(decision, more, success);
      then();
    } catch (error) {
      reload(error.message);
    }
  }

  function rest() {
    const barred = (why) => ({ disabled: Boolean(theirs || why) });
    const claim = theirs
      ? button("Take over", () => simply("claim", "Taken over.", reload, { force: true }))
      : item.claimed_by
        ? button("Release", () => simply("release", "Released.", reload), { key: "c" })
        : button("Claim", () => simply("claim", "Claimed.", reload), { key: "c" });
    const why = theirs ? `${item.claimed_by} is working on this.` : item.cannot_approve;
    bar.dataset.state = "resting";
    fill(
      bar,
      why && h("p.quiet", why),
      h(
        "div.buttons",
        button("Approve", () => open("approve"), { key: "a", kind: "approve", ...barred(item.cannot_approve) }),
        button("Edit", () => open("edit"), { key: "e", ...barred(item.cannot_edit) }),
        button("Reject", () => open("reject"), { key: "r", kind: "reject", ...barred() }),
        item.can_review &&
          button("Review again", () => simply("review", `Sent ${name} back for review.`, done), { key: "b", ...barred() }),
        h("span.gap"),
        claim,
        button("Next", skip, { key: "n" }),
      ),
    );
  }

  function open(kind) {
    const suspect = item.screen?.arguments.find((row) => row.findings.length)?.label.split(/[.[]/)[0];
    const edit = kind === "edit" && editor(item.screen.editable, suspect);
    const problem = h("p.problem", { role: "alert" });
    const confirm = h(`button.${kind === "reject" ? "reject" : "approve"}.solid`, LABELS[kind], h("kbd", { "aria-hidden": "true" }, "↵"));
    const cancel = () => {
      rest();
      bar.querySelector("button:enabled").focus();
    };

    async function onsubmit(event) {
      event.preventDefault();
      if (bar.dataset.state === "sending") return;
      const { justified, note } = Object.fromEntries(new FormData(event.target));
      const more = { justified: justified === "yes", note: note.trim() || null };
      try {
        if (edit) more.arguments_json = edit.read();
        bar.dataset.state = "sending";
        fill(problem, h("span.quiet", "Waiting for the gate…"));
        const success = kind === "reject" ? `Rejected ${name}.` : `Approved ${name}${edit ? ", as corrected" : ""}.`;
        const receipt = await send(kind === "reject" ? "reject" : "approve", more, success);
        if (receipt.status === "escalated") reload(receipt.detail);
        else done();
      } catch (error) {
        if ([404, 409].includes(error.status)) return reload(error.message);
        bar.dataset.state = "open";
        fill(problem, error.message);
      }
    }

    function onkeydown(event) {
      if (event.key === "Escape" && bar.dataset.state === "open") {
        event.stopPropagation();
        cancel();
      } else if (event.key === "Enter" && event.repeat) event.preventDefault();
      else if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.currentTarget.requestSubmit();
    }

    const note = field("Why? Kept in the audit, and told to the agent", "note", { maxlength: 2000 });
    const buttons = h("div.buttons", confirm, button("Cancel", () => bar.dataset.state === "open" && cancel()));
    const form = h("form", { onsubmit, onkeydown, "aria-label": LABELS[kind] });
    fill(form, edit?.element, h("div.judgement", judgement(kind !== "approve"), note), problem, buttons);
    bar.dataset.state = "open";
    fill(bar, form);
    (edit || note.querySelector("input")).focus();
  }

  rest();
  return bar;
}
