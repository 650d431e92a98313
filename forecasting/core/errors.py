"""The exceptions that callers are meant to catch."""


class FeedercastError(Exception):
    """A failure whose message is written for the user."""


class InputError(FeedercastError, ValueError):
    """Invalid data or options. The message names the cause and, where one exists, the remedy."""


class ModelError(InputError):
    """An invalid model description, or one that its engine does not support, whatever the data."""


class FitError(FeedercastError):
    """A model could not be fitted to, or cannot forecast from, the data that it was given."""
