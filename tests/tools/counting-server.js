// The server of the fault test. It notes every write that it runs, and deduplicates nothing. It serves HTTP if PORT is
// set, and otherwise stdio. Its argument is a folder that all its processes share with the test:
//
// - `effects` gets a line for each write: the key, the run's id, the gateway that sent it, and the time.
// - `refunds` gets a line for each refund, which is the tool that needs approval: the case, the amount, the gateway and
//   the time.
// - `order-http` and `order-stdio` hold a fault for the process that runs the next write. That process writes its id to
//   `obeyed`.
import { randomInt } from "node:crypto";
import { existsSync, openSync, readFileSync, renameSync, writeFileSync, writeSync } from "node:fs";
import { createServer } from "node:http";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

process.chdir(process.argv[2]);
const effects = openSync("effects", "a");
const refunds = openSync("refunds", "a");
const orderFile = process.env.PORT ? "order-http" : "order-stdio";
// The sizes of the next answers.
const sizes = [];

const faults = {
  exit: () => process.exit(1),
  block: ({ millis }) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, millis),
  enlarge: (order) => sizes.push(...order.sizes),
};

function obeyOrder() {
  if (!existsSync(orderFile)) return;
  try {
    renameSync(orderFile, "order-taken");
  } catch (error) {
    // Another process was first.
    if (error.code === "ENOENT") return;
    throw error;
  }
  const order = JSON.parse(readFileSync("order-taken"));
  writeFileSync("obeyed", `${process.pid}`);
  faults[order.fault](order);
}

async function write({ arguments: { key } }, gateway) {
  const run = randomInt(2 ** 47);
  writeSync(effects, `${key} ${run} ${gateway} ${Date.now()}\n`);
  obeyOrder();
  const size = sizes.pop() ?? 0;
  await sleep(key % 20);
  return { content: [{ type: "text", text: `run ${run} ${size} ${"x".repeat(size)}` }] };
}

// Every seventh case gets an answer that cannot be used, so that its outcome is unknown.
async function refund({ arguments: { case: number, amount } }, gateway) {
  writeSync(refunds, `${number} ${amount} ${gateway} ${Date.now()}\n`);
  await sleep(number % 50);
  return number % 7 === 0 ? "no result" : { content: [{ type: "text", text: "refunded" }] };
}

const tool = (name, ...integers) => ({
  name,
  inputSchema: { type: "object", properties: Object.fromEntries(integers.map((name) => [name, { type: "integer" }])) },
});
const methods = {
  "server/discover": () => ({ supportedVersions: ["2026-07-28"], capabilities: { tools: {} } }),
  "tools/list": () => ({ tools: [tool("write", "key", "cost"), tool("refund", "case", "amount")] }),
  "tools/call": (params, gateway) => ({ write, refund })[params.name](params, gateway),
};

// A notification gets no answer.
async function answer(text, gateway) {
  const { id, method, params } = JSON.parse(text);
  if (id === undefined) return undefined;
  const reply =
    method in methods ? { result: await methods[method](params, gateway) } : { error: { code: -32601, message: "Not found" } };
  return JSON.stringify({ jsonrpc: "2.0", id, ...reply });
}

if (process.env.PORT) {
  const server = createServer({ keepAliveTimeout: 0 }, (request, response) => {
    let text = "";
    request.on("data", (chunk) => (text += chunk));
    request.on("end", async () => {
      const reply = await answer(text, request.headers["x-gateway"]);
      response.statusCode = reply ? 200 : 202;
      response.setHeader("content-type", "application/json").end(reply);
    });
  });
  server.listen(process.env.PORT, "127.0.0.1");
} else {
  // The gateway has been killed.
  process.stdout.on("error", () => process.exit(1));
  createInterface({ input: process.stdin }).on("line", async (line) => {
    const reply = await answer(line, process.env.GATEWAY);
    if (reply) process.stdout.write(`${reply}\n`);
  });
}
