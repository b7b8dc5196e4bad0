"""Projects as a release left them, each with its store as SQL."""

import shutil
import sqlite3
from contextlib import closing

from promptkit.evals.results.store import STORE

from support import CHECKOUT, Folder


def stored_project(name, folder):
    project = Folder(shutil.copytree(CHECKOUT / "tests/fixtures" / name, folder / "project"))
    (project / STORE).parent.mkdir()
    with closing(sqlite3.connect(project / STORE)) as store:
        store.executescript(project.read("store.sql"))
    return project
