"""How alike two vectors are."""

from similarity._native import cosine

__all__ = ["cosine"]
