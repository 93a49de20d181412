"""Command lines for tests."""


def overridden(arguments, *flags):
    """`arguments` and then `flags`, which replace a flag of the same name: a command refuses to get both."""
    repeated = [at for at, each in enumerate(arguments) if str(each).startswith("--") and each in flags]
    return [
        *(each for at, each in enumerate(arguments) if at not in repeated and at - 1 not in repeated),
        *flags,
    ]
