import os

import common
from django.conf import settings
from django.core.files.storage import default_storage
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse, JsonResponse, StreamingHttpResponse
from django.templatetags.static import static
from django.urls import path
from django.utils import translation

settings.configure(
    ROOT_URLCONF=__name__,
    SECRET_KEY="for tests",
    ALLOWED_HOSTS=["*"],
    DATA_UPLOAD_MAX_MEMORY_SIZE=None,
    INSTALLED_APPS=["django.contrib.staticfiles"],
    LOCALE_PATHS=["translations"],
    STATIC_URL="/static/",
    STATIC_ROOT=os.environ.get("STATIC_ROOT", "public/static"),
    MEDIA_URL="/django/media/",
    STORAGES={
        "default": {"BACKEND": "fedify_netlify.django.FileStorage"},
        "staticfiles": {"BACKEND": "django.contrib.staticfiles.storage.ManifestStaticFilesStorage"},
    },
)


def describe(request, rest):
    return JsonResponse(
        {
            "method": request.method,
            "rest": rest,
            "query": request.GET.getlist("q"),
            "tags": request.headers.get("x-tag"),
            "cookies": request.COOKIES,
            "client": request.META["REMOTE_ADDR"],
            "origin": request.build_absolute_uri("/").rstrip("/"),
            "finished": common.finished,
        }
    )


def respond(request):
    size, status = int(request.GET["size"]), int(request.GET["status"])
    response = HttpResponse(bytes(size), status=status, headers={"x-name": "café"})
    for name, value in common.COOKIES.items():
        response.set_cookie(name, value, max_age=3600)
    return response


def after(request):
    class Closing(HttpResponse):
        def close(self):
            super().close()
            common.afterwork(request.GET["gate"])

    return Closing('"answered"')


def data(request):
    with translation.override("de"):
        return JsonResponse([translation.gettext("Tea"), static("a.css")], safe=False)


def upload(request):
    file = request.FILES["file"]
    name = default_storage.save(f"{request.GET['to']}/{file.name}", file)
    with default_storage.open(name) as saved:
        assert len(saved.read()) == default_storage.size(name) == file.size
    listed = default_storage.listdir(request.GET["to"])[1]
    return JsonResponse({"url": default_storage.url(name), "listed": listed})


def media(request, path):
    from fedify_netlify.django import serve_media

    return serve_media(request, path)


def fail(request):
    raise RuntimeError(request.GET["word"][::-1])


urlpatterns = [
    path("django/describe/<path:rest>", describe),
    path("django/echo", lambda request: HttpResponse(request.body)),
    path("django/respond", respond),
    path("django/stream", lambda r: StreamingHttpResponse(common.chunks(**r.GET.dict()))),
    path("django/after", after),
    path("django/data", data),
    path("django/upload", upload),
    path("django/media/<path:path>", media),
    path("django/fail", fail),
    path("django/webhook", lambda r: HttpResponse(status=common.take_webhook(r.body, r.headers))),
    path("django/recorded", lambda r: JsonResponse(common.recorded(r.GET["customer"]), safe=False)),
]
application = get_wsgi_application()
