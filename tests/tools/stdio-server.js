// A stdio server of both generations, with the habits of real ones: a banner, a talkative stderr,
// and a lock to the generation that it hears first. Its tools do what their arguments say.
import { spawn } from "node:child_process";
import { existsSync, writeFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

const send = (message) => console.log(JSON.stringify({ jsonrpc: "2.0", ...message }));
const capabilities = { tools: {}, logging: {} };
const heard = [];
let stateless, answered, onNextCall;

console.log(`Starting with ${process.argv.slice(2)}`);
console.error(JSON.stringify(process.env));
if (process.argv.includes("crash") || process.argv.includes(`crash-for-${process.env.USER_ID}`)) process.exit(1);
if (process.argv.includes("crash-once") && !existsSync("crashed")) {
  writeFileSync("crashed", "");
  process.exit(1);
}
if (process.argv.includes("slow")) await sleep(12_000);

async function call({ arguments: args, _meta }) {
  if (args.block) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, args.block);
  if (args.exit) process.exit(1);
  if (args.noise) console.error(`${"noise ".repeat(100)}\n`.repeat(args.noise));
  if (args.endless) process.stdout.write("x".repeat(40 << 20));
  if (args.size) return { content: [{ type: "text", text: " ".repeat(args.size) }] };
  if (args.log) send({ method: "notifications/message", params: { level: "error", data: args.log } });
  if (_meta?.progressToken) {
    send({ method: "notifications/progress", params: { progressToken: _meta.progressToken, progress: 1, message: args.tag } });
  }
  // A late log message is written while the next call runs.
  onNextCall?.();
  if (args.late_log) {
    await new Promise((resolve) => (onNextCall = resolve));
    send({ method: "notifications/message", params: { level: "error", data: args.late_log } });
  }
  // The question of a call that asks is put while the next call runs.
  if (answered) send({ id: "question", method: "elicitation/create", params: {} });
  if (args.ask) args.tag = await new Promise((resolve) => (answered = resolve));
  const grandchild = args.spawn && spawn("sh", ["-c", "trap '' TERM; sleep 120"], { stdio: "ignore" }).pid;
  await sleep(args.sleep ?? 0);
  const { pid, env, argv } = process;
  return { content: [{ type: "text", text: JSON.stringify({ pid, env, argv, grandchild, heard, tag: args.tag }) }] };
}

const methods = {
  initialize: ({ protocolVersion }) => ({ protocolVersion, capabilities, serverInfo: { name: "stdio", version: "1" } }),
  "server/discover": () => (process.argv.includes("older") ? process.exit(1) : { supportedVersions: ["2026-07-28"], capabilities }),
  "tools/list": () => ({ tools: ["read", "write"].map((name) => ({ name, inputSchema: { type: "object" } })) }),
  "tools/call": call,
  // The first stream is torn down at once.
  "subscriptions/listen": ({ notifications }, id) => {
    const _meta = { "io.modelcontextprotocol/subscriptionId": id };
    send({ method: "notifications/subscriptions/acknowledged", params: { _meta, notifications } });
    if (heard.filter(({ method }) => method === "subscriptions/listen").length === 1) {
      send({ method: "notifications/cancelled", params: { requestId: id } });
    }
    return new Promise(() => {});
  },
};

createInterface({ input: process.stdin }).on("line", async (line) => {
  const { id, method, params } = JSON.parse(line);
  if (!method) return answered(line);
  heard.push({ id, method, capabilities: params?.capabilities, requestId: params?.requestId });
  if (id === undefined || (method === "server/discover" && process.argv.includes("ignores-discover"))) return;
  const isStateless = "io.modelcontextprotocol/protocolVersion" in (params._meta ?? {});
  stateless ??= isStateless;
  if (stateless === isStateless && method in methods) send({ id, result: await methods[method](params, id) });
  else send({ id, error: { code: -32601, message: "Not found" } });
});
