// staff-client.js URL USER CALLS: the official client, given nothing but the URL, signs in to staff-provider.js as USER. It
// lists the tools, makes the calls, and prints what came back.
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { interactiveLogin } from "./interactive-login.js";

const [url, user, calls] = process.argv.slice(2);
let client, transport;
const { authProvider, loggedIn } = interactiveLogin(() => transport, user);

await loggedIn(() => {
  client = new Client({ name: "test", version: "1" }, { versionNegotiation: { mode: "auto" } });
  transport = new StreamableHTTPClientTransport(new URL(url), { authProvider });
  return client.connect(transport);
});
const { tools } = await client.listTools();
const results = [];
for (const [name, args] of JSON.parse(calls)) {
  results.push(await client.callTool({ name, arguments: args }));
}
await client.close();
console.log(JSON.stringify({ tools, results }));
