// Real Fedify servers on loopback, each with one account that can follow. Each line of stdin is an
// order as JSON, and is answered by a line.
import { once } from "node:events";
import { createServer } from "node:http";
import { createInterface } from "node:readline";
import { createFederation, generateCryptoKeyPair, MemoryKvStore } from "@fedify/fedify";
import { Activity, Create, Follow, Like, Note, Person, PUBLIC_COLLECTION, QuoteAuthorization, QuoteRequest, Undo } from "@fedify/vocab";
import "./loopback.mjs";

const answer = console.log;
console.log = console.info = console.error;
const posted = [], readers = [], me = { identifier: "reader" };
const keyPair = await generateCryptoKeyPair("RSASSA-PKCS1-v1_5");

// Fedify looks a handle up by https, which loopback lacks.
const localFetch = globalThis.fetch;
globalThis.fetch = async (input, init) => {
  const asked = new Request(input, init);
  const url = asked.url.replace(/^https:/, "http:");
  const response = await localFetch(url === asked.url ? asked : new Request(url, asked));
  const scheme = asked.headers.has("signature-input") ? "rfc9421" : "draft-cavage-http-signatures-12";
  if (asked.method === "POST") posted.push([scheme, response.status]);
  return response;
};

async function start({ scheme, secure }) {
  const federation = createFederation({ kv: new MemoryKvStore(), allowPrivateAddress: true, firstKnock: scheme });
  const reader = { received: [], signedFetches: 0 };
  federation
    .setActorDispatcher("/users/{identifier}", async (ctx, name) => new Person({
      id: ctx.getActorUri(name),
      preferredUsername: name,
      name: "A <b>reader</b>",
      inbox: ctx.getInboxUri(name),
      aliases: reader.blog ? [reader.blog.id] : [],
      publicKey: (await ctx.getActorKeyPairs(name))[0].cryptographicKey,
    }))
    .setKeyPairsDispatcher(() => [keyPair])
    .authorize(async (ctx) => !secure || ((await ctx.getSignedKeyOwner()) != null && ++reader.signedFetches > 0));
  federation.setInboxListeners("/users/{identifier}/inbox").on(Activity, async (_, activity) => {
    reader.received.push(await activity.toJsonLd());
  });
  const server = createServer(async (incoming, outgoing) => {
    const chunks = await Array.fromAsync(incoming), { method, headers } = incoming;
    const body = chunks.length ? Buffer.concat(chunks) : undefined;
    const response = await federation.fetch(new Request(new URL(incoming.url, origin), { method, headers, body }), { contextData: null });
    outgoing.writeHead(response.status, Object.fromEntries(response.headers));
    outgoing.end(Buffer.from(await response.arrayBuffer()));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const origin = new URL(`http://127.0.0.1:${server.address().port}`);
  reader.ctx = federation.createContext(origin, null);
  reader.id = reader.ctx.getActorUri("reader");
  return { reader: readers.push(reader) - 1, id: reader.id, inbox: reader.ctx.getInboxUri("reader") };
}

async function send(reader, Kind, members) {
  const activity = new Kind({ id: new URL(`#${crypto.randomUUID()}`, reader.id), actor: reader.id, ...members });
  await reader.ctx.sendActivity(me, reader.blog, activity);
  return activity;
}

const orders = {
  start,
  async follow({ handle }, reader) {
    reader.blog = await reader.ctx.lookupObject(handle);
    reader.follow = await send(reader, Follow, { object: reader.blog.id });
    return posted.splice(0);
  },
  async react({ post, html }, reader) {
    const article = await reader.ctx.lookupObject(post);
    const note = { id: new URL("/notes/1", reader.id), attribution: reader.id, to: PUBLIC_COLLECTION };
    await send(reader, Like, { object: article.id });
    await send(reader, Create, { object: new Note({ ...note, replyTarget: article.id, content: html }) });
    return posted.splice(0);
  },
  async answer({ parent, html }, reader) {
    const note = { id: new URL("/notes/2", reader.id), attribution: reader.id, to: PUBLIC_COLLECTION };
    await send(reader, Create, { object: new Note({ ...note, replyTarget: new URL(parent), content: html }) });
    return posted.splice(0);
  },
  async quote({ post }, reader) {
    const article = await reader.ctx.lookupObject(post);
    await send(reader, QuoteRequest, { object: article.id, instrument: new URL("/notes/3", reader.id) });
    posted.length = 0;
    return article.interactionPolicy.canQuote.automaticApprovals;
  },
  async stamp({ url }, reader) {
    const stamp = await reader.ctx.lookupObject(url);
    return stamp instanceof QuoteAuthorization && [stamp.interactingObjectId, stamp.interactionTargetId];
  },
  async moves({ actor }, reader) {
    const { aliasIds, successorId } = await reader.ctx.lookupObject(actor);
    return { from: aliasIds, to: successorId };
  },
  async unfollow(_, reader) {
    await send(reader, Undo, { object: reader.follow });
    return posted.splice(0);
  },
  async outbox(_, reader) {
    const items = await Array.fromAsync(reader.ctx.traverseCollection(await reader.blog.getOutbox(reader.ctx)));
    return items.map((item) => item.objectId);
  },
  report: (_, { received, signedFetches }) => ({ received, signedFetches }),
};

for await (const line of createInterface({ input: process.stdin })) {
  const order = JSON.parse(line);
  answer(JSON.stringify(await orders[order.order](order, readers[order.reader])));
}
process.exit();
