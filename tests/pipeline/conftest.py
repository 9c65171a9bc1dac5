from programs import repository  # noqa: F401
