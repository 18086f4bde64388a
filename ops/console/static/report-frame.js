// The report has no script of its own. Its frame follows the theme, and keeps its age true while the tab stays open.
import { span } from "./clock.js";
import "./theme.js";

const age = document.getElementById("age");
const made = Date.now() - age?.dataset.seconds * 1000;
if (age) setInterval(() => (age.textContent = span(Date.now() - made)), 1000);
