// notes-provider.js TOKENS_FILE SECONDS CALLBACK_URLS: a real OAuth provider, in front of a server of notes. Anyone logs
// in to any account. Clients register themselves, except `app`, whose secret is `app-secret` and which has CALLBACK_URLS.
// A login's first access token lasts SECONDS, and a refreshed one an hour. TOKENS_FILE gets every token, each on a line.
import { generateKeyPairSync, randomUUID } from "node:crypto";
import { appendFileSync } from "node:fs";
import { createServer } from "node:http";
import Provider from "oidc-provider";

const [tokensFile, seconds, callbacks] = process.argv.slice(2);
const port = process.env.PORT;
const key = generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" });
const scopes = ["notes:read", "notes:write"];
const app = { client_id: "app", client_secret: "app-secret", grant_types: ["authorization_code", "refresh_token"], redirect_uris: callbacks.split(" ") };
// To a browser, `localhost` is another site than the gateway at 127.0.0.1, as a hosted provider is.
const provider = new Provider(`http://localhost:${port}`, {
  jwks: { keys: [{ ...key, kid: randomUUID() }] },
  scopes: ["openid", "offline_access", ...scopes],
  clients: [{ client_id: "server", client_secret: "server-secret", grant_types: [], response_types: [] }, app],
  rotateRefreshToken: true,
  ttl: { AccessToken: (_context, token) => (token.gty.includes("refresh_token") ? 3600 : Number(seconds)) },
  features: {
    clientIdMetadataDocument: { enabled: true, ack: "draft-03", allowFetch: (_context, id) => id.startsWith("https://127.0.0.1:") },
    devInteractions: { enabled: false },
    introspection: { enabled: true, allowedPolicy: (_context, client) => client.clientId === "server" },
    registration: { enabled: true },
    revocation: { enabled: true },
    resourceIndicators: { getResourceServerInfo: () => ({ scope: scopes.join(" "), accessTokenFormat: "opaque" }) },
  },
  // It reads the gateway's client metadata document. This stands in for a load balancer that ends TLS.
  fetch: (url, { headers, signal }) => fetch(String(url).replace("https:", "http:"), { headers, signal }),
  // The default page loads a font from the internet.
  renderError: (context, error) => void (context.body = error),
});
provider.on("grant.success", ({ body }) => {
  for (const token of [body.access_token, body.refresh_token].filter(Boolean)) appendFileSync(tokensFile, `${token}\n`);
});

async function logIn(request, response) {
  const { params } = await provider.interactionDetails(request, response);
  const accountId = new URL(request.url, provider.issuer).searchParams.get("account");
  if (!accountId) {
    response.setHeader("content-type", "text/html");
    return response.end('<form><label>Account <input name="account"></label><button>Allow</button></form>');
  }
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  if (params.resource) grant.addResourceScope(params.resource, params.scope);
  await provider.interactionFinished(request, response, { login: { accountId }, consent: { grantId: await grant.save() } });
}

const serve = provider.callback();
createServer((request, response) => (request.url.startsWith("/interaction/") ? logIn : serve)(request, response)).listen(port, "127.0.0.1");
