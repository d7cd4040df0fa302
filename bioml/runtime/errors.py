"""The ways in which input can be unusable."""


class InputError(ValueError):
    """The call cannot go on. The message is one line, naming the file or key and the cure.

    Example:
        >>> try:
        ...     bioml.load_config("palm/best", {"seed": -1})
        ... except bioml.InputError as error:
        ...     print(error)
        palm/best: seed cannot be -1: Input should be greater than or equal to 0
    """


class AcquisitionError(ValueError):
    """One sample cannot be processed: a failure to acquire. The message is the reason.

    Example:
        >>> try:
        ...     model.predict(np.zeros((200, 200)))
        ... except bioml.AcquisitionError as failure:
        ...     print(failure)
        no hand found: the image is blank
    """


class UnreadableError(AcquisitionError):
    """The file is no image at all."""


class UnlabelledError(InputError):
    """A folder does not say whose its images are."""


class TooFewSamplesError(InputError):
    """Too few of the training samples can be used to fit anything."""
