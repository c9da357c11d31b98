"""The shop's API. Each route only starts or asks after a job."""

import hashlib
import hmac
import os

from fastapi import FastAPI, Header, HTTPException, Request
from pydantic import ValidationError
from shop import Order, SignUp, fulfil, sign_up

from fedify_netlify.errors import JobNotFoundError

api = FastAPI()


@api.post("/api/sign-up", status_code=202)
async def start_sign_up(form: SignUp) -> None:
    # The job's id is the secret in the link, so only the mail tells it.
    await sign_up.enqueue(form, deduplication_key=f"sign-up/{form.email}")


@api.get("/api/confirm/{job_id}")
async def confirm(job_id: str) -> str:
    job = sign_up.job(job_id)
    try:
        status = await job.status()
    except JobNotFoundError:
        status = None
    if status and status.task == sign_up.name and (status.result or await job.send("confirmed")):
        return "Thank you. You are subscribed."
    raise HTTPException(404, "This link has expired. Please sign up again.")


@api.post("/api/orders", status_code=202)
async def order_placed(request: Request, x_signature: str = Header("")) -> dict[str, str]:
    """A webhook. Its sender may call it twice for one order."""
    body, secret = await request.body(), os.environ["SHOP_WEBHOOK_SECRET"]
    signature = hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()
    if not hmac.compare_digest(signature.encode(), x_signature.encode()):
        raise HTTPException(401, "X-Signature must be the body's HMAC-SHA256, in hex.")
    try:
        order = Order.model_validate_json(body)
    except ValidationError as error:
        raise HTTPException(422, str(error)) from None
    job = await fulfil.enqueue(order, ordering_key=f"customer/{order.email}", id=order.id)
    return {"job": job.id}
