"""The errors that reach users. Each message stands alone: it names the file, the key and the cause."""


class EdgesightError(Exception):
    """Something failed while running."""

    exit_code = 1


class InputError(EdgesightError):
    """An argument, config, model, label file or picture is wrong, and trying again won't help."""

    exit_code = 2


class Unavailable(EdgesightError):
    """A camera, accelerator, broker or download is absent for now. The daemon reports it and retries."""
