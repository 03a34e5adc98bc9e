// What each view shows.

const PAGE = 50;

/** @type {(title: string, ...tools: Child[]) => HTMLElement} */
const heading = (title, ...tools) => el("div", { className: "bar" }, el("h1", {}, title), ...tools);

/** @param {string} text */
const soft = (text) => el("p", { className: "soft" }, text);

/** @param {Json} event */
const source = (event) => [event.topic, event.partition, event.offset].filter((part) => part != null).join(":") || "unknown";

/** @type {(event: Json, isFirst: boolean) => Child} */
const nextCall = (event, isFirst) => {
  if (event.lost) return el("b", { className: "bad" }, "never: lost");
  if (isFirst && event.due === null) return "when an operator acts";
  return !isFirst ? "in its turn" : event.due > Date.now() ? when(event.due) : "due now";
};

/** @type {(place: Json, shown: number, total: number) => Child} */
const pager = (place, shown, total) => {
  const from = Number(place.from ?? 0);
  const previous = from > 0 && link({ ...place, from: Math.max(0, from - PAGE) }, "Previous");
  const next = from + shown < total && link({ ...place, from: from + PAGE }, "Next");
  return (previous || next) && el("p", { className: "bar" }, previous, `${number(from + 1)} to ${number(from + shown)} of ${number(total)}`, next);
};

/** @param {Json} place */
const finder = (place) => {
  const input = el("input", { type: "search", placeholder: "Find a key", ariaLabel: "Find a key", value: place.key ?? "" });
  input.onkeydown = (press) => {
    if (press.key === "Enter") location.hash = href({ view: place.view, code: place.code, key: input.value || null });
  };
  return input;
};

/** @param {Json} place */
const choiceOf = (place) => Object.fromEntries(["key", "code"].filter((name) => place[name] != null).map((name) => [name, [place[name]]]));

/** One event, whole. @type {(event: Json, facts: [string, Child][]) => Child[]} */
const whole = (event, facts) => {
  /** @type {[string, Child][]} */
  const all = [["Key", short(event, "key")], ["Source", source(event)], ...facts, ["Attempts", event.attempts ?? "unknown"], ["Code", event.code], ["Reason", event.reason]];
  const headers = (event.headers ?? []).map((/** @type {Json} */ header) => [short(header, "name"), short(header, "value")]);
  return [
    el("dl", {}, ...all.flatMap(([name, value]) => [el("dt", {}, name), el("dd", {}, value)])),
    el("h2", {}, "Value"),
    event.headers ? el("pre", { tabIndex: 0 }, laidOut(event)) : soft("It is gone from the Retry topic. Skip the event to let its key go on."),
    headers.length > 0 && el("h2", {}, "Headers"),
    headers.length > 0 && table(["Name", "Value"], headers),
  ];
};

