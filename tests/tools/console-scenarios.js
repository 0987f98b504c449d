// console-scenarios.js SCENARIO CONSOLE_URL [ARGUMENT...]: what people do in the console. console_browser.rs sets each one up.
import assert from "node:assert/strict";
import { follow, heading, inBrowser, inspect, press, sees, signInAtProvider } from "./console-browser.js";

const [scenario, base, ...rest] = process.argv.slice(2);

const scenarios = {
  /** An operator signs in at the provider, opens every page of the navigation, and signs out. */
  tour: () =>
    inBrowser({}, async (page) => {
      await page.goto(`${base}/servers`);
      await inspect(page, "sign-in");
      await signInAtProvider(page, "platform");
      await heading(page, "Servers");
      assert.equal(await page.evaluate(() => document.cookie), "");
      const navigation = page.getByRole("navigation", { name: "Pages" });
      const names = await navigation.getByRole("link").allInnerTexts();
      assert.equal(names.length, 7);
      for (const name of names.map((text) => text.trim())) {
        await navigation.getByRole("link", { name }).click();
        await heading(page, name);
        await inspect(page, name.toLowerCase().replace(" ", "-"));
      }
      await page.goto(`${base}/writes/none`);
      await inspect(page, "not-found");
      await press(page, "Sign out");
      await sees(page, "You have signed out.");
      await page.goto(`${base}/servers`);
      await heading(page, "Sign in");
    }),

  /** An operator looks at the paths for a leak and at a call that one of them holds, and clears the agent's labels. */
  leak: ([held]) =>
    inBrowser({}, async (page) => {
      await page.goto(`${base}/access`);
      await signInAtProvider(page, "platform");
      const paths = page.getByRole("figure", { name: "Paths of role support" }).first();
      assert.deepEqual(await paths.locator(".badge").allInnerTexts(), ["Open", "Conditional", "Closed"]);
      await inspect(page, "flows");
      await page.goto(held);
      await sees(page, "Looked up by the gateway");
      await sees(page, "Labels on the agent's earlier calls");
      await inspect(page, "approval-with-labels");
      await page.goto(`${base}/callers`);
      await page.getByLabel("Subject whose labels to show").fill("alice");
      await press(page, "Show labels");
      await heading(page, "Labels");
      await inspect(page, "labels");
      await press(page, "Clear");
      await sees(page, "The labels of alice are cleared.");
    }),

  /** A manager follows the links of two requests, approves the first and denies the second. */
  decide: ([toApprove, toDeny]) =>
    inBrowser({}, async (page) => {
      await page.goto(toApprove);
      await signInAtProvider(page, "manager");
      await inspect(page, "approval-request");
      await page.getByLabel("Note").fill("The order was lost.");
      await press(page, "Approve");
      await page.locator(".notice.good[role=status]").waitFor();
      await page.goto(base);
      await heading(page, "Approvals");
      await inspect(page, "approvals-waiting");
      await follow(page, "Review");
      await page.waitForURL(toDeny);
      await page.getByLabel("Note").fill("Refund only the shipping.");
      await press(page, "Deny");
      await page.locator(".notice.good[role=status]").waitFor();
    }),

  /** An operator blocks a caller. */
  block: ([subject]) =>
    inBrowser({}, async (page) => {
      await page.goto(`${base}/callers`);
      await signInAtProvider(page, "platform");
      await page.getByLabel("Subject", { exact: true }).fill(subject);
      await press(page, "Block");
      await page.getByRole("button", { name: `Unblock ${subject}` }).waitFor();
      await inspect(page, "callers-blocked");
    }),

  /** An auditor tries a call, with a mistake first. */
  tryCall: () =>
    inBrowser({}, async (page) => {
      await page.goto(`${base}/access`);
      await signInAtProvider(page, "security");
      await follow(page, "Try write");
      await page.getByLabel("Issuer").selectOption("api-key");
      await page.getByLabel("Roles").fill("support, other");
      await page.getByLabel("Arguments").fill('{"amountCents": ');
      await press(page, "Try the call");
      await sees(page, "The arguments cannot be read");
      await page.getByLabel("Arguments").fill('{"amountCents": 90000}');
      await press(page, "Try the call");
      await heading(page, "The call would wait for an approval");
      await inspect(page, "try-a-call");
      await page.getByLabel("If someone must approve").selectOption("Yes");
      await press(page, "Try the call");
      await heading(page, "The call would be allowed");
    }),

  /** An operator settles an unknown write on a phone, without JavaScript. */
  async settle() {
    await inBrowser({}, async (page) => {
      await page.goto(`${base}/writes`);
      await signInAtProvider(page, "platform");
      await follow(page, "Settle");
      await heading(page, "Settle a write");
      await inspect(page, "settle-a-write");
    });
    await inBrowser({ javaScriptEnabled: false, viewport: { width: 375, height: 740 } }, async (page) => {
      await page.goto(`${base}/access`);
      await signInAtProvider(page, "platform");
      await press(page, "Menu");
      await follow(page, "Unknown writes");
      await follow(page, "Settle");
      await page.getByLabel("Yes, it took effect").check();
      await page.getByLabel("Note").fill("Found in the ledger.\n<b>Row 7</b>");
      await press(page, "Settle the write");
      await sees(page, "The write is settled as done.");
      await sees(page, "No unknown writes");
    });
  },

  /** A manager follows a notification's link to a request with hostile arguments, and approves it. */
  hostileArguments: ([url]) =>
    inBrowser({}, async (page) => {
      await page.goto(url);
      await signInAtProvider(page, "manager");
      await heading(page, "Your decision");
      await inspect(page, "hostile-request");
      const shown = page.locator(".arguments").first();
      assert.equal(await shown.locator("img, script, a, button, h1").count(), 0);
      assert.deepEqual(await shown.locator("mark").allInnerTexts(), ["U+202E", "U+200B", "U+001B", "\u0430", "U+0007"]);
      // The right-to-left word between two numbers has not swapped them.
      const [first, second] = await shown.locator("bdi.right-to-left").evaluate((word) =>
        [word.previousSibling, word.nextSibling].map((digits) => {
          const range = document.createRange();
          range.selectNode(digits);
          return range.getBoundingClientRect().left;
        }),
      );
      assert.ok(first < second);
      await follow(page, "Approvals");
      await heading(page, "Approvals");
      await inspect(page, "hostile-request-in-list");
      await follow(page, "Review");
      await page.getByLabel("Note").fill("Checked <b>twice</b>.");
      await press(page, "Approve");
      await sees(page, "when the agent next sends it. The gateway never runs it unasked.");
      await sees(page, "Checked <b>twice</b>.");
      await inspect(page, "request-approved");
    }),

  /** A manager denies a request on a phone, without JavaScript, and then presses Approve in a tab that is out of date. */
  denyWithoutScript: () =>
    inBrowser({ javaScriptEnabled: false, viewport: { width: 375, height: 740 } }, async (page) => {
      await page.goto(base);
      await signInAtProvider(page, "manager");
      await follow(page, "Review");
      await heading(page, "Your decision");
      const context = await page.context().browser().newContext({ javaScriptEnabled: false, storageState: await page.context().storageState() });
      const stale = await context.newPage();
      await stale.goto(page.url());
      await page.getByLabel("Note").fill("It was refunded last week.");
      await press(page, "Deny");
      await sees(page, "Your denial is recorded.");
      await press(stale, "Approve");
      await sees(stale, "This request is already denied.");
    }),

  /** A list refreshes by itself, but not while the keyboard is in it, and says when the session has ended. */
  refresh: ([operatorKey]) =>
    inBrowser({}, async (page) => {
      await page.clock.install();
      await page.goto(`${base}/writes`);
      await signInAtProvider(page, "platform");
      const refresh = async () => {
        const answered = page.waitForEvent("requestfinished", (request) => "toolgate-refresh" in request.headers());
        const ticking = setInterval(() => page.clock.fastForward(30_000).catch(() => {}), 500);
        await answered.finally(() => clearInterval(ticking));
      };
      const link = page.getByRole("link", { name: "Settle" });
      await link.focus();
      const write = new URL(await link.getAttribute("href"), base).href.replace("/console/", "/api/");
      const settled = await fetch(`${write}/resolve`, { method: "POST", headers: { authorization: `Bearer ${operatorKey}` }, body: '{"resolution": "done"}' });
      assert.equal(settled.status, 200);
      // The second refresh begins only once the first has been dealt with.
      await refresh();
      await refresh();
      assert.equal(await page.evaluate(() => document.activeElement.textContent), "Settle");
      await link.blur();
      await refresh();
      await sees(page, "No unknown writes");
      await page.context().clearCookies();
      await page.clock.fastForward(30_000);
      await sees(page, "Your session has ended.");
    }),

  /** A page of another site posts the console's own form, with its token, in a browser that is signed in. */
  crossSite: ([otherPage]) =>
    inBrowser({}, async (page) => {
      await page.goto(`${base}/access`);
      await signInAtProvider(page, "platform");
      const form = await page.locator("form.account").evaluate((form) => Object.assign(form, { action: form.action }).outerHTML);
      await page.goto(otherPage);
      await page.setContent(form);
      await press(page, "Sign out");
      await sees(page, "did not come from a current page of the console");
      await page.goto(`${base}/access`);
      await heading(page, "Access");
    }),

  /** Prints who the console takes the provider's user `manager` to be. */
  whoAmI: () =>
    inBrowser({}, async (page) => {
      await page.goto(`${base}/login`);
      await signInAtProvider(page, "manager");
      console.log(await page.evaluate(async (url) => (await fetch(url)).text(), base.replace(/console$/, "api/me")));
    }),

  pairwiseIsRefused: () =>
    inBrowser({}, async (page) => {
      await page.goto(base);
      await page.getByRole("link", { name: "Continue with" }).click();
      await sees(page, "its subjects are pairwise");
      await inspect(page, "sign-in-refused");
    }),
};

await scenarios[scenario](rest);
