// Stands in for AWS Lambda around an unzipped bundle, so that Netlify's own entry point runs it.
import { join } from "node:path";
import { pathToFileURL } from "node:url";

export const reply = console.log;
console.log = console.info = console.error;
globalThis.awslambda = {
  streamifyResponse: (handler) => handler,
  HttpResponseStream: { from: (stream, head) => Object.assign(stream, { head }) },
};
const { handler } = await import(pathToFileURL(join(process.argv[2], "___netlify-entry-point.mjs")));

// Lambda freezes the process when this resolves.
export function invoke(event, response) {
  return handler(event, response, { awsRequestId: crypto.randomUUID() });
}
