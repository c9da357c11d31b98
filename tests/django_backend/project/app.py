from django.apps import apps

from fedify_netlify import load

Note = apps.get_model("notes.Note")
federation = load().federation("main")


@federation.task("own")
async def own(ctx, text):
    await Note.objects.acreate(text=text)
