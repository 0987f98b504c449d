// Stands in for the browser of a person who logs in.
export const redirectUrl = "http://127.0.0.1:1/callback";

/** Follows the provider's redirects as a browser would, up to the callback. */
export async function browse(location) {
  const cookies = [];
  while (!location.href.startsWith(redirectUrl)) {
    const response = await fetch(location, { redirect: "manual", headers: { cookie: cookies.join("; ") } });
    if (!response.headers.has("location")) throw new Error(await response.text());
    cookies.unshift(...response.headers.getSetCookie().map((cookie) => cookie.split(";")[0]));
    location = new URL(response.headers.get("location"), location);
  }
  return location.searchParams;
}
