"""Hosts Python inside a Netlify Function. `build` packs it; users never import it.

host.mjs runs in the function's Node process, and keeps one CPython as its child. The modules here
run in that child, which serves either queues or apps. The two exchange the lines of
schemas/function_channel.schema.json.
"""
