version: 1
django: {settings: mysite.settings}
stores:
  main: {type: netlify-blobs}
queues:
  main:
    retries: {max: 1, backoff: [1s]}
    ordering: {store: main}
    jobs: {store: main}
    consumer: {type: python, handler: "app:federation"}
