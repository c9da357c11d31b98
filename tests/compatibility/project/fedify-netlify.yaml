version: 1
stores:
  main: {type: netlify-blobs, name: fedify}
queues:
  main:
    retries: {max: 3, backoff: [10m]}
    ordering: {store: main}
    deduplication: {store: main, ttl: 1h}
    consumer: {type: python, handler: "stored_app:federation"}
