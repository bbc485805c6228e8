"""Expected errors. Each message names the cause and the remedy; bugs keep their traceback."""


class ApplianceError(Exception):
    """A run or a check failed."""

    exit_code = 1


class InputError(ApplianceError):
    """The command line or a file of the user's is wrong."""

    exit_code = 2


class OperatorError(ApplianceError):
    """Only the operator can fix this. It says nothing about a model, so it is never recorded as a reply."""


class OverBudget(OperatorError):
    """The budget is used up. This stops even a run that outlasts outages."""


class OutOfTime(OperatorError):
    """The run has had the time that it was given."""
