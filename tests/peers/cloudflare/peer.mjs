// The JavaScript side of the tests: it uses the bindings directly, in @fedify/cfworkers' formats.
const received = [];

function read(text) {
  const parsed = JSON.parse(text);
  return { parsed, asJavaScriptWritesIt: JSON.stringify(parsed) };
}

const actions = {
  sql: async (db, sql, ...params) => (await db.prepare(sql).bind(...params).all()).results,

  async d1Get(db, key) {
    const row = await db
      .prepare(
        "SELECT value, expires FROM fedify_kv WHERE key = ? " +
          "AND (expires IS NULL OR expires > unixepoch('subsec') * 1000)",
      )
      .bind(JSON.stringify(key))
      .first();
    return row && { ...row, ...read(row.value) };
  },

  d1Set: (db, key, value, ttlMs) =>
    db
      .prepare("INSERT OR REPLACE INTO fedify_kv VALUES (?, ?, ?)")
      .bind(JSON.stringify(key), JSON.stringify(value), ttlMs == null ? null : Date.now() + ttlMs)
      .run(),

  async kvGet(kv, key) {
    const name = JSON.stringify(key);
    const { value, metadata } = await kv.getWithMetadata(name);
    if (value == null) return null;
    const [{ expiration }] = (await kv.list({ prefix: name })).keys;
    return { value, metadata, expiration, ...read(value) };
  },

  kvSet: (kv, key, value, ttlMs) =>
    kv.put(
      JSON.stringify(key),
      JSON.stringify(value),
      ttlMs == null
        ? { metadata: {} }
        : { metadata: { expires: Date.now() + ttlMs }, expirationTtl: Math.max(ttlMs / 1000, 60) },
    ),

  kvPutRaw: (kv, entries) => Promise.all(entries.map((entry) => kv.put(...entry))),

  async kvGetRaw(kv, name) {
    const [listed] = (await kv.list({ prefix: name })).keys;
    return listed && { ...listed, value: await kv.get(name) };
  },

  takeReceived: () => received.splice(0),
};

export default {
  async fetch(request, env) {
    const [action, binding, ...args] = await request.json();
    return Response.json((await actions[action](env[binding], ...args)) ?? null);
  },

  queue({ messages }) {
    for (const { body } of messages) {
      received.push({ body, at: Date.now(), huge: String(body?.__fedify_payload__?.huge) });
    }
  },
};
