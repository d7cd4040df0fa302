"""A run's Orbax checkpoints, and the log that goes with them."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from bioml.runtime.devices import is_first_host
from bioml.runtime.errors import InputError
from bioml.runtime.files import OWNER_ONLY_FOLDER, make_folder
from bioml.runtime.progress import log
from bioml.training.log import Log, read_log, write_log


class Checkpoints(ExitStack):
    """Without a folder it keeps nothing."""

    def __init__(self, workdir: Path | None) -> None:
        super().__init__()
        self._workdir = workdir
        self._log: Log = []
        if workdir:
            import orbax.checkpoint as ocp  # It is slow to import.

            # Saving is synchronous: a last checkpoint in flight would be lost at exit.
            options = ocp.CheckpointManagerOptions(
                max_to_keep=2,
                enable_async_checkpointing=False,
                cleanup_tmp_directories=True,
                file_options=ocp.options.FileOptions(path_permission_mode=OWNER_ONLY_FOLDER),
            )
            make_folder(workdir / "checkpoints")
            manager = ocp.CheckpointManager(workdir.absolute() / "checkpoints", options=options)
            self._manager = self.enter_context(manager)
            self._args = ocp.args

    def restore(self, fresh: dict[str, Any]) -> tuple[int, dict[str, Any]]:
        """The newest step and its state, on the devices of `fresh`; or 0 and that."""
        if not (self._workdir and (step := self._manager.latest_step())):
            return 0, fresh
        log.info(f"resuming from step {step}")
        self._log = [record for record in read_log(self._workdir) if record["step"] <= step]
        try:
            return step, self._manager.restore(step, args=self._args.StandardRestore(fresh))
        except (KeyError, OSError, ValueError):
            damaged = self._workdir / "checkpoints" / str(step)
            raise InputError(
                f"{damaged} is damaged: delete it to resume from the one before"
            ) from None

    def save(self, step: int, state: dict[str, Any], record: dict[str, float]) -> None:
        if self._workdir:
            self._log.append(record)
            if is_first_host():
                write_log(self._workdir, self._log)
            self._manager.save(step, args=self._args.StandardSave(state), force=True)
