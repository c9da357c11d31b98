<?xml version="1.0"?>
<rss version="2.0"><channel>
<item><title>One</title><link>/posts/one/</link><pubDate>01 Jan 2026 09:00:00 GMT</pubDate><description>The first</description></item>
</channel></rss>
