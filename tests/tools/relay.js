// relay.js MAJOR URL TOKEN: an official TypeScript client with its default settings. Each line of its input is a tool's
// name and arguments. It makes that call, and prints the content of the result on one line.
import { createInterface } from "node:readline";

const [major, url, token] = process.argv.slice(2);
const modules =
  major === "1"
    ? ["@modelcontextprotocol/sdk/client/index.js", "@modelcontextprotocol/sdk/client/streamableHttp.js"]
    : ["@modelcontextprotocol/client"];
const { Client, StreamableHTTPClientTransport } = Object.assign({}, ...(await Promise.all(modules.map((name) => import(name)))));

const client = new Client({ name: "test", version: "1" });
const requestInit = { headers: { authorization: `Bearer ${token}` } };
await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit }));
for await (const line of createInterface({ input: process.stdin })) {
  const [name, args] = JSON.parse(line);
  console.log(JSON.stringify((await client.callTool({ name, arguments: args })).content));
}
await client.close();
