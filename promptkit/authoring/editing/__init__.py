"""Changing the files of a project: init, split, mv, packs and variants."""
