"""Makes a note of plain text, as Mastodon's editor does. No other server finds its links."""

import re
from html import escape

from fedify_netlify.activitypub.actors.sending.documents import paragraphs
from fedify_netlify.activitypub.actors.stored.followers import web_url
from fedify_netlify.activitypub.actors.stored.home import Json

# A link ends before the sentence's punctuation, and keeps a bracket only if it opened it.
_LINK = re.compile(r"""(https?://(?:[^\s<>"()]|\([^\s<>"()]*\))+(?<![.,;:!?']))""")
_HANDLE = re.compile(r"(?<![\w/@])@\w[\w.-]*@[\w-]+(?:\.[\w-]+)+")
_HASHTAG = re.compile(r"(?<![\w/&#])#\w*[^\W\d]\w*")
_MARK = "\0"


def typed_note(text: str) -> Json:
    parts = _LINK.split(text.replace(_MARK, ""))
    words = _MARK.join(parts[::2])
    anchors = (
        f'<a href="{escape(link)}">{escape(link)}</a>' if web_url(link) else escape(link)
        for link in parts[1::2]
    )
    note: Json = {"content": re.sub(_MARK, lambda _: next(anchors), paragraphs(words))}
    tags = [
        {"type": kind, "name": name}
        for kind, pattern in (("Mention", _HANDLE), ("Hashtag", _HASHTAG))
        for name in dict.fromkeys(pattern.findall(words))
    ]
    return note | {"tag": tags} if tags else note
