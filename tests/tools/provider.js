// provider.js: a real OpenID provider, with a new key at each start, whose one user agrees to everything.
import { generateKeyPairSync, randomUUID } from "node:crypto";
import { createServer } from "node:http";
import Provider from "oidc-provider";

const port = process.env.PORT;
const key = generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" });
const scopes = ["orders:read", "orders:refund"];
const provider = new Provider(`http://127.0.0.1:${port}`, {
  jwks: { keys: [{ ...key, kid: randomUUID() }] },
  scopes: ["openid", "offline_access", ...scopes],
  clients: [
    { client_id: "agent", token_endpoint_auth_method: "none", grant_types: ["authorization_code", "refresh_token"], redirect_uris: ["http://127.0.0.1:1/callback"] },
    { client_id: "gateway", client_secret: "secret", grant_types: [], response_types: [] },
  ],
  // A client registers with the scopes that it needs first, and may ask for more later.
  extraClientMetadata: { properties: ["scope"], validator: (_context, _key, _value, metadata) => void delete metadata.scope },
  pkce: { required: () => true },
  features: {
    devInteractions: { enabled: false },
    introspection: { enabled: true, allowedPolicy: (_context, client) => client.clientId === "gateway" },
    registration: { enabled: true },
    resourceIndicators: { getResourceServerInfo: () => ({ scope: scopes.join(" "), accessTokenFormat: "jwt" }) },
  },
});

async function agree(request, response) {
  const { params } = await provider.interactionDetails(request, response);
  const grant = new provider.Grant({ accountId: "user", clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  if (params.resource) grant.addResourceScope(params.resource, params.scope);
  await provider.interactionFinished(request, response, { login: { accountId: "user" }, consent: { grantId: await grant.save() } });
}

const serve = provider.callback();
createServer((request, response) => (request.url.startsWith("/interaction/") ? agree : serve)(request, response)).listen(port, "127.0.0.1");
