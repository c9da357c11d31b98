version: 1
apps:
  web: {app: "web:api", paths: [/api/welcome]}
stores:
  main: {type: netlify-blobs, name: fedify}
queues:
  main:
    retries: {max: 6, backoff: [30s, 2m, 10m, 1h]}
    store: main
    tasks:
      headcount: {schedule: {cron: "0 9 * * MON", timezone: Europe/Berlin}}
    consumer: {type: python, handler: "app:federation"}
  # For inboxes on this machine, which `main` refuses to reach.
  sandbox:
    event: sandbox:queue
    contexts: [dev]
    delivery: {allow_private_address: true}
    retries: {backoff: [1s]}
    store: main
    consumer: {type: python, handler: "app:sandbox"}
