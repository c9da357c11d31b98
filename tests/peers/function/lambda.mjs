// Each line of stdin is one invocation, answered by a line once its response has ended.
import { createInterface } from "node:readline";
import { Writable } from "node:stream";
import { finished } from "node:stream/promises";
import { invoke, reply } from "./entry.mjs";

for await (const line of createInterface({ input: process.stdin })) {
  const response = new Writable({ write: (chunk, encoding, written) => written() });
  await invoke(JSON.parse(line), response);
  await finished(response);
  reply(JSON.stringify({ status: response.head.statusCode }));
}
process.exit();
