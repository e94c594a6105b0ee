"""The exceptions of the package. They mirror those of include/roundel/errors.hpp."""


class Error(RuntimeError):
    """The base of Roundel's exceptions."""


class UsageError(Error, ValueError):
    """This rank made a wrong call. Nothing was submitted, and the context still works."""


class SettingError(Error):
    """An option or a variable is bad, or the job was started in a way that cannot work."""


class MismatchError(Error):
    """The ranks disagree about an operation. No data was touched, and the context still works."""


class CommunicationError(Error):
    """A rank failed or timed out. Every later operation fails with the same message."""
