// What the gate makes of an approval, shown before anyone confirms it.
import { chip, h } from "./dom.js";
import { fields, finding, grouped, ids, sideBySide } from "./evidence.js";

/** What the confirming button will really do. */
export function approvalLabel({ approvals_needed: needed, overrides, edited }) {
  const verb = overrides ? "Override" : edited ? "Approve as corrected" : "Approve";
  if (needed === null) return verb;
  return needed > 1 ? `${verb}, for a second approver` : `${verb} and execute`;
}

export function outlook(preview) {
  const barred = preview.barred_by.length > 0 || Boolean(preview.cannot_approve);
  const accept = (group) => !barred && h("label", h("input", { type: "checkbox", required: true }), `I have read this, and override ${ids(group)}`);
  const nothing = !preview.new.length && !preview.standing.length;
  return [
    preview.changes.length > 0 && sideBySide(preview.changes, "Argument", "Before", "After"),
    preview.changed_facts.length > 0 && sideBySide(preview.changed_facts, "Fact", "On the case", "Looked up just now"),
    grouped(preview.new).map((group) => finding(group, h("p.line", chip("New, or its figures have changed", "bad"), accept(group)))),
    grouped(preview.standing).map((group) => finding(group)),
    preview.shown.length > 0 && fields(preview.shown),
    h(
      "p.line",
      nothing && chip("The gate’s checks pass", "good"),
      preview.cleared.length > 0 && h("span.quiet", `Cleared: ${ids(preview.cleared)}.`),
      preview.not_rechecked.length > 0 && h("span.quiet", `The model is not asked again about ${ids(preview.not_rechecked)}.`),
    ),
  ];
}
