"""The HTTP server: the API, the site, downloads and what an operator watches."""
