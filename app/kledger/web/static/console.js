// The GraphQL console: runs the form's operation, and browses the schema beside it.

import { fetchPage, operate } from "./operations.js";

const MOST_KEPT = 100;
const [form, result, state, stopButton, reference] = ["console", "result", "state", "stop", "reference"]
  .map((id) => document.getElementById(id));
let stop = () => {};

form.addEventListener("submit", (event) => {
  event.preventDefault();
  stop();
  let variables;
  try {
    variables = JSON.parse(form.variables.value.trim() || "{}");
  } catch (error) {
    state.textContent = `The variables are not JSON: ${error.message}`;
    return;
  }
  const responses = [];
  const began = performance.now();
  result.textContent = "";
  state.textContent = "Listening…";
  stopButton.hidden = false;
  stop = operate(
    { query: form.query.value, variables },
    (response) => {
      responses.unshift(JSON.stringify(response, null, 2));
      responses.splice(MOST_KEPT);
      result.textContent = responses.join("\n");
      state.textContent = "Listening; the newest is on top.";
    },
    (orderly) => {
      stopButton.hidden = true;
      state.textContent = orderly
        ? `Ended after ${Math.round(performance.now() - began)} ms.`
        : "The connection to the server was lost.";
    },
  );
});

stopButton.addEventListener("click", () => stop());

form.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
});

// Leaving the page for a type would lose what is being written.
reference.addEventListener("click", async (event) => {
  const link = event.target.closest("a");
  if (!link || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  const fresh = (await fetchPage(link.href)).getElementById("reference");
  if (!fresh) return location.assign(link.href);
  reference.replaceChildren(...fresh.childNodes);
  reference.scrollTop = 0;
  reference.focus({ preventScroll: true });
});
