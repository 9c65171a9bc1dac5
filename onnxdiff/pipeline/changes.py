"""Which models differ between two git revisions."""

import posixpath

from onnxdiff.errors import OnnxdiffError
from onnxdiff.pipeline.fetching import absent_data, from_git
from onnxdiff.sources import git
from onnxdiff.sources.folder import is_hidden, member
from onnxdiff.sources.names import is_revision


class Changes:
    """A folder in two revisions. In one of them it need not exist yet, or any more."""

    def __init__(self, base: str, candidate: str) -> None:
        if not (is_revision(base) and is_revision(candidate)):
            raise OnnxdiffError("`--changed` compares folders of two revisions: `main: HEAD:`")
        self._folders = base, candidate
        places = [git.GitPath.parse(folder) for folder in self._folders]
        trees = [place.find() for place in places]
        for place, tree in zip(places, trees, strict=True):
            if not any(trees) or not git.GitPath(place.revision, "").find():
                place.require()
            if tree and tree.kind != "tree":
                raise OnnxdiffError(f"{place}: is a file, and `--changed` compares folders")
        old, new = (git.files_in(tree) if tree else {} for tree in trees)
        self.before, self.after = ([n for n in ids if not is_hidden(n)] for ids in (old, new))
        self._changed = {name for name in old | new if old.get(name) != new.get(name)}

    def affect(self, model: str) -> bool:
        """Whether a model that both have differs, in its file or only in its external data."""
        sources = [member(folder, model) for folder in self._folders]
        old, new = map(git.GitPath.parse, sources)
        if old.find() != new.find():
            return True
        folder = posixpath.join(posixpath.dirname(model), "")
        if not any(name.startswith(folder) for name in self._changed):
            return False  # known without downloading the model
        with from_git(sources[1]) as file:
            locations = absent_data(file)
        return old.beside(locations) != new.beside(locations)
