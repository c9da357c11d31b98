// Calls the installed packages with `fetch` replaced, so that nothing leaves this process. Prints
// the requests that Netlify's clients made, samples of what the packages wrote or answered, and
// the limits that showed in their refusals.
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

console.log = console.info = console.error;
const SITE = "https://site.invalid", EDGE = "https://edge.invalid", API = "https://api.invalid";
const blobsContext = { siteID: "site", token: "token", edgeURL: EDGE, uncachedEdgeURL: EDGE };
Object.assign(process.env, { AWL_API_KEY: "key", NETLIFY_BLOBS_CONTEXT: btoa(JSON.stringify(blobsContext)) });
globalThis.Netlify = { env: { get: (name) => process.env[name], has: (name) => name in process.env } };

const requests = [], samples = {}, limits = {}, failures = {};
const sample = (name, value) => (samples[name] ??= []).push(JSON.parse(JSON.stringify(value)));
let answer, recording = true;
globalThis.fetch = async (input, init) => {
  const request = new Request(input, { ...init, method: init?.method?.toUpperCase() }), url = new URL(request.url);
  if (recording) {
    const { method, headers } = request, body = await request.clone().text();
    const query = Object.fromEntries(url.searchParams);
    requests.push({ host: url.host, method, path: url.pathname, query, headers: Object.fromEntries(headers), body });
  }
  return answer(request);
};

async function largestAccepted(call, ceiling) {
  let low = 1, high = ceiling;
  while (low < high) {
    const middle = Math.ceil((low + high) / 2);
    await Promise.resolve().then(() => call(middle)).then(() => (low = middle), () => (high = middle - 1));
  }
  return low;
}

async function workloads() {
  const { AsyncWorkloadsClient } = await import("@netlify/async-workloads");
  const internal = async (name) => (await import(`@netlify/async-workloads/_internal/${name}.js`)).run;
  const router = await internal("router"), api = await internal("api");
  const configs = [{ config: { events: ["job"] }, workloadMapping: { fnName: "job", fnPath: "job", urlPath: "/job" } }];
  const call = (method, path, body) => new Request(`${SITE}/.netlify/functions/async-workloads-${path}`, {
    method, headers: { authorization: "Bearer key" }, body: JSON.stringify(body),
  });
  answer = () => new Response("ack");
  const client = new AsyncWorkloadsClient({ baseUrl: SITE });
  await client.send("job", { data: { n: 1 }, delayUntil: Date.now() + 5000, priority: 1 });
  const sent = JSON.parse(requests.at(-1).body);

  recording = false;
  process.env.CONTEXT = "production";
  answer = async (request) => {
    if (request.method === "PUT") {
      sample("NetlifyEvent", await request.json());
      sample("stateKey", new URL(request.url).pathname);
    }
    return new Response("ack");
  };
  const ack = await router(call("POST", "router", sent), {}, configs);
  sample("ack", { status: ack.status, "x-awl-ack": ack.headers.get("x-awl-ack") });
  for await (const _ of ack.body);
  for (const [method, path] of [["POST", "api/failed-events"], ["DELETE", "api/events"]]) {
    const response = await api(call(method, path, { eventIds: [sent[0].eventId] }), {}, configs);
    sample("ManagementReceipt", await response.json());
  }
}

async function blobs(directory) {
  const { getStore } = await import("@netlify/blobs"), { BlobsServer } = await import("@netlify/blobs/server");
  const server = new BlobsServer({ directory, token: "token" });
  server.address = "https://signed.invalid";
  answer = async (request) => {
    const response = await server.handleRequest(request), url = new URL(request.url);
    if (url.searchParams.has("prefix")) sample("BlobPage", await response.clone().json());
    else if (url.origin === API && ["GET", "PUT"].includes(request.method)) sample("SignedUrl", await response.clone().json());
    return response;
  };
  for (const access of [{}, { siteID: "site", token: "token", apiURL: API }]) {
    const store = getStore({ name: "store", ...access });
    const { etag } = await store.set("a/b", "1", { metadata: { expireIn: null }, onlyIfNew: true });
    await store.set("a/b", "2", { onlyIfMatch: etag });
    await store.getWithMetadata("a/b");
    await store.getMetadata("a/b");
    await store.list({ prefix: "a/", directories: true });
    await store.delete("a/b");
  }

  recording = false;
  let metadataBytes = 0;
  answer = (request) => {
    const name = "netlify-blobs-metadata", value = request.headers.get("x-amz-meta-user") ?? "";
    metadataBytes = Math.max(metadataBytes, name.length + value.length);
    return new Response("");
  };
  limits.keyBytes = await largestAccepted((n) => getStore("s").set("k".repeat(n), ""), 100_000);
  limits.storeNameBytes = await largestAccepted((n) => getStore("s".repeat(n)), 100_000);
  await largestAccepted((n) => getStore("s").set("k", "", { metadata: { m: "m".repeat(n) } }), 100_000);
  // Base64 grows four bytes at a time.
  limits.metadataBytes = Math.ceil(metadataBytes / 4) * 4;
}

async function fedify() {
  const { createFederation, generateCryptoKeyPair, MemoryKvStore } = await import("@fedify/fedify");
  const { Create } = await import("@fedify/fedify/vocab").catch(() => import("@fedify/vocab"));
  recording = false;
  answer = () => Promise.reject(new Error("Fedify fetched something"));
  const queue = { nativeRetrial: true, listen() {}, async enqueue(message) { sample(message.type, message); } };
  const federation = createFederation({ kv: new MemoryKvStore(), queue, manuallyStartQueue: true });
  const schema = { "~standard": { version: 1, vendor: "drift", validate: (value) => ({ value }) } };
  const task = federation.defineTask("job", { schema, handler() {} });
  const context = federation.createContext(new URL(SITE));
  await context.enqueueTask(task, { n: 1 }, { orderingKey: "key" });
  const { privateKey } = await generateCryptoKeyPair("RSASSA-PKCS1-v1_5");
  const activity = new Create({ id: new URL(`${SITE}/1`), actor: new URL(`${SITE}/me`) });
  const recipient = { id: new URL("https://other.invalid/you"), inboxId: new URL("https://other.invalid/inbox") };
  for (const fanout of ["force", "skip"]) {
    await context.sendActivity({ keyId: new URL(`${SITE}/me#key`), privateKey }, recipient, activity, { fanout, orderingKey: "key" });
  }
}

const directory = mkdtempSync(join(tmpdir(), "drift-"));
for (const [name, record] of Object.entries({ "@netlify/async-workloads": workloads, "@netlify/blobs": blobs, "@fedify/fedify": fedify })) {
  recording = true;
  await record(directory).catch((error) => (failures[name] = String(error)));
}
rmSync(directory, { recursive: true });
process.stdout.write(JSON.stringify({ requests, samples, limits, failures }), () => process.exit());
