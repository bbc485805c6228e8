"""report.html in a real browser, and the Markdown summary in a real renderer."""

from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from appliance.core.calls import Reply
from tests.evals.battle.test_recommendation import quants_battle
from tests.support.scripted import Scripted, battle_of, field, local, play
from tests.support.texts import HOSTILE


@pytest.fixture
def browse(visit):
    def opened(result, **view):
        (file := Path("report.html").absolute()).write_text(result.page)
        return visit(file.as_uri(), **view)

    return opened


def test_the_answer_comes_first_and_a_question_opens_to_its_answers_verdicts_and_challenges(browse):
    result = quants_battle(topic=HOSTILE, said=HOSTILE)
    page = browse(result)
    assert page.locator("h2").all_inner_texts()[:2] == [result["decision"]["summary"], "Run q4"]
    assert page.locator("h1").inner_text() == HOSTILE
    assert page.locator("script, img").count() == 0 and page.locator("svg circle").count() == 4
    question = page.locator(f"#{result['challenges'][0]['question']}")
    assert not question.locator(".text").first.is_visible()
    question.locator("summary").first.click()
    assert HOSTILE in question.locator(".text").first.inner_text() and question.locator("tr").count() == 1 + 5
    question.locator("details summary").first.click()
    assert "attack/" in question.locator("details .text").first.inner_text()


@pytest.mark.parametrize(("scheme", "paper"), [("light", "rgb(251, 250, 247)"), ("dark", "rgb(20, 23, 27)")])
def test_it_follows_the_colour_scheme_and_never_scrolls_sideways_on_a_phone(browse, scheme, paper):
    result = play(battle_of([*field(7), local("a-very-long-name" * 6)], questions=3))
    page = browse(result, viewport={"width": 360, "height": 740}, color_scheme=scheme)
    assert page.evaluate("[getComputedStyle(document.body).backgroundColor, document.documentElement.scrollWidth]") == [
        paper,
        360,
    ]


def test_a_battle_in_which_everything_failed_still_has_a_page(browse):
    result = play(battle_of(field(3), questions=("Why?",)), Scripted(lambda call: Reply(failure="no")))
    assert "No duel got a verdict" in browse(result).locator("#decision").inner_text() and result.summary


def test_text_stays_text_in_the_markdown_summary():
    rendered = MarkdownIt("commonmark").enable("table").render(quants_battle(topic=HOSTILE).summary)
    heading = rendered.partition("</h2>")[0].removeprefix("<h2>")
    assert "<" not in heading and "**b** [l](x) | `c`" in heading and "&amp;amp; _i_" in heading
    assert rendered.count("<tr>") == 1 + 5 and "<strong>Run q4</strong>" in rendered
