"""The ways in which input can be unusable."""


class InputError(ValueError):
    """The command cannot go on. The message is one line, naming the file or key and the cure."""


class AcquisitionError(ValueError):
    """One sample cannot be processed: a failure to acquire. The message is the reason."""


class UnreadableError(AcquisitionError):
    """The file is no image at all."""


class UnlabelledError(InputError):
    """A folder does not say whose its images are."""
