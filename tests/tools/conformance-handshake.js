// The half of the conformance server that speaks 2025-11-25. It needs a session, and asks in the middle of a call.
import { randomUUID } from "node:crypto";
import { capabilities, changes, failure, isLogged, methods, serverInfo } from "./conformance-offers.js";

export const REVISION = "2025-11-25";
const REVISIONS = ["2025-03-26", "2025-06-18", REVISION];
const sessions = new Map();
const refused = (status, message) => ({ status, ...failure(-32000, message) });

export function refusal({ headers }, { method }) {
  if (!REVISIONS.includes(headers["mcp-protocol-version"] ?? REVISION)) return refused(400, "Unsupported protocol version");
  if (method === "initialize") return undefined;
  if (!headers["mcp-session-id"]) return refused(400, "The session is missing");
  if (!sessions.has(headers["mcp-session-id"])) return refused(404, "No such session");
}

function initialize(params, reply) {
  const id = randomUUID();
  sessions.set(id, { capabilities: params.capabilities, logLevel: "info", questions: new Map() });
  const protocolVersion = REVISIONS.includes(params.protocolVersion) ? params.protocolVersion : REVISION;
  reply.finish({ protocolVersion, capabilities, serverInfo }, 200, { "mcp-session-id": id });
}

function listen(reply) {
  const announce = (list) => reply.notify(`${list}/list_changed`);
  reply.open();
  changes.on("list", announce);
  reply.onClose(() => changes.off("list", announce));
}

/**
 * Sends each round's questions and waits for their answers. Like the official SDK by default, it numbers them, and leaves
 * it to the client to refuse what it cannot answer.
 */
async function askAndWait({ questions }, reply, { rounds, done }) {
  const ask = ([name, question]) => new Promise((resolve) => {
    const id = questions.size;
    questions.set(id, (answer) => resolve([name, answer]));
    reply.stream({ id, ...question });
  });
  const results = {};
  for (const round of rounds) {
    for (const [name, { result, error }] of await Promise.all(Object.entries(round).map(ask))) {
      if (error) return failure(-32603, `The question ${name} failed: ${error.message}`);
      results[name] = result;
    }
  }
  return done(results);
}

const handlers = {
  ...methods,
  ...Object.fromEntries(["ping", "resources/subscribe", "resources/unsubscribe"].map((name) => [name, () => ({})])),
  "logging/setLevel": ({ level }, { session }) => {
    session.logLevel = level;
    return {};
  },
};

export async function serve(request, message, reply) {
  const { id, method, params = {} } = message;
  if (method === "initialize") return initialize(params, reply);
  if (request.method === "GET") return listen(reply);
  const sessionId = request.headers["mcp-session-id"];
  const session = sessions.get(sessionId);
  if (request.method === "DELETE") return sessions.delete(sessionId) && reply.empty(200);
  if (!method) session.questions.get(id)?.(message);
  if (!method || id === undefined) return reply.empty(202);
  const context = {
    session,
    capabilities: session.capabilities,
    resourceNotFound: -32002,
    notify: reply.notify,
    log: (level, data) => isLogged(level, session.logLevel) && reply.notify("message", { level, data }),
    ask: (dialogue) => askAndWait(session, reply, dialogue),
  };
  reply.finish((await handlers[method]?.(params, context)) ?? failure(-32601, "No such method"));
}
