// Netlify's BlobsServer, made atomic: it is not on its own.
import { AsyncLocalStorage } from "node:async_hooks";
import { promises as fs } from "node:fs";
import { BlobsServer } from "@netlify/blobs/server";
import { serve } from "./http.mjs";

// The server lists by looking at each file of a store in turn, whatever the prefix, which would
// stop a large store for seconds. Fedify's keys are plain file names, so the others are hidden.
const FLAT_PREFIX = /^fedify1\.[\w.-]*$/;
const walking = new AsyncLocalStorage();
const { readdir } = fs;
fs.readdir = async (...args) => {
  const names = await readdir(...args), prefix = walking.getStore();
  return prefix ? names.filter((name) => name.startsWith(prefix)) : names;
};

const valuesOf = (map, takes) => [...map].filter(([key]) => takes(key)).map(([, value]) => value);

export async function startBlobs(directory, token) {
  const server = new BlobsServer({ directory, token });
  const stores = new Map();

  // Requests for one key take turns, and a listing has the keys that it walks to itself.
  function inTurn(request) {
    const url = new URL(request.url);
    const path = url.pathname.replace(/^\/api\/v1\/blobs|^\/region:[^/]+/, "");
    const [, , name, ...parts] = path.split("/");
    if (!stores.has(name)) stores.set(name, { listings: new Map(), keys: new Map() });
    const { listings, keys } = stores.get(name), key = parts.join("/");
    const prefix = url.searchParams.get("prefix")?.match(FLAT_PREFIX)?.[0] ?? "";
    const before = key
      ? [keys.get(key), ...valuesOf(listings, (walked) => key.startsWith(walked))]
      : [listings.get(prefix), ...valuesOf(keys, (other) => other.startsWith(prefix))];
    const handle = () => walking.run(key ? "" : prefix, () => server.handleRequest(request));
    const result = Promise.allSettled(before).then(handle);
    const [turns, turn] = key ? [keys, key] : [listings, prefix];
    turns.set(turn, result);
    const forget = () => turns.get(turn) === result && turns.delete(turn);
    result.then(forget, forget);
    return result;
  }

  const classify = (url) => (url.pathname.includes(":async-workloads-") ? "state" : "blobs");
  server.address = await serve(classify, inTurn);
  return server.address;
}
