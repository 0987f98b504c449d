// session-client.js URL TOKEN: uses all that a session offers, with the official TypeScript 1.x client against
// server-everything, and prints what came back. It does each thing twice, so that a balancer cannot get lucky.
import { EventEmitter, once } from "node:events";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import * as types from "@modelcontextprotocol/sdk/types.js";

const [url, token] = process.argv.slice(2);
const seen = { results: [], errors: [], updates: [], cancelled: 0 };
const heard = new EventEmitter();
const next = (event) => once(heard, event, { signal: AbortSignal.timeout(30_000) });
let action = "accept";
let root = "file:///first";

const capabilities = { elicitation: {}, sampling: {}, roots: { listChanged: true } };
const client = new Client({ name: "test", version: "1" }, { capabilities });
client.onerror = (error) => seen.errors.push(error.message);
client.setRequestHandler(types.ElicitRequestSchema, ({ params }) => ({
  action,
  content: params.requestedSchema.required ? { name: "Ada" } : {},
}));
client.setRequestHandler(types.CreateMessageRequestSchema, () => ({
  role: "assistant",
  model: "test",
  content: { type: "text", text: "sampled" },
}));
client.setRequestHandler(types.ListRootsRequestSchema, () => ({ roots: [{ uri: root }] }));
client.setNotificationHandler(types.ResourceUpdatedNotificationSchema, ({ params }) => heard.emit(params.uri, params.uri));
client.setNotificationHandler(types.LoggingMessageNotificationSchema, ({ params }) => {
  if (params.data.startsWith("Roots updated")) heard.emit("roots");
});

async function call(name, args = {}) {
  const { content } = await client.callTool({ name, arguments: args }, undefined, { timeout: 30_000 });
  return content.map(({ text }) => text).join(" ");
}

async function cancelLongCall() {
  const controller = new AbortController();
  const options = { signal: controller.signal, onprogress: () => controller.abort() };
  const params = { name: "trigger-long-running-operation", arguments: { duration: 600, steps: 200 } };
  await client.callTool(params, undefined, options).catch(() => (seen.cancelled += Number(controller.signal.aborted)));
}

const requestInit = { headers: { authorization: `Bearer ${token}` } };
const transport = new StreamableHTTPClientTransport(new URL(url), { requestInit });
await client.connect(transport);
await client.setLoggingLevel("info");

for (const round of [1, 2]) {
  action = "accept";
  seen.results.push(await call("echo", { message: "confirmed" }));
  seen.results.push(await call("trigger-elicitation-request"));
  seen.results.push(await call("trigger-sampling-request", { prompt: "hi" }));
  action = "decline";
  seen.results.push(await call("echo", { message: "declined" }));

  // The server has asked for the roots by the time that this returns, and so follows their changes.
  await call("get-roots-list");
  root = `file:///round-${round}`;
  await Promise.all([next("roots"), client.sendRootsListChanged()]);
  seen.results.push(await call("get-roots-list"));

  const uri = `demo://resource/dynamic/text/${round}`;
  await client.subscribeResource({ uri });
  const [[updated]] = await Promise.all([next(uri), call("toggle-subscriber-updates")]);
  seen.updates.push(updated);
  await call("toggle-subscriber-updates");
  await client.unsubscribeResource({ uri });

  await cancelLongCall();
  await client.ping();
}

const output = JSON.stringify({ ...seen, session: transport.sessionId });
await transport.terminateSession();
await client.close();
console.log(output);
