// notes-server.js PROVIDER_URL: a server of the official SDK, which takes the tokens of notes-provider.js. `whoami` needs
// the scope `notes:read`, and `add_note` needs `notes:write`.
import { InvalidTokenError } from "@modelcontextprotocol/sdk/server/auth/errors.js";
import { requireBearerAuth } from "@modelcontextprotocol/sdk/server/auth/middleware/bearerAuth.js";
import { getOAuthProtectedResourceMetadataUrl, mcpAuthMetadataRouter } from "@modelcontextprotocol/sdk/server/auth/router.js";
import { createMcpExpressApp } from "@modelcontextprotocol/sdk/server/express.js";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";

const resource = new URL(`http://127.0.0.1:${process.env.PORT}/mcp`);
const oauthMetadata = await (await fetch(`${process.argv[2]}/.well-known/openid-configuration`)).json();

async function verifyAccessToken(token) {
  const headers = { authorization: `Basic ${btoa("server:server-secret")}` };
  const answer = await fetch(oauthMetadata.introspection_endpoint, { method: "POST", headers, body: new URLSearchParams({ token }) });
  const { active, aud, client_id: clientId, exp: expiresAt, scope, sub } = await answer.json();
  if (!active || aud !== resource.href) throw new InvalidTokenError("The token is not valid here");
  return { token, clientId, expiresAt, scopes: scope.split(" "), extra: { account: sub } };
}

function requireScope(request, response, next) {
  const requiredScopes = [request.body?.params?.name === "add_note" ? "notes:write" : "notes:read"];
  const resourceMetadataUrl = getOAuthProtectedResourceMetadataUrl(resource);
  return requireBearerAuth({ verifier: { verifyAccessToken }, requiredScopes, resourceMetadataUrl })(request, response, next);
}

// The token is also given backwards, which the gateway does not redact, so that a test can tell which one arrived.
function whoami({ authInfo: { token, extra } }) {
  const text = JSON.stringify({ account: extra.account, token, backwards: [...token].reverse().join("") });
  return { content: [{ type: "text", text }] };
}

async function serve(request, response) {
  const server = new McpServer({ name: "notes", version: "1" });
  server.registerTool("whoami", { description: "Names the account.", annotations: { readOnlyHint: true } }, whoami);
  server.registerTool("add_note", { description: "Adds a note." }, whoami);
  const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: undefined });
  response.on("close", () => server.close());
  await server.connect(transport);
  await transport.handleRequest(request, response, request.body);
}

const app = createMcpExpressApp();
app.use(mcpAuthMetadataRouter({ oauthMetadata, resourceServerUrl: resource, scopesSupported: ["notes:read", "notes:write"] }));
app.post("/mcp", requireScope, serve);
app.all("/mcp", (_request, response) => response.sendStatus(405));
app.listen(process.env.PORT, "127.0.0.1");
