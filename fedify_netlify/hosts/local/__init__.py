"""The local platform: it plays Netlify's router, Blobs and edge."""
