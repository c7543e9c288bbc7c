"""The failures of the compiler and the runtime."""


class Error(RuntimeError):
    """The compiler, a golden test or the runtime has failed.

    `status` is the command's exit status: 1 for results that differ, 2 for bad input, 3 for something that this machine
    lacks, and 4 for a bug in xla-aot.
    """

    def __init__(self, message: str, status: int = 2) -> None:
        super().__init__(message)
        self.status = status
