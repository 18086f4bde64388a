// The bar under a case. Its buttons only open a form, and an approval is previewed by the gate before it can be confirmed.
import { get, me, post, resolve } from "./api.js";
import { confirmation } from "./confirm.js";
import { sendBack } from "./dialogs.js";
import { button, fill, h, toast } from "./dom.js";
import { editor } from "./editor.js";
import { gateIsDown } from "./list.js";
import { draft } from "./notes.js";
import { approvalLabel, outlook } from "./outlook.js";

const NOTE = "Why? Kept in the audit, and told to the agent";
const STALE = [404, 409];

function judgement(right) {
  const choice = (label, value) => h("label", h("input", { type: "radio", name: "justified", value, checked: right === (value === "yes") }), label);
  return h("fieldset", h("legend", "Was it right to stop this?"), choice("Yes", "yes"), choice("No, a false alarm", "no"));
}

/** `done()` moves on, `reload(notice)` shows the case afresh, and `skip()` leaves it undecided. */
export function decisionBar(item, { done, reload, skip }) {
  const bar = h("footer.decide");
  const { subject, id, digest, revision } = item;
  const name = `${item.action ?? "the record"} for ${subject}`;
  const notes = { approve: draft("approve", subject, id), reject: draft("reject", subject, id) };

  async function decide(decision, more, success) {
    try {
      const receipt = await resolve(item, decision, { digest, revision, note: notes[decision].text() || null, ...more });
      if (receipt.status === "escalated") return reload(receipt.detail);
      notes[decision].forget();
      toast(...(receipt.status === "applied" ? [success] : [receipt.detail, "warn"]));
      done();
    } catch (error) {
      if (!STALE.includes(error.status)) throw error;
      reload(error.message);
    }
  }

  const approvedMeanwhile = async () => (await get("/api/case", { subject, id })).approvals.length > item.approvals.length;

  function claim(decision, more) {
    bar.inert = true;
    resolve(item, decision, more).then(() => reload(), (error) => reload(error.message));
  }

  function rest() {
    const theirs = item.claimed_by && item.claimed_by !== me.name;
    const barred = (why) => ({ disabled: Boolean(theirs || why) });
    const why = theirs ? `${item.claimed_by} is working on this.` : item.cannot_approve;
    const unsent = Object.entries(notes).filter(([, note]) => note.text());
    fill(
      bar,
      why && h("p.quiet", why),
      unsent.map(([decision, note]) => h("p.quiet", `Your unsent note to ${decision}: `, h("q", note.text()))),
      h(
        "div.buttons",
        button(item.approvals_needed > 1 ? "Approve, 1 of 2" : "Approve", () => approve(), { key: "a", kind: "approve", ...barred(item.cannot_approve) }),
        button("Edit", () => edit(), { key: "e", ...barred(item.cannot_edit) }),
        button("Reject", reject, { key: "r", kind: "reject", ...barred() }),
        item.can_review && button("Review again", () => sendBack({ subject, id }, () => reload()), { key: "b", ...barred() }),
        h("span.gap"),
        theirs && button("Take over", () => claim("claim", { force: true })),
        !theirs && button(item.claimed_by ? "Release" : "Claim", () => claim(item.claimed_by ? "release" : "claim"), { key: "c" }),
        button("Next", skip, { key: "n" }),
      ),
    );
  }

  /** The focus goes to the heading, where neither Enter nor Space presses anything. */
  function cancel() {
    rest();
    bar.closest("article").querySelector("h2").focus();
  }

  function reject() {
    const note = notes.reject.field(NOTE);
    const submit = ({ justified }) => decide("reject", { justified: justified === "yes" }, `Rejected ${name}.`);
    const { form, offer } = confirmation({ title: "Reject", body: h("div.judgement", judgement(true), note), submit, cancel, kind: "reject" });
    offer("Reject");
    fill(bar, form);
    note.control.focus();
  }

  function edit(fields) {
    const suspect = item.screen.arguments.find((row) => row.findings.length)?.label.split(/[.[]/)[0];
    fields ??= editor(item.screen.editable, suspect);
    const submit = async () => void approve(fields.read(), () => edit(fields));
    const { form, offer } = confirmation({ title: "Edit", body: h("div.scroll", fields.element), submit, cancel });
    offer("Check the change");
    fill(bar, form);
    fields.focus();
  }

  async function approve(corrected, backToEdit) {
    const asked = corrected ? { arguments_json: corrected } : {};
    const waiting = gateIsDown() ? "The gate is not answering, and must check an approval first." : "The gate is checking it again…";
    const found = h("div.scroll.outlook", { tabindex: 0, role: "status", "aria-label": "What the gate finds" }, h("p.quiet", waiting));
    const note = notes.approve.field(NOTE);
    let preview;
    async function submit({ justified }) {
      // A first approval leaves the revision as it is, so the gate would take this one as the second, and execute.
      if (preview.approvals_needed > 1 && !preview.edited && (await approvedMeanwhile())) {
        return reload("Someone has approved it meanwhile, so your approval would execute it. Nothing was sent.");
      }
      await decide("approve", { ...asked, seen: preview.seen, justified: justified === "yes" }, `Approved ${name}${corrected ? ", as corrected" : ""}.`);
    }
    const body = [found, h("div.judgement", judgement(Boolean(corrected || item.original_arguments) || item.reason === "sign_off"), note)];
    const leave = backToEdit ? { cancel: backToEdit, back: "Back" } : { cancel };
    const { form, offer, refuse } = confirmation({ title: "Approve", body, submit, kind: "approve", executes: true, ...leave });
    fill(bar, form);
    note.control.focus();
    try {
      preview = await post("/api/preview", { subject, id, digest, revision, ...asked });
    } catch (error) {
      if (!form.isConnected) return;
      fill(found);
      if (STALE.includes(error.status)) return reload(error.message);
      return refuse(error.unknown ? "The gate could not check it, so nothing was approved. Try again." : error.message);
    }
    fill(found, outlook(preview));
    if (preview.barred_by.length) return refuse(`Nobody may approve past ${preview.barred_by.join(", ")}.`);
    if (preview.cannot_approve) return refuse(preview.cannot_approve);
    if (preview.overrides) {
      note.firstChild.replaceWith("Why override? Required. Kept in the audit, and told to the agent");
      Object.assign(note.control, { required: true, pattern: ".*\\S.*" });
    }
    offer(approvalLabel(preview));
  }

  rest();
  return bar;
}
