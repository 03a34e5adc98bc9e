// Talks to the server, and asks before anything is changed.

const token = new URLSearchParams(location.search).get("token");
const state = { readOnly: true, /** @type {Json[]} */ causes: [], parks: true };

/** @type {(path: string, body?: Json) => Promise<any>} */
const call = async (path, body) => {
  const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
  const response = await fetch(`api/${path}`, body ? { method: "POST", headers, body: JSON.stringify(body) } : { headers });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
};

/** @type {(text: string, className?: string) => void} */
const notify = (text, className = "") => void Object.assign(byId("notice"), { textContent: text, className });

/** @param {unknown} error */
const complain = (error) => notify(error instanceof TypeError ? "The console does not answer. Is it still running?" : String(/** @type {Error} */ (error).message), "bad");

/** Shows a dialog, and says whether its button was pressed. @type {(question: string, yes: string, ...body: Child[]) => Promise<boolean>} */
const ask = (question, yes, ...body) => {
  const dialog = /** @type {HTMLDialogElement} */ (byId("dialog"));
  const agree = el("button", { className: "primary", onclick: () => dialog.close("yes") }, yes);
  const cancel = el("button", { onclick: () => dialog.close() }, "Cancel");
  dialog.replaceChildren(el("div", {}, el("h1", { id: "question" }, question), ...body, el("p", { className: "bar" }, cancel, agree)));
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true }));
};

/** @type {Record<string, [string, string, string, string]>} */
const ACTIONS = {
  retry: ["Retry", "parked event", "The handler is called now, without waiting for the delay.", "made due now"],
  skip: ["Skip", "parked event", "Each becomes a dead letter, and its key goes on without it.", "will be skipped"],
  replay: ["Replay", "dead letter", "Each goes to the handler again, behind any parked events of its key.", "replayed"],
  archive: ["Archive", "dead letter", "Each is closed for good, and is never handled.", "archived"],
};

/** Counts, asks, and then changes. @type {(action: string, choice: Json, value?: Json) => Promise<void>} */
const act = async (action, choice, value = {}) => {
  const [verb, noun, effect, done] = ACTIONS[action];
  notify("Counting…");
  const { count } = await call("change", { action, choice, ...value });
  notify(count ? "" : "Nothing matches any more.");
  if (count && (await ask(`${verb} ${counted(count, noun)}?`, verb, el("p", {}, effect)))) {
    notify("Working…");
    const result = await call("change", { action, choice, ...value, expect: count });
    notify(`${counted(result.count, noun)} ${done}.`, "good");
  }
  dispatchEvent(new Event("changed"));
};

/** @param {Json} event */
const mend = async (event) => {
  const isBinary = Boolean(event.value_base64);
  const editor = el("textarea", { value: event.value_base64 ?? event.value ?? "", spellcheck: false, ariaLabel: "The new value" });
  const help = el("p", {}, `${isBinary ? "The value is binary, so it is in base64. " : ""}The dead letter itself stays as it was.`);
  if (await ask("Mend the value", "Go on", help, editor)) {
    await act("replay", { id: [event.id] }, { [isBinary ? "value_base64" : "value"]: editor.value });
  }
};

/** A button that changes something, unless the console is read-only. @type {(label: string, run: () => Promise<void>) => Child} */
const button = (label, run) => !state.readOnly && el("button", { onclick: () => run().catch(complain) }, label);

/** @type {(actions: string[], choice: Json, suffix?: string) => HTMLElement} */
const buttons = (actions, choice, suffix = "") => el("span", {}, ...actions.map((action) => button(ACTIONS[action][0] + suffix, () => act(action, choice))));
