version: 1
python:
  requirements: [fastapi]
stores:
  main: {type: netlify-blobs, name: shop}
apps:
  api:
    app: web:api
    paths: ["/api/*"]
queues:
  main:
    jobs: {store: main, keep: 7d}
    ordering: {store: main}
    deduplication: {store: main, ttl: 3d}
    consumer: {type: python, handler: "shop:federation"}
    tasks:
      mail: {rate: 10/s}
      digest: {schedule: {cron: "0 9 * * MON", timezone: Europe/Berlin}}