/** @type {Record<string, (place: Json, query: string) => Promise<Child[]>>} */
const VIEWS = {
  async keys(place, query) {
    const { rows, total } = await call(`keys?${query}`);
    const row = (/** @type {Json} */ first) => [
      link({ view: "queue", id: first.id }, short(first, "key")),
      first.queue, when(first.since), first.attempts, nextCall(first, true), first.code, first.reason,
      buttons(["retry", "skip"], { id: [first.id] }),
    ];
    const nothing = place.key != null ? "That key is not held." : state.parks ? "Nothing is parked. Every key is with the main app." : "This pattern parks nothing.";
    return [
      heading("Held keys, oldest first", finder(place), total > 1 && buttons(["retry", "skip"], choiceOf(place), " all")),
      total ? table(["Key", "Queue", "Parked", "Attempts", "Next call", "Code", "Reason", ""], rows.map(row)) : soft(nothing),
      pager(place, rows.length, total),
    ];
  },

  async queue(place, query) {
    const { event, rows, total, place: index } = await call(`queue?${query}`);
    const from = Number(place.from ?? 0);
    const row = (/** @type {Json} */ other, /** @type {number} */ at) => [
      from + at + 1, other.id === event.id ? el("b", {}, source(other)) : link({ ...place, id: other.id }, source(other)),
      when(other.since), nextCall(other, from + at === 0), other.code,
    ];
    return [
      heading(`Parked event ${number(index + 1)} of ${number(total)} of its key`, index === 0 && buttons(["retry", "skip"], { id: [event.id] })),
      ...whole(event, [["Parked", when(event.since)], ["Next call", nextCall(event, index === 0)]]),
      el("h2", {}, "Its key's queue"),
      table(["Turn", "Source", "Parked", "Next call", "Code"], rows.map(row)),
      pager(place, rows.length, total),
    ];
  },

  async causes() {
    const row = (/** @type {Json} */ cause) => [
      link({ view: "letters", code: cause.code }, cause.code || "(empty)"), cause.count, when(cause.first), when(cause.last), cause.reason,
      buttons(["replay", "archive"], { code: [cause.code] }),
    ];
    return [
      heading("Dead letters, by cause", finder({ view: "letters" })),
      state.causes.length ? table(["Code", "Count", "First", "Last", "Last reason", ""], state.causes.map(row)) : soft("There are no open dead letters."),
    ];
  },

  async letters(place, query) {
    const { rows, next } = await call(`letters?${query}`);
    const row = (/** @type {Json} */ letter) => [link({ view: "letter", id: letter.id }, letter.id), short(letter, "key"), source(letter), when(letter.at), letter.code, letter.reason];
    return [
      heading(place.code == null ? "Dead letters" : `Dead letters with the code ${place.code}`, finder(place), rows.length > 0 && buttons(["replay", "archive"], choiceOf(place), " all")),
      rows.length ? table(["Id", "Key", "Source", "Given up", "Code", "Reason"], rows.map(row)) : soft("No open dead letter matches."),
      el("p", { className: "bar" }, place.after && link({ ...place, after: null }, "First page"), next && link({ ...place, after: next }, "Next")),
    ];
  },

  async letter(_, query) {
    const event = await call(`letter?${query}`);
    const tools = event.closed ? [soft("It has been replayed or archived.")] : [button("Mend and replay", () => mend(event)), buttons(["replay", "archive"], { id: [event.id] })];
    return [heading(`Dead letter ${event.id}`, ...tools), ...whole(event, [["Given up", when(event.at)]])];
  },

  async audit() {
    const runs = await call("audit");
    const row = (/** @type {Json} */ run) => [when(run.at), run.who, run.action + (run.finished ? "" : " (cut short)"), run.choice, run.count, run.events.join(" ")];
    return [
      heading("Audit trail, newest first"),
      runs.length ? table(["When", "Who", "Did", "Choice", "Count", "Events"], runs.map(row)) : soft("Nobody has retried, skipped, replayed or archived anything."),
    ];
  },
};

/** The pipeline as boxes and arrows: its main line, and under that its siding. @param {Json} status */
const picture = (status) => {
  /** @type {(title: string, figure: string, note: string, className?: string, view?: string) => HTMLElement} */
  const box = (title, figure, note, className = "", view = "") =>
    el(view ? "a" : "div", { className: "box", href: href({ view }) }, title, el("b", { className }, figure), el("small", {}, note));
  /** @type {(title: string, count: number | null, note: string) => HTMLElement} */
  const app = (title, count, note) => box(title, count == null ? "–" : count ? `${count} running` : "not running", note, count ? "good" : count === 0 ? "bad" : "");
  const arrow = (/** @type {string} */ text) => el("span", { className: "arrow" }, text);
  const gaps = (/** @type {number} */ count) => Array.from({ length: count }, () => el("span"));
  const mainLine = [
    box("Source", `${number(status.lag)} behind`, status.overdue.length ? `${status.overdue[0]} has waited over 30 s` : status.stalled ? `stalled at ${status.stalled}` : Object.keys(status.sources).join(", ")), arrow("→"),
    app("Main app", status.main_instances, status.requests ? `${counted(status.requests, "request")} waiting` : `group ${status.group}`), arrow("→"),
    box("Target", status.target ?? "none", status.open_transaction ? `readers are stuck at ${status.open_transaction}` : "the handler's outputs", status.open_transaction ? "bad" : ""),
  ];
  const dead = box("Dead letters", `${number(status.dead_letters)} open`, status.dead_letters_expire ? `the oldest expires ${when(status.dead_letters_expire)}` : status.dead_letter_topic, status.dead_letters ? "bad" : "", "causes");
  if (!status.retry_topic) return status.dead_letter_topic ? [...mainLine, ...gaps(2), arrow("↓ given up"), ...gaps(4), dead] : mainLine;
  const oldest = status.oldest_parked ? `, the oldest parked ${when(status.oldest_parked)}` : "";
  const parked = box("Retry", `${number(status.parked)} parked${status.lost ? `, ${number(status.lost)} lost` : ""}`, counted(status.held_keys, "held key") + oldest, status.lost ? "bad" : status.parked ? "wait" : "", "keys");
  return [...mainLine, ...gaps(1), arrow("↙"), ...gaps(1), arrow("↗ ↘"), ...gaps(1), parked, arrow("→"), app("Retry app", status.retry_instances, "calls each key's first event when it is due"), arrow("→"), dead];
};
