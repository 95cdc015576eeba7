"""Compiled code on disk, so that the next job starts warm.

The folder holds machine code, so it is used only if it is the user's own and closed to others.
Whatever goes wrong with it costs a compilation and nothing else.
"""

import contextlib
import functools
import hashlib
import os
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import jax
from jax.experimental.compilation_cache import compilation_cache

_LIMIT = 256 << 20  # bytes; past it, the oldest entries go
_DIGEST = hashlib.sha256().digest_size

# The object code that this process has compiled, read or been sent, by key.
objects: dict[str, bytes] = {}


def folder() -> Path | None:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    path = (
        Path(os.environ.get("FLUIDSHARD_CACHE") or Path(home, "fluidshard")) / f"uid{os.getuid()}"
    )
    with contextlib.suppress(OSError):
        path.mkdir(0o700, parents=True, exist_ok=True)
        status = path.stat()
        if status.st_uid == os.getuid() and not status.st_mode & 0o077:
            return path
    return None


def read(key: str) -> bytes | None:
    if key not in objects and (path := folder()):
        with contextlib.suppress(OSError):
            data = (path / key).read_bytes()
            if data[:_DIGEST] == hashlib.sha256(data[_DIGEST:]).digest():
                objects[key] = data[_DIGEST:]
    return objects.get(key)


def write(key: str, code: bytes) -> None:
    objects[key] = code
    if path := folder():
        with (
            contextlib.suppress(OSError),
            tempfile.NamedTemporaryFile(dir=path, delete=False) as file,
        ):
            file.write(hashlib.sha256(code).digest() + code)
            file.flush()
            os.replace(file.name, path / key)


@functools.cache
def prune_once() -> None:
    if path := folder():
        with contextlib.suppress(OSError):
            files = {file: file.stat() for file in path.rglob("*") if file.is_file()}
            total = 0
            for file in sorted(files, key=lambda file: -files[file].st_mtime):
                if (total := total + files[file].st_size) > _LIMIT:
                    file.unlink()


@contextlib.contextmanager
def for_xla(hardware: str) -> Iterator[None]:
    """Keep what XLA compiles meanwhile, in the user's own JAX cache if there is one."""
    settings: dict[str, object] = {"jax_persistent_cache_min_compile_time_secs": 0.0}
    ours = None
    if not jax.config.values["jax_compilation_cache_dir"] and (path := folder()):
        ours = settings["jax_compilation_cache_dir"] = str(path / f"xla-{hardware}")
    before = {name: jax.config.values[name] for name in settings}

    def configure(values: dict[str, object]) -> None:
        for name, value in values.items():
            jax.config.update(name, value)
        compilation_cache.reset_cache()

    configure(settings)
    try:
        with warnings.catch_warnings(record=True) as caught:
            yield
    finally:
        configure(before)
    for warning in caught:
        if ours and "persistent compilation cache" in str(warning.message):
            shutil.rmtree(ours, ignore_errors=True)  # JAX never replaces a damaged entry
        else:
            warnings.warn_explicit(
                warning.message, warning.category, warning.filename, warning.lineno
            )
