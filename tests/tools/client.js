// client.js MAJOR URL TOKEN CALLS: lists the tools with an official TypeScript client, makes the
// calls, and prints what came back. It says yes to every question. MAJOR may also be `mcp-remote`, for version 1 over stdio.
const [major, url, token, calls] = process.argv.slice(2);
const info = { name: "test", version: "1" };
const capabilities = { elicitation: {}, sampling: {} };
const seen = { progress: 0, questions: [], results: [] };
const onprogress = () => seen.progress++;
const sample = () => ({ role: "assistant", model: "test", content: { type: "text", text: "sampled" } });
const accept = ({ params }) => {
  seen.questions.push(params.message);
  return { action: "accept", content: params.requestedSchema.required ? { name: "Ada" } : {} };
};

const options = { requestInit: { headers: { authorization: `Bearer ${token}` } } };
let client, call;
if (major !== "2") {
  const { Client } = await import("@modelcontextprotocol/sdk/client/index.js");
  const { StreamableHTTPClientTransport } = await import("@modelcontextprotocol/sdk/client/streamableHttp.js");
  const { CreateMessageRequestSchema, ElicitRequestSchema } = await import("@modelcontextprotocol/sdk/types.js");
  client = new Client(info, { capabilities });
  client.setRequestHandler(ElicitRequestSchema, accept);
  client.setRequestHandler(CreateMessageRequestSchema, sample);
  const bridge = major === "mcp-remote" && (await import("./mcp-remote-transport.js")).throughMcpRemote(url, token);
  await client.connect(bridge || new StreamableHTTPClientTransport(new URL(url), options));
  call = (params) => client.callTool(params, undefined, { onprogress });
} else {
  const { Client, StreamableHTTPClientTransport } = await import("@modelcontextprotocol/client");
  client = new Client(info, { capabilities, versionNegotiation: { mode: "auto" } });
  client.setRequestHandler("elicitation/create", accept);
  client.setRequestHandler("sampling/createMessage", sample);
  await client.connect(new StreamableHTTPClientTransport(new URL(url), options));
  call = (params) => client.callTool(params, { onprogress });
}

seen.tools = (await client.listTools()).tools;
for (const [name, args] of JSON.parse(calls)) {
  if (name === "resource") seen.results.push(await client.readResource({ uri: args }));
  else if (name === "prompt") seen.results.push(await client.getPrompt({ name: args }));
  else seen.results.push(await call({ name, arguments: args }));
}
await client.close();
console.log(JSON.stringify(seen));
