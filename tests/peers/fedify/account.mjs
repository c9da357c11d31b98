// Real Fedify with one account, "bob", on loopback: it serves him and a note, may demand signed
// fetches, and sends as him. It prints its address, takes orders at /control, and exits with stdin.
import { createFederation, exportJwk, generateCryptoKeyPair, importJwk, MemoryKvStore, signJsonLd, signRequest } from "@fedify/fedify";
import * as vocab from "@fedify/vocab";
import { deliveringLocally, listQueue } from "./loopback.mjs";
import { serve } from "./serving.mjs";

const jwk = JSON.parse(process.env.PRIVATE_JWK), { kty, alg, n, e } = jwk;
const rsa = { privateKey: await importJwk(jwk, "private"), publicKey: await importJwk({ kty, alg, n, e }, "public") };
const ed25519 = await generateCryptoKeyPair("Ed25519");
const state = { signedFetches: false, refusedScheme: null, fetches: [] };
const mayRead = async (ctx) => !state.signedFetches || (await ctx.getSignedKeyOwner()) != null;

function account(options) {
  const federation = createFederation({ kv: new MemoryKvStore(), ...deliveringLocally, ...options });
  federation
    .setActorDispatcher("/users/{identifier}", async (ctx, name) => {
      if (name !== "bob") return null;
      const keys = await ctx.getActorKeyPairs(name);
      return new vocab.Person({
        id: ctx.getActorUri(name),
        preferredUsername: name,
        inbox: ctx.getInboxUri(name),
        publicKey: keys[0].cryptographicKey,
        assertionMethods: keys.map((key) => key.multikey),
      });
    })
    .setKeyPairsDispatcher(() => [rsa, ed25519])
    .authorize(mayRead);
  federation
    .setObjectDispatcher(vocab.Note, "/notes/{id}", (ctx, values) =>
      new vocab.Note({ id: ctx.getObjectUri(vocab.Note, values), to: vocab.PUBLIC_COLLECTION, content: "Hello" }))
    .authorize(mayRead);
  federation.setInboxListeners("/users/{identifier}/inbox", "/inbox").on(vocab.Activity, () => {});
  return federation;
}

const served = account({});
const keyId = () => new URL(`${origin}/users/bob#main-key`);
const context = (federation) => federation.createContext(new URL(origin), null);
const queue = listQueue(), queueing = account({ queue, manuallyStartQueue: true });

const orders = {
  set: (changes) => void Object.assign(state, changes),
  fetches: () => state.fetches.splice(0),
  ed25519: () => exportJwk(ed25519.privateKey),
  async send({ activity, inbox, scheme }) {
    const ctx = context(account({ firstKnock: scheme }));
    const recipient = { id: new URL(inbox), inboxId: new URL(inbox) };
    await ctx.sendActivity({ identifier: "bob" }, recipient, await vocab.Activity.fromJsonLd(activity, ctx));
  },
  signLinkedData: ({ activity }) => signJsonLd(activity, rsa.privateKey, keyId(), context(served)),
  signRequests: ({ bodies, url, scheme }) => Promise.all(bodies.map(async (body) => {
    const request = new Request(url, { method: "POST", body, headers: { "content-type": "application/activity+json" } });
    return Object.fromEntries((await signRequest(request, rsa.privateKey, keyId(), { spec: scheme })).headers);
  })),
  // Hands requests to an inbox that enqueues. Gives the CPU seconds that took, and the messages.
  async receive({ requests, url }) {
    const used = process.cpuUsage();
    for (const { headers, body } of requests) {
      const response = await queueing.fetch(new Request(url, { method: "POST", headers, body }), { contextData: null });
      if (response.status !== 202) throw new Error(`${response.status} ${await response.text()}`);
    }
    const { user, system } = process.cpuUsage(used);
    return { cpu: (user + system) / 1e6, messages: queue.sent.splice(0).map(({ message }) => message) };
  },
};

const origin = await serve(orders, async (request, scheme) => {
  const response = scheme === state.refusedScheme
    ? new Response("unknown signature scheme", { status: 401 })
    : await served.fetch(request, { contextData: null });
  state.fetches.push([new URL(request.url).pathname, scheme, response.status]);
  return response;
});
process.stdout.write(`${origin}\n`);
