import sys

import common
from flask import Blueprint, Flask, Response, render_template, request

pages = Blueprint("pages", __name__, url_prefix="/flask")


def create_app():
    app = Flask(__name__)
    app.register_blueprint(pages)
    return app


@pages.get("/page")
def page():
    return render_template("page.html", name=request.args["name"])


@pages.get("/modules")
def modules():
    return list(sys.modules)


@pages.route("/describe/<path:rest>", methods=["GET", "PATCH"])
def describe(rest):
    return {
        "method": request.method,
        "rest": rest,
        "query": request.args.getlist("q"),
        "tags": request.headers.get("x-tag"),
        "cookies": dict(request.cookies),
        "client": request.remote_addr,
        "origin": request.host_url.rstrip("/"),
        "finished": common.finished,
    }


@pages.post("/echo")
def echo():
    return request.get_data()


@pages.get("/respond")
def respond():
    size, status = int(request.args["size"]), int(request.args["status"])
    response = Response(bytes(size), status, {"x-name": "café"})
    for name, value in common.COOKIES.items():
        response.set_cookie(name, value, max_age=3600)
    return response


@pages.get("/stream")
def stream():
    return Response(common.chunks(**request.args))


@pages.get("/after")
def after():
    gate, response = request.args["gate"], Response('"answered"')
    response.call_on_close(lambda: common.afterwork(gate))
    return response


@pages.get("/fail")
def fail():
    raise RuntimeError(request.args["word"][::-1])


@pages.post("/webhook")
def webhook():
    return "", common.take_webhook(request.get_data(), request.headers)


@pages.get("/recorded")
def recorded():
    return common.recorded(request.args["customer"])
