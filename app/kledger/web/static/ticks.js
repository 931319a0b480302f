// Keeps the runs that are ticked for Compare, from page to page of one tab, until they are compared.

const stored = () => JSON.parse(sessionStorage.getItem("ticks")) ?? [];
const boxes = () => [...document.querySelectorAll('[type=checkbox][form="compare"]')];

/** Ticks this page's boxes, and puts the runs of other pages into the form. */
export function showTicks() {
  const [form, ticked, here] = [document.getElementById("compare"), stored(), boxes()];
  if (!form) return;
  for (const box of here) box.checked = ticked.includes(box.value);
  const elsewhere = ticked.filter((id) => !here.some((box) => box.value === id));
  for (const input of form.querySelectorAll('[name="run"]')) input.remove();
  for (const value of elsewhere) {
    form.append(Object.assign(document.createElement("input"), { type: "hidden", name: "run", value }));
  }
  const count = ticked.length === 1 ? "1 run" : `${ticked.length} runs`;
  const others = elsewhere.length ? `, ${elsewhere.length} on other pages` : "";
  form.querySelector("[role=status]").textContent = ticked.length ? `${count} ticked${others}.` : "Tick two or more runs.";
  form.querySelector("[type=reset]").hidden = !ticked.length;
}

function keep(ticked) {
  sessionStorage.setItem("ticks", JSON.stringify(ticked));
  showTicks();
}

document.addEventListener("change", ({ target }) => {
  if (!boxes().includes(target)) return;
  keep([...stored().filter((id) => id !== target.value), ...(target.checked ? [target.value] : [])]);
});
document.addEventListener("reset", ({ target }) => target.id === "compare" && keep([]));
document.addEventListener("submit", ({ target }) => {
  // One run is no comparison yet. The form must keep its runs until it has been sent.
  if (target.id === "compare" && stored().length > 1) sessionStorage.removeItem("ticks");
});
addEventListener("pageshow", showTicks);
