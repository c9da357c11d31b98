// A server on loopback that takes orders as JSON at /control, and exits when stdin closes.
import { createServer } from "node:http";

// Gives its origin. `route` gets every other request, and the scheme in which it is signed.
export async function serve(orders, route) {
  console.log = console.info = console.error;
  process.stdin.on("end", () => process.exit()).resume();

  async function respond(request) {
    if (new URL(request.url).pathname === "/control") {
      const { order, ...details } = await request.json();
      return Response.json((await orders[order](details)) ?? null);
    }
    const signed = request.headers.has("signature") ? "draft-cavage-http-signatures-12" : "unsigned";
    return route(request, request.headers.has("signature-input") ? "rfc9421" : signed);
  }

  async function answer(incoming, outgoing) {
    const chunks = await Array.fromAsync(incoming);
    const body = chunks.length ? Buffer.concat(chunks) : undefined;
    const url = `http://${incoming.headers.host}${incoming.url}`;
    const response = await respond(new Request(url, { method: incoming.method, headers: incoming.headers, body }));
    outgoing.writeHead(response.status, Object.fromEntries(response.headers));
    outgoing.end(Buffer.from(await response.arrayBuffer()));
  }

  const server = createServer((incoming, outgoing) =>
    answer(incoming, outgoing).catch((error) => outgoing.writeHead(500).end(error.stack)));
  await new Promise((listening) => server.listen({ port: 0, host: "127.0.0.1", backlog: 4096 }, listening));
  return `http://127.0.0.1:${server.address().port}`;
}
