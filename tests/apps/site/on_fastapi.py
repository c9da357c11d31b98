from contextlib import asynccontextmanager

import common
import shared_with_tasks
from fastapi import BackgroundTasks, FastAPI, Request, Response
from fastapi.responses import StreamingResponse

starts = []


@asynccontextmanager
async def lifespan(app):
    starts.append(None)
    yield {"greeting": "hello"}


app = FastAPI(lifespan=lifespan)


@app.get("/fastapi/lifespan")
async def started(request: Request):
    return [len(starts), request.state.greeting]


@app.api_route("/fastapi/describe/{rest:path}", methods=["GET", "HEAD", "PATCH"])
async def describe(request: Request, rest: str):
    return {
        "method": request.method,
        "rest": rest,
        "query": request.query_params.getlist("q"),
        "tags": request.headers.get("x-tag"),
        "cookies": request.cookies,
        "client": request.client.host,
        "origin": f"{request.url.scheme}://{request.url.netloc}",
        "finished": common.finished,
    }


@app.post("/fastapi/echo")
async def echo(request: Request):
    return Response(await request.body())


@app.get("/fastapi/respond")
async def respond(status: int, size: int):
    response = Response(bytes(size), status, {"x-name": "café"})
    for name, value in common.COOKIES.items():
        response.set_cookie(name, value, expires=3600)
    return response


@app.get("/fastapi/stream")
async def stream(kind: str, gate: str):
    return StreamingResponse(common.chunks(kind, gate))


@app.get("/fastapi/after")
async def after(gate: str, tasks: BackgroundTasks):
    tasks.add_task(common.afterwork, gate)
    return "answered"


@app.get("/fastapi/fail")
async def fail(word: str):
    raise RuntimeError(word[::-1])


@app.post("/fastapi/webhook")
async def webhook(request: Request):
    from orders import federation

    if (order := common.verified(await request.body(), request.headers)) is None:
        return Response(status_code=401)
    await federation.enqueue_task("record", order, ordering_key=order["customer"])
    return Response(status_code=202)


@app.get("/fastapi/recorded")
def recorded(customer: str):
    return common.recorded(customer)


app.include_router(shared_with_tasks.router)
