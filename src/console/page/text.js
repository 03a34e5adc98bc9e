// Numbers, times and values, as text.

/** @param {number} value */
const number = (value) => value.toLocaleString("en");

/** @type {(count: number, noun: string) => string} */
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} millis */
const span = (millis) => {
  const seconds = Math.round(Math.abs(millis) / 1000);
  const [size, unit] = seconds < 120 ? [1, "s"] : seconds < 7200 ? [60, "min"] : seconds < 172800 ? [3600, "h"] : [86400, "days"];
  return `${Math.floor(seconds / size)}\u00a0${unit}`;
};

/** "in 40 s", or "3 h ago". @param {number} time */
const when = (time) => (time > now() ? `in\u00a0${span(time - now())}` : `${span(time - now())}\u00a0ago`);

/** "2026-12-31T08:00:00Z", which a choice takes. @param {number} time */
const clockTime = (time) => new Date(time).toJSON()?.replace(/\.\d+/, "") ?? "?";

/** @param {number} time */
const bothTimes = (time) => h("span", { class: "times" }, h("time", {}, clockTime(time)), " ", soft(when(time)));

/** @param {string} text */
const utf8 = (text) => Array.from(new TextEncoder().encode(text));

/** @param {string} text */
const toBase64 = (text) => btoa(utf8(text).map((byte) => String.fromCharCode(byte)).join(""));

/** A field's bytes in hex, unless they are text. @type {(object: Json, field: string) => string[] | null} */
const hexOf = (object, field) => {
  const [text, base64] = [object[field], object[`${field}_base64`]];
  const bytes = base64 ? [...atob(base64)].map((byte) => byte.charCodeAt(0)) : /[^\P{Cc}\t\n\r]/u.test(text ?? "") ? utf8(text) : null;
  return bytes && bytes.map((byte) => byte.toString(16).padStart(2, "0"));
};

/** A header's name or value. @type {(object: Json, field: string) => string} */
const short = (object, field) => {
  const hex = hexOf(object, field);
  return hex ? `0x${hex.join("")}` : object[field] === "" ? "(empty)" : (object[field] ?? "(null)");
};

/** What is wrong with a text as JSON, if anything. @param {string} text */
const jsonFault = (text) => {
  try {
    JSON.parse(text);
    return null;
  } catch (error) {
    return /** @type {Error} */ (error).message;
  }
};

/** Indents JSON token by token, so that a long number keeps every digit. @param {string} text */
const indented = (text) => {
  let depth = 0;
  const newLine = (/** @type {number} */ step) => `\n${"  ".repeat(Math.min((depth += step), 40))}`;
  return text.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") return token + newLine(1);
    if (token === "}" || token === "]") return newLine(-1) + token;
    return token === "," ? `,${newLine(0)}` : token === ":" ? ": " : token.trim();
  });
};

/** A value, whole: JSON laid out, other text as it is, and binary as hex. @param {Json} event */
const laidOut = (event) => {
  const lines = hexOf(event, "value")?.join(" ").match(/.{1,48}/g);
  if (lines) return lines.map((line, index) => `${(index * 16).toString(16).padStart(8, "0")}  ${line.trim()}`).join("\n");
  return jsonFault(event.value ?? "") ? short(event, "value") : indented(event.value);
};
