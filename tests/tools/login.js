// login.js URL: the official client, given nothing but the URL, logs in, reads, and steps up to write.
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { interactiveLogin } from "./interactive-login.js";

const url = new URL(process.argv[2]);
let client, transport;
const { authProvider, loggedIn, logins } = interactiveLogin(() => transport);

await loggedIn(() => {
  [client, transport] = [new Client({ name: "test", version: "1" }), new StreamableHTTPClientTransport(url, { authProvider })];
  return client.connect(transport);
});
const { tools } = await client.listTools();
const results = [await client.callTool({ name: "read" }), await loggedIn(() => client.callTool({ name: "plain" }))];
await client.close();
const asked = logins.map(({ searchParams }) => Object.fromEntries(searchParams));
console.log(JSON.stringify({ tools, results, asked, token: authProvider.tokens().access_token }));
