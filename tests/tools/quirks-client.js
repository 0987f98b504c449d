// quirks-client.js MAJOR SESSIONS: opens all the sessions at once with an official TypeScript client. In each it lists
// the tools and calls those that are named. It prints, for each session, what became of each call.
//
// A client waits for ever for an answer that it has skipped. So the sessions that are `direct` get only a little longer
// than those through the gateway, which do more work.
import { setTimeout as sleep } from "node:timers/promises";

const GRACE_MS = 2000;
/** Only turns a hang into a failure. */
const PATIENCE_MS = 60_000;
const [major, sessionsText] = process.argv.slice(2);
const sessions = JSON.parse(sessionsText);
const modules =
  major === "1"
    ? ["index", "streamableHttp", "sse", "stdio"].map((name) => `@modelcontextprotocol/sdk/client/${name}.js`)
    : ["@modelcontextprotocol/client", "@modelcontextprotocol/client/stdio"];
const sdk = Object.assign({}, ...(await Promise.all(modules.map((name) => import(name)))));

function transportFor({ transport, url, command, token }) {
  if (command) return new sdk.StdioClientTransport({ command: command[0], args: command.slice(1), stderr: "ignore" });
  if (transport === "sse") return new sdk.SSEClientTransport(new URL(url));
  const headers = token ? { authorization: `Bearer ${token}` } : {};
  return new sdk.StreamableHTTPClientTransport(new URL(url), { requestInit: { headers } });
}

async function call(client, name) {
  try {
    return (await client.callTool({ name, arguments: {} })).content[0].text;
  } catch (error) {
    return `error ${error.code}`;
  }
}

async function play(session, outcomes) {
  try {
    const client = new sdk.Client({ name: "test", version: "1" }, { versionNegotiation: { mode: "auto" } });
    await client.connect(transportFor(session));
    const listed = (await client.listTools()).tools.map((tool) => tool.name);
    const record = async (name) => (outcomes[name] = listed.includes(name) ? await call(client, name) : "not listed");
    await Promise.all(session.tools.map(record));
  } catch (error) {
    for (const name of session.tools) outcomes[name] = `no session: ${error.message.slice(0, 200)}`;
  }
}

// Version 2 prints notes, which would mix with the outcomes.
console.debug = () => {};
const outcomes = sessions.map(() => ({}));
const playing = sessions.map((session, index) => play(session, outcomes[index]));
await Promise.race([Promise.all(playing.filter((_, index) => !sessions[index].direct)), sleep(PATIENCE_MS)]);
await Promise.race([Promise.all(playing), sleep(GRACE_MS)]);
process.stdout.write(JSON.stringify(outcomes), () => process.exit(0));
