// The ways in which the servers of quirky-server.js depart from the specification, or use its rare forms.
//
// A transport is `stdio`, `json` or `events` (Streamable HTTP with either kind of body), or `sse` (HTTP+SSE).
// A quirk's `on` lists the transports that can have it, and its `limit` quotes docs/reference/compatibility.md where the gateway
// does not carry it. Each character of a text is written as one byte.
export const TRANSPORTS = ["stdio", "json", "events", "sse"];
const STREAMS = ["stdio", "events", "sse"];
const EVENT_STREAMS = ["events", "sse"];
const STREAMABLE = ["json", "events"];
const BYTE_ORDER_MARK = "\xef\xbb\xbf";

const RESULT = '{"resultType":"complete","content":[{"type":"text","text":"ok"}]}';
const ERROR = '{"code":1234,"message":"no"}';
const DEEP = "[".repeat(100) + "]".repeat(100);
const LOG = '{"jsonrpc":"2.0","method":"notifications/message","params":{"level":"error","data":"hello"}}';

const message = (id, members) => `{"jsonrpc":"2.0","id":${id},${members}}`;
export const answer = (id, result = RESULT) => message(id, `"result":${result}`);
const resultWith = (members) => RESULT.replace("{", `{${members},`);

// A quirk of one call has `messages`, which the transport frames, or `bytes`, which are written as they are. Both get
// the id of the request. It may also have the `status` and the `type` of an HTTP response.
const single = (write, more) => ({ messages: (id) => [write(id)], ...more });
const before = (write) => ({ on: STREAMS, messages: (id) => [write(id), answer(id)] });
const framed = (on, write, more) => ({ on, bytes: (id) => write(answer(id)), ...more });

