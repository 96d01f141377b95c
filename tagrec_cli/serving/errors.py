"""The errors of a request. They name the argument at fault, which an HTTP response reports."""

from tagrec_cli.support.errors import InputError


class RequestError(InputError):
    """The argument `field` of a request is invalid. `field` is its name in the Python API."""

    def __init__(self, message: str, field: str = "") -> None:
        super().__init__(message)
        self.field = field


class UnknownIdError(RequestError):
    """The argument `field` has an id that the model lacks. `problem` omits the suggested ids."""

    def __init__(self, message: str, field: str = "", problem: str = "") -> None:
        super().__init__(message, field)
        self.problem = problem
