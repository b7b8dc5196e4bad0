"""Rules about what could change, or reach a host, while the pins hold."""

import posixpath
import shlex
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from promptkit.authoring.linting.codes import LintFinding, finding
from promptkit.authoring.linting.host_files import HostFile, absolute, host_folder, read_files
from promptkit.authoring.linting.repository import exporters, files_named, other_projects
from promptkit.compose.assembly import ProjectFolder
from promptkit.compose.in_place import Adopted, Listing
from promptkit.compose.profiles import EDITABLE_FORMATS
from promptkit.errors import PromptkitError, listing
from promptkit.files.git import git_paths, work_tree
from promptkit.files.tree import DiskTree, path_from, show_path
from promptkit.pins.attributes import in_place_rule, protected_files
from promptkit.pins.exports import ExportFile
from promptkit.pins.lockfile import read_lockfile


def stray_files(project: ProjectFolder, exports: Sequence[ExportFile]) -> Iterator[LintFinding]:
    """Former exports, and the prompt files that lie among the exports with no pin."""
    root, tree = project.root, project.tree
    declared = {file.path for file in exports}
    former = {path for f in files_named(".gitattributes", root) for path in protected_files(f)}
    with suppress(PromptkitError):  # A damaged lockfile is for `pin verify` to report.
        former |= {Path(tree.real_path(p)) for p in read_lockfile(tree).exports.keys() - declared}
    kept = {absolute(tree, path) for path in declared.union(project.listing.modes)}
    beside = [found for found in _beside_exports(project, exports) if found[0].path not in kept]
    if former <= kept and not beside:
        return
    kept |= {Path(tree.real_path(path)) for path in declared}
    # The exports of a neighbouring project are marked in the same way.
    kept |= {*map(Path, exporters(other_projects(root)))}
    for path in sorted(former - kept):
        if path.is_file():
            yield finding(
                "export-left-behind",
                "was an export, and nothing keeps it current now",
                "Delete it, or export it again. To keep it by hand, run `promptkit pin update` "
                "and take its line out of the .gitattributes beside it.",
                show_path(path),
            )
    for file, folder in beside:
        if file.path not in kept and file.path not in former and file.path.stem != "README":
            remedy = f"Run `promptkit adopt --share {shlex.quote(show_path(folder))}`."
            yield finding("unpinned-file", "lies among exports, and has no pin", remedy, file.shown)


def _beside_exports(
    project: ProjectFolder, exports: Sequence[ExportFile]
) -> Iterator[tuple[HostFile, Path]]:
    """The files in each host's folder that has an export, and that is not adopted."""
    tree, top = project.tree, work_tree(project.root) or project.root
    texts = (file.path for file in exports if file.export.format in EDITABLE_FORMATS)
    found = {host_folder(absolute(tree, p)) for p in texts if p not in project.listing.modes}
    folders = {folder for folder in found if folder and top in folder.parents}
    paths = (path_from(tree.root, folder) for folder in folders)
    for file in read_files(tree, Listing(tree, [*map(Adopted, paths)]))[0].values():
        if folder := next((folder for folder in file.path.parents if folder in folders), None):
            yield file, folder


def fragment_conversions(tree: DiskTree, paths: Collection[str]) -> Iterator[LintFinding]:
    """One finding for each of the project's folders with files that git could convert."""
    exposed: dict[str, list[str]] = {}
    for path in _convertible(tree, paths):
        exposed.setdefault(path.partition("/")[0], []).append(path.partition("/")[2])
    for folder, files in exposed.items():
        remedy = f"End {tree.show(folder)}/.gitattributes with the line `* -text`."
        yield _conversion(files, remedy, tree.show(folder))


def in_place_conversions(project: ProjectFolder, paths: Collection[str]) -> Iterator[LintFinding]:
    """One finding for each adopted path with such files, as after a new kind of file was added."""
    tree, exposed = project.tree, dict[str, list[str]]()
    for path in _convertible(tree, paths):
        tops = (each.path for each in project.adopted)
        top = next((t for t in tops if path.startswith("" if t == "." else f"{t}/")), path)
        if b"\0" not in tree.content(path, "file"):  # Git takes that for a binary file.
            exposed.setdefault(top, []).append(path)
    for top, files in exposed.items():
        kinds = {f"/**/*{posixpath.splitext(p)[1] or posixpath.basename(p)}" for p in files}
        rules = [in_place_rule(tree.root, top, kind) for kind in sorted(kinds) if top not in files]
        lines = ", ".join(f"`{rule}`" for rule in rules or [in_place_rule(tree.root, top, "")])
        attributes = show_path((work_tree(tree.root) or tree.root) / ".gitattributes")
        remedy = f"End {attributes} with {'these lines:' if rules[1:] else 'the line'} {lines}."
        yield _conversion(map(tree.show, files), remedy, tree.show(top))


def _conversion(files: Iterable[str], remedy: str, shown: str) -> LintFinding:
    message = f"git could change the line endings of {listing(files, most=3)}"
    return finding("git-conversion", message, remedy, shown)


def _convertible(tree: DiskTree, paths: Collection[str]) -> Iterator[str]:
    """The files that another checkout could get with other bytes."""
    if not paths or work_tree(tree.root) is None:
        return
    asked = "".join(f"{path}\0" for path in paths).encode(errors="surrogateescape")
    reply = git_paths(tree.root, "check-attr", "--stdin", "text", "eol", stdin=asked)
    # Each path is answered as: path, "text", value, path, "eol", value.
    for path, text, eol in zip(paths, reply[2::6], reply[5::6], strict=True):
        if text != "unset" and (eol != "lf" or b"\r\n" in (tree.read(path, confined=False) or b"")):
            yield path
