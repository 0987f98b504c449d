// console-screenshot.js TOOLGATE FILE: takes the README's screenshot, of the request that `toolgate demo --serve` leaves waiting.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { createInterface } from "node:readline";
import { heading, inBrowser, press } from "./console-browser.js";

const [toolgate, path] = process.argv.slice(2);
const demo = spawn(toolgate, ["demo", "--serve"], { stdio: ["ignore", "pipe", "inherit"] });
try {
  let printed = "";
  for await (const line of createInterface(demo.stdout)) {
    printed += `${line}\n`;
    if (line.includes("Ctrl-C")) break;
  }
  const [, key] = printed.match(/manager-1 \(.*\) +(\S+)/) ?? assert.fail(`The demo printed no key:\n${printed}`);
  const [, url] = printed.match(/waits for manager-1 at (\S+)/);
  await inBrowser({ viewport: { width: 1280, height: 810 }, deviceScaleFactor: 1.5, timezoneId: "UTC" }, async (page) => {
    await page.goto(url);
    await page.locator("input[name=key]").fill(key);
    await press(page, "Sign in");
    await heading(page, "Your decision");
    await page.mouse.move(0, 0);
    await page.screenshot({ path, fullPage: true, caret: "initial" });
  });
} finally {
  demo.kill();
}
