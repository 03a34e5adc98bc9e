// A login that may read one pipeline, and write nothing.

import assert from "node:assert/strict";
import { test } from "node:test";
import { open } from "./page.js";

test("all is shown, and nothing is offered", async (context) => {
  const { page, see, follow } = await open(context, process.env.LINK);
  await see("1 pipeline, worst first");
  await page.locator("td.key a").click();
  await see("this login may only read");
  await follow("A");
  await see("A1", "pre");
  await page.keyboard.press("2");
  await follow("B");
  await see("B1", "pre");
  assert.equal(await page.getByRole("button").count(), 0);
});
