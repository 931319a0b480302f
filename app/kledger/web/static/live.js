// Keeps a page up to date. The server draws it; an event only says when.

import { markKept } from "./drafts.js";
import { fetchPage, operate } from "./operations.js";
import { patch } from "./patching.js";

const FOLLOW = "subscription($after: Long) { events(after: $after) { position } }";
const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));
const liveIn = (page) => page.querySelector('meta[name="live"]');
const live = liveIn(document);
let turn = Promise.resolve();
let drawn;

/** In turn, so that an older answer never replaces a newer one. */
function draw(address, options) {
  const done = turn.then(async () => {
    const page = await fetchPage(address ?? live.dataset.page, options);
    if (!liveIn(page)) throw new Error("The server sent another page.");
    // The forms of a reader who has been signed out may hold text, and can still be sent.
    if (!options && liveIn(page).dataset.viewer !== live.dataset.viewer) throw new Error("Another viewer.");
    // Patching moves new elements out of `page`.
    const whole = page.querySelector("main").cloneNode(true);
    patch(live, liveIn(page));
    patch(document.querySelector("main"), page.querySelector("main"));
    patch(document.querySelector(".top nav"), page.querySelector(".top nav"));
    markKept(whole, () => draw().catch(() => {}));
    drawn();
  });
  turn = done.catch(() => {});
  return done;
}

/** Waits for the first event that the page lacks, or for as long as the page says that it lasts.
 * Any event may change a page: a rival's retraction, an approval, a runner's revocation. */
function outdated() {
  return new Promise((resolve) => {
    const { content, dataset } = live;
    const end = (heard) => {
      resolve(heard);
      clearTimeout(timer);
      stop();
    };
    const timer = dataset.seconds && setTimeout(end, dataset.seconds * 1000, true);
    const variables = { after: Number(content) };
    const stop = operate({ query: FOLLOW, variables }, ({ data }) => end(Boolean(data)), () => end(false));
  });
}

function visible() {
  return document.hidden && new Promise((shown) => document.addEventListener("visibilitychange", shown, { once: true }));
}

export async function follow(afterDrawing) {
  drawn = afterDrawing;
  let sending = false;
  document.addEventListener("submit", (event) => {
    const form = event.target;
    if (!form.hasAttribute("data-stay")) return;
    event.preventDefault();
    if (sending) return;
    sending = true;
    const body = new URLSearchParams(new FormData(form));
    draw(form.action, { method: "POST", body }).catch(() => form.submit()).finally(() => (sending = false));
  });

  const warning = document.getElementById("outdated");
  for (let wait = 0.5; ; await pause(wait)) {
    const heard = await outdated();
    await visible();
    warning.hidden = await draw().then(() => true, () => false);
    // Behind a proxy that passes no WebSocket, this is what keeps the page current.
    wait = heard && warning.hidden ? 0.5 : Math.min(wait * 2, 15);
  }
}
