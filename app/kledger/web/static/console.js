// The GraphQL console: runs the form's operation, and browses the schema below it.

import { fetchPage, operate } from "./operations.js";

const MOST_KEPT = 100;
const DOUBLE_CLICK_MS = 500;
const [form, result, state, stopButton, reference, examples] =
  ["console", "result", "state", "stop", "reference", "examples"].map((id) => document.getElementById(id));
const chooser = form.operationName;
const draftKey = `console?${new URLSearchParams(location.search)}`;
let stop = () => {};
/** The mutation that is running, or has only just ended. It is not sent again meanwhile. */
let recent = null;

/** A document without its strings and selections. It may be half written, so it is not parsed. */
function outline(text) {
  let outer = text.replace(/"""[^]*?"""|"(?:\\.|[^"\\\n])*"|#.*/g, " ");
  for (let before; before !== outer; ) [before, outer] = [outer, outer.replace(/\{[^{}]*\}/g, ";")];
  return outer;
}

function operationsIn(text) {
  return [...outline(text).matchAll(/(?:^|;)[\s,]*(?:query|mutation|subscription)\s+(\w+)/g)].map((found) => found[1]);
}

function offerOperations(chosen) {
  const names = operationsIn(form.query.value);
  chooser.replaceChildren(...names.map((name) => new Option(name, name, false, name === chosen)));
  chooser.hidden = chooser.disabled = names.length < 2;
}

// What is typed outlives a visit to another page, such as that for signing in.
const draft = JSON.parse(sessionStorage.getItem(draftKey));
if (draft) {
  [form.query.value, form.variables.value] = [draft.query, draft.variables];
  offerOperations(draft.operationName);
}
form.addEventListener("input", ({ target }) => {
  if (target === form.query) offerOperations(chooser.value);
  sessionStorage.setItem(draftKey, JSON.stringify(Object.fromEntries(new FormData(form))));
});
// Choosing the example that is already open starts it afresh.
examples.addEventListener("click", ({ target }) => target.href === location.href && sessionStorage.removeItem(draftKey));

form.addEventListener("submit", (event) => {
  event.preventDefault();
  const sent = { fields: String(new URLSearchParams(new FormData(form))) };
  if (sent.fields === recent?.fields) return;
  stop();
  result.parentElement.scrollIntoView({ block: "nearest" });
  let variables;
  try {
    variables = JSON.parse(form.variables.value.trim() || "{}");
  } catch (error) {
    state.textContent = `The variables are not JSON: ${error.message}`;
    return;
  }
  recent = /(^|;)[\s,]*mutation\b/.test(outline(form.query.value)) ? sent : null;
  const responses = [];
  const began = performance.now();
  result.textContent = "";
  state.textContent = "Listening…";
  stopButton.hidden = false;
  stop = operate(
    { query: form.query.value, variables, operationName: chooser.disabled ? null : chooser.value },
    (response) => {
      responses.unshift(JSON.stringify(response, null, 2));
      responses.splice(MOST_KEPT);
      result.textContent = responses.join("\n");
      state.textContent = "Listening; the newest is on top.";
    },
    (orderly) => {
      stopButton.hidden = true;
      setTimeout(() => recent === sent && (recent = null), DOUBLE_CLICK_MS);
      state.textContent = orderly
        ? `Ended after ${Math.round(performance.now() - began)} ms.`
        : "The connection to the server was lost.";
    },
  );
});

stopButton.addEventListener("click", () => stop());

form.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && !event.repeat && (event.ctrlKey || event.metaKey)) form.requestSubmit();
});

// Leaving the page for a type would lose what is being written.
reference.addEventListener("click", async (event) => {
  const link = event.target.closest("a");
  if (!link || link.pathname === "/schema" || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  const fresh = (await fetchPage(link.href)).getElementById("reference");
  if (!fresh) return location.assign(link.href);
  reference.replaceChildren(...fresh.childNodes);
  reference.scrollIntoView();
  reference.focus({ preventScroll: true });
});
