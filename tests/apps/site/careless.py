"""Apps that `build` has something to say about."""


def with_flask():
    from flask import Flask

    app = Flask(__name__)
    app.debug = True
    return app


def with_django():
    from on_django import application, settings

    settings.DEBUG = True
    return application


def with_a_key():
    import os

    if "MODEL_API_KEY" not in os.environ:
        raise RuntimeError("Pass api_key, or set the MODEL_API_KEY environment variable.")
    return with_flask()


def with_a_key_and_a_missing_package():
    import importlib
    import os

    return importlib.import_module("unlisted" + os.environ["MODEL_API_KEY"])


def with_a_mistake():
    return {}["MODEL_API_KEY"]
