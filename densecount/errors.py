"""User-facing exceptions. Each message is one line that states the cause and the remedy."""


class DensecountError(Exception):
    """The base class. Raised directly for an invalid or unreadable input."""

    exit_code = 1


class UsageError(DensecountError):
    """An option is invalid, or a prerequisite command has not been run."""

    exit_code = 2


class TrainingError(DensecountError):
    """The loss is not finite, the teacher collapsed, or the model failed the promotion check."""


class EncoderUnavailableError(DensecountError):
    """The image encoder's weights are not cached and cannot be downloaded, or are damaged."""


class ImageError(DensecountError):
    """One image cannot be loaded. `reason` is the message without `path`."""

    def __init__(self, path: object, reason: str) -> None:
        super().__init__(path, reason)
        self.path = path
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}"


class MultipleFramesError(ImageError):
    """An animation or a TIFF stack."""
