"""The exceptions that users are meant to read."""


class TilescopeError(Exception):
    """Bad input or a broken environment. The message names the cause; the command line exits with status 2."""


class Unsupported(TilescopeError):
    """Something that cannot be executed or checked. It is reported as unchecked, never as clean."""


class KernelFailed(RuntimeError):
    """Raised into a checked script where a GPU run would have raised too: a failed compile or device assert."""
