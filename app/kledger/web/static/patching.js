// Changes a part of the page into a newer version of itself, touching only what differs. So the
// focus, the selection and what the reader has opened or typed all stay.

import { holdsDraft } from "./drafts.js";

const keyOf = (node) => `${node.nodeName} ${node.getAttribute?.("id") ?? ""}`;

export function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
  } else if (old.localName !== "form" && !old.isEqualNode(fresh)) {
    patchAttributes(old, fresh);
    patchChildren(old, fresh);
  }
}

function patchAttributes(old, fresh) {
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
}

/** Children pair up by tag and id, in order. One with no partner stays only for a draft in it. */
function patchChildren(old, fresh) {
  const unpaired = new Map([...old.childNodes].map((child) => [keyOf(child), []]));
  for (const child of old.childNodes) unpaired.get(keyOf(child)).push(child);
  const pairs = [...fresh.childNodes].map((child) => [unpaired.get(keyOf(child))?.shift(), child]);
  const left = new Set([...unpaired.values()].flat());
  for (const child of [...old.childNodes].filter((child) => left.has(child))) {
    if (!holdsDraft(child)) child.remove();
    else pairs.splice(pairs.findIndex(([kept]) => kept === child.previousElementSibling) + 1, 0, [child]);
  }
  // Moving an element would take the focus from it, so what is in the way of one is moved instead.
  let next = null;
  for (const [kept, child] of pairs.reverse()) {
    const placed = kept ?? child;
    if (kept && child) patch(kept, child);
    const holdsFocus = kept?.contains(document.activeElement);
    while (holdsFocus && kept.nextSibling && kept.nextSibling !== next) old.prepend(kept.nextSibling);
    if (!kept || kept.nextSibling !== next) old.insertBefore(placed, next);
    next = placed;
  }
}
