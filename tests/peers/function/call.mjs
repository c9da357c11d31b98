// Drives a pack's host.mjs as a function does. Each line of stdin is one call, answered by a line.
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";

const { ask } = await import(pathToFileURL(process.argv[2]));
const reply = console.log;
console.log = (text) => console.error(`[log] ${text}`);

for await (const line of createInterface({ input: process.stdin })) {
  const { id, queue, call, timeoutMs, environ, blobsContext } = JSON.parse(line);
  for (const [name, value] of Object.entries(environ)) {
    if (value === null) delete process.env[name];
    else process.env[name] = value;
  }
  globalThis.netlifyBlobsContext = blobsContext;
  ask(queue, JSON.stringify(call), timeoutMs)
    .catch((error) => ({ error: error.message }))
    .then((answer) => reply(JSON.stringify({ id, answer })));
}
