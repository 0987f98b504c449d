// link-client.js MAJOR URL TOKEN FILE: calls `read` with an official TypeScript client that declares URL elicitation,
// and prints the result. It accepts a link, and writes it to FILE in place of opening it.
import { writeFileSync } from "node:fs";

const [major, url, token, file] = process.argv.slice(2);
const info = { name: "test", version: "1" };
const capabilities = { elicitation: { url: {} } };
const accept = ({ params }) => {
  writeFileSync(file, params.url);
  return { action: "accept" };
};

const options = { requestInit: { headers: { authorization: `Bearer ${token}` } } };
let client;
if (major === "1") {
  const { Client } = await import("@modelcontextprotocol/sdk/client/index.js");
  const { StreamableHTTPClientTransport } = await import("@modelcontextprotocol/sdk/client/streamableHttp.js");
  const { ElicitRequestSchema } = await import("@modelcontextprotocol/sdk/types.js");
  client = new Client(info, { capabilities });
  client.setRequestHandler(ElicitRequestSchema, accept);
  await client.connect(new StreamableHTTPClientTransport(new URL(url), options));
} else {
  const { Client, StreamableHTTPClientTransport } = await import("@modelcontextprotocol/client");
  client = new Client(info, { capabilities, versionNegotiation: { mode: "auto" } });
  client.setRequestHandler("elicitation/create", accept);
  await client.connect(new StreamableHTTPClientTransport(new URL(url), options));
}

await client.listTools();
const result = await client.callTool({ name: "read", arguments: {} });
await client.close();
console.log(JSON.stringify(result));
