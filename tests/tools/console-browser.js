// Drives the console in a real Chromium. `CHROMIUM` is the path of the browser. If `TOOLGATE_SCREENSHOTS` names a folder,
// each page that is inspected is also saved there: wide and at phone width, light and dark.
import assert from "node:assert/strict";
import { join } from "node:path";
import axe from "axe-core";
import { chromium } from "playwright-core";

const VIEWPORTS = { wide: { width: 1280, height: 800 }, phone: { width: 375, height: 740 } };

/** Runs `scenario` with a new page, and fails if a page broke its own security policy or threw an error. */
export async function inBrowser(options, scenario) {
  // The browser can reach nothing but this machine.
  const args = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"];
  const browser = await chromium.launch({ executablePath: process.env.CHROMIUM, args });
  try {
    const page = await browser.newPage({ viewport: VIEWPORTS.wide, locale: "en-GB", timezoneId: "Europe/Berlin", ...options });
    page.setDefaultTimeout(60_000);
    const faults = [];
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("console", (message) => message.text().includes("Content Security Policy") && faults.push(message.text()));
    await scenario(page);
    assert.deepEqual(faults, []);
  } finally {
    await browser.close();
  }
}

export const heading = (page, name) => page.getByRole("heading", { name, exact: true }).waitFor();
export const press = (page, name) => page.getByRole("button", { name, exact: true }).click();
export const follow = (page, name) => page.getByRole("link", { name, exact: true }).first().click();
export const sees = (page, text) => page.getByText(text).first().waitFor();

/** From the console's sign-in page, signs in at staff-provider.js. */
export async function signInAtProvider(page, user) {
  await page.getByRole("link", { name: "Continue with" }).click();
  await page.getByLabel("User name").fill(user);
  await press(page, "Continue");
  await page.getByRole("button", { name: "Sign out", includeHidden: true }).waitFor({ state: "attached" });
}

/** Checks the page that is open with axe-core, and that it needs no sideways scrolling, in each size and theme. */
export async function inspect(page, name) {
  await page.waitForLoadState();
  await page.evaluate(axe.source);
  const before = page.viewportSize();
  for (const [size, viewport] of Object.entries(VIEWPORTS)) {
    for (const colorScheme of ["dark", "light"]) {
      await page.setViewportSize(viewport);
      await page.emulateMedia({ colorScheme });
      const view = `${name}-${size}-${colorScheme}`;
      const folder = process.env.TOOLGATE_SCREENSHOTS;
      if (folder) await page.screenshot({ path: join(folder, `${view}.png`), fullPage: true, caret: "initial" });
      const { violations } = await page.evaluate(() => window.axe.run({ preload: false }));
      assert.deepEqual(violations.flatMap(({ id, nodes }) => nodes.map((node) => `${view}: ${id}: ${node.html}`)), []);
      assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), `${view} is too wide`);
    }
  }
  await page.setViewportSize(before);
}
