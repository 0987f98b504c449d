// Servers that have the quirks of quirks.js. The server `shared` speaks both generations, and has a tool for each quirk
// of a call. Its tool `verbatim` writes the `messages` in its arguments, with the request's id in place of `ID`.
//
// quirky-server.js catalogue: prints each server's name, transport and tools, and the limits.
// quirky-server.js stdio NAME: is one server.
// quirky-server.js http: has each server at /TRANSPORT/NAME, on the port `PORT`.
import { randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { createInterface } from "node:readline";
import { json } from "node:stream/consumers";
import { gzipSync } from "node:zlib";

import { TRANSPORTS, answer, calls, servers } from "./quirks.js";

const EVENT_STREAM = { "content-type": "text/event-stream" };
const frames = { stdio: (text) => `${text}\n`, json: (text) => text, events: event, sse: event };
/** The open GET streams, by session id. */
const streams = new Map();

function event(text) {
  return `event: message\ndata: ${text}\n\n`;
}

function namesOn(transport, quirks) {
  return Object.keys(quirks).filter((name) => (quirks[name].on ?? TRANSPORTS).includes(transport));
}

function toolsOf(name, transport) {
  return name === "shared" ? namesOn(transport, calls) : [name];
}

function resultOf(name, transport, { method, params }) {
  const capabilities = { tools: {}, logging: {} };
  const cacheable = name === "shared" ? { resultType: "complete", ttlMs: 0, cacheScope: "private" } : {};
  if (method === "initialize") {
    return { protocolVersion: params.protocolVersion, capabilities, serverInfo: { name, version: "1" } };
  }
  if (method === "server/discover" && name === "shared" && transport !== "sse") {
    return { ...cacheable, supportedVersions: ["2026-07-28"], capabilities };
  }
  if (method === "tools/list") {
    const names = [...toolsOf(name, transport), "verbatim"];
    return { ...cacheable, tools: names.map((name) => ({ name, inputSchema: { type: "object" } })) };
  }
}

/** The quirk with which a request is answered. */
function quirkOf(name, transport, request) {
  const { method, params } = request;
  if (method === "tools/call" && params.name === "verbatim") {
    return { messages: (id) => params.arguments.messages.map((text) => text.replaceAll("ID", id)) };
  }
  if (method === "tools/call") return calls[params.name] ?? servers[name].call ?? { messages: (id) => [answer(id)] };
  const result = resultOf(name, transport, request);
  const reply = result
    ? { result: servers[name]?.result?.(method, result) ?? result }
    : { error: { code: -32601, message: "Method not found" } };
  return { messages: () => [JSON.stringify({ jsonrpc: "2.0", id: request.id, ...reply })] };
}

function reply(name, transport, request) {
  const quirk = quirkOf(name, transport, request);
  const id = JSON.stringify(request.id);
  const rewrite = (text) => servers[name]?.messages?.(request, text) ?? [text];
  const text = quirk.bytes?.(id) ?? quirk.messages(id).flatMap(rewrite).map(frames[transport]).join("");
  return { bytes: Buffer.from(text, "latin1"), status: quirk.status, type: quirk.type };
}

function isRequest(message) {
  return "method" in message && "id" in message;
}

function openStream(session, response, opening) {
  streams.set(session, response);
  response.writeHead(200, EVENT_STREAM).write(opening);
}

async function handle(request, response) {
  const [, transport, name, sessionInPath] = request.url.split("/");
  const server = servers[name] ?? {};
  const session = sessionInPath || request.headers["mcp-session-id"] || randomUUID();
  const message = request.method === "POST" ? await json(request) : undefined;
  if (server.http?.(request, response, message)) return;
  if (request.method === "GET" && transport === "sse") {
    return openStream(session, response, `${server.opening ?? ""}event: endpoint\ndata: /sse/${name}/${session}\n\n`);
  }
  if (request.method === "GET" && server.answersOnGet) return openStream(session, response, ": open\n\n");
  if (!message || (transport === "sse" && !sessionInPath)) return response.writeHead(405).end();
  if (!isRequest(message)) return response.writeHead(202).end();

  if (transport === "sse" || (server.answersOnGet && message.method === "tools/call")) {
    streams.get(session)?.write(reply(name, "sse", message).bytes);
    return response.writeHead(202).end();
  }
  const { bytes, status, type } = reply(name, transport, message);
  if (message.method === "initialize") response.setHeader("mcp-session-id", session);
  if (server.compresses) response.setHeader("content-encoding", "gzip");
  const headers = transport === "events" ? EVENT_STREAM : { "content-type": type ?? "application/json" };
  response.writeHead(status ?? 200, headers);
  response.end(server.compresses ? gzipSync(bytes) : bytes);
}

const [mode, name] = process.argv.slice(2);
if (mode === "catalogue") {
  const serversOn = (transport) =>
    ["shared", ...namesOn(transport, servers)].map((name) => ({ name, transport, tools: toolsOf(name, transport) }));
  const limits = Object.entries({ ...calls, ...servers }).map(([name, { limit }]) => [name, limit ?? null]);
  console.log(JSON.stringify({ servers: TRANSPORTS.flatMap(serversOn), limits: Object.fromEntries(limits) }));
} else if (mode === "stdio") {
  createInterface({ input: process.stdin }).on("line", (line) => {
    const message = JSON.parse(line);
    if (isRequest(message)) process.stdout.write(reply(name, "stdio", message).bytes);
  });
} else {
  // A client that exits may leave a request unfinished.
  const listener = (request, response) => handle(request, response).catch(() => response.destroy());
  createServer({ keepAliveTimeout: 600_000 }, listener).listen(process.env.PORT, "127.0.0.1");
}
