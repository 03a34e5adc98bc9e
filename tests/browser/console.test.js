// The console's main paths, in headless Chromium. The test in tests/binary/console.rs starts the
// pipelines and passes their links. With SCREENSHOTS set to a directory, each view is saved there.

import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { after, test } from "node:test";
import { chromium } from "playwright-core";

const { BUSY, EMPTY, READ_ONLY, ODD_VALUES, NULL_LETTER, SCREENSHOTS, CHROMIUM } = process.env;
const browser = await chromium.launch({
  executablePath: CHROMIUM ?? execSync("command -v chromium || command -v chromium-browser || command -v google-chrome").toString().trim(),
  args: ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"],
});
after(() => browser.close());

/** Opens a console, and fails on any error of the page and on any request to elsewhere. */
const open = async (context, link) => {
  const page = await browser.newPage({ viewport: { width: 1180, height: 760 } });
  const faults = [];
  page.on("pageerror", (error) => faults.push(error));
  page.on("request", (request) => new URL(request.url()).origin === new URL(link).origin || faults.push(request.url()));
  context.after(async () => {
    await page.close();
    assert.deepEqual(faults, []);
  });
  await page.goto(link);
  const see = (text, where = "body") => page.locator(where).getByText(text).first().waitFor();
  const shot = (name) => SCREENSHOTS && page.screenshot({ path: `${SCREENSHOTS}/${name}.png` });
  const press = (name, where = "main") => page.locator(where).getByRole("button", { name, exact: true }).first().click();
  await see("Main app", "#picture");
  return { page, see, shot, press };
};

test("an empty pipeline says so in each view", async (context) => {
  const { page, see, shot } = await open(context, EMPTY);
  for (const [key, words] of [["1", "Nothing is parked"], ["2", "no open dead letters"], ["3", "Nobody has"]]) {
    await page.keyboard.press(key);
    await see(words);
    await shot(`empty-${key}`);
  }
});

test("a read-only console has no buttons", async (context) => {
  const { page, see } = await open(context, READ_ONLY);
  await see("apples");
  assert.equal(await page.getByRole("button").count(), 0);
});

test("a held key is opened, retried and skipped by keyboard", async (context) => {
  const { page, see, shot } = await open(context, BUSY);
  await see("4 parked");
  await see("apples");
  await shot("keys");
  for (const key of ["j", "Enter"]) await page.keyboard.press(key);
  await see("Parked event 1 of 3");
  assert.equal(await page.locator("pre").textContent(), '{\n  "qty": 10,\n  "lot": 12345678901234567890\n}');
  await shot("queue");

  for (const key of ["Tab", "Enter"]) await page.keyboard.press(key);
  await see("Retry 1 parked event?");
  for (const key of ["Tab", "Enter"]) await page.keyboard.press(key);
  await see("1 parked event made due now");

  await page.keyboard.press("1");
  await see("Held keys, oldest first");
  await page.keyboard.press("/");
  await page.keyboard.type("apples\n");
  await page.getByText("pears").first().waitFor({ state: "detached" });
  for (const key of ["j", "Tab", "Tab", "Enter"]) await page.keyboard.press(key);
  await see("Skip 1 parked event?");
  await shot("confirm");
  for (const key of ["Tab", "Enter"]) await page.keyboard.press(key);
  await see("That key is not held");
});

test("dead letters are paged, shown as text, mended, replayed and archived", async (context) => {
  const { page, see, shot, press } = await open(context, BUSY);
  const follow = (name) => page.locator("main").getByRole("link", { name, exact: true }).click();
  await page.keyboard.press("2");
  await see("unknown-store");
  await shot("causes");

  await follow("unknown-store");
  await follow("Next");
  await see("First page");
  assert.equal(await page.locator("tbody tr").count(), 10);
  await shot("letters");
  await press("Replay all");
  await see("Replay 60 dead letters?");
  await page.keyboard.press("Escape");
  await press("Replay all");
  await press("Replay", "dialog");
  await see("60 dead letters replayed");

  await page.keyboard.press("2");
  await follow("malformed");
  await follow("0:0");
  await see("<img src=x onerror=alert(1)>", "dd");
  assert.equal(await page.locator("img").count(), 0);
  assert.equal(await page.locator("pre").textContent(), "00000000  ff 00 7b");
  await shot("letter");
  await press("Mend and replay");
  await page.locator("textarea").fill(btoa("mended"));
  await shot("mend");
  await press("Go on", "dialog");
  await press("Replay", "dialog");
  await see("It has been replayed or archived");

  await page.keyboard.press("2");
  await see("skipped");
  await press("Archive");
  await press("Archive", "dialog");
  await see("There are no open dead letters");
  await page.keyboard.press("3");
  await see("Audit trail, newest first");
  assert.equal(await page.locator("tbody tr").count(), 5);
  await shot("audit");
});

test("the editor changes only the bytes that were edited", async (context) => {
  const { page, see, press } = await open(context, ODD_VALUES);
  for (const [id, typed] of [["0:0", "!"], [NULL_LETTER, ""]]) {
    await page.goto(`${ODD_VALUES}#view=letter&id=${id}`);
    await see(`Dead letter ${id}`);
    await press("Mend and replay");
    await page.locator("textarea").press("Control+End");
    await page.keyboard.type(typed);
    await press("Go on", "dialog");
    await press("Replay", "dialog");
    await see("It has been replayed or archived");
  }
});

test("one confirmation makes only the action that its dialog names", async (context) => {
  const { page, see, press } = await open(context, ODD_VALUES);
  await see("second");
  // Both are clicked before either has been counted.
  await page.evaluate(() => {
    const buttons = (code) => [...globalThis.document.querySelectorAll("tr")].find((row) => row.textContent.startsWith(code)).querySelectorAll("button");
    buttons("first")[1].click();
    buttons("second")[0].click();
  });
  await see("Chosen: code second", "dialog");
  await press("Replay", "dialog");
  await see("1 dead letter replayed");
  assert.equal(await page.locator("dialog").count(), 0);
});
