"""The web page of a site's work. It only presents what `operations` returns."""
