// The server of the fault test. It notes every write that it runs, and deduplicates nothing. It serves HTTP if PORT is
// set, and otherwise stdio. At the path `/old` it speaks only 2025-11-25, and elsewhere only 2026-07-28. Its argument is a
// folder that all its processes share with the test:
//
// - `effects` gets a line for each write: the key, the run's id, the gateway that sent it, and the time.
// - `answers` gets a line for each answer to a write's question: the upstream's name, and the action or `error`.
// - `refunds` gets a line for each refund, which is the tool that needs approval: the case, the amount, the gateway and
//   the time.
// - `order-http` and `order-stdio` hold a fault for the process that runs the next write. That process writes its id to
//   `obeyed`.
import { randomInt, randomUUID } from "node:crypto";
import { existsSync, openSync, readFileSync, readSync, renameSync, writeFileSync, writeSync } from "node:fs";
import { createServer } from "node:http";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

process.chdir(process.argv[2]);
const effects = openSync("effects", "a");
const answers = openSync("answers", "a");
const refunds = openSync("refunds", "a");
const transport = process.env.PORT ? "http" : "stdio";
const orderFile = `order-${transport}`;
// The sizes of the next answers.
const sizes = [];
// What takes the answer to each open question of the old server, by the question's id.
const openQuestions = new Map();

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

async function act(key, gateway) {
  const run = randomInt(2 ** 47);
  writeSync(effects, `${key} ${run} ${gateway} ${Date.now()}\n`);
  obeyOrder();
  const size = sizes.pop() ?? 0;
  await sleep(key % 20);
  return { content: [{ type: "text", text: `run ${run} ${size} ${"x".repeat(size)}` }] };
}

// When each key's write ran, as far as `effects` has been read. Other processes add to that file too.
const ranAt = new Map();
const effectsToRead = openSync("effects", "r");
const chunk = Buffer.alloc(1 << 16);
let partialLine = "";

function readEffects() {
  for (let length; (length = readSync(effectsToRead, chunk)) > 0; ) {
    const lines = (partialLine + chunk.toString("latin1", 0, length)).split("\n");
    partialLine = lines.pop();
    for (const [key, , , at] of lines.map((line) => line.split(" ").map(Number))) ranAt.set(key, at);
  }
}

// The lookup. Like a replica of a database, it shows a write only after a delay, which is at most a second.
function listRuns({ arguments: { of } }) {
  readEffects();
  const times = [ranAt.get(of)].filter((at) => at + (of % 11) * 100 <= Date.now());
  return { content: [], structuredContent: { runs: times.map((at) => new Date(at).toISOString()) } };
}

const question = (key) => ({
  method: "elicitation/create",
  params: { message: `key ${key}`, requestedSchema: { type: "object", properties: { key: { type: "integer" } } } },
});

// Notes an answer. Gives a result that fails the test if the answer was meant for another write.
function checkAnswer(upstream, key, answer) {
  writeSync(answers, `${upstream} ${answer?.action ?? "error"}\n`);
  if (answer?.action !== "accept" || answer.content.key === key) return undefined;
  return { content: [{ type: "text", text: `got the answer for key ${answer.content.key}` }] };
}

// The old server acts before it asks, so a call that is sent again shows as a second run.
async function writeThenAsk({ arguments: { key, asks } }, { gateway, ask }) {
  const result = await act(key, gateway);
  return asks ? (checkAnswer("old", key, await ask(question(key))) ?? result) : result;
}

// The new server acts only in the round that brings the answer.
function askThenWrite({ arguments: { key, asks }, inputResponses, requestState }, { gateway }) {
  if (!asks) return act(key, gateway);
  if (!inputResponses?.sure || requestState !== `state ${key}`) {
    return { resultType: "input_required", inputRequests: { sure: question(key) }, requestState: `state ${key}` };
  }
  return checkAnswer(transport, key, inputResponses.sure) ?? act(key, gateway);
}

// Every seventh case gets an answer that cannot be used, so that its outcome is unknown.
async function refund({ arguments: { case: number, amount } }, { gateway }) {
  writeSync(refunds, `${number} ${amount} ${gateway} ${Date.now()}\n`);
  await sleep(number % 50);
  return number % 7 === 0 ? "no result" : { content: [{ type: "text", text: "refunded" }] };
}

const tool = (name, ...integers) => ({
  name,
  inputSchema: { type: "object", properties: Object.fromEntries(integers.map((name) => [name, { type: "integer" }])) },
});
const capabilities = { tools: {} };
const toolMethods = (write) => ({
  "tools/list": () => ({ tools: [tool("write", "key", "cost", "asks"), tool("refund", "case", "amount"), tool("runs", "of")] }),
  "tools/call": (params, peer) => ({ write, refund, runs: listRuns })[params.name](params, peer),
});
const newMethods = { ...toolMethods(askThenWrite), "server/discover": () => ({ supportedVersions: ["2026-07-28"], capabilities }) };
const oldMethods = {
  ...toolMethods(writeThenAsk),
  initialize: () => ({ protocolVersion: "2025-11-25", capabilities, serverInfo: { name: "counting", version: "1" } }),
  ping: () => ({}),
};

// Only a request gets an answer. One of the other generation is refused, so no call gets through untranslated.
async function answer(text, peer) {
  const { id, method, params, result } = JSON.parse(text);
  if (method === undefined) openQuestions.get(id)?.(result);
  if (id === undefined || method === undefined) return undefined;
  const isOld = params?._meta?.["io.modelcontextprotocol/protocolVersion"] === undefined;
  const methods = peer.isOld ? oldMethods : newMethods;
  const isKnown = isOld === peer.isOld && method in methods;
  const reply = isKnown ? { result: await methods[method](params, peer) } : { error: { code: -32601, message: "Not found" } };
  return JSON.stringify({ jsonrpc: "2.0", id, ...reply });
}

// Asks on the stream of the call. If that stream breaks, the handler never goes on.
function askOn(response, request) {
  const id = randomUUID();
  response.on("close", () => openQuestions.delete(id));
  response.writeHead(200, { "content-type": "text/event-stream" });
  response.write(`data: ${JSON.stringify({ jsonrpc: "2.0", id, ...request })}\n\n`);
  return new Promise((resolve) => openQuestions.set(id, resolve));
}

async function serve(request, text, response) {
  if (request.method !== "POST") return response.writeHead(405).end();
  const isOld = request.url === "/old";
  const reply = await answer(text, { isOld, gateway: request.headers["x-gateway"], ask: (asked) => askOn(response, asked) });
  if (response.headersSent) return response.end(`data: ${reply}\n\n`);
  if (isOld && reply?.includes('"serverInfo"')) response.setHeader("mcp-session-id", randomUUID());
  response.statusCode = reply ? 200 : 202;
  return response.setHeader("content-type", "application/json").end(reply);
}

if (process.env.PORT) {
  const server = createServer({ keepAliveTimeout: 0 }, (request, response) => {
    let text = "";
    request.on("data", (chunk) => (text += chunk));
    request.on("end", () => serve(request, text, response));
  });
  server.listen(process.env.PORT, "127.0.0.1");
} else {
  // The gateway has been killed.
  process.stdout.on("error", () => process.exit(1));
  createInterface({ input: process.stdin }).on("line", async (line) => {
    const reply = await answer(line, { isOld: false, gateway: process.env.GATEWAY });
    if (reply) process.stdout.write(`${reply}\n`);
  });
}
