version: 1
python: {requirements: [django, fastapi, flask, sentry-sdk, standardwebhooks], include: [careless.py]}
stores: {main: {type: netlify-blobs}}
apps:
  fastapi:
    app: on_fastapi:app
    paths: ["/fastapi/*"]
    excluded_paths: ["/fastapi/private/*"]
    prefer_static: true
    rate_limit: {requests: 1000, window: 2m}
    memory: 2048
    region: fra
    contexts: [production, deploy-preview, dev]
  flask: {app: "on_flask:create_app", paths: ["/flask/*"]}
  django: {app: "on_django:application", paths: ["/django/*"]}
  bare: {app: "bare:app", paths: ["/bare/:action"], timeout: 3s}
queues:
  main:
    ordering: {store: main}
    consumer:
      type: python
      handler: orders:federation
      context_data: orders:context_data
      requirements: [markdown-it-py]
    contexts: [production, deploy-preview, dev]
