// Keeps one CPython child for warm invocations. Importing this file starts nothing.
import { spawn } from "node:child_process";
import { accessSync, constants } from "node:fs";
import { setImmediate as nextTurn } from "node:timers/promises";
import { fileURLToPath } from "node:url";

const PACK = fileURLToPath(new URL(".", import.meta.url));
const PYTHON = `${PACK}python/bin/python3`;
const LOADER = "/lib64/ld-linux-x86-64.so.2";
const HOSTS = { queues: "QueueHost", apps: "AppHost" };
const children = {};
let requests = 0;

export class Overdue extends Error {}

// Netlify's SDK holds each invocation for 10 s, and V8 would let the heap grow to four times that.
// Not at the start, since new flags make Node compile its own modules again.
async function keepHeapSmall() {
  const { setFlagsFromString } = await import("node:v8");
  setFlagsFromString("--heap-growing-percent=30 --semi-space-growth-factor=1");
}

// The verdict of a queue's handler on a call. Rejects if Python gives none in time.
export async function ask(queue, call, timeoutMs) {
  return (await request("queues", { queue, call }, timeoutMs)).verdict;
}

// The child's last reply. `onPart` gets each earlier one, with a function that says it is unwanted.
export async function request(host, members, timeoutMs, onPart) {
  const deadline = now() + timeoutMs / 1000;
  if (++requests === 2) keepHeapSmall();
  for (;;) {
    children[host]?.retireIfStale();
    if (!children[host]?.usable) children[host] = new Child(host);
    const reply = await children[host].request(members, deadline, onPart);
    if (reply) return reply;
  }
}

class Child {
  usable = true;
  #calls = new Map();
  #nextId = 0;
  #environ;
  #databases = databases();
  #process;
  #channel;
  #flushes = [];

  constructor(host) {
    const child = (this.#process = start(host));
    this.#channel = child.stdio?.[3];
    child.on("error", (error) => this.#stop(`Python could not start: ${error.message}`));
    child.on("exit", async (status, signal) => {
      this.usable = false;
      await this.#flushOutput();
      this.#stop(signal ? `Python was ended by ${signal}` : `Python exited with status ${status}`);
    });
    if (!child.pid) return;
    this.#flushes = [eachLine(child.stdout, console.log), eachLine(child.stderr, console.error)];
    eachLine(this.#channel, (line) => this.#receive(line));
    // A call's timer keeps Node alive, and an idle child must not.
    for (const handle of [child, ...child.stdio.slice(1)]) handle.unref();
    // The exit says why a pipe broke.
    for (const pipe of child.stdio.slice(1)) pipe.on("error", () => {});
  }

  // Django and most other code read a database's address once, and Netlify may rotate its password.
  retireIfStale() {
    if (this.#databases === databases()) return;
    this.usable = false;
    if (!this.#calls.size) this.#kill();
  }

  // Resolves to null if the child ended before this request began, through no fault of its own.
  request(members, deadline, onPart) {
    const id = this.#nextId++;
    const overdue = () => this.#stop("Python gave no verdict by the function's deadline", id);
    const timer = setTimeout(overdue, (deadline - now()) * 1000);
    const answered = new Promise((resolve, reject) => {
      this.#calls.set(id, { resolve, reject, onPart });
    });
    this.#send({ id, deadline, ...members, ...this.#changedEnvironment() });
    return answered.finally(async () => {
      clearTimeout(timer);
      this.#calls.delete(id);
      if (!this.usable && !this.#calls.size) this.#kill();
      // Netlify freezes the process after the response, so the log must be written first.
      await this.#flushOutput();
    });
  }

  #send(request) {
    this.#channel?.write(`${JSON.stringify(request)}\n`);
  }

  #receive(line) {
    const reply = JSON.parse(line);
    const { id } = reply;
    const call = this.#calls.get(id);
    if (!call) return;
    // Left alone, the handler would go on during some later invocation, beside its own retry.
    if (reply.overran) this.usable = false;
    if (reply.kind === "began") this.hasWorked = call.began = true;
    else if (reply.kind === "part") call.onPart(reply, () => this.#send({ id, abandon: true }));
    else if (reply.kind === "failed") call.reject(new Error(reply.reason));
    else call.resolve(reply);
  }

  #changedEnvironment() {
    const environ = environment();
    const text = JSON.stringify(environ);
    if (text === this.#environ) return {};
    this.#environ = text;
    return { environ };
  }

  async #flushOutput() {
    // After two turns, Node has read whatever was in the pipes before the first.
    await nextTurn();
    await nextTurn();
    for (const flush of this.#flushes) flush();
  }

  #stop(reason, overdueId) {
    this.usable = false;
    this.#kill();
    const message = `${reason}. The next event gets a new process.`;
    for (const [id, call] of this.#calls) {
      if (this.hasWorked && !call.began && id !== overdueId) call.resolve(null);
      else call.reject(id === overdueId ? new Overdue(message) : new Error(message));
    }
  }

  // The child leads a process group, so its own subprocesses end with it.
  #kill() {
    if (this.killed || !this.#process.pid) return;
    this.killed = true;
    try {
      process.kill(-this.#process.pid, "SIGKILL");
    } catch {
      // Nothing of it is left.
    }
    for (const pipe of this.#process.stdio.slice(3)) pipe.destroy();
  }
}

function start(host) {
  // Collecting during the imports would only find that everything is still in use.
  // zipimport would decode each module of the standard library once more, only to tell its name.
  const code = `import gc, sys, zipimport
gc.disable()
class Archive(zipimport.zipimporter):
    def get_filename(self, name):
        if not self.archive.startswith(sys.base_prefix):
            return super().get_filename(name)
        return f"{self.archive}/{name.replace('.', '/')}{'/__init__' * self.is_package(name)}.pyc"
sys.path_hooks.insert(0, Archive)
sys.path_importer_cache.clear()
from fedify_netlify.hosts.function import child, ${host}
child.serve(${host}.${HOSTS[host]})`;
  const command = [PYTHON, "-I", "-B", "-X", "utf8", "-c", code];
  try {
    accessSync(PYTHON, constants.X_OK);
  } catch {
    // A pack that was built or zipped on Windows has lost its modes.
    command.unshift(LOADER);
  }
  // Descriptor 3 is the channel. Nothing is written to 4, whose closing ends the child.
  const stdio = ["ignore", "pipe", "pipe", "pipe", "pipe"];
  return spawn(command[0], command.slice(1), { stdio, detached: true, env: environment() });
}

// Returns a function that passes on an unfinished last line.
function eachLine(stream, take) {
  let rest = "";
  stream.setEncoding("utf8").on("data", (text) => {
    const lines = text.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop();
    for (const line of lines) take(line);
  });
  return () => {
    if (rest) take(rest);
    rest = "";
  };
}

// Netlify gives each invocation its own Blobs token, in either of the places its client reads.
function environment() {
  const variables = { ...(globalThis.Netlify?.env?.toObject?.() ?? process.env) };
  const blobs = globalThis.netlifyBlobsContext;
  if (typeof blobs === "string" && blobs) variables.NETLIFY_BLOBS_CONTEXT = blobs;
  return variables;
}

function databases() {
  return `${process.env.NETLIFY_DB_URL} ${process.env.NETLIFY_DATABASE_URL}`;
}

// In seconds, on the clock that Python's time.monotonic() reads.
function now() {
  return Number(process.hrtime.bigint()) / 1e9;
}
