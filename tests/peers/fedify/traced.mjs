// Real Fedify with OpenTelemetry on. It reads messages from stdin and runs them, or else starts a
// trace by enqueueing "in-python". It prints what it enqueued and the spans that it recorded.
import { AsyncLocalStorage } from "node:async_hooks";
import { text } from "node:stream/consumers";
import { createFederation, MemoryKvStore } from "@fedify/fedify";
import { context, propagation, ROOT_CONTEXT, trace } from "@opentelemetry/api";
import { W3CTraceContextPropagator } from "@opentelemetry/core";
import { BasicTracerProvider, InMemorySpanExporter, SimpleSpanProcessor } from "@opentelemetry/sdk-trace-base";
import { listQueue, loaders } from "./loopback.mjs";

const active = new AsyncLocalStorage(), exporter = new InMemorySpanExporter();
context.setGlobalContextManager({
  active: () => active.getStore() ?? ROOT_CONTEXT,
  with: (current, run, self, ...args) => active.run(current, () => run.apply(self, args)),
});
propagation.setGlobalPropagator(new W3CTraceContextPropagator());
trace.setGlobalTracerProvider(new BasicTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] }));

const queue = listQueue();
const federation = createFederation({ kv: new MemoryKvStore(), queue, manuallyStartQueue: true, ...loaders });
const schema = { "~standard": { version: 1, vendor: "tests", validate: (value) => ({ value }) } };
const [inPython] = ["in-python", "in-typescript"].map((name) => federation.defineTask(name, { schema, handler() {} }));

const messages = JSON.parse(await text(process.stdin));
for (const message of messages) await federation.processQueuedTask(null, message);
if (!messages.length) {
  await trace.getTracer("site").startActiveSpan("request", async (span) => {
    await federation.createContext(new URL("https://site.example"), null).enqueueTask(inPython, null);
    span.end();
  });
}
const spans = exporter.getFinishedSpans().map((span) =>
  ({ name: span.name, ...span.spanContext(), parent: span.parentSpanContext?.spanId, attributes: span.attributes }));
console.log(JSON.stringify({ sent: queue.sent.map(({ message }) => message), spans }));
