"""Top-k retrieval from a model's scores: the ranker, the retrievers and the vector index."""
