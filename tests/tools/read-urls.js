// read-urls.js FILE: prints the host and the path that each of Node's two parsers finds in each URL of a JSON list.
import { readFileSync } from "node:fs";
import { posix } from "node:path";
import { unescape } from "node:querystring";
import { parse } from "node:url";

function read(parser, url) {
  try {
    const { hostname, pathname } = parser(url);
    return [{ host: hostname ?? "", path: posix.normalize(unescape(pathname ?? "/")) }];
  } catch {
    return [];
  }
}

const urls = JSON.parse(readFileSync(process.argv[2], "utf8"));
console.log(JSON.stringify(urls.map((url) => [(text) => new URL(text), parse].flatMap((parser) => read(parser, url)))));
