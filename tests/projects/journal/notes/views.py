from django.http import JsonResponse
from django.shortcuts import render

from .models import Note
from .tasks import mean


def home(request):
    request.session["visits"] = visits = request.session.get("visits", 0) + 1
    return render(request, "home.html", {"visits": visits, "notes": Note.objects.all()})


def start_mean(request):
    return JsonResponse({"id": mean.enqueue(list(map(int, request.GET.getlist("n")))).id})


def show_mean(request, id):
    result = mean.get_result(id)
    return JsonResponse({"mean": result.return_value if result.is_finished else None})
