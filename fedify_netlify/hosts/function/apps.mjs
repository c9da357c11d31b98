// Hands a visitor's request to an app in the Python child, and its response back as it comes.
import { Overdue, request as ask } from "./host.mjs";

export async function serve({ name, app, contexts, timeoutMs }, request, context) {
  // Any deploy can be published, and then serves production, whatever it was built as.
  const built = context.deploy?.context || process.env.CONTEXT || undefined;
  const deployContext = context.deploy?.published ? "production" : built;
  if (deployContext && !contexts.includes(deployContext)) {
    return plain(403, `This app does not run in ${deployContext}. See its \`contexts\`.`);
  }
  const { method, url } = request;
  const body = request.body ? Buffer.from(await request.arrayBuffer()).toString("base64") : "";
  const client = context.ip ?? "";
  // It holds Netlify Identity's operator token, and frameworks report headers with each error.
  const headers = [...request.headers].filter(([header]) => header !== "x-nf-identity-info");
  const http = { name, method, url, headers, body, client, deployContext };
  const relay = new Relay();
  const ended = ask("apps", { app, http }, timeoutMs, (part, abandon) => relay.take(part, abandon));
  // The app returns only after the work that follows its response.
  context.waitUntil(
    ended.catch((error) => {
      const late = error instanceof Overdue && `The app did not finish within ${timeoutMs / 1000} s.`;
      const reason = late ? `${late} The next request gets a new instance.` : error.message;
      console.error(`${name} ${method} ${new URL(url).pathname}: ${reason}`);
      relay.fail(late ? plain(504, late) : plain(502, "The app's process ended before it answered."));
    }),
  );
  return relay.response;
}

class Relay {
  #answer;
  #stream;
  response = new Promise((resolve) => (this.#answer = resolve));

  take({ status, headers, body, more, broken }, abandon) {
    const bytes = Buffer.from(body, "base64");
    if (status && !more) {
      return this.#answer(new Response(bytes.length ? bytes : null, { status, headers }));
    }
    if (status) {
      const start = (stream) => void (this.#stream = stream);
      const cancel = () => {
        this.#stream = undefined;
        abandon();
      };
      this.#answer(new Response(new ReadableStream({ start, cancel }), { status, headers }));
    }
    if (broken) return this.fail();
    if (bytes.length) this.#stream?.enqueue(bytes);
    if (more) return;
    this.#stream?.close();
    this.#stream = undefined;
  }

  // Once a response has begun, only breaking it off can tell the visitor that it is not whole.
  fail(response) {
    this.#answer(response);
    this.#stream?.error(new Error("The app's response was broken off."));
    this.#stream = undefined;
  }
}

function plain(status, text) {
  const headers = { "content-type": "text/plain; charset=utf-8", "cache-control": "no-store" };
  return new Response(`${text}\n`, { status, headers });
}
