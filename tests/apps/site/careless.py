"""Apps that `build` has something to say about."""


def with_flask():
    from flask import Flask

    app = Flask(__name__)
    app.debug = True
    app.get("/")(lambda: app.send_static_file("index.html"))
    return app


def with_django():
    from on_django import application, settings

    settings.DEBUG = True
    return application
