from fedify_netlify import load

federation = load().federation("main")
