from django.contrib import admin
from django.urls import path
from notes import views

from fedify_netlify.django import serve_media

urlpatterns = [
    path("", views.home),
    path("mean", views.start_mean),
    path("mean/<id>", views.show_mean),
    path("admin/", admin.site.urls),
    path("media/<path:path>", serve_media),
]
