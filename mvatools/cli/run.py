"""One run of a command: check the paths, read, compute, write, report, and choose the exit status."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from mvatools import __version__
from mvatools.cli import report
from mvatools.cli.arguments import Source, Target
from mvatools.cli.console import Console
from mvatools.cli.memory import check_fit
from mvatools.cli.outputs import aligned, planned_files
from mvatools.cli.plan import check_paths
from mvatools.core.errors import InputError, ResultError
from mvatools.core.messages import listening, warn
from mvatools.core.threads import map_threads, thread_count
from mvatools.io import paths
from mvatools.io.identifiers import HIDDEN, scrub
from mvatools.io.paths import STREAM
from mvatools.io.staging import Staging, is_device

if TYPE_CHECKING:
    from mvatools.core.image import Image
    from mvatools.core.stack import Stack
    from mvatools.io.files import Listing
    from mvatools.qc.sheet import Picture

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

DONE, BAD_INPUT, FAILED_CHECK = 0, 2, 3
_NOT_DICOM = paths.NIFTI + paths.RASTER + paths.POINTS + paths.MESHES + paths.LINEAR + paths.NUMPY


class Run:
    """What a command is handed. It fills in `results`, any estimated `parameters`, and a `summary`."""

    def __init__(
        self,
        command: str,
        argv: list[str],
        sources: list[Source],
        targets: list[Target],
        parameters: dict[str, Any],
        *,
        quiet: bool,
    ) -> None:
        self.parameters = parameters
        self.results: dict[str, Any] = {}
        self.summary = "done"
        self.table: list[list[str]] = []  # for standard output, unless the report goes there
        self.printed = ""  # likewise, but as it is
        self.private_messages = False  # warnings and errors stay out of the report
        self.afterwards: list[Callable[[], None]] = []  # once a good result is written
        self._command, self.argv, self.sources = command, argv, sources
        self.targets = {target.marker.key: target for target in targets}
        self.console = Console(command, quiet=quiet)
        self._failure: str | None = None
        self._private_paths: list[str] = []
        self.identifiers: set[str] = set()
        self._read_files: list[str] = []
        self._sized = False
        self._described: dict[str, dict[str, Any]] = {}
        self._started = time.perf_counter()
        self._seconds = {"read": 0.0, "compute": 0.0, "write": 0.0}

    def checked(
        self, method: Callable[Arguments, Result], /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result:
        """Call a method. If its result fails its own check, carry on with it, towards exit status 3."""
        try:
            return method(*args, **kwargs)
        except ResultError as error:
            if error.result is None:
                raise
            self._failure = str(error)
            return error.result

    def record(self, result: object, *names: str) -> None:
        """Copy these fields of a method's result into the report."""
        self.results |= {name: getattr(result, name) for name in names}

    def record_grid(self, image: "Image") -> str:
        """Put a result's shape and voxel size in the report, and return them in words."""
        spacing = image.grid.spacing_mm[: len(image.grid.shape)].round(6).tolist()
        self.results |= {"shape": image.data.shape, "spacing_mm": spacing}
        return (
            f"{'x'.join(map(str, image.data.shape))} voxels of {'x'.join(f'{mm:.4g}' for mm in spacing)} mm"
        )

    @property
    def report_path(self) -> str | None:
        return self.targets["report"].path if "report" in self.targets else None

    def add_outputs(self, targets: list[Target]) -> None:
        """Outputs whose names or number depend on the inputs."""
        check_paths(self.sources, targets)
        self.targets |= {target.marker.key: target for target in targets}

    def add_input(self, source: Source) -> None:
        """An input that another input names."""
        check_paths([source], list(self.targets.values()))
        self.sources.append(source)

    def picture(self, draw: Callable[[Any], "Picture"]) -> None:
        """Make the QC picture, if one was asked for. `draw` is handed the module of pictures."""
        if "qc" in self.targets:
            from mvatools.qc import pictures

            self.targets["qc"].content = draw(pictures)

    def load(
        self, source: Source, slices: slice | None = None, listing: "Listing" = "never", *, lazy: bool = False
    ) -> None:
        """Read an input that was not preloaded."""
        with self._timed("read"):
            self._load(source, slices, listing, lazy)

    def timed_stack(self, stack: "Stack", phase: str) -> "Stack":
        """A stack whose work, done later while the output is written, still counts as `phase`."""
        return replace(stack, read=self._timed(phase)(stack.read))

    def release(self, source: Source) -> None:
        """Free an input's voxels, keeping what the report says of it."""
        if "report" in self.targets:
            self._described[source.key] = self._describe(source)
        source.loaded = None

    def hide(self, text: str) -> str:
        """Text for the report, without the paths of DICOM inputs or their patients' identifiers."""
        return scrub(report.hide(text, self._private_paths), self.identifiers)

    def execute(self, body: Callable[["Run"], None]) -> int:
        try:
            with listening(self.console):
                return self._execute(body)
        except InputError as error:
            self.console.error(str(error))
        except MemoryError:
            self.console.error("There is not enough memory for this job. Allow it more, or crop the input.")
        finally:
            self.console.close()
        return BAD_INPUT

    def report_failure(self, error: str) -> None:
        """Leave a report of an error that ended the run, unless the run has written one."""
        if error == self._failure:
            return
        # An input that could not be read may be DICOM, and named after its patient.
        for path in (each.path for each in self.sources if each.path):
            if paths.suffix(path) not in _NOT_DICOM:
                self._private_paths += [path, paths.split_selector(path)[0]]
                error = error.replace(paths.split_selector(path)[0], HIDDEN)
        self.sources, self._failure, self.results = [], error, {}
        with suppress(InputError), Staging() as staging:
            text = report.to_json(self.report_of({}))
            staging.add(self.targets["report"].path, lambda stream: stream.write(text))
            staging.publish()

    def _execute(self, body: Callable[["Run"], None]) -> int:
        thread_count()  # refuses a bad MVA_THREADS
        check_paths(self.sources, list(self.targets.values()))
        with self._timed("read"):
            _import_nibabel_alone()
            from mvatools.io.writing import check_label_table

            for target in self.targets.values():
                if target.marker.labels and target.path != STREAM:
                    check_label_table(paths.beside(target.path, ".tsv"))
            map_threads(self._load, [each for each in self.sources if each.marker.preload and each.path])
        check_fit(self._command, self.sources)
        with self._timed("compute"):
            try:
                body(self)
            except ResultError as error:
                self._failure = str(error)
        if self.parameters.get("pixel_size") and not self._sized:
            warn("--pixel-size was not used: each input states its own size.")
        self._write()
        if self._failure:
            self.console.error(self._failure)
            return FAILED_CHECK
        for task in self.afterwards:
            task()
        if self.summary:
            self.console.note(f"{self.summary} ({time.perf_counter() - self._started:.1f} s)")
        return DONE

    @contextmanager
    def _timed(self, phase: str) -> Iterator[None]:
        start, nested = time.perf_counter(), sum(self._seconds.values())
        yield
        self._seconds[phase] += time.perf_counter() - start - (sum(self._seconds.values()) - nested)

    def _load(
        self, source: Source, slices: slice | None = None, listing: "Listing" = "never", lazy: bool = False
    ) -> None:
        from mvatools.io.files import load

        assert source.path is not None
        source.loaded = load(
            source.path,
            pixel_size_mm=self.parameters.get("pixel_size"),
            slices=slices,
            frame=self.parameters.get("frame"),
            listing=listing,
            lazy=lazy,
        )
        self._sized |= source.loaded.sized
        self._read_files += source.loaded.files
        if source.loaded.study:
            self._private_paths += [source.path, paths.split_selector(source.path)[0]]
            self.identifiers |= source.loaded.study.identifiers

    def _write(self) -> None:
        outputs: dict[str, Any] = {}
        with Staging() as staging:
            with self._timed("write"):
                withheld = bool(self._failure) and not self.parameters.get("keep_failed")
                planned = planned_files(self.targets, pictures_only=withheld)
                written = [path for _, path, _ in planned]
                written += [each.path for key, each in self.targets.items() if key == "report"]
                inputs = [each.path for each in self.sources if each.path] + self._read_files
                paths.check_distinct(
                    inputs, [path for path in written if path != STREAM and not is_device(path)]
                )
                for key, path, writer in planned:
                    outputs[key] = {"path": self.hide(path), "sha256": staging.add(path, writer)}
            if target := self.targets.get("report"):
                text = report.to_json(self.report_of(outputs))
                staging.add(target.path, lambda stream: stream.write(text))
            printed = aligned(self.table) if self.table else self.printed
            if printed and all(target.path != STREAM for target in self.targets.values()):
                staging.add(STREAM, lambda stream: stream.write(printed.encode(errors="replace")))
            self.console.close()
            staging.publish(
                last=next((each.path for each in self.targets.values() if each.marker.is_main), None)
            )

    def report_of(self, outputs: dict[str, Any]) -> dict[str, Any]:
        """The report, given each output's path and hash."""
        sources = [source for source in self.sources if source.path and source.marker.described]
        inputs = dict(zip((source.key for source in sources), map_threads(self._describe, sources)))
        seconds = self._seconds | {"total": time.perf_counter() - self._started}
        return {
            "schema": report.SCHEMA,
            "command": self._command,
            "version": __version__,
            "argv": [self.hide(word) for word in self.argv],
            "status": "failed" if self._failure else "ok",
            **({"error": self.hide(self._failure)} if self._failure and not self.private_messages else {}),
            "inputs": inputs,
            "outputs": outputs,
            "parameters": {
                key: self.hide(each) if isinstance(each, str) else each
                for key, each in self.parameters.items()
            },
            "results": self.results,
            "warnings": [] if self.private_messages else sorted(map(self.hide, self.console.warnings)),
            "threads": thread_count(),
            "peak_memory_mb": report.peak_memory_mb(),
            "seconds": {phase: round(each, 3) for phase, each in seconds.items()},
        }

    def _describe(self, source: Source) -> dict[str, Any]:
        from mvatools.io.description import geometry
        from mvatools.io.loaded import file_sha256

        assert source.path is not None
        if source.key in self._described:
            return self._described[source.key]
        if source.loaded is None:
            return {"path": self.hide(source.path), "sha256": file_sha256(source.path)}
        named = {} if source.loaded.study else {"path": self.hide(source.path)}
        named |= {"names_sha256": file_sha256(table)} if (table := source.loaded.names_table) else {}
        return named | {"sha256": source.loaded.sha256(), **geometry(source.loaded.content)}


def _import_nibabel_alone() -> None:
    """nibabel loads pydicom if it can, for a feature that mva does not use. That is a sixth of start-up."""
    if "pydicom" not in sys.modules:
        sys.modules["pydicom"] = None  # type: ignore[assignment]
        try:
            import_module("nibabel")
        finally:
            del sys.modules["pydicom"]
