"""Prints results as Markdown tables, the form that they have in docs/reference/performance.md."""


def print_table(title, columns, rows):
    lines = [columns, ["---"] * len(columns), *rows]
    print(f"\n### {title}\n")
    print("\n".join(f"| {' | '.join(map(str, line))} |" for line in lines), flush=True)


def against(target, met):
    """A target's cell. A miss is reported, and does not fail the run."""
    return f"{target}: {'met' if met else 'MISSED'}"
