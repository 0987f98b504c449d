// staff-provider.js CONSOLE_CALLBACK_URL [pairwise]: a real OpenID provider for the console and for agents. Anyone signs in
// with any user name, and has the role of the same name. `oid` is that name for every client, also where `sub` is pairwise.
import { createHash, generateKeyPairSync, randomUUID } from "node:crypto";
import { createServer } from "node:http";
import Provider from "oidc-provider";
import { redirectUrl } from "./browser.js";

const [callback, subjectType = "public"] = process.argv.slice(2);
const port = process.env.PORT;
const key = generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" });
const provider = new Provider(`http://127.0.0.1:${port}`, {
  jwks: { keys: [{ ...key, kid: randomUUID() }] },
  clients: [
    { client_id: "console", client_secret: "secret", redirect_uris: [callback], subject_type: subjectType },
    { client_id: "agent", token_endpoint_auth_method: "none", redirect_uris: [redirectUrl], subject_type: subjectType },
  ],
  subjectTypes: [subjectType],
  pairwiseIdentifier: (_context, name, client) => createHash("sha256").update(`${client.clientId} ${name}`).digest("hex"),
  claims: { openid: ["sub", "oid", "roles"] },
  findAccount: (_context, name) => ({ accountId: name, claims: () => ({ sub: name, oid: name, roles: [name] }) }),
  pkce: { required: () => true },
  extraTokenClaims: (_context, token) => ({ roles: [token.accountId] }),
  features: {
    devInteractions: { enabled: false },
    registration: { enabled: true },
    resourceIndicators: { getResourceServerInfo: () => ({ scope: "", accessTokenFormat: "jwt" }) },
  },
});

async function signIn(request, response) {
  const { params } = await provider.interactionDetails(request, response);
  const accountId = new URL(request.url, provider.issuer).searchParams.get("user") ?? params.login_hint;
  if (!accountId) {
    response.setHeader("content-type", "text/html");
    return response.end('<form><label>User name <input name="user"></label><button>Continue</button></form>');
  }
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope ?? "openid");
  await provider.interactionFinished(request, response, { login: { accountId }, consent: { grantId: await grant.save() } });
}

const serve = provider.callback();
createServer((request, response) => (request.url.startsWith("/interaction/") ? signIn : serve)(request, response)).listen(port, "127.0.0.1");
