// console-connections.js SCENARIO LINK [ARGUMENT...]: people connect their accounts at a server of notes. LINK is the one
// in LOGIN_REQUIRED. The tests in upstream_login/real set each scenario up. NAME has the console key `NAME-console`, and
// the account `NAME@notes`.
import assert from "node:assert/strict";
import { heading, inBrowser, inspect, press, sees } from "./console-browser.js";

const [scenario, link, ...rest] = process.argv.slice(2);
const connections = new URL("/console/connections", link).href;

async function signIn(page, person) {
  await page.getByLabel("Console key").fill(`${person}-console`);
  await press(page, "Sign in");
  await page.getByRole("heading", { name: /^Connect/ }).waitFor();
}

/** A browser of its own, in which `person` has opened `url`. */
async function opens(page, person, url) {
  const own = await page.context().browser().newPage();
  own.setDefaultTimeout(60_000);
  await own.goto(url);
  await signIn(own, person);
  return own;
}

/** Submits the form of the connect page, and returns the URL at the provider to which that leads. */
async function leaveForProvider(page) {
  const leaving = page.waitForRequest((request) => request.url().includes("code_challenge="));
  await page.getByRole("main").getByRole("button").click();
  return (await leaving).url();
}

/** Logs in at the provider, and returns the gateway's response to the callback. */
async function logIn(page, person) {
  // FastMCP's OAuth proxy first asks for consent on a page of its own.
  const [consent, account] = [page.getByRole("button", { name: "Allow Access" }), page.getByLabel("Account", { exact: true })];
  await consent.or(account).waitFor();
  if (await consent.isVisible()) await consent.click();
  await account.fill(`${person}@notes`);
  const callback = page.waitForResponse((response) => response.url().startsWith(`${link}/callback`));
  await press(page, "Allow");
  return callback;
}

async function connect(page, person) {
  await leaveForProvider(page);
  await logIn(page, person);
  await heading(page, "Connections");
  await page.getByRole("button", { name: "Disconnect" }).waitFor();
}

const scenarios = {
  /** Each of the people opens the same link, and connects. */
  connect: (people) =>
    inBrowser({}, async (page) => {
      for (const person of people) {
        await page.context().clearCookies();
        await page.goto(link);
        await signIn(page, person);
        await connect(page, person);
      }
    }),

  /** It works on a phone and without JavaScript. */
  disconnect: ([person]) =>
    inBrowser({ javaScriptEnabled: false, viewport: { width: 375, height: 740 } }, async (page) => {
      await page.goto(connections);
      await signIn(page, person);
      await page.getByRole("button", { name: "Disconnect" }).click();
      await sees(page, "Not connected");
    }),

  /** Alice starts to connect, and has Bob finish at the provider. */
  passOn: () =>
    inBrowser({}, async (alice) => {
      await alice.goto(link);
      await signIn(alice, "alice");
      const halfWay = await leaveForProvider(alice);
      const bob = await opens(alice, "bob", link);
      await bob.goto(halfWay);
      const callback = await logIn(bob, "bob");
      assert.equal(callback.status(), 400);
      // The address of Bob's error page is of no use to her either.
      assert.equal((await alice.goto(callback.url())).status(), 400);

      // The same holds if he is not signed in to the console.
      await alice.goto(link);
      await bob.context().clearCookies();
      await bob.goto(await leaveForProvider(alice));
      const unknown = await logIn(bob, "bob");
      assert.equal(unknown.status(), 401);
      assert.equal((await alice.goto(unknown.url())).status(), 400);
    }),

  /** Every page, in each of its states. */
  tour: () =>
    inBrowser({}, async (page) => {
      await page.goto(connections);
      await signIn(page, "alice");
      await inspect(page, "connections-none");
      await page.goto(link);
      await sees(page, "notes:read");
      await inspect(page, "connect");
      await connect(page, "alice");
      await inspect(page, "connections");
      await page.goto(`${link}/callback?state=unknown&code=unknown`);
      await inspect(page, "connect-refused");
      await page.context().clearCookies();
      await page.goto(connections);
      await signIn(page, "operator");
      await inspect(page, "connections-operator");
    }),
};

await scenarios[scenario](rest);
