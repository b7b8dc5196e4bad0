"""Carrying hand edits of exports back into the files that they were assembled from."""
