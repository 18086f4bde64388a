// Light or dark, for the console and the report alike.
const root = document.documentElement;
root.dataset.theme = localStorage.getItem("theme") ?? "system";

export function switchTheme() {
  const dark = root.dataset.theme === "system" ? matchMedia("(prefers-color-scheme: dark)").matches : root.dataset.theme === "dark";
  localStorage.setItem("theme", (root.dataset.theme = dark ? "light" : "dark"));
}
