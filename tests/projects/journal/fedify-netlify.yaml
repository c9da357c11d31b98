version: 1
django: {settings: mysite.settings}
apps:
  web: {app: "mysite.wsgi:application", paths: ["/*"], excluded_paths: ["/static/*"]}
queues:
  main:
    consumer: {type: python, handler: "app:federation"}
