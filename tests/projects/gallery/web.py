from fastapi import FastAPI, Request, Response
from pictures import caption, charge, federation, inspect, site, thumbnail

app = FastAPI()


@app.put("/api/pictures/{name}")
async def upload(name: str, request: Request):
    await site.files.put(f"pictures/{name}", await request.body())
    return (await thumbnail.enqueue(name)).id


@app.get("/api/jobs/{id}")
async def job(id: str):
    status = await federation.job(id).status()
    return [status.state, status.result]


@app.get("/api/thumbnails/{name}")
async def show(name: str):
    file = await site.files.get(f"thumbnails/{name}")
    return Response(file.data, media_type=file.content_type)


@app.post("/api/captions")
async def add_captions(texts: list[str]):
    await caption.enqueue_many(texts, ordering_key="captions")


@app.post("/api/inspections")
async def add_inspection(request: Request):
    await inspect.enqueue(await request.body())


@app.post("/api/charges")
async def add_charge(url: str):
    return (await charge.enqueue(url)).id


@app.get("/api/notes/{name}")
async def note(name: str):
    return await site.stores["db"].get((name,))


@app.get("/api/fault")
def fault():
    raise LookupError("a fault of the view")
