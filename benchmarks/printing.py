"""Print Markdown tables, flushing each row."""


def print_row(*cells: object) -> None:
    """Print one row of `cells`."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*names: str) -> None:
    """Start a table with the columns `names`."""
    print()
    print_row(*names)
    print_row(*["---"] * len(names))


def format_with_target(value: float, target: float) -> str:
    """Format `value` with its upper bound `target`."""
    return f"{value:.3f} ({target:.2f}{'' if value <= target else ', missed'})"
