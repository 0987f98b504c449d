// The tools, prompts and resources that the conformance scenarios ask for by name, in either generation.
import { EventEmitter } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";

export const failure = (code, message, data) => ({ error: { code, message, data } });
export const serverInfo = { name: "fixture", version: "1" };
export const capabilities = { tools: { listChanged: true }, prompts: { listChanged: true }, resources: { subscribe: true }, completions: {}, logging: {} };
/** Emits `list` with the name of a list that has changed. */
export const changes = new EventEmitter().setMaxListeners(0);

const LEVELS = ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"];
export const isLogged = (level, least) => LEVELS.indexOf(level) >= LEVELS.indexOf(least);

const text = (said) => ({ type: "text", text: said });
const says = (said) => ({ content: [text(said)] });
const image = { type: "image", data: "iVBORw0KGgo=", mimeType: "image/png" };
const embedded = (uri) => ({ type: "resource", resource: { uri, mimeType: "text/plain", text: "embedded" } });
const messages = (...blocks) => ({ messages: blocks.map((content) => ({ role: "user", content })) });

const form = (properties) => ({ method: "elicitation/create", params: { message: "Fill in", requestedSchema: { type: "object", properties } } });
const field = (name, type = "string") => form({ [name]: { type } });
const sampling = { method: "sampling/createMessage", params: { ...messages(text("Say something")), maxTokens: 10 } };
const roots = { method: "roots/list", params: {} };
const choices = ["a", "b"];
const titled = choices.map((value) => ({ const: value, title: value }));

const answered = (answers) => `state-ok ${JSON.stringify(answers)}`;
/** Each round has its questions by name. `keepsState` makes a stateless server send a `requestState`. */
const asksInRounds = (rounds, settings) => (_, { ask }) => ask({ rounds, done: (answers) => says(answered(answers)), ...settings });
const asks = (questions, settings) => asksInRounds([questions], settings);
const thrice = (report) => async (params, context) => {
  for (const step of [0, 50, 100]) {
    report(step, params, context);
    await sleep(20);
  }
  return says("done");
};
const logs = thrice((step, _, { log }) => log("info", step));
const reportsProgress = thrice((progress, { _meta }, { notify }) => {
  if (_meta?.progressToken !== undefined) notify("progress", { progressToken: _meta.progressToken, progress, total: 100 });
});
const announces = (list) => () => {
  changes.emit("list", list);
  return says("changed");
};

const tools = {
  test_simple_text: () => says("text"),
  test_image_content: () => ({ content: [image] }),
  test_audio_content: () => ({ content: [{ type: "audio", data: "UklGRg==", mimeType: "audio/wav" }] }),
  test_embedded_resource: () => ({ content: [embedded("test://embedded-resource")] }),
  test_multiple_content_types: () => ({ content: [text("text"), image, embedded("test://mixed")] }),
  test_error_handling: () => ({ ...says("it failed"), isError: true }),
  test_tool_with_logging: logs,
  test_tool_with_progress: reportsProgress,
  test_logging_tool: logs,
  test_sampling: asks({ sampling }),
  test_elicitation: asks({ user: form({ username: { type: "string" }, email: { type: "string" } }) }),
  test_elicitation_sep1034_defaults: asks({ defaults: form({
    name: { type: "string", default: "John Doe" },
    age: { type: "integer", default: 30 },
    score: { type: "number", default: 95.5 },
    status: { type: "string", enum: ["active", "inactive", "pending"], default: "active" },
    verified: { type: "boolean", default: true },
  }) }),
  test_elicitation_sep1330_enums: asks({ enums: form({
    untitledSingle: { type: "string", enum: choices },
    titledSingle: { type: "string", oneOf: titled },
    legacyEnum: { type: "string", enum: choices, enumNames: choices },
    untitledMulti: { type: "array", items: { type: "string", enum: choices } },
    titledMulti: { type: "array", items: { anyOf: titled } },
  }) }),
  test_missing_capability: asks({ sampling }),
  test_streaming_elicitation: asks({ name: field("name") }),
  test_trigger_tool_change: announces("tools"),
  test_trigger_prompt_change: announces("prompts"),
  test_input_required_result_elicitation: asks({ user_name: field("name") }),
  test_input_required_result_sampling: asks({ capital_question: sampling }),
  test_input_required_result_list_roots: asks({ client_roots: roots }),
  test_input_required_result_request_state: asks({ confirm: field("ok", "boolean") }, { keepsState: true }),
  test_input_required_result_tampered_state: asks({ confirm: field("ok", "boolean") }, { keepsState: true }),
  test_input_required_result_multiple_inputs: asks({ user_name: field("name"), greeting: sampling, client_roots: roots }, { keepsState: true }),
  test_input_required_result_multi_round:
    asksInRounds([{ step1: field("name") }, { step2: field("color") }], { keepsState: true, done: () => says("done") }),
  test_input_required_result_capabilities: (params, context) => {
    const { capabilities } = context;
    return asks({ ...(capabilities.sampling && { sampling }), ...(capabilities.elicitation && { name: field("name") }) })(params, context);
  },
};

const prompts = {
  test_simple_prompt: () => messages(text("text")),
  test_prompt_with_arguments: ({ arguments: args }) => messages(text(`${args.arg1} ${args.arg2}`)),
  test_prompt_with_embedded_resource: ({ arguments: args }) => messages(embedded(args.resourceUri)),
  test_prompt_with_image: () => messages(image),
  test_input_required_result_prompt: asks({ user_context: field("context") }, { done: (answers) => messages(text(answered(answers))) }),
};

const resources = {
  "test://static-text": { mimeType: "text/plain", text: "text" },
  "test://static-binary": { mimeType: image.mimeType, blob: image.data },
  "test://template/123/data": { mimeType: "application/json", text: '{"id":"123"}' },
};

const listed = (offers, more) => Object.keys(offers).map((name) => ({ name, description: name, ...more(name) }));

/** The methods that both generations have. */
export const methods = {
  "tools/list": () => ({ tools: listed(tools, () => ({ inputSchema: { type: "object" } })) }),
  "tools/call": (params, context) => tools[params.name]?.(params, context) ?? failure(-32602, "No such tool"),
  "prompts/list": () => ({ prompts: listed(prompts, () => ({})) }),
  "prompts/get": (params, context) => prompts[params.name]?.(params, context) ?? failure(-32602, "No such prompt"),
  "resources/list": () => ({ resources: listed(resources, (uri) => ({ uri })) }),
  "resources/templates/list": () => ({ resourceTemplates: [{ name: "data", uriTemplate: "test://template/{id}/data" }] }),
  "resources/read": ({ uri }, { resourceNotFound }) =>
    uri in resources ? { contents: [{ uri, ...resources[uri] }] } : failure(resourceNotFound, "No such resource", { uri }),
  "completion/complete": () => ({ completion: { values: [] } }),
};
