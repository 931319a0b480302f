// Keeps what is typed into a form, in this tab, until the server has acted on it or the reader
// discards it. A form's hidden `draft` field names its action and its subject.

const FORMS = "form:has([name=draft])";
const stored = () => JSON.parse(sessionStorage.getItem("drafts")) ?? {};
const keyOf = (form) => form.elements.draft.value;
const formsIn = (root) => [...root.querySelectorAll(FORMS)];
const textsIn = (form) => [...form.querySelectorAll("textarea, input:not([type=hidden], [type=password])")]
  .map((field) => field.value).filter((text) => text.trim());
// With the nonce, a post whose answer was lost is not made twice.
const fieldsIn = (form) => [...form.querySelectorAll("textarea, select, [name=nonce], input:not([type=hidden], [type=password])")];
const thisPage = () => document.querySelector('meta[name="live"]')?.dataset.page.split("?")[0];

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function store(key, draft) {
  sessionStorage.setItem("drafts", JSON.stringify({ ...stored(), [key]: draft }));
}

/** An error page shows only some of a form's fields, so the others keep their stored values. */
function save(form) {
  const [earlier, texts] = [stored()[keyOf(form)], textsIn(form)];
  const values = { ...earlier?.values, ...Object.fromEntries(fieldsIn(form).map(({ name, value }) => [name, value])) };
  const title = form.closest("details")?.querySelector("summary").textContent ?? earlier?.title;
  store(keyOf(form), texts.length ? { values, texts, title, page: thisPage() ?? earlier?.page } : undefined);
}

function restore(form, { values }) {
  for (const field of fieldsIn(form)) {
    if (!(field.name in values) || field.value === values[field.name]) continue;
    field.value = values[field.name];
    form.closest("details")?.setAttribute("open", "");
  }
}

function notice(key, text, discarded) {
  const onclick = () => {
    store(key, undefined);
    discarded();
  };
  const button = make("button", { type: "button", className: "plain", onclick }, "Discard it");
  return make("p", { className: "notice warning wide kept", role: "status" }, `${text} `, button);
}

/** Whether a live update must leave this node on the page. */
export function holdsDraft(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return false;
  const forms = node.matches(FORMS) ? [node] : formsIn(node);
  return node.matches(".unsent") || forms.some((form) => textsIn(form).length || form.contains(document.activeElement));
}

/** Marks the forms that stay only for their text: those that the `fresh` page no longer has. */
export function markKept(fresh, redraw) {
  const offered = formsIn(fresh).map(keyOf);
  for (const form of formsIn(document)) {
    const mark = form.querySelector(".kept");
    if (offered.includes(keyOf(form))) mark?.remove();
    else if (!mark && holdsDraft(form)) {
      const text = "The page no longer offers this form: its subject has changed, or has left this list. Your text is kept.";
      form.prepend(notice(keyOf(form), text, () => redraw(form.remove())));
    }
  }
}

/** Puts each draft into its form. One that was typed on this page and has no form now goes on top. */
export function showDrafts() {
  const [drafts, forms] = [stored(), formsIn(document)];
  for (const form of forms) {
    // From here on the browser need not refill it, which it would do even after it was sent.
    form.autocomplete = "off";
    if (keyOf(form) in drafts) restore(form, drafts[keyOf(form)]);
  }
  const formless = Object.keys(drafts).filter((key) => thisPage() && drafts[key].page === thisPage() && !forms.map(keyOf).includes(key));
  for (const card of document.querySelectorAll(".unsent")) if (!formless.includes(card.dataset.key)) card.remove();
  for (const key of formless.filter((key) => !document.getElementById(`unsent-${key}`))) {
    const { title, texts } = drafts[key];
    const card = make("section", { className: "card fields unsent", id: `unsent-${key}` },
      notice(key, "You typed this into a form that is not on the page now.", showDrafts),
      make("label", { className: "wide" }, title ?? "Your text", make("textarea", { readOnly: true, rows: 3, value: texts.join("\n") })));
    card.dataset.key = key;
    const main = document.querySelector("main");
    main.insertBefore(card, main.querySelector(":scope > #moment")?.nextSibling ?? main.firstChild);
  }
}

const sent = document.cookie.match(/(?:^|; )kledger_sent=([a-z0-9-]+)/)?.[1];
if (sent) {
  store(sent, undefined);
  document.cookie = "kledger_sent=; path=/; max-age=0";
}
// A refused form comes back filled in, and a reader may type before this script has loaded.
for (const form of formsIn(document)) if (!(keyOf(form) in stored())) save(form);

document.addEventListener("input", ({ target }) => target.form?.matches(FORMS) && save(target.form));
addEventListener("pageshow", ({ persisted }) => {
  if (!persisted) return;
  for (const form of formsIn(document)) if (!(keyOf(form) in stored())) form.reset();
  showDrafts();
});
