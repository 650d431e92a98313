"""The exceptions of the R bridge."""


class RBridgeError(Exception):
    """Any failure of R or of its installation. The message is written for the user."""


class RUnavailable(RBridgeError):
    """R is not installed, cannot be installed, or does not start."""


class RError(RBridgeError):
    """The R function raised an error. The worker is still usable."""


class RTimeout(RBridgeError):
    """The call exceeded its timeout, so its worker was killed."""


class RCrash(RBridgeError):
    """The worker exited during the call."""
