# After a change, run `fedify-netlify check` and `fedify-netlify export`.
version: 1

stores:
  main: {type: netlify-blobs, name: fedify}

queues:
  main:
    retries: {max: 6, backoff: [30s, 2m, 10m, 1h]}   # the last wait repeats
    ordering: {store: main}
    deduplication: {store: main, ttl: 1h}
    consumer:
      type: python
      handler: app:federation

  # For inboxes on your own machine, which `main` refuses to reach. It never runs on a deploy.
  sandbox:
    event: sandbox:queue
    contexts: [dev]
    delivery: {allow_private_address: true}
    retries: {backoff: [1s]}
    ordering: {store: main}
    consumer:
      type: python
      handler: app:sandbox
