"""The HTTP server, a thin layer over `Recommender`. It needs the extra `serve`."""
