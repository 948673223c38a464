"""ASGI pieces: the response class, the middleware, the proxy and the server."""
