// A handler behind HTTP: the body is the event's value, and the status is the outcome.
//
//   node examples/handlers/prices.mjs examples/prices.json 8080
//   siding run … --handler http://localhost:8080

import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";

const [priceList, port = "8080"] = process.argv.slice(2);

/** Gives a status, a body and an error code. @type {(order: any) => Promise<[number, string, string?]>} */
const handle = async (order) => {
  if (typeof order?.item !== "string" || !Number.isInteger(order.qty)) {
    return [422, "an order needs an item and a qty", "malformed"];
  }
  const prices = JSON.parse(await readFile(priceList, "utf8"));
  if (!Object.hasOwn(prices, order.item)) return [409, `no price for ${order.item} yet`, "no-price"];
  return [200, JSON.stringify({ item: order.item, cents: prices[order.item] * order.qty })];
};

const server = createServer(async (request, response) => {
  const order = await json(request).catch(() => null);
  const [status, body, code] = await handle(order).catch((error) => [503, String(error), "no-price-list"]);
  response.writeHead(Number(status), code ? { "Siding-Error-Code": code } : {}).end(body);
});
server.listen(Number(port), "127.0.0.1", () => console.log(`http://127.0.0.1:${port}`));
