"""The one exception that users are meant to see."""


class OnnxdiffError(Exception):
    """The job cannot be done. The message names the file or option, the cause and the fix."""
