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

/** Shows a dialog, and says whether its own button was pressed. @type {(question: string, yes: string, ...body: Child[]) => Promise<boolean>} */
const ask = (question, yes, ...body) => {
  const dialog = el("dialog", { ariaLabel: question });
  const agree = el("button", { className: "primary", onclick: () => dialog.close("yes") }, yes);
  const cancel = el("button", { onclick: () => dialog.close() }, "Cancel");
  dialog.append(el("div", {}, el("h1", {}, question), ...body, el("p", { className: "bar" }, cancel, agree)));
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
};

/** @type {Record<string, [string, string, string, string]>} */
const ACTIONS = {
  retry: ["Retry", "parked event", "The handler is called now, without waiting for the delay.", "made due now"],
  skip: ["Skip", "parked event", "Each becomes a dead letter, and its key goes on without it.", "will be skipped"],
  replay: ["Replay", "dead letter", "Each goes to the handler again, behind any parked events of its key.", "replayed"],
  archive: ["Archive", "dead letter", "Each is closed for good, and is never handled.", "archived"],
};

/** Counts the actions that were begun. Only the latest may ask. */
let actionsBegun = 0;

/** Counts, asks, and then changes exactly what was counted. @type {(action: string, choice: Json, value?: Json) => Promise<void>} */
const act = async (action, choice, value = {}) => {
  const [verb, noun, effect, done] = ACTIONS[action];
  const turn = ++actionsBegun;
  notify("Counting…");
  const { plan, count } = await call("plan", { action, choice, ...value });
  if (turn !== actionsBegun) return;
  notify(count ? "" : "Nothing matches any more.");
  const chosen = Object.entries(choice).map(([name, values]) => `${name} ${values.join(", ")}`).join("; ") || "all of them";
  if (count && (await ask(`${verb} ${counted(count, noun)}?`, verb, el("p", {}, `Chosen: ${chosen}.`), el("p", {}, effect)))) {
    notify("Working…");
    const result = await call("confirm", { plan });
    notify(`${counted(result.count, noun)} ${done}.`, "good");
  }
  dispatchEvent(new Event("changed"));
};

/** A text area turns a carriage return into a line feed, so this sign stands in for it. */
const RETURN_SIGN = "\u240d";

/** @param {string} text */
const toBase64 = (text) => btoa(Array.from(new TextEncoder().encode(text), (byte) => String.fromCharCode(byte)).join(""));

/** @param {Json} event */
const mend = async (event) => {
  actionsBegun++;
  const base64 = event.value_base64 ?? (event.value?.includes(RETURN_SIGN) ? toBase64(event.value) : null);
  const shown = base64 ?? (event.value ?? "").replaceAll("\r", RETURN_SIGN);
  const editor = el("textarea", { value: shown, spellcheck: false, ariaLabel: "The new value" });
  const form = base64 ? "The value is in base64. " : shown.includes(RETURN_SIGN) ? `${RETURN_SIGN} stands for a carriage return. ` : "";
  if (await ask("Mend the value", "Go on", el("p", {}, `${form}The dead letter itself stays as it was.`), editor)) {
    const edited = base64 ? { value_base64: editor.value } : { value: editor.value.replaceAll(RETURN_SIGN, "\r") };
    await act("replay", { id: [event.id] }, editor.value === shown ? {} : edited);
  }
};

/** A button that changes something, unless the console is read-only. @type {(label: string, run: () => Promise<void>) => Child} */
const button = (label, run) => !state.readOnly && el("button", { onclick: () => run().catch(complain) }, label);

/** @type {(actions: string[], choice: Json, suffix?: string) => HTMLElement} */
const buttons = (actions, choice, suffix = "") => el("span", {}, ...actions.map((action) => button(ACTIONS[action][0] + suffix, () => act(action, choice))));
