"""Notices a loop that starts one shuffled epoch again and again."""

from typing import NamedTuple

from feedmill.errors import warn

PEEK = 1
"""The batches that a look at the data takes. A pass that goes no further counts for nothing."""


class Starts(NamedTuple):
    """How many passes in a row have started this epoch."""

    epoch: int = 0
    times: int = 0

    def again(self, epoch: int) -> "Starts":
        return Starts(epoch, self.times + 1 if epoch == self.epoch else 1)

    def warn(self, *, is_run: bool = False) -> None:
        if is_run and self.times == 2:
            warn(
                "this run starts again, so the same rows come in the same order.\nPass all the "
                "steps of the training as steps, and iterate once. To evaluate on the same rows "
                "each time, leave out shuffle."
            )
        elif not is_run and self.times == 3:
            warn(
                f"epoch {self.epoch:,} has been started three times, so the same rows come in the "
                "same order each time.\nCall set_epoch with a new number before each pass: one "
                "that stops early, or that a DataLoader's workers make, does not move on by itself."
            )
