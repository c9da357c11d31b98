version: 1
stores:
  db: {type: postgres}
apps:
  web: {app: "web:app", paths: ["/api/*"]}
queues:
  main:
    store: db
    tasks: {inspect: {retries: 0}}
    consumer: {type: python, handler: "pictures:federation"}
