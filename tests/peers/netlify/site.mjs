// A Netlify site on loopback: Netlify's own router, scheduler and Blobs server, and the function
// files given as arguments. Prints its addresses as one line of JSON, and exits when stdin closes.
import { AsyncLocalStorage } from "node:async_hooks";
import { basename } from "node:path";
import { pathToFileURL } from "node:url";
import { startBlobs } from "./blobs.mjs";
import { serve, traffic } from "./http.mjs";

const [directory, ...functionFiles] = process.argv.slice(2);
const PREFIX = "/.netlify/functions/";
const STATES = ["pending", "processing", "delayed", "hibernating", "dead-lettered"];
const announce = console.log;
console.log = console.info = console.error;
process.on("unhandledRejection", (error) => console.error(error));
process.stdin.on("end", () => process.exit()).resume();

let skippedMs = 0;
const realNow = Date.now;
Date.now = () => realNow() + skippedMs;
globalThis.Netlify = { env: { get: (name) => process.env[name], has: (name) => name in process.env } };

const functions = new Map(), workloads = [];
const nameOf = (url) => url.pathname.slice(PREFIX.length).split("/")[0];

let edge;

function classify(url) {
  if (url.pathname === "/control") return "control";
  if (edge && !url.pathname.startsWith(PREFIX)) return "edge";
  const name = nameOf(url);
  if (name === "async-workloads-router") {
    return url.searchParams.get("client-context") === "awl-client" ? "router" : "scheduler";
  }
  return name.startsWith("async-workloads-") ? "scheduler" : "function";
}

async function control({ skipMs = 0, latencyMs, fault, clearFaults, takeLog, env, newEdge }) {
  edge = newEdge ?? edge;
  skippedMs += skipMs;
  traffic.latencyMs = latencyMs ?? traffic.latencyMs;
  if (clearFaults) traffic.faults = [];
  if (fault) traffic.faults.push(fault);
  Object.assign(process.env, env);
  return Response.json({ now: Date.now(), open: traffic.open, log: takeLog ? traffic.log.splice(0) : [] });
}

async function passOn(request) {
  const { pathname, search } = new URL(request.url);
  const takes = (path) => (path.endsWith("*") ? pathname.startsWith(path.slice(0, -1)) : pathname === path);
  const to = edge.paths.some(takes) ? edge.instances[request.method] : edge.files;
  const body = request.method === "POST" ? await request.arrayBuffer() : undefined;
  const headers = [...request.headers].filter(([name]) => name !== "transfer-encoding");
  return fetch(to + pathname + search, { method: request.method, headers, body, redirect: "manual" });
}

async function route(request, kind) {
  if (kind === "edge") return passOn(request);
  if (kind === "control") return control(await request.json());
  const name = nameOf(new URL(request.url)), run = functions.get(name);
  if (!run) return new Response(null, { status: 404 });
  if (!name.endsWith("-background")) return run(request, {}, workloads);
  let open = true;
  const close = () => { if (open) traffic.open--; open = false; };
  traffic.open++;
  onLinger.run(close, () => Promise.resolve(run(request, {}, workloads)).finally(close));
}

// The SDK waits for 10 s after a workload has closed. A background function is finished by then.
const onLinger = new AsyncLocalStorage();
globalThis.setTimeout = new Proxy(setTimeout, {
  apply(realTimeout, _, args) {
    if (args[1] === 10_000 && new Error().stack.includes("waitAMoment")) onLinger.getStore()?.();
    return realTimeout(...args);
  },
});

function addWorkload(fnName, run, config) {
  functions.set(fnName, run);
  if (config) workloads.push({ config, workloadMapping: { fnName, fnPath: fnName, urlPath: PREFIX + fnName } });
}

const blobsUrl = await startBlobs(directory, "blobs-token");
const url = await serve(classify, route);

// A processor that was slow to plan hands its work to a request that it does not await. The site
// must not look quiet before that request arrives.
globalThis.fetch = new Proxy(fetch, {
  apply(realFetch, _, args) {
    if (!String(args[0]).startsWith(`${url}${PREFIX}async-workloads-`)) return realFetch(...args);
    traffic.open++;
    return realFetch(...args).finally(() => traffic.open--);
  },
});

const context = {
  siteID: "site-id", token: "blobs-token", deployID: "0123456789abcdef01234567", primaryRegion: "us-east-2",
  edgeURL: blobsUrl, uncachedEdgeURL: blobsUrl,
};
const environ = { URL: url, AWL_API_KEY: "awl-key", NETLIFY_BLOBS_CONTEXT: btoa(JSON.stringify(context)) };
Object.assign(process.env, { CONTEXT: process.env.CONTEXT ?? "production", ...environ });

const internal = async (path) => (await import(`@netlify/async-workloads/_internal/${path}.js`)).run;
for (const name of ["router", "scheduler", "api"]) functions.set(`async-workloads-${name}`, await internal(name));
for (const state of STATES) functions.set(`async-workloads-${state}-processor`, await internal(`processors/${state}`));
for (const file of functionFiles) {
  const module = await import(pathToFileURL(file));
  addWorkload(basename(file).replace(/\.\w+$/, ""), module.default, module.asyncWorkloadConfig);
}
addWorkload("async-workloads-api-workloads", await internal("api-workloads"), {
  events: ["awl:delete-events", "awl:retry-failed-events"],
});
announce(JSON.stringify({ blobsUrl, environ }));
