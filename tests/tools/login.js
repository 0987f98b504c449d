// login.js URL: the official client, given nothing but the URL, logs in, reads, and steps up to write.
import { Client, StreamableHTTPClientTransport, UnauthorizedError } from "@modelcontextprotocol/client";
import { browse, redirectUrl } from "./browser.js";

const url = new URL(process.argv[2]);
const [kept, logins] = [{}, []];

const authProvider = {
  redirectUrl,
  clientMetadata: { redirect_uris: [redirectUrl], grant_types: ["authorization_code"], token_endpoint_auth_method: "none" },
  redirectToAuthorization: (location) => logins.push(location),
};
for (const name of ["clientInformation", "tokens", "codeVerifier", "discoveryState"]) {
  authProvider[name] = () => kept[name];
  authProvider[`save${name[0].toUpperCase()}${name.slice(1)}`] = (value) => (kept[name] = value);
}

let client, transport;
async function loggedIn(action) {
  try {
    return await action();
  } catch (error) {
    if (!(error instanceof UnauthorizedError)) throw error;
    await transport.finishAuth(await browse(logins.at(-1)));
    return action();
  }
}

await loggedIn(() => {
  [client, transport] = [new Client({ name: "test", version: "1" }), new StreamableHTTPClientTransport(url, { authProvider })];
  return client.connect(transport);
});
const { tools } = await client.listTools();
const results = [await client.callTool({ name: "read" }), await loggedIn(() => client.callTool({ name: "plain" }))];
await client.close();
const asked = logins.map(({ searchParams }) => Object.fromEntries(searchParams));
console.log(JSON.stringify({ tools, results, asked, token: kept.tokens.access_token }));
