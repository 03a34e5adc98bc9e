// Builds the page. Users' text only ever becomes a text node, so it can't be taken for markup.

/** @typedef {Node | string | number | false | null | undefined} Child */
/** @typedef {Record<string, any>} Json */

/** @type {<K extends keyof HTMLElementTagNameMap>(tag: K, properties?: object, ...children: Child[]) => HTMLElementTagNameMap[K]} */
const el = (tag, properties = {}, ...children) => {
  const element = Object.assign(document.createElement(tag), properties);
  for (const child of children) {
    if (child || child === 0) element.append(typeof child === "number" ? number(child) : child);
  }
  return element;
};

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {number} value */
const number = (value) => value.toLocaleString("en");

/** @type {(count: number, noun: string) => string} */
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {Json} place */
const href = (place) => `#${new URLSearchParams(Object.entries(place).filter(([, value]) => value != null))}`;

/** @type {(place: Json, ...children: Child[]) => HTMLElement} */
const link = (place, ...children) => el("a", { href: href(place) }, ...children);

/** @type {(header: string[], rows: Child[][]) => HTMLElement} */
const table = (header, rows) => {
  const head = el("tr", {}, ...header.map((title) => el("th", { scope: "col" }, title)));
  const cell = (/** @type {Child} */ child) => el("td", { title: typeof child === "string" ? child : "" }, child);
  return el("table", {}, el("thead", {}, head), el("tbody", {}, ...rows.map((row) => el("tr", {}, ...row.map(cell)))));
};

/** "in 40 s", or "3 h ago". @param {number} time */
const when = (time) => {
  const seconds = Math.round(Math.abs(time - Date.now()) / 1000);
  const [size, unit] = seconds < 120 ? [1, "s"] : seconds < 7200 ? [60, "min"] : seconds < 172800 ? [3600, "h"] : [86400, "days"];
  const span = `${Math.floor(seconds / size)} ${unit}`;
  return time > Date.now() ? `in ${span}` : `${span} ago`;
};

/** @param {string} base64 */
const hexBytes = (base64) => [...atob(base64)].map((byte) => byte.charCodeAt(0).toString(16).padStart(2, "0"));

/** A key, a name or a header's value on one line. @type {(object: Json, field: string) => string} */
const short = (object, field) => {
  const base64 = object[`${field}_base64`];
  return base64 ? `0x${hexBytes(base64).join("")}` : object[field] === "" ? "(empty)" : (object[field] ?? "(null)");
};

/** Indents JSON token by token, so that a long number keeps every digit. @param {string} text */
const indented = (text) => {
  let depth = 0;
  const newLine = (/** @type {number} */ step) => `\n${"  ".repeat(Math.min((depth += step), 40))}`;
  return text.replace(/"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") return token + newLine(1);
    if (token === "}" || token === "]") return newLine(-1) + token;
    return token === "," ? `,${newLine(0)}` : token === ":" ? ": " : token.trim();
  });
};

/** A value, whole: JSON laid out, other text as it is, and binary as hex. @param {Json} event */
const laidOut = (event) => {
  if (event.value_base64) {
    const lines = hexBytes(event.value_base64).join(" ").match(/.{1,48}/g) ?? [];
    return lines.map((line, index) => `${(index * 16).toString(16).padStart(8, "0")}  ${line.trim()}`).join("\n");
  }
  try {
    JSON.parse(event.value ?? "");
    return indented(event.value);
  } catch {
    return short(event, "value");
  }
};
