"""Runs TAO's commands under their own names."""

from harness import run


def tao(line, folder, **options):
    """Runs a command whose words have no spaces."""
    program, *arguments = line.split()
    return run(f"tao/{program}", *arguments, cwd=folder, **options)


def figure_after(label, text):
    return float(text.split(label)[1].split()[0])
