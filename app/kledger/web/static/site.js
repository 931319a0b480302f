// What JavaScript adds to pages that already work without it.

const live = document.querySelector('meta[name="live"]');
if (live) import("./live.js").then(({ follow }) => follow(live));

for (const block of navigator.clipboard ? document.querySelectorAll(".code") : []) {
  const button = Object.assign(document.createElement("button"), { textContent: "Copy" });
  button.addEventListener("click", async () => {
    await navigator.clipboard.writeText(block.querySelector("pre").textContent);
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  });
  block.append(button);
}

document.addEventListener("change", () => {
  const ticked = document.querySelectorAll('[form="compare"]:checked').length;
  const status = document.querySelector("#compare [role=status]");
  if (status) status.textContent = ticked < 2 ? "Tick two or more runs." : `${ticked} runs ticked.`;
});

document.addEventListener("keydown", (event) => {
  const box = document.querySelector("[type=search]");
  if (event.key === "/" && box && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    box.focus();
  }
});
