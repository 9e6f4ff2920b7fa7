"""Each format keeps names as text, and numbers as numbers."""

import pytest

from blade_tpu.analysis import tables
from blade_tpu.analysis.statistics import Estimate
from blade_tpu.analysis.tables import Table

TABLE = Table(["Method", "=task"], [["-a_b", Estimate(-2, -3, -1, 4)], ["c", None]], "One\ntwo.")


def test_csv():
    assert tables.as_csv(TABLE).splitlines() == [
        "\ufeffMethod,'=task,'=task: low,'=task: high,'=task: n",
        "'-a_b,-2.0,-3.0,-1.0,4",
        "c,,,,",
    ]


def test_markdown():
    assert tables.as_markdown(TABLE).splitlines() == [
        "| Method | =task |",
        "|---|---|",
        "| -a_b | -2.0 (-3.0 to -1.0), n=4 |",
        "| c |  |",
        "",
        "One two.",
    ]


def test_latex():
    assert tables.as_latex(TABLE).splitlines() == [
        "% One two.",
        r"\begin{tabular}{ll}",
        r"\hline",
        r"Method & =task \\",
        r"\hline",
        r"{-}a\_b & $-$2.0 ($-$3.0 to $-$1.0), n=4 \\",
        r"c &  \\",
        r"\hline",
        r"\end{tabular}",
    ]


@pytest.mark.parametrize(
    ("kind", "name", "written"),
    [
        ("md", "a|b\n*c* _d_ <i>", r"a\|b \*c\* \_d\_ \<i\>"),
        ("md", "![x](http://y) $z$", r"!\[x\](http\://y) \$z\$"),
        (
            "tex",
            r"\input{x} 5% & $y^2$",
            r"\textbackslash{}input\{x\} 5\% \& \$y\textasciicircum{}2\$",
        ),
        ("tex", "[1]\n\n#", r"{[}1{]} \#"),
    ],
)
def test_markup_in_a_name_is_escaped(kind, name, written):
    assert written in tables.FORMATS[kind](Table(["Method"], [[name]]))
