version: 1
stores:
  main: {type: netlify-blobs, name: fedify}
queues:
  main:
    retries: {max: 3, backoff: [10m]}
    ordering: {store: main}
    deduplication: {store: main, ttl: 1h}
    jobs: {store: main, keep: 30d}
    consumer: {type: python, handler: "work_app:federation"}
    tasks:
      limited: {rate: 1/h}
actors:
  blog: {queue: main, name: A blog, reactions: true}
