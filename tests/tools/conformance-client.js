// conformance-client.js TOOLGATE SERVER_URL: the client that the conformance suite runs for an authorization scenario. It
// starts a gateway in front of the suite's server, and plays a person and their agent. All the OAuth is the gateway's.
import { spawn } from "node:child_process";
import { createHash } from "node:crypto";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";

const [toolgate, serverUrl] = process.argv.slice(2);
const { MCP_CONFORMANCE_SCENARIO: scenario, MCP_CONFORMANCE_PROTOCOL_VERSION: revision } = process.env;
const context = JSON.parse(process.env.MCP_CONFORMANCE_CONTEXT ?? "{}");
const STATELESS = "2026-07-28";
/** The gateway never starts a login by itself. This is how often the person does. */
const MOST_LOGINS = 3;

// The suite also runs its other client scenarios, which are not about authorization.
if (!scenario.startsWith("auth/")) process.exit(1);

function login() {
  // The suite accepts only this document's URL, so the gateway's own document cannot be used.
  if (scenario === "auth/basic-cimd") return { client_id: "https://conformance-test.local/client-metadata.json" };
  return context.client_secret ? { client_id: context.client_id, client_secret: "${secrets.client}" } : {};
}

function config(port) {
  const keys = (key) => [{ subject: "ann", sha256: createHash("sha256").update(key).digest("hex"), roles: ["staff"] }];
  return {
    version: 1,
    listen: `127.0.0.1:${port}`,
    auth: { api_keys: keys("agent-key") },
    console: { api_keys: keys("console-key") },
    secrets: { client: { env: "CLIENT_SECRET" } },
    upstreams: { up: { url: serverUrl, login: login() } },
  };
}

async function freePort() {
  const probe = createServer().listen(0, "127.0.0.1");
  await once(probe, "listening");
  const { port } = probe.address();
  await once(probe.close(), "close");
  return port;
}

/** Returns the gateway's URL. It stops when this process does. */
async function startGateway() {
  const [folder, port] = [mkdtempSync(join(tmpdir(), "conformance-")), await freePort()];
  const rules = [{ id: "all", allow: { tools: ["*"] }, to: "anyone" }];
  mkdirSync(join(folder, "policies"));
  writeFileSync(join(folder, "policies/up.yaml"), JSON.stringify({ version: 1, upstream: "up", rules, tools: { "*": { effect: "read" } } }));
  writeFileSync(join(folder, "toolgate.yaml"), JSON.stringify(config(port)));
  const env = { CLIENT_SECRET: context.client_secret ?? "not-used-here" };
  const gateway = spawn(toolgate, ["run"], { cwd: folder, env, stdio: ["ignore", "ignore", "pipe"] });
  process.on("SIGTERM", () => process.exit(1));
  process.on("exit", () => {
    gateway.kill("SIGKILL");
    rmSync(folder, { recursive: true, maxRetries: 3 });
  });
  return new Promise((resolve, reject) => {
    const log = createInterface({ input: gateway.stderr });
    log.on("close", () => reject(new Error("The gateway stopped.")));
    log.on("line", (line) => {
      console.error(line);
      if (line.includes("listening address=")) resolve(`http://127.0.0.1:${port}`);
    });
  });
}

// The scenarios run at the same time, so another may take the port before the gateway does.
const base = await startGateway().catch(startGateway);
const cookies = new Map();

/** Opens a page, or posts a form, and follows redirects as a browser does. */
async function browse(url, form) {
  const isConsole = url.startsWith(`${base}/`);
  const headers = isConsole ? { cookie: [...cookies.values()].join("; ") } : {};
  const response = await fetch(url, { method: form ? "POST" : "GET", body: form && new URLSearchParams(form), headers, redirect: "manual" });
  for (const [cookie] of response.headers.getSetCookie().map((line) => line.split(";"))) cookies.set(cookie.split("=")[0], cookie);
  const [location, page] = [response.headers.get("location"), await response.text()];
  if (location) return browse(new URL(location, url).href);
  if (!response.ok) throw new Error(`${url} answered ${response.status}: ${page.split("<main").at(-1)}`);
  return page;
}

async function connect() {
  const page = await browse(`${base}/console/connect/up`);
  await browse(`${base}/console/connect/up`, { form_token: page.match(/name="form_token" value="(\w+)"/)[1] });
}

const headers = {
  authorization: "Bearer agent-key",
  accept: "application/json, text/event-stream",
  "content-type": "application/json",
  "mcp-protocol-version": revision,
};

async function request(method, params, more) {
  const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method, params });
  const response = await fetch(`${base}/mcp/up`, { method: "POST", headers: { ...headers, ...more }, body });
  return { session: response.headers.get("mcp-session-id"), text: await response.text() };
}

/** Returns the text of the gateway's answer. */
async function callTool() {
  const name = "test-tool";
  if (revision === STATELESS) {
    const _meta = { "io.modelcontextprotocol/protocolVersion": revision, "io.modelcontextprotocol/clientCapabilities": {} };
    return (await request("tools/call", { name, _meta }, { "mcp-method": "tools/call", "mcp-name": name })).text;
  }
  const clientInfo = { name: "agent", version: "1" };
  const { session, text } = await request("initialize", { protocolVersion: revision, capabilities: {}, clientInfo });
  return session ? (await request("tools/call", { name }, { "mcp-session-id": session })).text : text;
}

await browse(`${base}/console/login`, { key: "console-key" });
let answer = await callTool();
for (let logins = 0; logins < MOST_LOGINS && answer.includes("LOGIN_REQUIRED"); logins++) {
  await connect();
  answer = await callTool();
}
console.log(answer);
process.exit(answer.includes('"text":"test"') ? 0 : 1);
