"""How the Python benchmarks show a figure beside its target."""


def against_target(ratio: float, target: float) -> str:
    return f"{ratio:6.2f} / {target:<4g} {'met' if ratio >= target else 'MISSED':6}"
