// The half of the conformance server that speaks 2026-07-28. It has no sessions, and asks with `input_required`.
import { capabilities, changes, failure, isLogged, methods, serverInfo } from "./conformance-offers.js";

export const REVISION = "2026-07-28";
const key = (name) => `io.modelcontextprotocol/${name}`;
const refused = (status, ...error) => ({ status, ...failure(...error) });
const unsupported = (requested) => refused(400, -32022, "Unsupported", { supported: [REVISION], requested });

export const isStateless = ({ headers }, { params }) =>
  headers["mcp-protocol-version"] === REVISION || key("protocolVersion") in (params?._meta ?? {});

export function refusal(request, message) {
  const { headers } = request;
  const { method, params = {} } = message;
  if (request.method !== "POST") return refused(405, -32600, "Only POST is allowed");
  if (method === "initialize" && !isStateless(request, message)) return unsupported(params.protocolVersion);
  const requested = params._meta?.[key("protocolVersion")];
  if (!requested || !params._meta[key("clientCapabilities")]) return refused(400, -32602, "The terms are missing");
  if (requested !== headers["mcp-protocol-version"]) return refused(400, -32020, "The version header differs");
  if (requested !== REVISION) return unsupported(requested);
  if (headers["mcp-method"] !== method) return refused(400, -32020, "The method header differs");
  const isNamed = ["tools/call", "prompts/get", "resources/read"].includes(method);
  if (isNamed && headers["mcp-name"] !== (params.name ?? params.uri)) return refused(400, -32020, "The name header differs");
}

/** Gives the result of `done` once the client has answered each round of questions. */
function askInRounds({ inputResponses, requestState, _meta }, { rounds, keepsState, done }) {
  const needed = rounds.flatMap(Object.values).map(({ method }) => method.split("/")[0]);
  const missing = needed.find((name) => !_meta[key("clientCapabilities")][name]);
  if (missing) return failure(-32021, `It needs ${missing}`, { requiredCapabilities: { [missing]: {} } });

  const states = rounds.map((_, index) => `round-${index}`);
  let round = requestState === undefined ? 0 : states.indexOf(requestState);
  if (round < 0) return failure(-32602, "The state was altered");
  if (Object.keys(rounds[round]).every((name) => inputResponses?.[name]?.constructor === Object)) round++;
  if (round === rounds.length) return done(inputResponses);
  return { resultType: "input_required", inputRequests: rounds[round], requestState: keepsState ? states[round] : undefined };
}

function listen(id, { notifications }, reply) {
  const _meta = { [key("subscriptionId")]: id };
  const announce = (list) => notifications[`${list}ListChanged`] && reply.notify(`${list}/list_changed`, { _meta });
  reply.notify("subscriptions/acknowledged", { notifications, _meta });
  changes.on("list", announce);
  reply.onClose(() => changes.off("list", announce));
}

const handlers = {
  ...methods,
  "server/discover": () => ({ supportedVersions: [REVISION], capabilities, _meta: { [key("serverInfo")]: serverInfo } }),
};

export async function serve(_, { id, method, params }, reply) {
  if (id === undefined) return reply.empty(202);
  if (method === "subscriptions/listen") return listen(id, params, reply);
  const least = params._meta[key("logLevel")];
  const context = {
    capabilities: params._meta[key("clientCapabilities")],
    resourceNotFound: -32602,
    notify: reply.notify,
    log: (level, data) => least && isLogged(level, least) && reply.notify("message", { level, data }),
    ask: (dialogue) => askInRounds(params, dialogue),
  };
  const outcome = (await handlers[method]?.(params, context)) ?? failure(-32601, "No such method");
  if (outcome.error) return reply.finish(outcome, { [-32021]: 400, [-32601]: 404 }[outcome.error.code]);
  const caching = /list$|read$|discover$/.test(method) && { ttlMs: 0, cacheScope: "private" };
  reply.finish({ resultType: "complete", ...caching, ...outcome });
}
