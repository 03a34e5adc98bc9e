// Keeps the page current, and makes it work by keyboard.

/** The view that each other one is listed under. @type {Record<string, string>} */
const TABS = { queue: "keys", letters: "causes", letter: "causes" };
const FOCUSABLE = "a, button, input, pre";
let renders = 0;
/** The address that was last drawn. @type {string | undefined} */
let drawn;

/** Draws the view that the address names. A redraw keeps the focus where it was. */
const render = async () => {
  const [turn, query, view] = [++renders, location.hash.slice(1), byId("view")];
  const place = { view: state.parks ? "keys" : "causes", ...Object.fromEntries(new URLSearchParams(query)) };
  for (const tab of document.querySelectorAll("nav a")) {
    tab.ariaCurrent = tab.getAttribute("href") === href({ view: TABS[place.view] ?? place.view }) ? "page" : null;
  }
  const children = await (Object.hasOwn(VIEWS, place.view) ? VIEWS[place.view] : VIEWS.keys)(place, query).catch((error) => [soft(error.message)]);
  if (turn !== renders) return;
  const isRedraw = query === drawn;
  drawn = query;
  const focused = [...view.querySelectorAll(FOCUSABLE)].indexOf(/** @type {Element} */ (document.activeElement));
  view.replaceChildren(el("div", {}, ...children));
  if (!isRedraw || focused >= 0) /** @type {HTMLElement} */ ((isRedraw && view.querySelectorAll(FOCUSABLE)[focused]) || view).focus({ preventScroll: true });
};

const survey = async () => {
  const { status, causes, read_only } = await call("status");
  Object.assign(state, { causes, readOnly: read_only, parks: Boolean(status.retry_topic) });
  document.title = `${status.group} · siding`;
  byId("name").textContent = `${status.group} · ${status.pattern}${read_only ? " · read-only" : ""}`;
  byId("picture").replaceChildren(...picture(status));
};

/** Lists follow the counts, unless the operator is in the middle of something. */
const follow = async () => {
  if (!document.hidden) await survey().catch(complain);
  const isBusy = document.querySelector("dialog[open], input:focus") || String(getSelection());
  if (!document.hidden && !isBusy && !/view=(queue|letter)/.test(location.hash)) await render();
  setTimeout(follow, 2000);
};

addEventListener("hashchange", () => {
  notify("");
  scrollTo(0, 0);
  render();
});
addEventListener("changed", () => survey().then(render, complain));
addEventListener("keydown", (press) => {
  if (press.ctrlKey || press.metaKey || press.altKey || document.querySelector("dialog[open], input:focus")) return;
  const rows = [...document.querySelectorAll("tbody tr")].filter((row) => row.querySelector("a"));
  const step = { j: 1, k: -1 }[press.key];
  if (step) rows[Math.max(0, rows.findIndex((row) => row.contains(document.activeElement)) + step)]?.querySelector("a")?.focus();
  else if (press.key === "/") document.querySelector("input")?.focus();
  else if (["1", "2", "3"].includes(press.key)) /** @type {HTMLElement} */ (document.querySelectorAll("nav a")[Number(press.key) - 1]).click();
  else return;
  press.preventDefault();
});

survey().then(render, complain).then(() => setTimeout(follow, 2000));
