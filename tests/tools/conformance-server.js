// conformance-server.js [REVISION]: an HTTP server for the conformance suite. It speaks only REVISION if that is given,
// and otherwise both generations. `GET /served` counts the messages that it has accepted, by generation.
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import * as handshake from "./conformance-handshake.js";
import * as stateless from "./conformance-stateless.js";

const only = process.argv[2] && [handshake, stateless].find(({ REVISION }) => REVISION === process.argv[2]);
if (process.argv[2] && !only) throw new Error(`The revision must be ${handshake.REVISION} or ${stateless.REVISION}.`);
const served = { [handshake.REVISION]: 0, [stateless.REVISION]: 0 };

/** Answers the request `id`, as plain JSON unless something was streamed before. */
function replyTo(response, id) {
  const open = () => response.headersSent || response.writeHead(200, { "content-type": "text/event-stream" }).flushHeaders();
  const stream = (message) => {
    open();
    response.write(`data: ${JSON.stringify({ jsonrpc: "2.0", ...message })}\n\n`);
  };
  const finish = (outcome, status = 200, headers = {}) => {
    const answer = { id, ...(outcome.error ? outcome : { result: outcome }) };
    if (response.headersSent) return stream(answer) ?? response.end();
    response.writeHead(status, { "content-type": "application/json", ...headers }).end(JSON.stringify({ jsonrpc: "2.0", ...answer }));
  };
  return {
    open,
    stream,
    finish,
    notify: (name, params) => stream({ method: `notifications/${name}`, params }),
    empty: (status) => response.writeHead(status).end(),
    onClose: (action) => response.on("close", action),
  };
}

createServer(async (request, response) => {
  if (!/^(localhost|127\.0\.0\.1):/.test(request.headers.host)) return response.writeHead(403).end();
  if (request.url === "/served") return response.end(JSON.stringify(served));
  const message = request.method === "POST" ? await json(request) : {};
  const reply = replyTo(response, message.id ?? null);
  // Messages are counted by what they look like, so the count does not depend on which half of the server takes them.
  const generation = stateless.isStateless(request, message) ? stateless : handshake;
  const server = only ?? generation;
  const refusal = server.refusal(request, message);
  if (refusal) return reply.finish({ error: refusal.error }, refusal.status);
  served[generation.REVISION]++;
  await server.serve(request, message, reply);
}).listen(process.env.PORT, "127.0.0.1");
