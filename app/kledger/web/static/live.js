// Keeps the parts marked `data-live` up to date. The server draws them; an event only says when.

import { fetchPage, operate } from "./operations.js";

const FOLLOW =
  "subscription($after: Long, $run: String) { rerunEvents(after: $after, run: $run) { position } }";
const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));
const drawn = new Map();
let turn = Promise.resolve();
let waiting = false;

function swap(page) {
  if (!page.querySelector("[data-live]")) throw new Error("The server sent another page.");
  for (const part of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(part.id);
    if (!fresh || fresh.innerHTML === drawn.get(part.id)) continue;
    drawn.set(part.id, fresh.innerHTML);
    const kept = [...part.querySelectorAll("details[open], input:checked")].map(selectorOf);
    const focused = part.contains(document.activeElement) && selectorOf(document.activeElement);
    part.replaceChildren(...fresh.childNodes);
    for (const found of kept.map((selector) => part.querySelector(selector))) {
      if (found) found.open = found.checked = true;
    }
    if (focused) part.querySelector(focused)?.focus({ preventScroll: true });
  }
}

function selectorOf(element) {
  const name = ["id", "href", "value"].find((name) => element.hasAttribute(name));
  return element.localName + (name ? `[${name}="${CSS.escape(element.getAttribute(name))}"]` : "");
}

/** In turn, so that an older answer never replaces a newer one. */
function draw(address, options) {
  const done = turn.then(() => fetchPage(address, options)).then(swap);
  turn = done.catch(() => {}).then(() => pause(0.2));
  return done;
}

function refresh(address) {
  if (waiting) return;
  waiting = true;
  turn.then(() => (waiting = false));
  draw(address).catch(() => {});
}

export async function follow({ content, dataset: { page, run, seconds } }) {
  for (const part of document.querySelectorAll("[data-live]")) drawn.set(part.id, part.innerHTML);
  if (seconds) setInterval(() => document.hidden || refresh(page), seconds * 1000);
  document.addEventListener("submit", (event) => {
    const form = event.target;
    if (!form.hasAttribute("data-stay")) return;
    event.preventDefault();
    const body = new URLSearchParams(new FormData(form));
    draw(form.action, { method: "POST", body }).catch(() => form.submit());
  });

  let after = Number(content);
  const heard = ({ data }) => {
    if (data) after = data.rerunEvents.position;
    refresh(page);
  };
  for (let wait = 1; ; wait = Math.min(wait * 2, 15)) {
    await new Promise((ended) => operate({ query: FOLLOW, variables: { after, run } }, heard, ended));
    await pause(wait);
    // Behind a proxy that passes no WebSocket, this is what keeps the page current.
    refresh(page);
  }
}
