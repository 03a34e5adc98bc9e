// Asks before anything is changed, and says what came of it.

/** @type {Record<string, string>} */
const VERBS = { retry: "Retry", skip: "Skip", replay: "Replay", archive: "Archive", reopen: "Reopen" };

/** Whether an action is being counted. Until its dialog has closed, no other begins. */
let isCounting = false;

/** @type {(text: string, kind?: string) => void} */
const notify = (text, kind = "") => {
  state.notice = text ? { text, kind } : null;
  render();
};

/**
 * Fixes a set of events, and asks about it.
 * @type {(action: string, choice: URLSearchParams, value?: Json, after?: () => void) => Promise<void>}
 */
const act = async (action, choice, value = {}, after = () => {}) => {
  if (isCounting || state.dialog) return;
  isCounting = true;
  notify("Counting…");
  try {
    const { plan, description } = await call("plan", choice, { action, ...value });
    state.dialog = {
      question: description.question,
      verb: VERBS[action],
      body: () => [definitions(description.facts), h("p", {}, description.effect), ...description.notes.map((/** @type {string} */ note) => h("p", { class: "note" }, note))],
      confirm: () => call("confirm", "", { plan }).then((answer) => (after(), answer)),
    };
    notify("");
  } catch (error) {
    notify(messageOf(error), "bad");
  }
  isCounting = false;
};

/** @param {boolean} paused */
const askToPause = (paused) => {
  const subject = only(SUBJECT);
  let length = "";
  const lengths = [["", "until they are resumed"], ["10m", "for 10 minutes"], ["1h", "for an hour"], ["8h", "for 8 hours"]];
  const chooser = () => h("select", { "aria-label": "How long", value: length, onchange: (/** @type {Json} */ event) => (length = event.target.value) }, ...lengths.map(([value, text]) => h("option", { value }, text)));
  state.dialog ??= {
    question: `${paused ? "Pause" : "Resume"} the calls of ${state.page?.subject[1]}?`,
    verb: paused ? "Pause" : "Resume",
    body: () => [paused ? h("p", {}, "Every instance stops calling the handler ", chooser()) : h("p", {}, "Every instance calls the handler again.")],
    confirm: () => call("pause", subject, { paused, for: length || null }),
  };
  render();
};

/** @param {Json} asked */
const agree = async (asked) => {
  if (asked.isWorking) return;
  Object.assign(asked, { isWorking: true, error: "" });
  render();
  try {
    const { report } = await asked.confirm();
    closeDialog();
    notify(report, "good");
  } catch (error) {
    Object.assign(asked, { isWorking: false, error: messageOf(error) });
  }
  refresh();
};

/** Closing it before it is removed gives the focus back to the button that opened it. */
const closeDialog = () => {
  document.querySelector("dialog")?.close();
  state.dialog = null;
  render();
};

/** @param {Json} asked */
const dialog = (asked) => {
  const oncancel = (/** @type {Event} */ event) => {
    event.preventDefault();
    if (!asked.isWorking) closeDialog();
  };
  return h("dialog", { key: "dialog", "aria-label": asked.question, oncancel },
    h("h1", {}, asked.question),
    h("div", {}, ...asked.body()),
    asked.error && h("p", { class: "bad", role: "alert" }, asked.error),
    h("p", { class: "bar end" },
      h("button", { onclick: closeDialog, disabled: asked.isWorking }, "Cancel"),
      h("button", { class: "primary", onclick: () => agree(asked), "aria-disabled": asked.isWorking && "true" }, asked.isWorking ? "Working…" : asked.verb)));
};

const notice = () => h("div", { key: "notice", id: "notice", role: "status" },
  state.notice && h("p", { class: state.notice.kind }, h("span", {}, state.notice.text), h("button", { "aria-label": "Dismiss", onclick: () => notify("") }, "×")));

/** A button that changes something, unless nothing may be changed. @type {(label: string, onclick: () => void, props?: Json) => Child} */
const button = (label, onclick, props = {}) => !state.page?.read_only && h("button", { key: props.key ?? label, onclick, ...props }, label);

/** The choice of one event. @param {string} id */
const oneEvent = (id) => changed({ id }, only(SUBJECT));

/** @type {(actions: string[], id: string) => Described} */
const eventButtons = (actions, id) => h("span", { class: "buttons" }, ...actions.map((action) => button(VERBS[action], () => act(action, oneEvent(id)))));

/** These read the choice when they are pressed, so it is the one on the screen. @type {(actions: string[], total: number) => Described} */
const choiceButtons = (actions, total) => h("span", { class: "buttons" },
  ...actions.map((action) => button(`${VERBS[action]} all`, () => act(action, only([...SUBJECT, ...CHOICE])), { disabled: total === 0 })));
