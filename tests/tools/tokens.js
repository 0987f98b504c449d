// tokens.js ISSUER [RESOURCE [USER]]: logs in as the client `agent`, and prints all the tokens that it gets. The issuer is
// provider.js or, with a user, staff-provider.js.
import { createHash, randomBytes } from "node:crypto";
import { browse, redirectUrl } from "./browser.js";

const [issuer, resource, user] = process.argv.slice(2);
const verifier = randomBytes(32).toString("base64url");
const common = { client_id: "agent", redirect_uri: redirectUrl, ...(resource && { resource }) };

const login = new URLSearchParams({
  ...common,
  ...(user && { login_hint: user }),
  response_type: "code",
  // The provider gives a refresh token only after asking for consent.
  prompt: "consent",
  scope: resource ? "openid offline_access orders:read" : "openid offline_access",
  code_challenge: createHash("sha256").update(verifier).digest("base64url"),
  code_challenge_method: "S256",
});
const code = (await browse(new URL(`${issuer}/auth?${login}`))).get("code");

const body = new URLSearchParams({ ...common, grant_type: "authorization_code", code, code_verifier: verifier });
const response = await fetch(`${issuer}/token`, { method: "POST", body });
if (!response.ok) throw new Error(await response.text());
console.log(await response.text());
