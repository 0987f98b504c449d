// Starts mcp-remote as a stdio-only client does, from the entry that docs/guides/clients.md gives for it.
import { readFileSync } from "node:fs";
import { delimiter, dirname } from "node:path";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

const URL_IN_PAGE = "http://127.0.0.1:8080/mcp/all";

export function throughMcpRemote(url, token) {
  const page = readFileSync(new URL("../../docs/guides/clients.md", import.meta.url), "utf8");
  const snippet = page.split("\n### A client that has only stdio\n")[1].split("```json\n")[1].split("```")[0];
  if (!snippet.includes(URL_IN_PAGE)) throw new Error(`The entry must use ${URL_IN_PAGE}.`);
  const { command, args, env } = JSON.parse(snippet.replace(URL_IN_PAGE, url).replace("YOUR_KEY", token)).mcpServers.toolgate;
  // Here, and offline, `npx` finds the installed package if the page names its version.
  const offline = { PATH: dirname(process.execPath) + delimiter + process.env.PATH, npm_config_offline: "true", npm_config_update_notifier: "false" };
  return new StdioClientTransport({ command, args, env: { ...env, ...offline }, cwd: import.meta.dirname });
}