export const calls = {
  "text-before": before(() => "ping"),
  "bracketed-text-before": before(() => "[INFO] {working}"),
  "number-before": before(() => "1767000000"),
  "empty-object-before": before(() => "{}"),
  "empty-array-before": before(() => "[]"),
  "blank-before": before(() => " "),
  "heartbeat-object-before": before(() => '{"type":"heartbeat","id":1}'),
  "cut-object-before": before(() => '{"level":"info","message":"cu'),
  "quoted-answer-before": before((id) => `Sending ${message(id, `"error":${ERROR}`)}`),
  "log-entry-with-the-id-before": before((id) => `{"level":"debug","id":${id},"result":{}}`),
  "log-entry-with-an-error-before": before(() => '{"level":"warn","error":{"code":5,"message":"cache miss"}}'),
  "unknown-notification-before": before(() => '{"jsonrpc":"2.0","method":"notifications/heartbeat"}'),
  "null-params-before": before(() => '{"jsonrpc":"2.0","method":"notifications/heartbeat","params":null}'),
  "deep-notification-before": before(() => LOG.replace('"hello"', DEEP)),
  "ping-before": before((id) => message(`"ping-${id}"`, '"method":"ping"')),
  "stray-answer-before": before(() => answer('"stray"')),
  "error-without-id-before": { ...before(() => message(null, `"error":${ERROR}`)), limit: "An error with a null id" },
  "malformed-answer-before": { ...before((id) => message(id, '"result":null')), limit: "A malformed answer" },
  "answered-twice": before(answer),

  "id-as-string": single((id) => answer(`"${id}"`)),
  "id-as-float": single((id) => answer(`${id}.0`)),
  "id-with-exponent": single((id) => answer(Number(id).toExponential())),
  "id-of-another-request": single(() => answer('"another"'), { on: ["events"], limit: "A result under another id" }),

  "extra-member": single((id) => message(id, `"took":1e999,"result":${RESULT}`)),
  "null-error": single((id) => message(id, `"result":${RESULT},"error":null`)),
  "null-result": single((id) => message(id, `"result":null,"error":${ERROR}`)),
  "null-method": single((id) => message(id, `"method":null,"result":${RESULT}`)),
  "result-and-error": single((id) => message(id, `"result":${RESULT},"error":${ERROR}`), {
    limit: "both a `result` and an `error`",
  }),
  "code-as-string": single((id) => message(id, `"error":${ERROR.replace("1234", '"1234"')}`)),
  "code-as-float": single((id) => message(id, `"error":${ERROR.replace("1234", "1234.0")}`)),
  "repeated-key": single((id) => answer(id, resultWith('"content":[]'))),
  "repeated-key-in-error": single((id) => message(id, `"error":${ERROR.replace("{", '{"code":1,')}`)),
  "not-a-number": single((id) => answer(id, resultWith('"_meta":{"mean":NaN,"least":-Infinity}'))),
  "huge-number": single((id) => answer(id, resultWith('"_meta":{"n":1e999}'))),
  "half-a-surrogate-pair-in-error": single((id) => message(id, `"error":${ERROR.replace("no", "\\ud83d")}`)),
  "deep-result": single((id) => answer(id, resultWith(`"_meta":{"n":${DEEP}}`))),
  "deep-error": single((id) => message(id, `"error":${ERROR.replace("{", `{"data":${DEEP},`)}`), {
    limit: "nested more than 64 levels",
  }),
  "batch": single((id) => `[${LOG},${answer(id)}]`),
  "padded": single((id) => ` \t${answer(id)} `),

  "line-with-carriage-return": framed(["stdio"], (text) => `${text}\r\n`),
  "body-with-byte-order-mark": framed(["json"], (text) => BYTE_ORDER_MARK + text),
  "body-on-many-lines": framed(["json"], (text) => JSON.stringify(JSON.parse(text), null, 2)),
  "stream-with-byte-order-mark": framed(["events"], (text) => `${BYTE_ORDER_MARK}data: ${text}\n\n`),
  "event-with-carriage-returns": framed(EVENT_STREAMS, (text) => `event: message\r\ndata: ${text}\r\n\r\n`),
  "event-on-many-lines": framed(EVENT_STREAMS, (text) => `data:${text.replace(",", ",\ndata:")}\n\n`),
  "event-of-another-type-before": framed(EVENT_STREAMS, (text) => `event: ping\ndata: {}\n\ndata: ${text}\n\n`),
  "comment-and-empty-event-before": framed(EVENT_STREAMS, (text) => `: hello\n\ndata:\n\nodd\ndata: ${text}\n\n`),
  "type-with-parameters": single(answer, { on: ["json"], type: "Application/JSON ; charset=UTF-8" }),
  "type-with-suffix": single(answer, { on: ["json"], type: "application/json-rpc" }),
  "status-201": single(answer, { on: STREAMABLE, status: 201 }),
  "error-with-status-500": single((id) => message(id, `"error":${ERROR}`), { on: ["json"], status: 500 }),
};

// A quirk of a whole server has any of these:
// - `call`: a quirk of its one tool, which would end some client's session and so fail the other calls.
// - `result(method, result)`: changes a result.
// - `messages(request, text)`: the messages to write in place of an answer.
// - `http(request, response, message)`: handles an HTTP request, and returns true if it has responded.
// - `opening`: the first bytes of an HTTP+SSE stream.
// - `compresses`, `answersOnGet`: flags that quirky-server.js acts on.
// These servers speak only the handshake revisions.
const respond = (response, status, text = "", headers = {}) => Boolean(response.writeHead(status, headers).end(text));
const respondTo = (method, ...rest) => ({
  on: ["json"],
  http: (request, response, sent) => (sent?.method ?? request.method) === method && respond(response, ...rest),
});
const changed = (method, change) => ({
  on: ["json"],
  result: (answered, result) => (answered === method ? change(result) : result),
});
const toolWith = (members) => changed("tools/list", ({ tools }) => ({ tools: [{ ...tools[0], ...members }] }));
const idsAs = (write) => ({ messages: ({ id }, text) => [text.replace(`"id":${id},`, `"id":${write(id)},`)] });
const INITIALIZED = "notifications/initialized";
const JSON_TYPE = { "content-type": "application/json" };

export const servers = {
  "latin-1": { call: single((id) => answer(id, RESULT.replace("ok", "ok caf\xe9"))) },
  "ids-of-32-bits": idsAs((id) => id | 0),
  "ids-as-strings": idsAs((id) => `"${id}"`),
  "ids-of-16-bits": { ...idsAs((id) => id % 65536), on: ["json"], limit: "fewer than 31 bits" },
  "heartbeat-before-every-answer": { on: STREAMS, messages: (_, text) => ["ping", LOG, text] },
  "heartbeat-before-the-endpoint": { on: ["sse"], opening: "event: ping\ndata: 1\n\n" },

  "revision-2024-11-05": changed("initialize", (result) => ({ ...result, protocolVersion: "2024-11-05" })),
  "no-capabilities": changed("initialize", (result) => ({ ...result, capabilities: {} })),
  "null-cursor": changed("tools/list", (result) => ({ ...result, nextCursor: null })),
  "empty-cursor": changed("tools/list", (result) => ({ ...result, nextCursor: "" })),
  "null-members-of-a-tool": toolWith({ description: null, annotations: null, outputSchema: null }),
  "null-annotation": toolWith({ annotations: { title: null, readOnlyHint: true } }),
  "loose-schema": toolWith({
    inputSchema: { type: "object", properties: { a: { type: "any", examples: "x", required: false, pattern: "a\\Z" } } },
  }),
  "empty-schema": toolWith({ inputSchema: {} }),
  "half-a-surrogate-pair-in-a-tool": { ...toolWith({ description: "\ud83d" }), limit: "A tool whose definition has" },
  "invalid-schema": {
    ...toolWith({ inputSchema: { type: "object", properties: { a: { type: "text" } } } }),
    limit: "is otherwise unusable",
  },

  "initialized-gets-200": respondTo(INITIALIZED, 200, "OK"),
  "initialized-gets-204": respondTo(INITIALIZED, 204),
  "initialized-gets-an-error": respondTo(INITIALIZED, 200, message(null, `"error":${ERROR}`), JSON_TYPE),
  "initialized-gets-400": { ...respondTo(INITIALIZED, 400), limit: "An error status for" },
  "get-gets-404": respondTo("GET", 404),
  "get-gets-500": respondTo("GET", 500),
  "get-gets-a-page": respondTo("GET", 200, "<html>", { "content-type": "text/html" }),
  "discover-gets-400": respondTo("server/discover", 400, "Unknown method"),
  "discover-gets-404": respondTo("server/discover", 404),
  "discover-gets-500": respondTo("server/discover", 500),

  "cookie": {
    on: ["json"],
    http(request, response, sent) {
      response.setHeader("set-cookie", "node=1; Path=/");
      const isFirst = ["server/discover", "initialize"].includes(sent?.method);
      return !isFirst && request.headers.cookie !== "node=1" && respond(response, 404);
    },
  },
  "redirect": {
    on: ["json"],
    http: ({ url }, response) => !url.endsWith("/") && respond(response, 307, "", { location: `${url}/` }),
    limit: "A redirect",
  },
  "always-compressed": { on: ["json"], compresses: true, limit: "A compressed body" },
  "answer-on-the-get-stream": { on: ["json"], answersOnGet: true, limit: "An answer on the GET stream" },
};
