// What JavaScript adds to pages that already work without it.

import { showDrafts } from "./drafts.js";
import { showTicks } from "./ticks.js";

function addCopyButton(block) {
  const button = Object.assign(document.createElement("button"), { textContent: "Copy" });
  button.addEventListener("click", async () => {
    await navigator.clipboard.writeText(block.querySelector("pre").textContent);
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  });
  block.append(button);
}

function enhance() {
  showTicks();
  showDrafts();
  if (navigator.clipboard) document.querySelectorAll(".code:not(:has(button))").forEach(addCopyButton);
}

enhance();
if (document.querySelector('meta[name="live"]')) import("./live.js").then(({ follow }) => follow(enhance));

// Some browsers bring a page back from memory whatever its headers say.
addEventListener("pageshow", ({ persisted }) => {
  if (persisted && "private" in document.body.dataset) {
    document.body.hidden = true;
    location.reload();
  }
});

// The second click of a double click sends nothing, even if the first has been answered by then.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("button")?.type === "submit") event.preventDefault();
});

document.addEventListener("submit", ({ target }) => {
  if (target.getAttribute("action") === "/sign-out") sessionStorage.clear();
});

document.addEventListener("keydown", (event) => {
  const box = document.querySelector("[type=search]");
  if (event.key === "/" && box && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    box.focus();
  }
});
