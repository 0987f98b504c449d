// The OAuth login of an official client that was given nothing but a URL.
import { UnauthorizedError } from "@modelcontextprotocol/client";
import { browse, redirectUrl } from "./browser.js";

/** `currentTransport` gives the client's transport. With `user`, the person signs in to staff-provider.js under that name. */
export function interactiveLogin(currentTransport, user) {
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

  /** Runs `action`. If the gateway asks for a login, it logs in and runs `action` again. */
  async function loggedIn(action) {
    try {
      return await action();
    } catch (error) {
      if (!(error instanceof UnauthorizedError)) throw error;
      const location = new URL(logins.at(-1));
      if (user) location.searchParams.set("login_hint", user);
      await currentTransport().finishAuth(await browse(location));
      return action();
    }
  }
  return { authProvider, loggedIn, logins };
}
