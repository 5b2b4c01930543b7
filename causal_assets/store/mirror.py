"""A private copy of a database that cannot be written just now, to which the waiting shards are applied."""

import shutil
import subprocess
import sys
from pathlib import Path

from causal_assets.errors import CausalError

_COPY = "import shutil, sys; shutil.copyfile(*sys.argv[1:])"
_TRIES = 3


class Mirror:
    def __init__(self, original: Path, folder: Path) -> None:
        self.database = folder / original.name
        self.applied: set[Path] = set()
        self._files = (original, log_of(original))
        self._copied: object = None

    def refresh(self) -> None:
        """Copies the original anew if it has changed."""
        for _ in range(_TRIES):
            if (state := self._state()) == self._copied:
                return
            self.drop()
            self.database.parent.mkdir()
            failures = [failure for path in self._files if path.exists() and (failure := self._copy(path))]
            if self._state() == state:  # else its holder wrote meanwhile, and the copy may be torn
                if failures:
                    raise CausalError(f"{self._files[0]} cannot be written, and could not be copied: {failures[0]}")
                self._copied = state
                return
        raise CausalError(f"Another program keeps writing to {self._files[0]}. Close it there, and try again.")

    def drop(self) -> None:
        self.applied, self._copied = set(), None
        shutil.rmtree(self.database.parent, ignore_errors=True)

    def _state(self) -> object:
        stats = [path.stat() for path in self._files if path.exists()]
        return [(each.st_ino, each.st_size, each.st_mtime_ns) for each in stats]

    def _copy(self, path: Path) -> str | None:
        """In another process: closing a file drops this one's locks on it, and the holder may be this one."""
        command = [sys.executable, "-I", "-S", "-c", _COPY, str(path), str(self.database.with_name(path.name))]
        ended = subprocess.run(command, capture_output=True, text=True, start_new_session=True)
        return (ended.stderr.strip() or "the copying was stopped").splitlines()[-1] if ended.returncode else None


def log_of(database: Path) -> Path:
    """DuckDB's write-ahead log, which holds what is committed and not yet in the file."""
    return database.with_name(f"{database.name}.wal")
