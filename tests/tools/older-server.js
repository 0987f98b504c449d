// A stdio server with the habits of older SDKs: it refuses a client that names a mode of elicitation, and prints a page
// of errors about a method that it does not know. Its revision is its argument, or 2025-06-18. It records its input in
// `input`. Its one tool is named after PGUSER, and returns the server's folder and environment.
import { appendFileSync } from "node:fs";
import { createInterface } from "node:readline";

const send = (message) => console.log(JSON.stringify({ jsonrpc: "2.0", ...message }));
const name = `${process.env.PGUSER ?? "run"}_query`;
const protocolVersion = process.argv[2] ?? "2025-06-18";
const results = {
  initialize: { protocolVersion, capabilities: { tools: {} }, serverInfo: { name: "older", version: "1" } },
  "tools/list": { tools: [{ name, inputSchema: { type: "object" }, annotations: { readOnlyHint: true } }] },
  "tools/call": { content: [{ type: "text", text: JSON.stringify({ folder: process.cwd(), env: process.env }) }] },
};

console.error("The older server has started.");
createInterface({ input: process.stdin }).on("line", (line) => {
  appendFileSync("input", `${line}\n`);
  const { id, method, params } = JSON.parse(line);
  if (id === undefined) return;
  if (Object.keys(params?.capabilities?.elicitation ?? {}).length > 0) {
    send({ id, error: { code: -32603, message: "Unrecognized field" } });
  } else if (method in results) {
    send({ id, result: results[method] });
  } else {
    console.error("A validation error for ClientRequest\n".repeat(95));
    send({ id, error: { code: -32602, message: "Invalid request parameters" } });
  }
});
