import pytest

from nas_attn.report import conclusions, plain_words
from nas_attn.report.view import View
from tests.report.made_up import MadeUp, usual


def test_the_advice_says_in_words_what_to_do(tmp_path):
    won = View(usual(tmp_path / "won", named={"Mine": "se"}).open())
    assert plain_words.advice(won).startswith("Use Mine, which is your model with SE attention in stage 2.")
    lost = MadeUp(tmp_path / "lost").network("se", 101_000, "se").confirm(plain=[90, 91], se=[91, 90])
    assert plain_words.advice(View(lost.open())).startswith("Keep your model as it is.")
    assert conclusions.confirmation(View(lost.open())).startswith("No gain was shown: 0 of 1 finalist")


@pytest.mark.parametrize(
    ("text", "explained"),
    [
        ("It needs 3M MACs, and E = 4.", ["Parameters", "MACs", "E"]),
        ("Its mAP@0.5 rose.", ["mAP"]),
        ("A finalist, e.g. this one.", ["Run", "Seed", "Finalist"]),
    ],
)
def test_a_term_is_explained_where_the_text_or_another_meaning_uses_it(text, explained):
    assert [term for term, _ in plain_words.terms(text)] == explained


def test_conclusions_follow_the_figures(tmp_path):
    view = View(usual(tmp_path / "s").open())
    assert conclusions.effects(view) == (
        "The clearest lead is se in all stages, at +2.00 points (+1.00 to +3.00). "
        "The clearest loss is se in stage 2, at −1.50 points (−2.50 to −0.50)."
    )
    assert conclusions.confirmation(view).startswith("For 1 of 1 finalist")
    assert conclusions.front(view) == "The recommended network has the highest estimate, 92.00%."
    assert conclusions.progress(view).startswith("12 of 16 runs completed. The study was still running")
