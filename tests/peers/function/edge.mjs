// Turns requests on loopback into invocations over https, one at a time as on Lambda.
// The first line of stdin holds what each invocation comes with. /busy says whether one is running.
import { once } from "node:events";
import { createServer } from "node:http";
import { Writable } from "node:stream";
import { buffer } from "node:stream/consumers";
import { invoke, reply } from "./entry.mjs";

const common = JSON.parse((await once(process.stdin, "data"))[0]);
process.stdin.on("end", () => process.exit());
let turn = Promise.resolve(), busy = false;

async function pass(request, body, response) {
  const headers = {
    "x-nf-site-id": "site-id",
    "x-nf-deploy-context": "production",
    ...request.headers,
    "x-nf-client-connection-ip": request.socket.remoteAddress,
  };
  const rawUrl = `https://${request.headers.host}${request.url}`;
  const event = { httpMethod: request.method, rawUrl, headers, body, isBase64Encoded: true };
  const begin = ({ statusCode, multiValueHeaders }) =>
    response.headersSent || response.writeHead(statusCode, multiValueHeaders);
  const stream = new Writable({
    write: (chunk, encoding, written) => (begin(stream.head), response.write(chunk), written()),
    final: (ended) => (begin(stream.head), response.end(), ended()),
  });
  stream.on("error", () => response.socket?.end());
  // As on Lambda, the stream stays open when the visitor leaves.
  busy = true;
  await invoke({ ...common, ...event }, stream).catch((error) => {
    console.error(error.message);
    response.socket?.end();
  });
  busy = false;
}

const server = createServer({ keepAliveTimeout: 0 }, async (request, response) => {
  if (request.url === "/busy") return response.end(String(busy));
  const body = (await buffer(request)).toString("base64");
  turn = turn.then(() => pass(request, body, response));
});
await once(server.listen(0, "127.0.0.1"), "listening");
reply(JSON.stringify({ url: `http://127.0.0.1:${server.address().port}` }));
