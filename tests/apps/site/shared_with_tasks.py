"""Views that import the tasks' module, as most projects' do."""

import asyncio
import os

import orders
from fastapi import APIRouter, Request

router = APIRouter()


@router.get("/fastapi/process")
async def process(request: Request):
    return {
        "pid": os.getpid(),
        "seen": orders.seen,
        "same_loop": orders.loop_at_import is asyncio.get_running_loop(),
        "headers": list(request.headers),
        "greeting": os.environ.get("GREETING"),
    }


@router.get("/fastapi/note")
async def note(value: str = ""):
    store = orders.site.stores["main"]
    if value:
        await store.set(("note",), value)
    return [await store.get(("note",)), os.environ["CONTEXT"]]


@router.get("/fastapi/render")
async def render(text: str):
    return (await orders.render.enqueue(text)).id
