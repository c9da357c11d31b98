// Stands in for AWS Lambda around an unzipped bundle, so that Netlify's own entry point runs it.
// Each line of stdin is one invocation, answered by a line once its response has ended.
import { join } from "node:path";
import { createInterface } from "node:readline";
import { Writable } from "node:stream";
import { finished } from "node:stream/promises";
import { pathToFileURL } from "node:url";

const reply = console.log;
console.log = console.info = console.error;
globalThis.awslambda = {
  streamifyResponse: (handler) => handler,
  HttpResponseStream: { from: (stream, { statusCode }) => Object.assign(stream, { statusCode }) },
};
const { handler } = await import(pathToFileURL(join(process.argv[2], "___netlify-entry-point.mjs")));

for await (const line of createInterface({ input: process.stdin })) {
  const response = new Writable({ write: (chunk, encoding, written) => written() });
  await handler(JSON.parse(line), response, { awsRequestId: crypto.randomUUID() });
  await finished(response);
  reply(JSON.stringify({ status: response.statusCode }));
}
process.exit();
