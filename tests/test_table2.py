from scripts import table2
from scripts.benchmarks.movies import real_row, simulated


def test_rows_show_the_papers_pattern(capsys):
    """The true c wins on a known field, and the most random c wins the plain mean over unknown ones."""
    movie = simulated([2] * 200, table2.SEED, reinvasion=False)
    table2.row("1", 2, movie, "fixed", 1)
    table2.row("3", 2, movie, "prior", 200)
    table2.row("Real", "3 to 5", real_row(), "prior", 200)
    known, unknown, real = (list(map(float, line.split("|")[4:7])) for line in capsys.readouterr().out.splitlines())
    assert min(known) == known[1]
    assert unknown == sorted(unknown) and real == sorted(real)
