// What everyone must know before they trust the screen.
import { may } from "./api.js";
import { $, button, chip, counted, h, update } from "./dom.js";
import { resume } from "./pause.js";

const bad = (...text) => h("p.banner.bad", h("span", text));

export function drawBanners({ pauses, pending, pending_pauses, in_touch, gate_is_down, unknown_queues }) {
  const paused = (held) =>
    h(
      "p.banner",
      h("span", h("strong", `Paused: ${held.scope}.`), ` By ${held.by}${held.note ? `: ${held.note}` : "."}`),
      held.partial && chip("Only on some partitions", "bad"),
      may("brake") && button("Resume", () => resume(held)),
    );
  const waiting = pending ? ` ${counted(pending, "decision is", "decisions are")} pending, and will apply when it is back.` : "";
  update(
    $("banners"),
    !in_touch && bad("Kafka is not answering, so this may be out of date."),
    in_touch && gate_is_down && bad(h("strong", "The gate is not answering."), waiting),
    gate_is_down && pending_pauses.map((order) => bad(`Not yet in force: ${order}.`)),
    unknown_queues.map((name) => bad(`Your rights name the queue “${name}”, which does not exist. Ask for the access file to be corrected.`)),
    pauses.map(paused),
  );
}

export const drawFailure = (error) => update($("banners"), bad(error.message, " ", error.status > 0 && h("a", { href: "#" }, "All queues")));
