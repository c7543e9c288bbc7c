// Serves a folder to headless Chromium, and prints the page's <output> once it has text: node browser.mjs FOLDER

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { extname, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

const TYPES = { ".html": "text/html", ".js": "text/javascript" };
const MOST_MILLISECONDS = 120_000;

const server = createServer((request, response) => {
  const path = new URL(request.url, "http://localhost").pathname;
  try {
    const body = readFileSync(join(process.argv[2], path));
    response.writeHead(200, { "content-type": TYPES[extname(path)] ?? "application/octet-stream" }).end(body);
  } catch {
    response.writeHead(404).end();
  }
});
await once(server.listen(0, "127.0.0.1"), "listening");

const profile = mkdtempSync(join(tmpdir(), "chromium"));
const flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
  "--disable-component-update", "--disable-sync", "--remote-debugging-pipe", `--user-data-dir=${profile}`];
// It does not start as root otherwise.
if (process.getuid?.() === 0) flags.push("--no-sandbox");
const browser = spawn("chromium", flags, { stdio: ["ignore", "ignore", "ignore", "pipe", "pipe"] });

// The DevTools protocol, whose messages are JSON with a zero after each.
const waiting = [];
let received = "";
browser.stdio[4].on("data", (chunk) => {
  const messages = (received + chunk).split("\0");
  received = messages.pop();
  for (const { id, result } of messages.map((message) => JSON.parse(message))) waiting[id]?.(result);
});
const send = (method, params, sessionId) => new Promise((resolve) => {
  browser.stdio[3].write(JSON.stringify({ id: waiting.push(resolve) - 1, method, params, sessionId }) + "\0");
});

const limit = setTimeout(() => {
  browser.kill();
  throw new Error("the page gave no output");
}, MOST_MILLISECONDS);
const { targetId } = await send("Target.createTarget", { url: `http://127.0.0.1:${server.address().port}/index.html` });
const { sessionId } = await send("Target.attachToTarget", { targetId, flatten: true });
let text;
while (!text) {
  await sleep(200);
  const expression = "document.querySelector('output')?.textContent";
  text = (await send("Runtime.evaluate", { expression }, sessionId))?.result.value;
}
console.log(text);

send("Browser.close");
await once(browser, "exit");
clearTimeout(limit);
server.close();
rmSync(profile, { recursive: true, force: true, maxRetries: 10 });
