// Real Fedify on loopback: inboxes that verify signatures, a producer and a worker. It prints its
// address, takes orders as JSON at /control, and exits when stdin closes.
import { inspect } from "node:util";
import { createFederation, importJwk, MemoryKvStore } from "@fedify/fedify";
import * as vocab from "@fedify/vocab";
import { preloadedContexts } from "@fedify/vocab-runtime";
import { deliveringLocally, listQueue, loaders, recipient } from "./loopback.mjs";
import { serve } from "./serving.mjs";

const orders = {};
const origin = await serve(orders, route);
const actor = `${origin}/actors/alice`;
const state = { requests: [], received: [], ran: [], refusedScheme: null };

function inboxes(prefix, options) {
  const federation = createFederation({ kv: new MemoryKvStore(), ...loaders, ...options });
  federation
    .setActorDispatcher(`${prefix}/users/{identifier}`, (ctx, name) =>
      new vocab.Person({ id: ctx.getActorUri(name), inbox: ctx.getInboxUri(name) }))
    .setKeyPairsDispatcher(() => []);
  federation
    .setInboxListeners(`${prefix}/users/{identifier}/inbox`, `${prefix}/inbox`)
    // Every repeat reaches the listener, so that a test can see one.
    .withIdempotency(() => null)
    .on(vocab.Activity, (ctx, activity) => {
      state.received.push({ recipient: ctx.recipient, type: activity.constructor.name, id: activity.id?.href });
    });
  return federation;
}

const queue = listQueue(), kv = new MemoryKvStore();
const queued = { queue, manuallyStartQueue: true };
const sites = {
  challenging: inboxes("/challenging", { inboxChallengePolicy: { enabled: true, requestNonce: true } }),
  queueing: inboxes("/queueing", { ...queued, kv }),
};
const plain = inboxes("", {});
const producer = createFederation({ kv, ...queued, ...loaders });
const courier = createFederation({ kv, ...queued, ...deliveringLocally, circuitBreaker: false });
const context = producer.createContext(new URL(origin), null);

const anything = { "~standard": { version: 1, vendor: "tests", validate: (value) => ({ value }) } };
const echo = producer.defineTask("echo", {
  schema: anything,
  async handler(ctx, payload) {
    const temporal = payload?.[Symbol.toStringTag]?.startsWith?.("Temporal.");
    const options = { depth: null, breakLength: Infinity, compact: Infinity };
    state.ran.push(temporal ? `${payload[Symbol.toStringTag]} ${payload}` : inspect(payload, options));
    await ctx.enqueueTask(echo, payload);
  },
});

Object.assign(orders, {
  take: ({ what }) => state[what].splice(0),
  enqueued: () => queue.sent.splice(0),
  refuse: ({ scheme }) => void (state.refusedScheme = scheme),
  answerWith: ({ status }) => void (state.proxyStatus = status),
  kvGet: ({ key }) => kv.get(key),
  kvSet: ({ key, value }) => kv.set(key, value),
  process: ({ message }) =>
    ({ outbox: courier, inbox: sites.queueing }[message.type] ?? producer).processQueuedTask(null, message),
  enqueueTask: ({ source, options }) =>
    context.enqueueTask(echo, new Function(...Object.keys(vocab), `return ${source}`)(...Object.values(vocab)), options),
  // The actor that an inbox authenticates. Contexts that are not preloaded come with the order.
  async actorOf({ activity, contexts }) {
    const contextLoader = async (url) =>
      ({ contextUrl: null, documentUrl: url, document: preloadedContexts[url] ?? { "@context": contexts[url] } });
    return (await vocab.Activity.fromJsonLd(activity, { contextLoader, documentLoader: contextLoader })).actorId;
  },
  preloadedContexts: () => Object.keys(preloadedContexts),
  async sendActivity({ activity, key, recipients, options }) {
    const sender = { keyId: new URL(key.keyId), privateKey: await importJwk(key.privateKey, "private") };
    const parsed = await vocab.Activity.fromJsonLd(activity, context);
    await context.sendActivity(sender, recipients.map(recipient), parsed, options);
  },
});

const actorDocument = {
  "@context": ["https://www.w3.org/ns/activitystreams", "https://w3id.org/security/v1"],
  id: actor,
  type: "Person",
  inbox: `${origin}/users/alice/inbox`,
  publicKey: { id: `${actor}#main-key`, owner: actor, publicKeyPem: process.env.PUBLIC_KEY_PEM },
};

async function route(request, scheme) {
  const { pathname, search } = new URL(request.url);
  if (pathname === "/actors/alice") return Response.json(actorDocument, { headers: { "content-type": "application/activity+json" } });
  const { headers } = request;
  const response = state.proxyStatus ? new Response(null, { status: state.proxyStatus }) : scheme === state.refusedScheme
    ? new Response("unknown signature scheme", { status: 401 })
    : await (sites[pathname.split("/")[1]] ?? plain).fetch(request, { contextData: null });
  state.requests.push({ path: pathname + search, scheme, status: response.status, headers: Object.fromEntries(headers) });
  return response;
}

process.stdout.write(`${origin}\n`);
